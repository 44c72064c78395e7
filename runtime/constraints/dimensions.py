"""Checks the dimensions of derivation trees, and counts the constants that need a dimension of their own.

A value's dimension is an affine form: the exponents of the base units, followed by a coefficient for the
unknown dimension of each `[?]` constant. Each operator's constraints are added to a triangular system.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.flat_tree import Population, Tree, get_production, get_tree
from gramgp.compiler.ir.lowering import FORWARD_STEP, LITERAL_STEP
from gramgp.compiler.ir.production_tables import LISTED_VALUE, ProductionTables
from gramgp.compiler.jit.decorators import inline, kernel, subroutine
from gramgp.compiler.operators.semantics import SEMANTICS, Op
from gramgp.dsl.ast.unit import BASE_UNITS, Unit, get_dimension
from gramgp.dsl.units.dimension_rules import DIMENSION_RULES
from gramgp.runtime.constraints.constraint import Constraint

INCONSISTENT = 1 << 20  # in place of a count of constants
MAX_FREE_CONSTANTS = 256  # a program with more is rejected
BASE_COUNT = len(BASE_UNITS)
_TOLERANCE = 1e-9  # of an exponent


class DimensionWorkspace(NamedTuple):
    """The dimensions that a grammar declares, and buffers whose rows are the columns and then the stack."""

    rules: Array  # [opcode, form, operand]: the result's linear form, and two that must be 0
    declared: Array  # [production, base]: the dimension of its node's value; NaN for `[?]`
    shared_unknowns: Array  # [production]: the index of its unknown if it is a `param` with `[?]`, or 0
    literals: Array  # [step, base]
    target: Array  # [base]; NaN if any dimension will do
    column_count: int
    first_unknown: int  # after the base units and the `shared_unknowns`
    forms: Array  # [row, base + unknown]
    numbers: Array  # [row]: the value if it is a known number, and otherwise NaN
    is_polymorphic: Array  # [row]: whether the value fits any dimension, as 0 does
    equations: Array  # [equation, base + unknown]; each has 1 at its pivot, and 0 at the earlier pivots
    pivots: Array  # [equation]


def get_exponents(unit: Unit | None) -> Array:
    """Return the exponents of the base units in `unit`, which are NaN for `[?]`."""
    return np.array(get_dimension(unit) or [np.nan] * BASE_COUNT, np.float64)


@cache
def _build_rule_table() -> Array:
    """Return `DimensionWorkspace.rules`. An instruction that is no operator of the language is a copy."""
    table = np.zeros((max(Op) + 1, 3, 3))
    for name, entry in SEMANTICS.items():
        rule = DIMENSION_RULES.get(name, DIMENSION_RULES["abs"])
        for index, form in enumerate((rule.result, *rule.constraints)):
            table[entry.opcode, index, : len(form)] = form
    return table


class DimensionConstraint(Constraint):
    """Rejects a program that is inconsistent, or that needs over `max_count` constants with a dimension."""

    precedes_evaluation = True

    def __init__(self, grammar: CompiledGrammar, max_count: int = MAX_FREE_CONSTANTS) -> None:
        self._grammar, self._max_count, self._workspace = grammar, max_count, _create_workspace(grammar)

    def find_violations(self, population: Population, indices: Array, records: Array | None = None) -> Array:
        return self.count_dimensional_constants(population, indices) > self._max_count

    def count_dimensional_constants(self, population: Population, indices: Array) -> Array:
        """Return how many `[?]` constants of each program need a dimension, or `INCONSISTENT`.

        The count is 0 exactly if all can be dimensionless. A higher one may exceed the minimum.
        """
        tables, counts = self._grammar.tables, np.empty(len(indices), np.int64)
        if len(self._workspace.declared) != len(self._grammar.bodies):  # a production has been learnt
            self._workspace = _create_workspace(self._grammar)
        _count_in_population(tables, self._workspace, population, indices, counts)
        return counts


def _create_workspace(grammar: CompiledGrammar) -> DimensionWorkspace:
    problem, lowering = grammar.problem, grammar.lowering
    declared = np.zeros((len(grammar.bodies), BASE_COUNT))
    for index in np.flatnonzero(grammar.productions["value"]):
        declared[index] = get_exponents(getattr(grammar.bodies[index], "unit", None))
    shared_unknowns = np.zeros(len(grammar.bodies), np.int64)
    free_params = [index for index in grammar.params if np.isnan(declared[index, 0])]
    shared_unknowns[free_params] = BASE_COUNT + np.arange(len(free_params))
    literals = np.zeros((len(grammar.tables.steps), BASE_COUNT))
    for step, unit in grammar.literal_units.items():
        literals[step] = get_exponents(unit)
    row_count, width = lowering.column_count + grammar.max_step_count + 2, BASE_COUNT + MAX_FREE_CONSTANTS
    forms = np.zeros((row_count, width))
    for variable in problem.inputs:
        if variable.name in lowering.columns:
            forms[lowering.columns[variable.name], :BASE_COUNT] = get_exponents(variable.unit)
    target = get_exponents(problem.target.unit) if problem.target else np.full(BASE_COUNT, np.nan)
    return DimensionWorkspace(
        *(_build_rule_table(), declared, shared_unknowns, literals, target),
        *(lowering.column_count, BASE_COUNT + len(free_params), forms),
        *(np.full(row_count, np.nan), np.zeros(row_count, np.bool_)),
        *(np.zeros((MAX_FREE_CONSTANTS + 1, width)), np.zeros(MAX_FREE_CONSTANTS, np.int64)),
    )


@inline
def _combine_forms(forms: Array, rows: Any, coefficients: Any, out: Array) -> None:
    """Write the linear combination of three `rows` of `forms` to `out`."""
    for index in range(len(out)):
        total = coefficients[0] * forms[rows[0], index] + coefficients[1] * forms[rows[1], index]
        out[index] = total + coefficients[2] * forms[rows[2], index]


@subroutine
def _add_equation(work: DimensionWorkspace, count: Any, width: Any) -> int:
    """Require that `equations[count]` is 0. Return the new number of equations, or -1 if it cannot be."""
    equation = work.equations[count]
    for earlier in range(count):
        factor = equation[work.pivots[earlier]]
        for index in range(width if factor else 0):
            equation[index] -= factor * work.equations[earlier, index]
    for pivot in range(width - 1, -1, -1):
        if abs(equation[pivot]) > _TOLERANCE:
            if pivot < BASE_COUNT:
                return -1
            scale, work.pivots[count] = 1 / equation[pivot], pivot
            for index in range(width):
                equation[index] *= scale
            return int(count + 1)
    return int(count)


@inline
def _apply_operator(
    work: DimensionWorkspace, opcode: Any, rows: Any, out: Any, count: Any, width: Any
) -> int:
    """Write the result of an operator on `rows` to the row `out`, and return as `_add_equation` does."""
    rule, is_polymorphic, exponent = work.rules[opcode], work.is_polymorphic, work.numbers[rows[1]]
    a, b, c = rows
    if rule[1, 1]:  # two operands have equal dimensions, so a polymorphic one takes the other's
        other = a if rule[1, 0] else c
        other, b = b if is_polymorphic[other] else other, other if is_polymorphic[b] else b
        a, c = (other, c) if rule[1, 0] else (a, other)
    is_fixed_power = opcode == Op.POWER and exponent == exponent
    for form in range(1 + is_fixed_power, 3):
        if count >= 0 and (rule[form, 0] or rule[form, 1]) and not is_polymorphic[a if rule[form, 0] else b]:
            _combine_forms(work.forms, (a, b, c), rule[form], work.equations[count, :width])
            count = _add_equation(work, count, width)
    result = (exponent if is_fixed_power else rule[0, 0], rule[0, 1], rule[0, 2])
    first = work.numbers[rows[0]]
    work.numbers[out] = first / exponent if opcode == Op.DIVIDE else -first if opcode == Op.NEGATE else np.nan
    is_polymorphic[out] = (result[0] != 0 and is_polymorphic[a]) or (result[1] != 0 and is_polymorphic[b])
    _combine_forms(work.forms, (a, b, c), result, work.forms[out, :width])
    return int(count)


@inline
def _count_nonzero_solutions(work: DimensionWorkspace, count: Any) -> int:
    """Return how many pivots are not dimensionless, once every other unknown is."""
    equations, nonzero_count = work.equations, 0
    for row in range(count - 1, -1, -1):
        magnitude = 0.0
        for base in range(BASE_COUNT):
            for later in range(row + 1, count):
                equations[row, base] -= equations[row, work.pivots[later]] * equations[later, base]
            magnitude += abs(equations[row, base])
        nonzero_count += magnitude > _TOLERANCE
    return nonzero_count


@inline
def _count_in_tree(tables: ProductionTables, work: DimensionWorkspace, tree: Tree) -> int:
    """Run the steps of `tree` on dimensions, and return as `count_dimensional_constants` does."""
    forms, width = work.forms, work.first_unknown
    for node in tree.nodes:
        width += np.isnan(work.declared[get_production(node), 0])
    if width > forms.shape[1]:
        return INCONSISTENT
    top, count, unknown = work.column_count, 0, work.first_unknown
    for node in range(len(tree.nodes) - 1, -1, -1):
        index = get_production(tree.nodes[node])
        production = tables.productions[index]
        for step in range(production.first_step, production.first_step + production.step_count):
            opcode, a, b, c, pop_count = tables.steps[step]
            rows, out = (a + top * (a < 0), b + top * (b < 0), c + top * (c < 0)), top - pop_count
            if opcode < FORWARD_STEP:  # a literal, or the value of the node
                is_literal = opcode == LITERAL_STEP
                exponents = work.literals[step] if is_literal else work.declared[index]
                is_free, is_plain = np.isnan(exponents[0]), True
                forms[out, :width] = 0.0
                for base in range(0 if is_free else BASE_COUNT):
                    forms[out, base], is_plain = exponents[base], is_plain and exponents[base] == 0
                if is_free:
                    shared = work.shared_unknowns[index]
                    forms[out, shared or unknown], unknown = 1.0, unknown + 1
                work.numbers[out] = tables.literals[step] if is_literal else tree.values[node]
                is_zero = is_literal and is_plain and work.numbers[out] == 0
                work.is_polymorphic[out] = is_zero or (not is_literal and production.value == LISTED_VALUE)
            else:
                is_copy = opcode == FORWARD_STEP or opcode == Op.COPY or opcode == Op.CHECK_INT
                number = work.numbers[rows[0]]
                count = _apply_operator(work, Op.COPY.value if is_copy else opcode, rows, out, count, width)
                work.numbers[out] = number if is_copy else work.numbers[out]
                if count < 0:
                    return INCONSISTENT
            top = out + 1
    if not (np.isnan(work.target[0]) or work.is_polymorphic[top - 1]):
        for index in range(width):
            work.equations[count, index] = forms[top - 1, index] - (
                work.target[index] if index < BASE_COUNT else 0
            )
        count = _add_equation(work, count, width)
    return INCONSISTENT if count < 0 else _count_nonzero_solutions(work, count)


@kernel
def _count_in_population(
    tables: ProductionTables, work: DimensionWorkspace, population: Population, indices: Array, counts: Array
) -> None:
    for position, index in enumerate(indices):
        counts[position] = _count_in_tree(tables, work, get_tree(population, index))
