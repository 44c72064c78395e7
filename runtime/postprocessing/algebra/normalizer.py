"""Converts expressions to the normal form, and applies the identities of the elementary functions."""

import math
from collections.abc import Callable, Collection
from itertools import chain

from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.dsl.analysis.minimum_costs import SizeCalculator
from gramgp.dsl.ast.expressions import Call, Expression, Input, Literal, OperatorCall, get_slots, walk
from gramgp.runtime.postprocessing.algebra import normal_form as forms
from gramgp.runtime.postprocessing.algebra.normal_form import (
    EMPTY_PRODUCT,
    Application,
    Exponential,
    Sum,
    Symbol,
)

MAX_EXTRACTED_EXPONENT = 200  # a larger constant stays within `exp`, where it cannot overflow
PHASE_TOLERANCE = 1e-12  # in quarter turns

ODD_FUNCTIONS = frozenset({"sin", "tan", "tanh", "sinh", "asin", "atan", "erf"})
EVEN_FUNCTIONS = frozenset({"cos", "cosh", "abs"})
LOGARITHMS = frozenset({"log", "log10"})
_FUNCTIONS: dict[str, Callable[..., float]] = {
    **{name: getattr(math, name) for name in (ODD_FUNCTIONS | LOGARITHMS | {"cos", "cosh", "acos", "exp"})},
    **{"abs": abs, "min": min, "max": max, "power": math.pow},
    "sigmoid": lambda value: 1 / (1 + math.exp(-value)),
}
_ANALYSED = frozenset({*_FUNCTIONS, "add", "subtract", "multiply", "divide", "negate", "sqrt", "square"})


class Normalizer:
    """Converts the numeric expressions of one grammar, whose `positive_inputs` are assumed to exceed 0."""

    def __init__(self, grammar: CompiledGrammar, positive_inputs: Collection[str] = ()) -> None:
        problem = grammar.problem
        self._analysed_functions = _ANALYSED - {function.name for function in problem.functions}
        self._compute_size = SizeCalculator(problem).compute_size
        symbols = [forms.PI]
        for rank, variable in enumerate(problem.inputs):
            symbols.append(Symbol(Input(variable.name), 1, rank, variable.name in positive_inputs))
        self._leaves = {symbol.expression: forms.wrap_atom(symbol) for symbol in symbols}
        # If a grammar has `x` only within a production such as `x - 1000`, that production cannot be split.
        hidden = {Input(variable.name) for variable in problem.inputs}.difference(
            *(walk(body) if get_slots(body) else [body] for body in grammar.bodies)
        )
        self._indivisible = {body for body in grammar.bodies if not hidden.isdisjoint(walk(body))}

    def is_analysed(self, node: Expression) -> bool:
        """Return whether the normal form interprets the call `node`, instead of holding it as a symbol."""
        if isinstance(node, OperatorCall):
            is_known = node.operator in _ANALYSED
        else:
            is_known = isinstance(node, Call) and node.function in self._analysed_functions
        return is_known and not (self._indivisible and node in self._indivisible)

    def convert(self, expression: Expression) -> Sum:
        """Return the normal form of `expression`. Raises ArithmeticError or ValueError if it is undefined."""
        leaves = self._leaves.copy()

        def convert_node(node: Expression) -> Sum:
            if type(node) is Literal and not isinstance(node.value, str):
                return forms.create_constant(node.value)
            if isinstance(node, OperatorCall | Call) and self.is_analysed(node):
                arguments = tuple(map(convert_node, node.arguments))
                if isinstance(node, Call):
                    return _apply_operator(Application(node.function, arguments, is_builtin=False))
                return _apply_operator(Application(node.operator, arguments))
            if (form := leaves.get(node)) is None:
                symbol = Symbol(node, self._compute_size(node), len(leaves), False)
                form = leaves[node] = forms.wrap_atom(symbol)
            return form

        return convert_node(expression)


def _apply_operator(call: Application) -> Sum:
    """Return the normal form of `call`."""
    first, last = call.arguments[0], call.arguments[-1]
    match call.name:
        case "add":
            return forms.add_terms(chain(first.items(), last.items()))
        case "subtract":
            return forms.add_terms(chain(first.items(), forms.scale_sum(last, -1).items()))
        case "multiply":
            return forms.multiply_sums(first, last)
        case "divide":
            return forms.multiply_sums(first, forms.raise_sum(last, -1))
        case "negate":
            return forms.scale_sum(first, -1)
        case "square":
            return forms.raise_sum(first, 2)
        case "sqrt":
            return forms.raise_sum(first, 0.5)
        case "power" if (exponent := forms.get_constant(last)) is not None:
            return forms.raise_sum(first, exponent)
    return _apply_function(call)


def _apply_function(call: Application) -> Sum:
    """Return the normal form of `call`, whose function is one of `_FUNCTIONS`."""
    name, argument = call.name, call.arguments[0]
    if None not in (constants := [forms.get_constant(form) for form in call.arguments]):
        return forms.create_constant(float(_FUNCTIONS[name](*constants)))
    if name == "exp":
        return _apply_exp(argument)
    if name in LOGARITHMS:
        return _apply_logarithm(call)
    if name == "abs" and all(value > 0 and forms.is_positive(product) for product, value in argument.items()):
        return argument
    if name in ODD_FUNCTIONS | EVEN_FUNCTIONS and all(
        value < 0 for product, value in argument.items() if product
    ):
        mirrored = _apply_function(call._replace(arguments=(forms.scale_sum(argument, -1),)))
        return forms.scale_sum(mirrored, -1 if name in ODD_FUNCTIONS else 1)
    if name in ("sin", "cos") and EMPTY_PRODUCT in argument:
        return _reduce_phase(call)
    return forms.wrap_atom(call)


def _apply_exp(argument: Sum) -> Sum:
    """Return `exp(argument)` as a product. A fitted offset becomes a coefficient, and a log a power."""
    result = forms.create_constant(1)
    for product, coefficient in argument.items():
        match list(product.items()):
            case [] if isinstance(coefficient, float) and abs(coefficient) < MAX_EXTRACTED_EXPONENT:
                factor = forms.create_constant(math.exp(coefficient))
            case [(Application("log", (base,)), 1)]:
                factor = forms.raise_sum(base, coefficient)
            case _:
                factor = frozendict({frozendict({Exponential(product): coefficient}): 1})
        result = forms.multiply_sums(result, factor)
    return result


def _apply_logarithm(call: Application) -> Sum:
    """Return the logarithm `call`, with a fitted scale, exponentials and a lone exponent moved out of it."""
    (argument,) = call.arguments
    product, coefficient = forms.convert_to_term(argument)
    if isinstance(coefficient, float) and not any(abs(value) == 1 for value in argument.values()):
        scaled = frozendict(
            {key: forms.divide_numbers(value, abs(coefficient)) for key, value in argument.items()}
        )
        offset = EMPTY_PRODUCT, _FUNCTIONS[call.name](abs(coefficient))
        return forms.add_terms([*_apply_logarithm(call._replace(arguments=(scaled,))).items(), offset])
    if coefficient != 1 or len(argument) > 1:
        return forms.wrap_atom(call)
    for atom, exponent in product.items():
        if isinstance(atom, Exponential) and call.name == "log":
            others = frozendict({other: power for other, power in product.items() if other != atom})
            remainder = _apply_function(call._replace(arguments=(forms.convert_to_sum((others, 1)),)))
            return forms.add_terms(
                [*remainder.items(), *forms.convert_to_sum((atom.argument, exponent)).items()]
            )
        if len(product) == 1 and exponent != 1 and (exponent % 2 or forms.is_positive(product)):
            base = forms.convert_to_sum(forms.multiply_terms((frozendict({atom: 1}), 1), (EMPTY_PRODUCT, 1)))
            return forms.scale_sum(_apply_function(call._replace(arguments=(base,))), exponent)
    return forms.wrap_atom(call)


def _reduce_phase(call: Application) -> Sum:
    """Return the sine or cosine `call` with a phase within ±pi, and none of whole quarter turns."""
    (argument,) = call.arguments
    phase = argument[EMPTY_PRODUCT]
    terms = [term for term in argument.items() if term[0]]
    quarter_turns = phase / (math.pi / 2) + (call.name == "cos")
    if abs(quarter_turns - round(quarter_turns)) < PHASE_TOLERANCE:
        half_turns, is_cosine = divmod(round(quarter_turns), 2)
        shifted = Application("cos" if is_cosine else "sin", (frozendict(terms),))
        return forms.scale_sum(forms.wrap_atom(shifted), -1 if half_turns % 2 else 1)
    if isinstance(phase, float) and abs(phase) > math.pi:
        terms.append((EMPTY_PRODUCT, math.remainder(phase, math.tau)))
        call = call._replace(arguments=(frozendict(terms),))
    return forms.wrap_atom(call)
