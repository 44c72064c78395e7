"""Exports a model as text for `sympy.sympify`.

SymPy simplifies what it parses as if no value were NaN or infinite. The emitter therefore folds constants
itself, puts no `Piecewise` inside a comparison, and never leaves SymPy to negate a comparison.
"""

import builtins
import keyword
import math
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import batched, product
from typing import ClassVar

from attrs import asdict, evolve, field, frozen

from gramgp.compiler.operators.semantics import SEMANTICS
from gramgp.dsl.ast.expressions import Input, Literal, ParamValue
from gramgp.dsl.ast.problem import Function, Variable
from gramgp.dsl.prelude import load_prelude
from gramgp.dsl.types import Type
from gramgp.exports.expression_emitter import ExpressionEmitter
from gramgp.exports.label_mapping import build_score_terms, map_to_labels
from gramgp.exports.operator_syntax import ATOM, COMPARISONS, Fragment, Syntax
from gramgp.exports.options import DEFAULT_OPTIONS, ExportOptions
from gramgp.runtime.boosting.additive_model import AdditiveModel, Link
from gramgp.runtime.boosting.boosted_ensemble import BoostedEnsemble
from gramgp.runtime.ensemble.predictor import Predictor
from gramgp.support.errors import GramgpError
from gramgp.support.optional_dependencies import import_optional

MAX_LENGTH = 1_000_000  # characters
MAX_BOOSTED_EXPERTS = 100  # SymPy already takes seconds to parse and compile so many small trees
MAX_FLOAT_OFFSET = 30  # a larger constant term in the argument of `exp` is emitted as a rational
_COMPLEMENTS = {"less": "at_least", "at_most": "greater", "greater": "at_most", "at_least": "less"}
_INVERTED_OPERANDS = {"divide": 1, "floor_divide": 1, "power": 0}  # operand indices

type Case = tuple[Fragment, Fragment]  # a condition, and the value where it holds


@frozen(eq=False)
class OperatorNode(Fragment):
    """The fragment of an operator, with its operands, so that an enclosing operator can rewrite it."""

    operator: str = ""
    operands: tuple[Fragment, ...] = field(default=(), repr=False)
    has_piecewise: bool = False  # never true for a Boolean
    has_comparison: bool = False  # true only for a Boolean


class SympyEmitter(ExpressionEmitter):
    """Emits one expression with functions inlined. A category is a `Symbol` of its text in double quotes."""

    TARGET = "sympy"
    SYNTAX_BY_TYPE: ClassVar = {
        ("equal", Type.BOOL): Syntax("Equivalent($a, $b)"),
        ("unequal", Type.BOOL): Syntax("Xor($a, $b)"),
        ("if", Type.BOOL): Syntax("ITE($a, $b, $c)"),
        ("missing", Type.BOOL): Syntax("false"),
    }

    def __init__(self, ensemble: Predictor, options: ExportOptions = DEFAULT_OPTIONS) -> None:
        super().__init__(ensemble, options)
        self._sympy = import_optional("sympy", "sympy")
        self._reserved_names = {*dir(self._sympy), *dir(builtins), *keyword.kwlist}

    def format_literal(self, value: bool | float | str) -> str:
        if isinstance(value, str):
            return "Symbol({!r})".format(f'"{value}"')
        return repr(value).lower().replace("inf", "oo")

    def format_variable(self, variable: Variable) -> str:
        name = variable.name
        is_identifier = name.isascii() and name.isidentifier() and name not in self._reserved_names
        return name if is_identifier else f"Symbol({name!r})"

    def emit_pi(self) -> Fragment:
        """Return `pi` as a fragment that is not a literal, so that it is not folded into a number."""
        return evolve(super().emit_pi(), leaf=None)

    def emit_param(self, value: ParamValue) -> Fragment:
        """Return the value of a shared `param`, or a flat `Piecewise` whose operands are its cases."""
        if not value.levels:
            return self.emit_literal(value.value)
        column, entries = self.list_levels(value)
        tests = [self.emit_op("equal", column, self.emit_literal(level)).text for level, _ in entries]
        numbers = [self.emit_literal(number) for _, number in entries]
        cases = "".join(f"({number.text}, {test}), " for number, test in zip(numbers, tests, strict=True))
        conditions = [Fragment(text, Type.BOOL) for text in (*tests, f"Not(Or({', '.join(tests)}))")]
        operands = (*conditions, *numbers, self.emit_literal(math.nan))
        text = f"Piecewise({cases}(nan, True))"
        return OperatorNode(text, Type.REAL, operator="lookup", operands=operands, has_piecewise=True)

    def select_syntax(self, operator: str, operands: Sequence[Fragment]) -> Syntax:
        is_input = isinstance(operands[0].leaf, Input) and operands[0].type is not Type.BOOL
        if operator == "missing" and is_input:
            return Syntax("Ne(re($a, evaluate=False), $a)")
        return super().select_syntax(operator, operands)

    def emit_call(self, function: Function, arguments: Sequence[Fragment]) -> Fragment:
        """Inline `function`. `square` and `xor` become operators, so that no argument is repeated."""
        if function == load_prelude()["square"]:
            return self.emit_op("power", *arguments, self.emit_literal(2))
        if function == load_prelude()["xor"]:
            return self.emit_op("unequal", *arguments)
        return super().emit_call(function, arguments)

    def emit_op(self, operator: str, *operands: Fragment) -> Fragment:
        """Apply `operator` in a form that SymPy's simplification keeps correct for NaN and infinities."""
        if folded := self._fold_constants(operator, operands):
            return folded
        if operator == "sigmoid":  # expanded, because `exp` needs `_keep_offset_exact`
            one, exponential = self.emit_literal(1), self.emit_op("exp", self.emit_op("negate", *operands))
            return self.emit_op("divide", one, self.emit_op("add", one, exponential))
        first, is_logical = operands[0], operands[-1].type is Type.BOOL
        has_comparison = any(isinstance(x, OperatorNode) and x.has_comparison for x in operands)
        has_piecewise = any(map(_has_piecewise, operands))
        if is_logical and has_comparison and (rewritten := self._rewrite_logic(operator, operands)):
            return rewritten
        if operator == "fill" and not is_logical:
            return self.emit_op("if", self.emit_op("not", self.emit_op("missing", first)), *operands)
        if operator == "missing" and isinstance(first, OperatorNode) and first.operator in ("min", "max"):
            return self.emit_op("or", *(self.emit_op("missing", operand) for operand in first.operands))
        if operator in COMPARISONS and has_piecewise:
            return self._lift_comparison(operator, operands)
        result = super().emit_op(operator, *operands)
        _check_length(len(result.text))
        if operator == "exp":
            result = self._keep_offset_exact(result, first)
        if operator in _INVERTED_OPERANDS and _has_piecewise(operands[_INVERTED_OPERANDS[operator]]):
            # SymPy inverts each case of a `Piecewise`, and `lambdify` cannot print `zoo`, its inverse of 0.
            result = evolve(result, text=f"({result.text}).xreplace({{zoo: oo}})", precedence=ATOM)
        return OperatorNode(
            **asdict(result, recurse=False),
            operator=operator,
            operands=operands,
            has_piecewise=result.type is not Type.BOOL and (operator == "if" or has_piecewise),
            has_comparison=result.type is Type.BOOL and (has_comparison or not is_logical),
        )

    def _fold_constants(self, operator: str, operands: Sequence[Fragment]) -> Fragment | None:
        """Return the result if literal `operands` determine it or SymPy would violate IEEE 754; else None."""
        values = [operand.leaf.value if isinstance(operand.leaf, Literal) else None for operand in operands]
        if operator == "if":
            return None if values[0] is None else operands[1 if values[0] else 2]
        if operator == "fill":
            return None if values[0] is None else operands[values[0] != values[0]]
        if None not in values:
            scalars = (float(value) if type(value) is int else value for value in values)
            return self.emit_literal(SEMANTICS[operator].evaluate(*scalars))
        if any(value != value for value in values):
            return self.emit_literal(operator == "unequal" if operator in COMPARISONS else math.nan)
        if operator in ("and", "or") and values != [None, None]:
            index = values.index(None)
            return operands[1 - index if values[1 - index] is (operator == "or") else index]
        if operator in ("divide", "floor_divide", "modulo") and values[1] == 0:
            factor = math.nan if operator == "modulo" else math.copysign(math.inf, float(values[1] or 0.0))
            return self.emit_op("multiply", operands[0], self.emit_literal(factor))
        return None

    def _rewrite_logic(self, operator: str, operands: Sequence[Fragment]) -> Fragment | None:
        """Express a Boolean operator with only `and` and `or`, or return None if it needs no rewriting."""
        match operator, operands:
            case "not", [operand]:
                return self._emit_negation(operand)
            case "if", [condition, if_true, if_false]:
                otherwise = self.emit_op("and", self.emit_op("not", condition), if_false)
                return self.emit_op("or", self.emit_op("and", condition, if_true), otherwise)
            case "equal" | "unequal", [left, right]:
                branches = right, self.emit_op("not", right)
                return self.emit_op("if", left, *(branches if operator == "equal" else branches[::-1]))
        return {"fill": operands[0], "missing": self.emit_literal(False)}.get(operator)

    def _emit_negation(self, node: Fragment) -> Fragment | None:
        """Negate `node`, which contains a comparison, correctly for NaN. Return None if `Not` is correct."""
        assert isinstance(node, OperatorNode)
        if node.operator in ("and", "or"):
            negations = (self.emit_op("not", operand) for operand in node.operands)
            return self.emit_op("or" if node.operator == "and" else "and", *negations)
        if node.operator not in _COMPLEMENTS:
            return node.operands[0] if node.operator == "not" else None
        negation = self.emit_op(_COMPLEMENTS[node.operator], *node.operands)
        for operand in node.operands:
            negation = self.emit_op("or", negation, self.emit_op("missing", operand))
        return negation

    def _lift_comparison(self, operator: str, operands: Sequence[Fragment]) -> Fragment:
        """Return a comparison of `Piecewise` operands as a disjunction over their cases."""
        terms = [self.emit_op("and", *case) for case in _collect_cases(self._iter_cases(operator, operands))]
        while len(terms) > 1:  # a balanced tree, because Python's parser limits the nesting depth
            terms = [reduce(partial(self.emit_op, "or"), pair) for pair in batched(terms, 2, strict=False)]
        return terms[0]

    def _iter_cases(self, operator: str, operands: Sequence[Fragment]) -> Iterator[Case]:
        """Yield mutually exclusive cases of `operator` on `operands`, whose values contain no `Piecewise`."""
        if operator == "lookup":
            yield from zip(operands[: len(operands) // 2], operands[len(operands) // 2 :], strict=True)
            return
        if operator == "if":
            for guard, branch in (operands[0], operands[1]), (self.emit_op("not", operands[0]), operands[2]):
                for condition, value in self._split_cases(branch):
                    yield self.emit_op("and", guard, condition), value
            return
        for cases in product(*map(self._split_cases, operands)):
            conditions, values = zip(*cases, strict=True)
            yield reduce(partial(self.emit_op, "and"), conditions), self.emit_op(operator, *values)

    def _split_cases(self, node: Fragment) -> list[Case]:
        """Return the cases of `node`: a single unconditional one if it contains no `Piecewise`."""
        if isinstance(node, OperatorNode) and node.has_piecewise:
            return _collect_cases(self._iter_cases(node.operator, node.operands))
        return [(self.emit_literal(True), node)]

    def _keep_offset_exact(self, exponential: Fragment, exponent: Fragment) -> Fragment:
        """Keep SymPy from splitting `exp(c + u)` into factors that overflow, as it does for a float `c`."""
        offset = self._sympy.sympify(exponent.text).as_coeff_Add()[0]
        if not offset.is_Float or abs(offset) <= MAX_FLOAT_OFFSET:
            return exponential
        text = f"exp(Rational('{float(offset)!r}') + ({exponent.text}).as_coeff_Add()[1])"
        return evolve(exponential, text=text)

    def emit_finite_test(self, value: Fragment) -> Fragment:
        """Test the operands of sums and products separately, so that their cases do not multiply."""
        if isinstance(value, OperatorNode) and value.operator in ("add", "subtract", "multiply"):
            return self.emit_op("and", *map(self.emit_finite_test, value.operands))
        test = self.emit_op("not", self.emit_op("missing", value))
        for limit in () if isinstance(value.leaf, Input) else (math.inf, -math.inf):
            test = self.emit_op("and", test, self.emit_op("unequal", value, self.emit_literal(limit)))
        return test

    def emit_model(self) -> str:
        """Return the prediction, or for a vote on classes a dict of totals, as the argmax is too long."""
        if isinstance(self.ensemble, AdditiveModel):
            return self._format_additive_model(self.ensemble) + "\n"
        if len(self.experts) == 1:
            return self.emit(map_to_labels(self.experts[0], self.vote)).text + "\n"
        if not self.ensemble.labels:
            return self.emit_mean(list(map(self.emit, self.experts))).text + "\n"
        terms = (build_score_terms(self.vote, index) for index in range(len(self.ensemble.labels)))
        return self._format_totals([self.emit_sum(list(map(self.emit, x))) for x in terms]) + "\n"

    def _format_additive_model(self, model: AdditiveModel) -> str:
        """Return the prediction of a number, or a dict of the scores from which the class is chosen."""
        if isinstance(model, BoostedEnsemble) and model.expert_count > MAX_BOOSTED_EXPERTS:
            raise GramgpError(
                f"the model is too large for SymPy: it has {model.expert_count:,} experts, and the limit is "
                f"{MAX_BOOSTED_EXPERTS}; export it to `python`, or export its leading formula with `--size`"
            )
        scores = list(self.emit_score_sums(model.build_score_expressions()))
        if not model.labels:
            return self.emit_inverse_link(model, scores[0]).text
        reference = [self.emit_literal(0.0)] if model.link is Link.LOGIT else []
        return self._format_totals([*reference, *self.add_decision_offsets(model, scores)])

    def _format_totals(self, totals: Sequence[Fragment]) -> str:
        """Return a dict from the label of each class to its entry in `totals`."""
        pairs = zip(self.emit_classes(), totals, strict=True)
        return "{" + ", ".join(f"{label.text}: {total.text}" for label, total in pairs) + "}"


def _has_piecewise(node: Fragment) -> bool:
    return isinstance(node, OperatorNode) and node.has_piecewise


def _collect_cases(cases: Iterator[Case]) -> list[Case]:
    """Return `cases` as a list. Raise `GramgpError` as soon as their total length exceeds `MAX_LENGTH`."""
    collected, length = [], 0
    for condition, value in cases:
        collected.append((condition, value))
        _check_length(length := length + len(condition.text) + len(value.text))
    return collected


def _check_length(length: int) -> None:
    if length > MAX_LENGTH:
        raise GramgpError(
            f"the model is too large for SymPy: with its functions and nested conditions expanded, "
            f"it exceeds {MAX_LENGTH:,} characters; export it to `python`"
        )
