"""Base classes for targets with variables (SQL, C, Python), and with function definitions (C, Python)."""

import re
from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial, reduce
from typing import ClassVar

from attrs import evolve

from gramgp.dsl.ast.expressions import Expression, Parameter, ParamValue
from gramgp.dsl.ast.problem import Function, Variable
from gramgp.dsl.types import Type
from gramgp.exports import label_mapping
from gramgp.exports.expression_emitter import ExpressionEmitter
from gramgp.exports.operator_syntax import ATOM, Fragment, Syntax
from gramgp.exports.options import DEFAULT_OPTIONS, ExportOptions
from gramgp.exports.tree_table import TreeTable, build_tree_table, remove_trees
from gramgp.runtime.boosting.additive_model import AdditiveModel, Link, ScoreExpression
from gramgp.runtime.boosting.boosted_ensemble import BoostedEnsemble
from gramgp.runtime.ensemble.predictor import Predictor
from gramgp.runtime.ensemble.voting import MAJORITY

MAX_WIDTH = 84  # characters in a line of an expression, without its indentation and its variable's name
MAX_INLINE_SPLITS = 100  # larger forests are exported as a table, which loads and compiles much faster
_SHARED_NAMES = "predict", "predict_proba", "compute_scores", "scores"


class AssignmentEmitter(ExpressionEmitter):
    """An emitter that can assign a value to a variable, to avoid repeating it or nesting too deeply."""

    def __init__(self, ensemble: Predictor, options: ExportOptions, reserved_names: Collection[str]) -> None:
        super().__init__(ensemble, options)
        self.assignments: dict[str, Fragment] = {}  # by variable name, in dependency order
        self.used_names = set(reserved_names)
        self._last_numbers: dict[str, int] = {}  # by stem: the suffix from which to search for an unused name

    def allocate_name(self, stem: str, numbered: bool = False) -> str:
        """Reserve the first unused name of `stem` (`stem_1` if `numbered`), `stem_2`, `stem_3` and so on."""
        number, name = self._last_numbers.get(stem, 1), f"{stem}_1" if numbered else stem
        while name in self.used_names:
            number = self._last_numbers[stem] = number + 1
            name = f"{stem}_{number}"
        self.used_names.add(name)
        return name

    def assign_variable(self, value: Fragment, stem: str = "part") -> Fragment:
        """Assign `value` to a new variable and return the variable. A leaf needs no `part` variable."""
        if value.leaf and stem == "part":
            return value
        self.assignments[name := self.allocate_name(stem, numbered=True)] = value
        return evolve(value, text=name, precedence=ATOM, leaf=Parameter(name), depth=0, stage=value.stage + 1)

    def emit_experts(self) -> list[Fragment]:
        """Assign each expert's output to a variable, and return the variables."""
        return [self.assign_variable(self.emit(expert), "expert") for expert in self.experts]

    def emit_prediction(self) -> Fragment:
        """Return the model's prediction: a number or a user's label, missing if every expert's output is."""
        if isinstance(self.ensemble, AdditiveModel):
            return self.convert_scores(self.ensemble, self.emit_scores(self.ensemble))
        if len(self.experts) == 1:
            return self.emit(label_mapping.map_to_labels(self.experts[0], self.vote))
        if not self.ensemble.labels:
            return self.emit_mean(self.emit_experts())
        totals = self.emit_class_totals()
        highest = self.emit_maximum(totals)
        missing = self.emit_label(label_mapping.build_output_labels(self.ensemble)[-1])
        is_undecided = self.emit_op("at_most", highest, self.emit_literal(0.0))
        return self.emit_op("if", is_undecided, missing, self.select_label(totals, highest))

    def emit_probabilities(self) -> list[Fragment]:
        """Return the probability of each class, which is missing if every expert's output is."""
        if isinstance(self.ensemble, AdditiveModel):
            return self.emit_softmax(self.emit_scores(self.ensemble))
        class_indices = range(len(self.ensemble.labels))
        terms = [label_mapping.build_probability_terms(self.vote, index) for index in class_indices]
        if len(self.experts) == 1:
            return [self.emit(term) for [term] in terms]
        totals = [self.assign_variable(self.emit_sum(self._emit_vote_terms(x)), "total") for x in terms]
        divisor = self.assign_variable(self.emit_sum(totals), "divisor")
        is_decided = self.emit_op("greater", divisor, self.emit_literal(0.0))
        missing = self.emit(label_mapping.MISSING_NUMBER)
        return [self.emit_op("if", is_decided, self.emit_op("divide", x, divisor), missing) for x in totals]

    def emit_maximum(self, values: Sequence[Fragment]) -> Fragment:
        """Assign the maximum of `values` to a variable, and return the variable."""
        return self.assign_variable(reduce(partial(self.emit_op, "max"), values), "highest")

    def select_label(self, totals: Sequence[Fragment], highest: Fragment) -> Fragment:
        """Return the first class whose entry in `totals` is `highest`."""
        *labels, winner = self.emit_classes()
        for total, label in zip(totals[-2::-1], labels[::-1], strict=True):
            winner = self.emit_op("if", self.emit_op("at_least", total, highest), label, winner)
        return winner

    def emit_scores(self, model: AdditiveModel) -> list[Fragment]:
        """Assign each score of `model`, before its `score_limits`, to a variable; return the variables."""
        return self.emit_score_expressions(model.build_score_expressions())

    def emit_score_expressions(self, scores: Sequence[ScoreExpression]) -> list[Fragment]:
        """Assign each of `scores` to a variable, and return the variables."""
        return [self.assign_variable(total, "score") for total in self.emit_score_sums(scores)]

    def share_value(self, value: Fragment) -> Fragment:
        return self.assign_variable(value, "shared")

    def convert_scores(self, model: AdditiveModel, scores: Sequence[Fragment]) -> Fragment:
        """Return the prediction of `model` from the variables `scores`."""
        if model.link is not Link.SOFTMAX:
            return self.emit_single_score_prediction(model, scores[0])
        scores = self.add_decision_offsets(model, scores)
        return self.select_label(scores, self.emit_maximum(scores))

    def emit_softmax(self, scores: Sequence[Fragment]) -> list[Fragment]:
        """Return the probabilities of the variables `scores`. A sole one is the second class's log-odds."""
        logits = [self.emit_literal(0.0), *scores] if len(scores) == 1 else scores
        highest = self.emit_maximum(logits)  # subtracted so that `exp` cannot overflow
        exponents = (self.emit_op("subtract", logit, highest) for logit in logits)
        odds = [self.assign_variable(self.emit_op("exp", exponent), "odds") for exponent in exponents]
        divisor = self.assign_variable(self.emit_sum(odds), "divisor")
        return [self.emit_op("divide", value, divisor) for value in odds]

    def emit_class_totals(self) -> list[Fragment]:
        """Assign each class's total score in the vote to a variable, and return the variables."""
        ensemble, zero, totals = self.vote, self.emit_literal(0.0), []
        votes = self.emit_experts() if ensemble.combiner == MAJORITY else []
        for index, value in enumerate(map(self.emit_literal, label_mapping.get_class_values(ensemble))):
            if votes:
                terms = [
                    self.emit_op("if", self.emit_op("equal", vote, value), self.emit_literal(weight), zero)
                    for vote, weight in zip(votes, ensemble.weights, strict=True)
                ]
            else:
                terms = self._emit_vote_terms(label_mapping.build_score_terms(ensemble, index))
            totals.append(self.assign_variable(self.emit_sum(terms), "total"))
        return totals

    def _emit_vote_terms(self, terms: Iterable[Expression]) -> list[Fragment]:
        """Translate the experts' `terms`, with 0 for one that a missing Boolean input makes missing."""
        values = list(map(self.emit, terms))
        if all(variable.type is not Type.BOOL for variable in self.ensemble.inputs):
            return values
        return [self.emit_op("fill", value, self.emit_literal(0.0)) for value in values]


class FunctionEmitter(AssignmentEmitter):
    """An emitter that defines each `fn` and each helper that it uses, and keeps lines within `MAX_WIDTH`."""

    RESERVED_NAMES: ClassVar[Collection[str]]
    HELPERS: ClassVar[Mapping[str, str]]  # source code by name, in dependency order

    def __init__(self, ensemble: Predictor, options: ExportOptions = DEFAULT_OPTIONS) -> None:
        super().__init__(ensemble, options, {*self.RESERVED_NAMES, *self.HELPERS, *_SHARED_NAMES})
        self.used_templates: set[str] = set()  # searched for the names of helpers
        self._identifiers: dict[str, str] = {}
        self._calls: dict[str, Fragment] = {}  # by `fn` name: its identifier, with the properties of a call
        self._definitions: list[str] = []
        self._converted_inputs: dict[str, Fragment] = {}  # by input name: the variable of its SI value
        self._params: dict[ParamValue, tuple[str, Fragment]] = {}  # each one's variable, and its value
        for variable in ensemble.inputs:  # inputs are named first, so that they get no numeric suffix
            self.format_variable(variable)

    @abstractmethod
    def make_identifier(self, name: str, is_function: bool = False) -> str:
        """Return the valid identifier that is closest to `name`. It may already be in use."""

    @abstractmethod
    def format_function(self, name: str, function: Function, body: Fragment) -> str:
        """Return the definition of `function`, which runs `self.assignments` and then returns `body`."""

    @abstractmethod
    def emit_lookup(self, name: str, value: ParamValue) -> Fragment:
        """Define the table of the `param` in the variable `name`, and return its value for a row."""

    @abstractmethod
    def emit_tree_sums(self, table: TreeTable, features: Sequence[Fragment]) -> list[Fragment]:
        """Define `table`, and return the sum of its trees for each score, given its `features`."""

    def emit_scores(self, model: AdditiveModel) -> list[Fragment]:
        """Return the elements of the array `scores`, which holds the result of `compute_scores`."""
        indices = range(len(model.labels) if model.link is Link.SOFTMAX else 1)
        return [Fragment(f"scores[{index}]", Type.REAL, reads_input=bool(model.inputs)) for index in indices]

    def emit_score_function(self, model: AdditiveModel) -> list[Fragment]:
        """Emit the assignments of `compute_scores`, which `predict` and `predict_proba` both call.

        Return the value of each score.
        """
        if not isinstance(model, BoostedEnsemble) or _count_splits(model) <= MAX_INLINE_SPLITS:
            return super().emit_scores(model)
        scores, table = super().emit_scores(remove_trees(model)), build_tree_table(model)
        sums = self.emit_tree_sums(table, self.emit_shared(table.features))
        return [self.emit_op("add", *pair) for pair in zip(scores, sums, strict=True)]

    def format_variable(self, variable: Variable) -> str:
        if variable.name not in self._identifiers:
            self._identifiers[variable.name] = self.allocate_name(self.make_identifier(variable.name))
        return self._identifiers[variable.name]

    def emit_converted_input(self, variable: Variable) -> Fragment:
        """Return a variable that holds the SI value of `variable`, and is assigned once in a function."""
        value = self._converted_inputs.get(variable.name)
        if value is None or value.text not in self.assignments:
            converted, stem = super().emit_converted_input(variable), f"{self.format_variable(variable)}_si"
            name = value.text if value else self.allocate_name(stem)
            self.assignments[name] = converted
            value = evolve(converted, text=name, precedence=ATOM, leaf=Parameter(name))
        return self._converted_inputs.setdefault(variable.name, value)

    def emit_param(self, value: ParamValue) -> Fragment:
        """Assign the `param`'s value to a variable of its name, and return the variable."""
        if value not in self._params:
            name = self.allocate_name(self.make_identifier(value.name))
            number = self.emit_lookup(name, value) if value.levels else self.emit_literal(value.value)
            self._params[value] = name, number
        name, number = self._params[value]
        self.assignments[name] = number
        return Fragment(name, Type.REAL, reads_input=bool(value.levels), leaf=Parameter(name))

    def emit_pi(self) -> Fragment:
        self.used_templates.add(self.PI)
        return super().emit_pi()

    def get_definitions(self) -> list[str]:
        """Return the source of the helpers and functions that the fragments emitted so far call."""
        return select_definitions(self.HELPERS, " ".join(self.used_templates)) + self._definitions

    def apply_syntax(self, syntax: Syntax, operands: Sequence[Fragment], result_type: Type) -> Fragment:
        """Substitute `operands`, assigning the widest to variables until the result fits `MAX_WIDTH`."""
        self.used_templates.add(syntax.template)
        operands = list(operands)
        for index in sorted(range(len(operands)), key=lambda index: -_get_width(operands[index])):
            is_too_wide = _get_width(super().apply_syntax(syntax, operands, result_type)) > MAX_WIDTH
            if is_too_wide and _get_width(operands[index]) > MAX_WIDTH / 4:
                operands[index] = self.assign_variable(operands[index])
        return super().apply_syntax(syntax, operands, result_type)

    def emit_call(self, function: Function, arguments: Sequence[Fragment]) -> Fragment:
        """Return a call of `function` by name, and define the function at its first call."""
        if function.name not in self._calls:
            name = self.allocate_name(self.make_identifier(function.name, is_function=True))
            caller_assignments, self.assignments = self.assignments, {}
            self._definitions.append(self.format_function(name, function, body := self.emit_body(function)))
            self.assignments = caller_assignments
            self._calls[function.name] = Fragment(name, function.return_type, ATOM, body.never_missing)
        callee = self._calls[function.name]
        if sum(len(argument.text) for argument in arguments) + len(callee.text) > MAX_WIDTH:
            arguments = list(map(self.assign_variable, arguments))
        return evolve(callee, text=f"{callee.text}({', '.join(argument.text for argument in arguments)})")


def select_definitions(definitions: Mapping[str, str], source: str) -> list[str]:
    """Return, in order, the values of `definitions` whose names `source` mentions directly or indirectly."""
    used_names: set[str] = set()
    while new_names := set(re.findall(r"(?<![.`\w])\w+", source)) & definitions.keys() - used_names:
        used_names |= new_names
        source = "\n".join(definitions[name] for name in new_names)
    return [definition for name, definition in definitions.items() if name in used_names]


def _count_splits(model: BoostedEnsemble) -> int:
    return sum(len(chain.forest.parents) for chain in model.chains)


def _get_width(fragment: Fragment) -> int:
    return max(map(len, fragment.text.split("\n")))
