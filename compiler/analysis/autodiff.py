"""Reverse-mode automatic differentiation, which appends the adjoint instructions to a program's bytecode.

The program must have been assembled with `keep_all`, so that every result has its own slot.
"""

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.flat_tree import Tree
from gramgp.compiler.ir.lowering import LITERAL_STEP, InstructionTemplate, Lowering
from gramgp.compiler.jit.decorators import hot, inline, subroutine
from gramgp.compiler.operators.semantics import SEMANTICS, Op
from gramgp.compiler.simd.intrinsics import get_pointer, get_row_pointer
from gramgp.compiler.vm import assembler
from gramgp.compiler.vm.assembler import AssemblerState, VmWorkspace, emit_step, get_result_location
from gramgp.compiler.vm.register_file import INSTRUCTION_FIELDS
from gramgp.dsl.ast.expressions import Expression, Input, Parameter, map_leaves
from gramgp.dsl.ast.problem import Problem, Source
from gramgp.dsl.frontend import read_problem

ADJOINT_PARAMETERS = ("a", "b", "out", "g")
_ADDITIVE_OPCODES = (Op.ADD.value, Op.SUBTRACT.value, Op.NEGATE.value, Op.COPY.value)
ZERO_ADJOINT = -(1 << 30)  # the location of an adjoint that is identically zero
# Bit flags for the kinds of path along which the program's output depends on a value.
LINEAR, NONLINEAR, NONDIFFERENTIABLE = 1, 2, 4


class AutodiffWorkspace(NamedTuple):
    """The lowered adjoint formulas, and three per-thread arrays indexed by `vm.column_count + location`."""

    step_ranges: Array  # [opcode, operand, 2]: the formula's start and end in `steps` and `literals`
    steps: Array
    literals: Array
    is_active: Array  # whether the value depends on a constant that is being differentiated
    dependence: Array  # the flags that `classify_linearity` computes
    adjoints: Array  # the location of the output's derivative with respect to the value


@cache
def parse_adjoint_formulas(operators: frozenset[str]) -> tuple[Problem, dict[str, Expression]]:
    """Return a problem that holds the adjoint formulas of `operators`, and the body of each by its text."""
    formulas = sorted({"g", *(text for name in operators for text in SEMANTICS[name].adjoints if text)})
    source = Source(f"input {', '.join(ADJOINT_PARAMETERS)}: real\nD -> {' | '.join(formulas)}")
    problem = read_problem(source, Path())
    return problem, {
        text: map_leaves(body, lambda leaf: Parameter(leaf.name) if type(leaf) is Input else leaf)
        for text, body in zip(formulas, problem.production_bodies, strict=True)
    }


@cache
def _lower_adjoints(operators: frozenset[str]) -> tuple[tuple[Array, Array, Array], frozenset[str]]:
    """Return the first three fields of an `AutodiffWorkspace`, and the operators that their steps use."""
    problem, bodies = parse_adjoint_formulas(operators)
    lowering = Lowering(problem)
    step_ranges, steps = np.zeros((max(Op) + 1, 3, 2), np.int64), list[InstructionTemplate]()
    for name in sorted(operators):
        for operand, formula in enumerate(SEMANTICS[name].adjoints):
            if formula:
                start = len(steps)
                steps += lowering.lower_adjoint(bodies[formula], ADJOINT_PARAMETERS)
                step_ranges[SEMANTICS[name].opcode, operand] = start, len(steps)
    table = np.array([step[:INSTRUCTION_FIELDS] for step in steps], np.int32).reshape(-1, INSTRUCTION_FIELDS)
    literals = np.array([step.literal for step in steps], np.float64)
    return (step_ranges, table, literals), frozenset({"add", *lowering.operators})


def include_adjoint_operators(operators: frozenset[str]) -> frozenset[str]:
    """Return `operators` together with all that an interpreter needs to run their adjoint instructions."""
    return operators | _lower_adjoints(operators)[1]


def allocate_autodiff_workspace(operators: frozenset[str], vm: VmWorkspace) -> AutodiffWorkspace:
    """Return a workspace for differentiating the programs in `vm`, which may use the given `operators`."""
    arrays = (np.zeros(vm.column_count + len(vm.slots), dtype) for dtype in (np.int8, np.int8, np.int32))
    return AutodiffWorkspace(*_lower_adjoints(operators)[0], *arrays)


@inline
def _has_adjoint(autodiff: AutodiffWorkspace, opcode: Any, operand: Any) -> Any:
    return autodiff.step_ranges[opcode, operand, 1] > autodiff.step_ranges[opcode, operand, 0]


@subroutine
@hot
def propagate_activity(autodiff: AutodiffWorkspace, vm: VmWorkspace, length: Any) -> None:
    """Set `is_active` for the results of the first `length` instructions, given its values for the constants.

    A result is active if it is differentiable with respect to an active operand.
    """
    code, base = get_row_pointer(vm.code, INSTRUCTION_FIELDS), vm.column_count
    is_active = get_pointer(autodiff.is_active)
    for index in range(length):
        opcode, out = code[index][:2]
        is_active[base + out] = False
        for operand in range(3):
            source = base + code[index][2 + operand]
            is_active[base + out] |= is_active[source] & _has_adjoint(autodiff, opcode, operand)


@subroutine
def classify_linearity(autodiff: AutodiffWorkspace, vm: VmWorkspace, state: AssemblerState) -> None:
    """Set `dependence` to the flags of all paths from each value to the output. `is_active` must be current.

    The output is jointly linear in the active constants whose only flag is LINEAR. To that end, only one
    factor of a product counts as linear: an active one, and preferably a constant.
    """
    code, base, middle = get_row_pointer(vm.code, INSTRUCTION_FIELDS), vm.column_count, len(vm.constants)
    is_active, dependence = get_pointer(autodiff.is_active), get_pointer(autodiff.dependence)
    autodiff.dependence[base + middle - state.constant_count : base + middle + state.length] = 0
    dependence[base + get_result_location(vm, state)] = LINEAR
    for index in range(state.length - 1, -1, -1):
        opcode, out, a, b, _ = code[index]
        linear_mask = 0  # bit `i` is set if the result is linear in operand `i`
        if opcode in _ADDITIVE_OPCODES:
            linear_mask = 0b011
        elif opcode == Op.IF:
            linear_mask = 0b110
        elif opcode == Op.DIVIDE:
            linear_mask = 0b001
        elif opcode == Op.MULTIPLY:
            prefers_second = is_active[base + b] and (not is_active[base + a] or b < middle <= a)
            linear_mask = 0b010 if prefers_second else 0b001
        for operand in range(3):
            source, flags = base + code[index][2 + operand], int(dependence[base + out])
            if not _has_adjoint(autodiff, opcode, operand):
                is_unused = operand > 0 and source == base + a  # unused operands repeat the first
                flags = 0 if is_unused else NONDIFFERENTIABLE
            elif flags & LINEAR and not linear_mask >> operand & 1:
                flags = flags & NONDIFFERENTIABLE | NONLINEAR
            dependence[source] |= flags


@inline
def _push_location(vm: VmWorkspace, state: AssemblerState, location: Any) -> AssemblerState:
    vm.stack[state.top] = location
    return AssemblerState(state.length, state.constant_count, state.top + 1)


@subroutine
def emit_adjoints(
    autodiff: AutodiffWorkspace, vm: VmWorkspace, state: AssemblerState, tree: Tree
) -> AssemblerState:
    """Append instructions for the output's derivative with respect to each active value.

    Sets `autodiff.adjoints` to the locations of those derivatives, and returns the new assembler state.
    """
    code, base, middle = get_row_pointer(vm.code, INSTRUCTION_FIELDS), vm.column_count, len(vm.constants)
    is_active, adjoints = get_pointer(autodiff.is_active), get_pointer(autodiff.adjoints)
    autodiff.adjoints[base + middle - state.constant_count : base + middle + state.length] = ZERO_ADJOINT
    result, forward_length, top, zero = get_result_location(vm, state), state.length, state.top, np.int32(0)
    state = emit_step(vm, state, (np.int32(LITERAL_STEP), zero, zero, zero, zero), 1.0, tree, 0, True)
    adjoints[base + result] = one = get_result_location(vm, state)
    for index in range(forward_length - 1, -1, -1):
        opcode, out, a, b, _ = code[index]
        adjoint = adjoints[base + out]
        for operand in range(3):
            source = base + code[index][2 + operand]
            if (
                adjoint == ZERO_ADJOINT
                or not is_active[source]
                or not _has_adjoint(autodiff, opcode, operand)
            ):
                continue
            state = AssemblerState(state.length, state.constant_count, top)
            state = _push_location(vm, state, adjoints[source])
            if opcode == Op.MULTIPLY and adjoint == one:  # the other factor is the adjoint: emit nothing
                state = _push_location(vm, state, a if operand else b)
            else:
                for location in (adjoint, out, b, a):
                    state = _push_location(vm, state, location)
                for step in range(
                    autodiff.step_ranges[opcode, operand, 0], autodiff.step_ranges[opcode, operand, 1]
                ):
                    template = get_row_pointer(autodiff.steps, INSTRUCTION_FIELDS)[step]
                    state = emit_step(vm, state, template, autodiff.literals[step], tree, 0, True)
            if adjoints[source] != ZERO_ADJOINT:
                state = assembler.emit_instruction(vm, state, Op.ADD.value, 2, tree)
            adjoints[source] = get_result_location(vm, state)
    return state
