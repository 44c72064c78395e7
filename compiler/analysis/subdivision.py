"""Proves that a program is monotone or bounded over a box of inputs, by branch and bound on enclosures."""

import math
from typing import Any, NamedTuple

import numpy as np

from gramgp.compiler.analysis.enclosures import (
    ALWAYS,
    NEVER,
    SOMETIMES,
    Enclosure,
    enclose_independent,
    enclose_operator,
)
from gramgp.compiler.analysis.interval_arithmetic import Interval, bound_magnitude
from gramgp.compiler.analysis.outward_intervals import ENTIRE, ONE, divide, enclose_number, negate
from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.flat_tree import Population, get_tree
from gramgp.compiler.ir.production_tables import ProductionTables
from gramgp.compiler.jit.decorators import inline, kernel, subroutine
from gramgp.compiler.operators.semantics import Op
from gramgp.compiler.simd.intrinsics import get_row_pointer
from gramgp.compiler.vm.assembler import VmWorkspace, assemble_tree, get_constant_slot, get_result_location
from gramgp.compiler.vm.register_file import INSTRUCTION_FIELDS

# A box has a row for each column: its bounds, whether it is missing, and the share of its range that is left.
LOW, HIGH, MISSING, SHARE = range(4)
NO_COLUMN = -1
MAX_DEPTH = 64  # of the subdivision
ENCLOSURE_FIELDS = 8
ROUNDING_MARGIN = 1e-12  # relative; a bound that is proved at a corner must leave it for the other points
MIN_GAIN = 0.05  # is added to the gain of every split, so that a wide column is split in the end
_IGNORED, _SLOPE_NEEDED, _VALUE_NEEDED = range(3)


class Goal(NamedTuple):
    """The claim that `sign` times the output is at least `limit` or, given a `column`, that its slope is."""

    column: int
    sign: float
    limit: float


class ProofWorkspace(NamedTuple):
    """The box of the inputs, and one thread's buffers. A value's index is `column_count + location`."""

    domain: Array  # a box
    is_discrete: Array  # [column]: whether it takes only integers
    boxes: Array  # [MAX_DEPTH + 2, column, 4]: a stack of unproved boxes, and a scratch box at the end
    enclosures: Array  # [value, ENCLOSURE_FIELDS]
    needs: Array  # [value]: what the goal needs to know of it
    columns: Array  # those that the program reads


class _Proof(NamedTuple):
    """An assembled program, with the workspace in which it is analysed."""

    code: Array
    base: int
    result: int  # the index of the output
    columns: Array
    is_discrete: Array
    boxes: Array
    enclosures: Array
    needs: Array


def create_proof_workspace(vm: VmWorkspace, domain: Array, is_discrete: Array) -> ProofWorkspace:
    """Return a workspace for the programs of `vm` over the box `domain`."""
    value_count = vm.column_count + len(vm.slots)
    return ProofWorkspace(
        *(domain, is_discrete, np.zeros((MAX_DEPTH + 2, *domain.shape))),
        *(np.zeros((value_count, ENCLOSURE_FIELDS)), np.zeros(value_count, np.int8)),
        np.zeros(vm.column_count, np.int64),
    )


@inline
def _load_enclosure(enclosures: Array, index: Any) -> Enclosure:
    row = get_row_pointer(enclosures, ENCLOSURE_FIELDS)[index]
    return Enclosure((row[0], row[1]), (row[2], row[3]), (row[4], row[5]), row[6], row[7] != 0)


@inline
def _store_enclosure(enclosures: Array, index: Any, value: Enclosure) -> None:
    row = value.bounds + value.slope + value.elasticity + (value.missing, np.float64(value.varies))
    get_row_pointer(enclosures, ENCLOSURE_FIELDS)[index] = row


@subroutine
def _prepare_proof(
    tables: ProductionTables, vm: VmWorkspace, work: ProofWorkspace, population: Population, index: int
) -> _Proof:
    """Assemble program `index`, enclose its constants, and list its columns."""
    state, base = assemble_tree(tables, get_tree(population, index), vm, True), vm.column_count
    for constant in range(state.constant_count):
        value = vm.constants[constant]
        bounds = enclose_number(value, value - value) if value == value else ENTIRE
        enclosure = enclose_independent(bounds, NEVER if value == value else ALWAYS)
        _store_enclosure(work.enclosures, base + get_constant_slot(vm, constant), enclosure)
    result, count = base + get_result_location(vm, state), 0
    for column in range(base):
        work.needs[column] = column == result
    for instruction in range(state.length):
        for field in range(2, INSTRUCTION_FIELDS):
            work.needs[base + vm.code[instruction, field]] = True
    for column in range(base):
        work.columns[count] = column
        count += work.needs[column]
    code, columns = vm.code[: state.length], work.columns[:count]
    return _Proof(code, base, result, columns, work.is_discrete, work.boxes, work.enclosures, work.needs)


@subroutine
def _enclose_output(proof: Any, box: Array, x: int, is_relative: bool) -> Enclosure:
    """Return the enclosure of the output over `box`, with the slope in the column `x`, if that is not -1.

    If `is_relative` and `x` is not negative in `box`, elasticities are scaled by it.
    """
    enclosures, base, scale = proof.enclosures, proof.base, ONE
    for column in proof.columns:
        bounds = box[column, LOW], box[column, HIGH]
        enclosure = enclose_independent(bounds, box[column, MISSING])
        if column == x and bounds[0] < bounds[1]:
            is_scaled = is_relative and bounds[0] >= 0
            scale = bounds if is_scaled else ONE
            enclosure = Enclosure(bounds, ONE, ONE if is_scaled else divide(ONE, bounds), NEVER, True)
        _store_enclosure(enclosures, column, enclosure)
    for index in range(len(proof.code)):
        opcode, out, a, b, c = get_row_pointer(proof.code, INSTRUCTION_FIELDS)[index]
        first, second = _load_enclosure(enclosures, base + a), _load_enclosure(enclosures, base + b)
        enclosure = enclose_operator(
            opcode, first, second, _load_enclosure(enclosures, base + c), a == b, scale
        )
        _store_enclosure(enclosures, base + out, enclosure)
    return _load_enclosure(enclosures, proof.result)


@subroutine
def _bound_surplus(proof: Any, goal: Goal, box: Array, is_relative: bool) -> Interval:
    """Return the bounds over `box` of the amount by which the quantity of `goal` exceeds its limit."""
    output = _enclose_output(proof, box, goal.column, is_relative)
    bounds = output.bounds if goal.column == NO_COLUMN else output.slope
    low, high = bounds if goal.sign > 0 else negate(bounds)
    return (0.0, 0.0) if output.missing == ALWAYS else (low - goal.limit, high - goal.limit)


@inline
def _copy_box(proof: Any, source: Array, destination: Array) -> None:
    for column in proof.columns:
        get_row_pointer(destination, 4)[column] = get_row_pointer(source, 4)[column]


@subroutine
def _is_proved_at_corner(proof: Any, goal: Goal, box: Array) -> bool:
    """Return whether a bound holds once each column in which the output is monotone is at its worse end."""
    corner, margin = proof.boxes[-1], 0.0
    _copy_box(proof, box, corner)
    for column in proof.columns:
        if not proof.is_discrete[column] and box[column, MISSING] == NEVER:
            output = _enclose_output(proof, corner, column, True)
            margin = max(margin, ROUNDING_MARGIN * bound_magnitude(output.bounds)[1])
            low, high = output.slope if goal.sign > 0 else negate(output.slope)
            if low >= 0 or high <= 0:
                corner[column, LOW] = corner[column, HIGH] = box[column, LOW if low >= 0 else HIGH]
    return _bound_surplus(proof, goal, corner, True)[0] >= margin


@subroutine
def _mark_needs(proof: Any, goal: Goal) -> int:
    """Set `needs`, from the enclosures of the entire domain, and return the instructions in one split.

    Only a column whose value is needed is split.
    """
    needs, base, code = proof.needs, proof.base, proof.code
    for column in proof.columns:
        needs[column] = _IGNORED
    for index in range(len(code)):
        needs[base + code[index, 1]] = _IGNORED
    needs[proof.result] = _VALUE_NEEDED if goal.column == NO_COLUMN else _SLOPE_NEEDED
    for index in range(len(code) - 1, -1, -1):
        opcode, out, a, b, c = get_row_pointer(code, INSTRUCTION_FIELDS)[index]
        need, result = needs[base + out], _load_enclosure(proof.enclosures, base + out)
        if need == _VALUE_NEEDED or (need == _SLOPE_NEEDED and result.varies):
            is_linear = opcode == Op.ADD or opcode == Op.SUBTRACT or opcode == Op.NEGATE
            for operand, other in ((a, b), (b, a), (c if opcode == Op.IF else a, b)):
                is_scaled = (
                    opcode == Op.MULTIPLY and not _load_enclosure(proof.enclosures, base + other).varies
                )
                is_finite = (
                    bound_magnitude(_load_enclosure(proof.enclosures, base + operand).bounds)[1] < math.inf
                )
                operand_need = need if is_linear or (is_scaled and is_finite) else _VALUE_NEEDED
                needs[base + operand] = max(needs[base + operand], operand_need)
    box_count = 4
    for column in proof.columns:
        box_count += 2 * (needs[column] == _VALUE_NEEDED)
    return box_count * (len(code) + 1)


@subroutine
def _split_box(proof: Any, goal: Goal, box: Array, column: int, is_upper: bool, half: Array) -> bool:
    """Write one of two boxes that cover `box` to `half`, and return whether `column` can be split.

    The halves of a continuous column share a point, so that monotonicity in both implies it in `box`.
    """
    low, high, missing, share = get_row_pointer(box, 4)[column]
    _copy_box(proof, box, half)
    if missing == SOMETIMES and column != goal.column:
        half[column, MISSING] = ALWAYS if is_upper else NEVER
        half[column, HIGH] = low if is_upper else high
        return True
    middle = low / 2 + high / 2
    if proof.is_discrete[column] and column != goal.column:
        middle = np.floor(middle) + is_upper
    elif low < 0 < high:
        middle = 0.0
    elif low >= 0 and high > 4 * low:
        middle = max(math.sqrt(low) * math.sqrt(high), high / 16 if low else high / 4)
    half[column, LOW if is_upper else HIGH], half[column, SHARE] = middle, share / 2
    return bool(low < high)


@subroutine
def _choose_split(proof: Any, goal: Goal, box: Array, deficit: float) -> tuple[int, bool]:
    """Return the column whose split gains most for its width, and whether its upper half is the worse one.

    `box` falls short of `goal` by `deficit`. The column is NO_COLUMN if none is left or `goal` is false.
    """
    half, best_column, best_score, is_upper_worse = proof.boxes[-1], NO_COLUMN, 0.0, False
    for column in proof.columns:
        if proof.needs[column] == _VALUE_NEEDED and _split_box(proof, goal, box, column, False, half):
            lower = _bound_surplus(proof, goal, half, True)
            _split_box(proof, goal, box, column, True, half)
            upper = _bound_surplus(proof, goal, half, True)
            if min(lower[1], upper[1]) < 0:
                return NO_COLUMN, False
            score = MIN_GAIN
            for surplus in (lower[0], upper[0]):
                score += min(1 + surplus / deficit, 1.0) if surplus > -deficit else 0.0
            score *= math.sqrt(box[column, SHARE])
            if score > best_score:
                best_column, best_score, is_upper_worse = column, score, upper[0] < lower[0]
    return best_column, is_upper_worse


@subroutine
def _prove_goal(proof: Any, goal: Goal, domain: Array, budget: int) -> bool:
    """Return whether `goal` is proved over `domain` within `budget` instructions, worse halves first."""
    boxes, top, split_cost = proof.boxes, 0, 0
    _copy_box(proof, domain, boxes[0])
    while top >= 0:
        box = boxes[top]
        low, high = _bound_surplus(proof, goal, box, True)
        if high < 0:
            return False
        if low < 0 and split_cost == 0:
            split_cost = _mark_needs(proof, goal)
        if low >= 0 or (
            _is_proved_at_corner(proof, goal, box)
            if goal.column == NO_COLUMN
            else _bound_surplus(proof, goal, box, False)[0] >= 0
        ):
            top -= 1
            continue
        if budget < split_cost or top == MAX_DEPTH:
            return False
        column, is_upper_worse = _choose_split(proof, goal, box, -low)
        if column == NO_COLUMN:
            return False
        _split_box(proof, goal, box, column, is_upper_worse, boxes[top + 1])
        _split_box(proof, goal, box, column, not is_upper_worse, box)
        top, budget = top + 1, budget - split_cost
    return True


@kernel
def prove_programs(
    tables: ProductionTables,
    vm: VmWorkspace,
    work: ProofWorkspace,
    goal: Goal,
    population: Population,
    budgets: Array,
    is_proved: Array,
) -> None:
    """Clear `is_proved[program]` unless `goal` is proved within `budgets[program]` instructions."""
    for index in range(len(is_proved)):
        if is_proved[index]:
            proof = _prepare_proof(tables, vm, work, population, index)
            is_proved[index] = _prove_goal(proof, goal, work.domain, budgets[index])


@kernel
def enclose_outputs(
    tables: ProductionTables,
    vm: VmWorkspace,
    work: ProofWorkspace,
    population: Population,
    boxes: Array,
    out: Array,
) -> None:
    """Write the bounds of each program's output over `boxes[program]` to `out[program]`."""
    for index in range(len(boxes)):
        proof = _prepare_proof(tables, vm, work, population, index)
        out[index, LOW], out[index, HIGH] = _enclose_output(proof, boxes[index], NO_COLUMN, False).bounds
