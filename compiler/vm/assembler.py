"""Assembles a derivation tree to bytecode in a per-thread workspace, and runs it on a block of rows."""

import math
from typing import Any, NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.flat_tree import Tree, get_production
from gramgp.compiler.ir.lowering import FORWARD_STEP, LITERAL_STEP
from gramgp.compiler.ir.production_tables import ProductionTables
from gramgp.compiler.jit.decorators import hot, inline, subroutine
from gramgp.compiler.simd.intrinsics import get_pointer, get_row_pointer
from gramgp.compiler.vm.interpreter_codegen import Interpreter
from gramgp.compiler.vm.register_file import INSTRUCTION_FIELDS, call_interpreter


class VmWorkspace(NamedTuple):
    """One thread's memory for assembling and running one program at a time.

    Constants occupy the slots downwards from `len(constants) - 1`, and results upwards from `len(constants)`.
    """

    interpreter_address: int
    column_count: int
    steps: Array  # the program's steps in execution order, each as `node index << 32 | step index`
    code: Array  # [instruction, INSTRUCTION_FIELDS]
    stack: Array  # the locations of the columns, followed by the operand stack
    constants: Array
    constant_nodes: Array  # parallel to `constants`: the index of the node that holds each, or -1
    slots: Array  # [slot, lane]


class AssemblerState(NamedTuple):
    """The numbers of instructions, constants and stack entries that are in use in a `VmWorkspace`."""

    length: int
    constant_count: int
    top: int


def allocate_aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Return an uninitialized array whose data is aligned to a 64-byte cache line."""
    byte_count = math.prod(shape) * dtype.itemsize
    memory = np.empty(byte_count + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + byte_count].view(dtype).reshape(shape)


def create_vm_workspace(
    interpreter: Interpreter, dtype: np.dtype[Any], width: int, column_count: int, max_steps: int
) -> VmWorkspace:
    """Return a workspace for programs of up to `max_steps` steps, on blocks of `width` lanes of `dtype`."""
    capacity = max_steps + 8  # a loss appends instructions, and a pseudo-opcode writes one that is discarded
    steps, code = np.empty(capacity, np.int64), np.empty((capacity, INSTRUCTION_FIELDS), np.int32)
    stack = np.arange(-column_count, capacity, dtype=np.int32)
    constants, constant_nodes = np.empty(capacity), np.empty(capacity, np.int64)
    address, slots = interpreter.get_address(dtype, width), allocate_aligned((2 * capacity, width), dtype)
    return VmWorkspace(address, column_count, steps, code, stack, constants, constant_nodes, slots)


@inline
def get_constant_slot(vm: VmWorkspace, constant: Any) -> Any:
    """Return the location of the constant with index `constant`."""
    return len(vm.constants) - 1 - constant


@inline
def emit_step(
    vm: VmWorkspace, state: AssemblerState, step: Any, literal: Any, tree: Tree, node: Any, keep_all: bool
) -> AssemblerState:
    """Resolve the operands of `step` on the stack, append its instruction or constant, and return the state.

    `node` is the index in `tree` of the step's node. If `keep_all`, every result gets its own slot;
    otherwise slots are reused. Sign masks replace the branches that random trees would make unpredictable.
    """
    length, constant_count, top = state
    stack = get_pointer(vm.stack)
    opcode, a, b, c, pop_count = step
    a, b, c = stack[a + (top & (a >> 31))], stack[b + (top & (b >> 31))], stack[c + (top & (c >> 31))]
    top -= pop_count
    out = len(vm.constants) + (length if keep_all else top - vm.column_count)
    get_row_pointer(vm.code, INSTRUCTION_FIELDS)[length] = (opcode, np.int32(out), a, b, c)
    pseudo_mask = opcode >> 31  # -1 for a pseudo-opcode, and 0 otherwise
    stack[top] = out + ((a - out) & pseudo_mask)
    if opcode < FORWARD_STEP:
        vm.constants[constant_count] = literal if opcode == LITERAL_STEP else tree.values[node]
        vm.constant_nodes[constant_count] = -1 if opcode == LITERAL_STEP else node
        stack[top] = get_constant_slot(vm, constant_count)
        constant_count += 1
    return AssemblerState(length + 1 + pseudo_mask, constant_count, top + 1)


@inline
def emit_instruction(
    vm: VmWorkspace, state: AssemblerState, op: Any, arity: Any, tree: Tree
) -> AssemblerState:
    """Append opcode `op`, which replaces the top `arity` (1 or 2) stack entries by a result in a new slot."""
    step = (np.int32(op), np.int32(-arity), np.int32(-1), np.int32(-arity), np.int32(arity))
    return emit_step(vm, state, step, 0.0, tree, 0, True)


@inline
def _schedule_steps(tables: ProductionTables, tree: Tree, schedule: Any) -> Any:
    """Write the steps of `tree` to `schedule` in the format of `VmWorkspace.steps`, and return their number.

    Nodes are visited in reverse preorder, so that children precede their parent.
    """
    nodes, node, count = get_pointer(tree.nodes), len(tree.nodes), 0
    while node > 0:
        node -= 1
        production = tables.productions[get_production(nodes[node])]
        first, step_count = np.int64(production.first_step) + (node << 32), int(production.step_count)
        schedule[count] = first
        if step_count > 1:
            for offset in range(1, step_count):
                schedule[count + offset] = first + offset
        count += step_count
    for step in range(*tables.output_steps):
        schedule[count] = step
        count += 1
    return count


@inline
def assemble_tree(tables: ProductionTables, tree: Tree, vm: VmWorkspace, keep_all: bool) -> AssemblerState:
    """Write the instructions and constants of `tree` to `vm`. `keep_all` is as in `emit_step`."""
    state, schedule = AssemblerState(0, 0, vm.column_count), get_pointer(vm.steps)
    steps, literals = get_row_pointer(tables.steps, INSTRUCTION_FIELDS), get_pointer(tables.literals)
    for index in range(_schedule_steps(tables, tree, schedule)):
        step = np.uint32(schedule[index])
        state = emit_step(vm, state, steps[step], literals[step], tree, schedule[index] >> 32, keep_all)
    return state


@inline
def get_result_location(vm: VmWorkspace, state: AssemblerState) -> Any:
    """Return the location on top of the stack, which after `assemble_tree` holds the program's output."""
    return np.int64(vm.stack[state.top - 1])


@subroutine
@hot
def load_constants(vm: VmWorkspace, count: Any) -> None:
    """Broadcast each of the first `count` constants to all lanes of its slot."""
    for constant in range(count):
        lanes, value = get_pointer(vm.slots[get_constant_slot(vm, constant)]), vm.constants[constant]
        for lane in range(vm.slots.shape[1]):
            lanes[lane] = value


@inline
def run_block(vm: VmWorkspace, length: Any, blocks: Array, block: Any) -> None:
    """Run the first `length` instructions on `blocks[block]`. `blocks` has shape [block, column, lane]."""
    end = (block + 1) * blocks.shape[1] * blocks.shape[2]
    code = get_row_pointer(vm.code, INSTRUCTION_FIELDS)
    call_interpreter(vm.interpreter_address, code, length, get_pointer(blocks), end, get_pointer(vm.slots))


@inline
def get_lanes(vm: VmWorkspace, location: Any, blocks: Array, block: Any) -> Any:
    """Return a pointer to the vector at `location`, which is a column of `blocks[block]` or a slot."""
    if location < 0:
        return get_pointer(blocks[block, vm.column_count + location])
    return get_pointer(vm.slots[location])
