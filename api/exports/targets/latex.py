"""Exports a model as the contents of a LaTeX display, which needs amsmath."""

import re
from collections.abc import Iterator, Sequence

from attrs import evolve

from gramgp.dsl.ast.expressions import Quantity
from gramgp.dsl.ast.problem import Function, Target, Variable
from gramgp.dsl.prelude import load_prelude
from gramgp.dsl.printing.expression_printer import print_float
from gramgp.dsl.types import Type
from gramgp.exports.expression_emitter import ExpressionEmitter
from gramgp.exports.label_mapping import build_probability_trees, map_to_labels
from gramgp.exports.operator_syntax import PRODUCT, TERNARY, Fragment, Syntax
from gramgp.exports.options import DEFAULT_OPTIONS, ExportOptions
from gramgp.exports.param_tables import tabulate_params
from gramgp.exports.score_summary import summarize_scores
from gramgp.exports.unit_comments import list_column_units
from gramgp.runtime.boosting.additive_model import AdditiveModel, Link
from gramgp.runtime.ensemble.predictor import Predictor
from gramgp.runtime.ensemble.voting import MAJORITY

_BEGIN_CASES = r"\begin{cases} "
_ARGMAX = r"\operatorname*{arg\,max}_k"
_MACROS = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar"}
_ESCAPES = str.maketrans(
    {character: rf"\text{name}{{}}" for character, name in _MACROS.items()}
    | {character: "\\" + character for character in "#$%&_{}"}
    | dict.fromkeys(map(chr, [*range(32), 127]), " ")
)


class LatexEmitter(ExpressionEmitter):
    """Emits one equation for the target, and one for each expert of a vote and each `fn` that is called."""

    TARGET, PI, STRING_TEMPLATE = "latex", r"\pi", "``{}''"
    IS_EXECUTABLE = False

    def __init__(self, ensemble: Predictor, options: ExportOptions = DEFAULT_OPTIONS) -> None:
        super().__init__(ensemble, options)
        self._definitions: dict[str, tuple[str, str]] = {}  # the two sides of each `fn`'s equation
        self._shared_values: list[tuple[str, str]] = []  # likewise for each common subexpression

    def parenthesize(self, text: str) -> str:
        return rf"\left({text}\right)"

    def format_text(self, text: str) -> str:
        """Return `text` escaped and in text mode. All multi-letter names and labels pass through here."""
        return rf"\text{{{text.translate(_ESCAPES)}}}"

    def format_literal(self, value: bool | float | str) -> str:
        if isinstance(value, bool | str):
            text = self.STRING_TEMPLATE.format(value) if isinstance(value, str) else str(value).lower()
            return self.format_text(text)
        text = self.format_text("none") if value != value else print_float(value).replace("inf", r"\infty")
        return re.sub(r"e\+?(-?)0*(\d+)$", r" \\times 10^{\1\2}", text.removesuffix(".0"))

    def format_variable(self, variable: Variable | Target | Function) -> str:
        """Return a name of one letter as a symbol, with any digits as its subscript, and another as text."""
        if not (match := re.fullmatch(r"([A-Za-z])([0-9]*)", variable.name)):
            return self.format_text(variable.name)
        return f"{match[1]}_{{{match[2]}}}" if match[2] else match[1]

    def emit_literal(self, value: bool | float | str) -> Fragment:
        literal = super().emit_literal(value)
        is_scientific = isinstance(value, float) and "times" in literal.text
        return evolve(literal, precedence=PRODUCT) if is_scientific else literal

    def apply_syntax(self, syntax: Syntax, operands: Sequence[Fragment], result_type: Type) -> Fragment:
        """Substitute `operands`. An `if` in the last branch of another adds rows to the same `cases`."""
        if not (syntax.precedence == operands[-1].precedence == TERNARY):
            return super().apply_syntax(syntax, operands, result_type)
        first_row = syntax._replace(template=syntax.template.partition("$c")[0] + "$c")
        other_rows = evolve(operands[2], text=operands[2].text.removeprefix(_BEGIN_CASES))
        return super().apply_syntax(first_row, [*operands[:2], other_rows], result_type)

    def emit_call(self, function: Function, arguments: Sequence[Fragment]) -> Fragment:
        """Return a call of `function` by name, and record its equation. `square` becomes a power."""
        if function == load_prelude()["square"]:
            return self.emit_op("power", *arguments, self.emit_literal(2))
        name = self.format_variable(function)
        if function.name not in self._definitions:
            signature = name + self.parenthesize(", ".join(map(self.format_variable, function.parameters)))
            self._definitions[function.name] = signature, self.emit_body(function).text
        return Fragment(name + self.parenthesize(", ".join(x.text for x in arguments)), function.return_type)

    def share_value(self, value: Fragment) -> Fragment:
        """Return a new symbol, and record its equation."""
        symbol = rf"\mathcal{{U}}_{{{len(self._shared_values) + 1}}}"
        self._shared_values.append((symbol, value.text))
        return Fragment(symbol, value.type)

    def emit_equations(self) -> list[tuple[str, ...]]:
        """Return the sides of each equation. The first has no left side if the problem has no target."""
        target = self.ensemble.problem.target
        left = [self.format_variable(target)] if target else []
        if isinstance(self.ensemble, AdditiveModel):
            prediction, equations = self._emit_additive_model(self.ensemble)
            return [(*left, prediction), *equations, *self._shared_values, *self._definitions.values()]
        ensemble = self.vote
        experts = [map_to_labels(x, ensemble) for x in self.experts] if ensemble.labels else self.experts
        values = [self.emit(expert).text for expert in build_probability_trees(ensemble) or experts]
        if len(values) == 1:
            return [(*left, values[0]), *self._definitions.values()]
        names = [rf"\mathcal{{E}}_{{{number}}}" for number in range(1, len(values) + 1)]
        vote, symbols = self._emit_vote()
        return [(*left, vote), *symbols, *zip(names, values, strict=True), *self._definitions.values()]

    def _emit_additive_model(self, model: AdditiveModel) -> tuple[str, list[tuple[str, str]]]:
        """Return the prediction as a formula of the scores, and the equations that define its symbols."""
        totals = [total.text for total in self.emit_score_sums(summarize_scores(model))]
        if model.link is Link.SOFTMAX:
            scores = [(rf"\mathcal{{S}}_{{{number}}}", total) for number, total in enumerate(totals, 1)]
            symbols, total = [self._emit_class_vector()], r"\mathcal{S}_k"
            probability = (
                r"P\left(\mathbf{c}_k\right)",
                rf"\frac{{\exp {total}}}{{\sum_j \exp \mathcal{{S}}_j}}",
            )
            if model.decision_offsets:
                offsets = ", ".join(map(self.format_literal, model.decision_offsets))
                symbols.append((r"\mathbf{d}", self.parenthesize(offsets)))
                total = self.parenthesize(total + r" + \mathbf{d}_k")
            return rf"\mathbf{{c}}_{{{_ARGMAX} {total}}}", [*symbols, probability, *scores]
        score = Fragment(r"\mathcal{S}", Type.REAL)
        equations = [(score.text, totals[0])]
        if model.labels:
            event = self.parenthesize(self.emit_classes()[1].text)
            equations.insert(0, (f"P{event}", self.emit_op("sigmoid", score).text))
        return self.emit_single_score_prediction(model, score).text, equations

    def _emit_class_vector(self) -> tuple[str, str]:
        """Return the equation of the vector of the classes' labels."""
        return r"\mathbf{c}", self.parenthesize(", ".join(label.text for label in self.emit_classes()))

    def _emit_vote(self) -> tuple[str, list[tuple[str, str]]]:
        """Return the vote as a formula of the experts, and the equations that define its other symbols."""
        weights = r"\mathbf{w}", self.parenthesize(", ".join(map(self.format_literal, self.weight_fractions)))
        if not self.ensemble.labels:
            finite = r"\mathcal{F}", rf"\{{i : \mathcal{{E}}_i {self.format_text(' is finite')}\}}"
            total = r"\sum_{i \in \mathcal{F}} \mathbf{w}_i"
            return rf"\frac{{{total} \mathcal{{E}}_i}}{{{total}}}", [weights, finite]
        if self.vote.combiner == MAJORITY:
            return rf"{_ARGMAX} \sum_i \mathbf{{w}}_i [\mathcal{{E}}_i = k]", [weights]
        symbols = [weights, self._emit_class_vector()]
        total, scales = r"\sum_i \mathbf{w}_i \mathcal{E}_{i,k}", self.vote.leaf_table.class_scales
        if (scales != 1).any():
            total += r" / \mathbf{f}_k"
            symbols.append((r"\mathbf{f}", self.format_probabilities(scales / scales.sum())))
        return rf"\mathbf{{c}}_{{{_ARGMAX} {total}}}", symbols

    def _emit_param_tables(self) -> Iterator[tuple[str]]:
        """Yield an `array` for each table of `param`s. In a vote, it follows the symbol of its expert."""
        experts = () if isinstance(self.ensemble, AdditiveModel) else self.vote.experts
        for number, expert in enumerate(experts, 1):
            prefix = rf"\mathcal{{E}}_{{{number}}}\colon " * (len(experts) > 1)
            for table in tabulate_params(expert):
                header, *rows = (" & ".join(map(self.format_text, row)) for row in table)
                body = " \\\\\n".join(rows)
                layout = "l" + "r" * (len(table[0]) - 1)
                yield (
                    f"{prefix}\\begin{{array}}{{{layout}}}\n{header} \\\\ \\hline\n{body}\n\\end{{array}}",
                )

    def emit_model(self) -> str:
        """Return the only equation, or all of them with units and `param`s in an `aligned` environment."""
        equations = self.emit_equations()
        for column, unit in list_column_units(self.ensemble) if self.CONVERTS_UNITS else ():
            equations.append((rf"\left[{self.format_variable(column)}\right]", self.format_text(unit.text)))
        equations += self._emit_param_tables()
        if len(equations) == 1:
            return " = ".join(equations[0]) + "\n"
        rows = (" &= ".join(sides) if len(sides) > 1 else f"& {sides[0]}" for sides in equations)
        return "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}\n"


class FormulaEmitter(LatexEmitter):
    """Typesets a formula as it is printed: in SI, and with any unit that a number has in the grammar."""

    CONVERTS_UNITS = False

    def emit_quantity(self, quantity: Quantity) -> Fragment:
        text = rf"{self.format_literal(quantity.magnitude)}\,{self.format_text(quantity.unit.text)}"
        return Fragment(self.parenthesize(text), Type.REAL)
