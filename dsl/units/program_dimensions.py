"""The dimensions in a finished program, whose plain numbers are in SI and do not say which unit they have."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from attrs import evolve

from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.ast.unit import DIMENSIONLESS, UNITLESS, Dimension, Unit
from gramgp.dsl.derivation.expression_parser import DerivationParser, expand_derivation, find_derivation
from gramgp.dsl.derivation.tree import Derivation
from gramgp.dsl.units.declared_units import has_units, list_constant_units
from gramgp.dsl.units.inference import DimensionError, DimensionInference, Value
from gramgp.dsl.units.linear_system import create_form, get_base_exponents

MAX_ANNOTATIONS = 200  # that are parsed in search of a consistent derivation


def list_numbers(program: ast.Expression) -> list[ast.Literal]:
    """Return the `int` and `real` literals of `program` in source order, including `pi` and quantities."""
    return [node for node in ast.walk(program) if isinstance(node, ast.Literal) and _is_number(node)]


def infer_number_dimensions(program: ast.Expression, problem: Problem) -> list[Dimension] | None:
    """Return the dimension of each of `list_numbers(program)`, or None if none make `program` consistent.

    Where there is freedom, a number has the dimension that its `const()` declares. Any others are made
    dimensionless if they can be: first integers, then reals from left to right, and then zeros.
    """
    numbers = list_numbers(program)
    if not has_units(problem):
        return [DIMENSIONLESS] * len(numbers)
    try:
        inference, values = _infer_with_free_numbers(program, problem)
    except DimensionError:
        return None
    derivation = find_consistent_derivation(program, problem)
    annotated = list_numbers(annotate_derivation(derivation, problem)) if derivation else []
    declared = {abs(float(x.value)): x.unit.dimension for x in annotated if isinstance(x, ast.Quantity)}
    pairs = list(zip(numbers, values, strict=True))
    for number, value in pairs:
        if isinstance(number.value, float) and (dimension := declared.get(abs(number.value))):
            inference.system.add_equation(value.form, create_form(dimension))
    for _, value in sorted(pairs, key=lambda pair: (not pair[0].value, isinstance(pair[0].value, float))):
        inference.system.add_equation(value.form, {})
    return [get_base_exponents(inference.system.reduce_form(value.form)) for value in values]


def find_consistent_derivation(program: ast.Expression, problem: Problem) -> Derivation | None:
    """Return a dimensionally consistent derivation of `program` from the start rule, or None.

    If a number can derive from `const()`s of several units, the search backtracks over those.
    """
    parser = DerivationParser(problem)
    if not has_units(problem):
        return parser.parse(program)
    units = list({unit.dimension: unit for unit in (UNITLESS, *list_constant_units(problem))}.values())
    plain = [index for index, number in enumerate(list_numbers(program)) if type(number) is ast.Literal]
    pending: list[tuple[Unit | None, ...]] = [()]  # the units of the first `plain` numbers
    for _ in range(MAX_ANNOTATIONS):
        if not pending:
            break
        chosen = pending.pop()
        annotated = _annotate_numbers(program, dict(zip(plain, chosen, strict=False)))
        if derivation := parser.parse(annotated):
            if not find_derivation_error(derivation, problem):
                return derivation
            if len(chosen) < len(plain) and not _find_program_error(annotated, problem):
                pending += [(*chosen, unit) for unit in (None, *units)]
    return None


def find_start_error(program: ast.Expression, problem: Problem) -> DimensionError | None:
    """Return a conflict in `program` if it has derivations and none is consistent, and otherwise None."""
    if find_consistent_derivation(program, problem) or not (derivation := find_derivation(program, problem)):
        return None
    return _find_program_error(program, problem) or find_derivation_error(derivation, problem)


def _find_program_error(program: ast.Expression, problem: Problem) -> DimensionError | None:
    """Return a conflict that `program` has whatever the dimensions of its plain numbers are, or None."""
    try:
        _infer_with_free_numbers(program, problem)
    except DimensionError as error:
        return error
    return None


def find_derivation_error(derivation: Derivation, problem: Problem) -> DimensionError | None:
    """Return a conflict in the program of `derivation`, with the units of its `const()`s, or None."""
    return find_conflict(annotate_derivation(derivation, problem), problem)


def find_conflict(program: ast.Expression, problem: Problem) -> DimensionError | None:
    """Return a conflict in `program`, whose plain numbers are dimensionless, or None if it is consistent."""
    inference = DimensionInference(problem)
    try:
        inference.require_target(program, inference.infer_value(program), "the program")
    except DimensionError as error:
        return error
    return None


def must_match_target(rule_name: str, problem: Problem) -> bool:
    """Return whether `rule_name` derives only whole programs: it is the start rule, and is in no body."""
    is_referenced = any(rule_name in ast.get_nonterminals(body) for body in problem.production_bodies)
    return rule_name == problem.rules[0].name and not is_referenced


def is_consistent_alternative(body: ast.Expression, rule_name: str, problem: Problem) -> bool:
    """Return whether the front end accepts `body`, whose only slots are `const()`s, as an alternative."""
    return not find_conflict(
        body, problem if must_match_target(rule_name, problem) else evolve(problem, target=None)
    )


def annotate_derivation(derivation: Derivation, problem: Problem) -> ast.Expression:
    """Return the program of `derivation`, in which each sampled number is a quantity."""
    return expand_derivation(derivation, problem, partial(annotate_sample, problem=problem))


def annotate_sample(terminal: ast.Expression, sample: ast.Expression, problem: Problem) -> ast.Expression:
    """Return `sample`, which was drawn for the random `terminal`, with its number as a quantity in SI."""
    match terminal, sample:
        case ast.Const() | ast.Integer(), ast.Literal():
            return _create_quantity(sample, getattr(terminal, "unit", None) or UNITLESS)
        case _, ast.OperatorCall("at_most", (ast.Input(name) as column, ast.Literal() as threshold)):
            if unit := next((item.unit for item in problem.inputs if item.name == name), None):
                return ast.replace_arguments(sample, (column, _create_quantity(threshold, unit)))
    return sample


def _is_number(literal: ast.Literal) -> bool:
    return not isinstance(literal.value, bool | str)


def _create_quantity(number: ast.Literal, unit: Unit) -> ast.Quantity:
    """Return the SI value `number` as a quantity in `unit`."""
    value = float(number.value)
    return ast.Quantity(value, unit.recover_value(value), unit, span=number.span)


def _replace_numbers(program: ast.Expression, replacements: Iterator[ast.Expression]) -> ast.Expression:
    """Return `program` with the next of `replacements` for each of its numbers."""
    return ast.map_leaves(program, lambda leaf: next(replacements) if list_numbers(leaf) else leaf)


def _annotate_numbers(program: ast.Expression, units: Mapping[int, Unit | None]) -> ast.Expression:
    """Return `program` with a quantity for each number that has one of `units`, by its index."""
    numbers = enumerate(list_numbers(program))
    return _replace_numbers(
        program, (_create_quantity(x, unit) if (unit := units.get(index)) else x for index, x in numbers)
    )


def _infer_with_free_numbers(
    program: ast.Expression, problem: Problem
) -> tuple[DimensionInference, Sequence[Value]]:
    """Return the equations of `program` with an unknown for each plain number, and its numbers' values."""
    inference, numbers = DimensionInference(problem), list_numbers(program)
    values = [
        inference.infer_value(number)._replace(form=inference.create_unknown())
        if type(number) is ast.Literal
        else inference.infer_value(number)
        for number in numbers
    ]
    body = _replace_numbers(program, (ast.Const() for _ in numbers))
    inference.require_target(program, inference.infer_value(body, values), "the program")
    return inference, values
