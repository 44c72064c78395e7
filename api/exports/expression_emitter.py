"""The traversal of expressions that all export targets share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial, reduce
from string import Template
from typing import ClassVar

from attrs import evolve

from gramgp.dsl.analysis.params import guard_unknown_levels
from gramgp.dsl.ast.expressions import (
    Call,
    Expression,
    Input,
    LetRef,
    Literal,
    OperatorCall,
    Parameter,
    ParamValue,
    Pi,
    Quantity,
    fold,
    get_arguments,
    replace_arguments,
)
from gramgp.dsl.ast.problem import Function, Variable
from gramgp.dsl.ast.unit import UNITLESS, Unit
from gramgp.dsl.operators import OPERATORS
from gramgp.dsl.prelude import get_functions
from gramgp.dsl.semantic.type_inference import TypeEnvironment
from gramgp.dsl.types import Type
from gramgp.dsl.units.conversion import convert_output
from gramgp.exports.common_subexpressions import find_common_subexpressions, is_comparison
from gramgp.exports.label_mapping import ClassProbabilities, OutputLabel, build_output_labels
from gramgp.exports.operator_syntax import ATOM, COMPARISONS, SIGN, Fragment, Syntax, get_syntax
from gramgp.exports.options import DEFAULT_OPTIONS, ExportOptions
from gramgp.exports.score_summary import OmittedTerms
from gramgp.runtime.boosting.additive_model import AdditiveModel, Link, ScoreExpression
from gramgp.runtime.ensemble.ensemble import Ensemble
from gramgp.runtime.ensemble.predictor import Predictor
from gramgp.support.rounding import round_to_digits

_RANGE_PRESERVING = {
    "if",
    "fill",
    "min",
    "max",
    "abs",
    "sign",
}  # no `int` result exceeds the operands' magnitude
_LEVEL_PARSERS: dict[Type, Callable[[str], str | float]] = {Type.CATEGORY: str, Type.BOOL: "true".__eq__}


class ExpressionEmitter(ABC):
    """Translates the experts of an ensemble, bottom-up, to `Fragment`s of one target language.

    `TARGET` is the language's name, and its column of `OPERATOR_TABLE`. A subclass may replace an operator's
    syntax where its Boolean operands are never missing, or according to the type of its last operand.
    """

    TARGET: ClassVar[str]
    PI: ClassVar[str] = "pi"
    IS_EXECUTABLE: ClassVar = True  # false for a target that only people read
    NEVER_MISSING_SYNTAX: ClassVar[Mapping[str, Syntax]] = {}
    SYNTAX_BY_TYPE: ClassVar[Mapping[tuple[str, Type], Syntax]] = {}
    CONVERTS_UNITS: ClassVar = True  # if not, the text takes and returns SI values
    INT_RANGE_CHECK: ClassVar[Syntax | None] = None  # makes an `int` of magnitude 2⁵³ or more missing

    def __init__(self, ensemble: Predictor, options: ExportOptions = DEFAULT_OPTIONS) -> None:
        self.ensemble, self.options = ensemble, options
        self.weight_fractions = [weight / sum(ensemble.weights) for weight in ensemble.weights]
        self._functions, self._types = get_functions(ensemble.problem), TypeEnvironment(ensemble.problem)
        self._lets = {let.name: let.body for let in ensemble.problem.lets}
        self._variables = {variable.name: variable for variable in ensemble.problem.inputs}

    @property
    def vote(self) -> Ensemble:
        """The model, which must be one program or a vote."""
        assert isinstance(self.ensemble, Ensemble)
        return self.ensemble

    @cached_property
    def experts(self) -> list[Expression]:
        """The expression of each expert of `vote`, with any conversion to the target's unit."""
        problem, expressions = self.vote.problem, [expert.expression for expert in self.vote.experts]
        expressions = list(map(guard_unknown_levels, expressions)) if self.IS_EXECUTABLE else expressions
        return [convert_output(item, problem) for item in expressions] if self.CONVERTS_UNITS else expressions

    @abstractmethod
    def emit_model(self) -> str:
        """Return the complete exported text, ending in a newline."""

    @abstractmethod
    def format_literal(self, value: bool | float | str) -> str: ...

    def format_variable(self, variable: Variable) -> str:
        return variable.name

    def format_text(self, text: str) -> str:
        return text

    def parenthesize(self, text: str) -> str:
        return f"({text})"

    def format_probabilities(self, probabilities: Sequence[float]) -> str:
        """Return `probabilities` as a tuple of numbers with four significant digits."""
        return self.parenthesize(", ".join(self.format_literal(round_to_digits(p, 4)) for p in probabilities))

    def emit(self, expression: Expression, parameters: Mapping[str, Fragment] | None = None) -> Fragment:
        """Translate `expression`, inlining `let`s. In a function body, `parameters` holds the arguments."""

        def emit_node(node: Expression, operands: tuple[Fragment, ...]) -> Fragment:
            match node:
                case OperatorCall(operator):
                    return self.emit_op(operator, *operands)
                case Call(function):
                    return self.emit_call(self._functions[function], operands)
                case LetRef(name):
                    return self.emit(self._lets[name])
                case Parameter(name) if parameters:
                    return parameters[name]
                case Input(name):
                    return self._read_input(self._variables[name])
                case ParamValue():
                    return self.emit_param(node)
                case Quantity():
                    return self.emit_quantity(node)
                case Pi():
                    return self.emit_pi()
                case OutputLabel():
                    return self.emit_label(node)
                case ClassProbabilities(probabilities):
                    return Fragment(self.format_probabilities(probabilities), Type.REAL, leaf=node)
                case OmittedTerms(description):
                    return Fragment(self.format_text(description), Type.REAL, leaf=node)
            assert isinstance(node, Literal)
            return self.emit_literal(node.value)

        return fold(expression, emit_node)

    def emit_literal(self, value: bool | float | str) -> Fragment:
        text, leaf = self.format_literal(value), Literal(value)
        precedence = SIGN if text.startswith("-") else ATOM
        return Fragment(text, self._types.infer_type(leaf), precedence, isinstance(value, bool), leaf=leaf)

    def emit_quantity(self, quantity: Quantity) -> Fragment:
        """Return a number with a unit as its value in SI."""
        return self.emit_literal(quantity.value)

    def emit_param(self, value: ParamValue) -> Fragment:
        """Return the SI value of a `param`. This default converts its name from the unit of its table."""
        name = Fragment(self.format_variable(Variable(value.name, Type.REAL)), Type.REAL, leaf=value)
        return self._convert_to_si(name, value.param.unit) if self.CONVERTS_UNITS else name

    def list_levels(self, value: ParamValue) -> tuple[Fragment, list[tuple[str | float | bool, float]]]:
        """Return the `per` column of a `param`, and each level, as a value of that column, with its value."""
        assert value.param.group is not None
        column = self.emit(Input(value.param.group))
        parse = _LEVEL_PARSERS.get(column.type, float)
        return column, [(parse(level), number) for level, number in value.by_level.items()]

    def emit_pi(self) -> Fragment:
        return Fragment(self.PI, Type.REAL, leaf=Pi())

    def emit_label(self, label: OutputLabel) -> Fragment:
        return self.emit_literal(math.nan if label.value is None else label.value)

    def emit_classes(self) -> list[Fragment]:
        """Return the value by which a prediction denotes each class."""
        return list(map(self.emit_label, build_output_labels(self.ensemble)[:-1]))

    def emit_input(self, variable: Variable) -> Fragment:
        text = self.format_variable(variable)
        return Fragment(text, variable.type, reads_input=True, leaf=Input(variable.name))

    def _read_input(self, variable: Variable) -> Fragment:
        """Return the value that the experts' expressions have for `variable`."""
        needs_conversion = self.CONVERTS_UNITS and variable.unit and not variable.unit.is_si
        return self.emit_converted_input(variable) if needs_conversion else self.emit_input(variable)

    def emit_converted_input(self, variable: Variable) -> Fragment:
        """Return the SI value of `variable`, whose unit is another. This default repeats the conversion."""
        return self._convert_to_si(self.emit_input(variable), variable.unit)

    def _convert_to_si(self, value: Fragment, unit: Unit | None) -> Fragment:
        for operator, operand in (unit or UNITLESS).steps_to_si:
            value = self.emit_op(operator, value, self.emit_literal(operand))
        return value

    def emit_op(self, operator: str, *operands: Fragment) -> Fragment:
        """Apply the built-in `operator` to `operands`, with a range check if an `int` result can overflow."""
        signature = OPERATORS[operator].resolve_overload(tuple(operand.type for operand in operands))
        assert signature is not None
        result = self.apply_syntax(self.select_syntax(operator, operands), operands, signature.return_type)
        if self.INT_RANGE_CHECK and result.type is Type.INT and operator not in _RANGE_PRESERVING:
            return self.apply_syntax(self.INT_RANGE_CHECK, [result], Type.INT)
        never_missing = operator in COMPARISONS or all(operand.never_missing for operand in operands)
        return evolve(result, never_missing=never_missing)

    def select_syntax(self, operator: str, operands: Sequence[Fragment]) -> Syntax:
        """Return the target's special syntax for these `operands` if it has one, or else the table's."""
        conditions = operands[:1] if operator == "if" else operands
        if operator in self.NEVER_MISSING_SYNTAX and all(condition.never_missing for condition in conditions):
            return self.NEVER_MISSING_SYNTAX[operator]
        return self.SYNTAX_BY_TYPE.get((operator, operands[-1].type)) or get_syntax(self.TARGET, operator)

    def apply_syntax(self, syntax: Syntax, operands: Sequence[Fragment], result_type: Type) -> Fragment:
        """Substitute `operands` into the template of `syntax`."""
        text = Template(syntax.template).substitute(syntax.bind_operands(operands, self.parenthesize))
        reads_input = any(operand.reads_input for operand in operands)
        return Fragment(text, result_type, syntax.precedence, reads_input=reads_input)

    def emit_call(self, function: Function, arguments: Sequence[Fragment]) -> Fragment:
        """Translate a call of a `fn`. This default inlines the function's body."""
        pairs = zip(function.parameters, arguments, strict=True)
        bindings = {parameter.name: evolve(argument, type=parameter.type) for parameter, argument in pairs}
        return evolve(self.emit(function.body, bindings), type=function.return_type)

    def emit_body(self, function: Function) -> Fragment:
        """Translate the body of `function` for its definition, in which the parameters appear by name."""
        parameters = {
            param.name: Fragment(self.format_variable(param), param.type, leaf=Parameter(param.name))
            for param in function.parameters
        }
        return self.emit(function.body, parameters)

    def emit_sum(self, terms: Sequence[Fragment]) -> Fragment:
        return reduce(partial(self.emit_op, "add"), terms)

    def share_value(self, value: Fragment) -> Fragment:
        """Return a fragment by which several expressions refer to `value`. This default repeats the value."""
        return value

    def emit_shared(self, expressions: Sequence[Expression]) -> list[Fragment]:
        """Translate `expressions`, passing each of their common subexpressions to `share_value` once.

        A comparison, of which trees have many copies, is translated once and its text is repeated.
        """
        common = find_common_subexpressions(expressions)
        references: dict[Expression, Parameter] = {}
        values: dict[str, Fragment] = {}  # by the name of the reference

        def substitute_references(node: Expression) -> Expression:
            if not (arguments := get_arguments(node)):
                return node
            if node in references:
                return references[node]
            result = replace_arguments(node, tuple(map(substitute_references, arguments)))
            if node not in common and not is_comparison(node):
                return result
            reference = references[node] = Parameter(str(len(references)))
            value = self.emit(result, values)
            values[reference.name] = self.share_value(value) if node in common else value
            return reference

        return [self.emit(substitute_references(expression), values) for expression in expressions]

    def emit_score_sums(self, scores: Sequence[ScoreExpression]) -> Iterator[Fragment]:
        """Yield the value of each of `scores`, which share their common subexpressions."""
        terms = iter(self.emit_shared([*score.terms for score in scores]))
        for score in scores:  # as `real`s, a scorecard's points need no range check
            yield self.emit_score(score, [evolve(next(terms), type=Type.REAL) for _ in score.terms])

    def emit_score(self, score: ScoreExpression, terms: Sequence[Fragment]) -> Fragment:
        """Return `score`, given the translation of its `terms`."""
        if terms and score.scale != 1:
            terms = [self.emit_op("multiply", self.emit_literal(score.scale), self.emit_sum(terms))]
        intercept = [self.emit_literal(score.intercept)] if score.intercept or not terms else []
        return self.emit_sum([*intercept, *terms])

    def emit_inverse_link(self, model: AdditiveModel, score: Fragment) -> Fragment:
        """Return the prediction of a numeric target: `score` within its limits, or the `exp` of that."""
        if model.score_limits:
            minimum, maximum = map(self.emit_literal, model.score_limits)
            score = self.emit_op("min", self.emit_op("max", score, minimum), maximum)
        return self.emit_op("exp", score) if model.link is Link.LOG else score

    def emit_single_score_prediction(self, model: AdditiveModel, score: Fragment) -> Fragment:
        """Return the prediction of a model that has one `score`: a number, or one of two classes."""
        if not model.labels:
            return self.emit_inverse_link(model, score)
        is_second = self.emit_op(
            "greater", *self.add_decision_offsets(model, [score]), self.emit_literal(0.0)
        )
        return self.emit_op("if", is_second, *self.emit_classes()[::-1])

    def add_decision_offsets(self, model: AdditiveModel, scores: Sequence[Fragment]) -> list[Fragment]:
        """Return the values from which `model` chooses a class: `scores` plus any `decision_offsets`."""
        pairs = zip(scores, model.decision_offsets or [0.0] * len(scores), strict=True)
        return [self.emit_op("add", x, self.emit_literal(offset)) if offset else x for x, offset in pairs]

    def emit_finite_test(self, value: Fragment) -> Fragment:
        return self.emit_op("less", self.emit_op("abs", value), self.emit_literal(math.inf))

    def emit_mean(self, outputs: Sequence[Fragment]) -> Fragment:
        """Return the weighted mean of those of the experts' `outputs` that are finite."""
        zero, terms, weights = self.emit_literal(0.0), [], []
        for weight, output in zip(map(self.emit_literal, self.weight_fractions), outputs, strict=True):
            is_finite = self.emit_finite_test(output)
            terms.append(self.emit_op("if", is_finite, self.emit_op("multiply", weight, output), zero))
            weights.append(self.emit_op("if", is_finite, weight, zero))
        return self.emit_op("divide", self.emit_sum(terms), self.emit_sum(weights))
