"""Runs Boolean programs straight from their trees, on rows that are packed one to a bit.

An operator on packed rows takes less time than assembling its bytecode would. The branches on each node's
kind cost little, because the programs of a population share most of their subtrees.
"""

from typing import Any, NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.flat_tree import Tree, get_production
from gramgp.compiler.ir.lowering import FALSE_COLUMN, FORWARD_STEP, TRUE_COLUMN
from gramgp.compiler.jit.decorators import hot, inline, subroutine
from gramgp.compiler.operators.semantics import Op
from gramgp.compiler.simd.intrinsics import get_pointer, get_row_pointer
from gramgp.compiler.simd.numba_extension import load_vector, store_vector
from gramgp.compiler.vm.assembler import allocate_aligned

NARROW_WIDTH, WIDE_WIDTH = 4, 32  # the two numbers of 64-bit words that a block's column can have
# The kinds of production. A unit production has no steps. A leaf pushes a column, and is wrapped if its
# parent is always a unit production. The next four apply one operator to their slots, and a compound has any
# other steps. Each is a bit, because tests of bits are predicted better than the jump table of a switch.
UNIT, LEAF, WRAPPED_LEAF, IF, AND, OR, NOT, COMPOUND = 0, *(1 << bit for bit in range(7))
_KINDS_BY_STEP = {
    (Op.IF, -1, -2, -3, 3): IF,
    (Op.IF, -1, -2, FALSE_COLUMN, 2): AND,
    (Op.IF, -1, TRUE_COLUMN, -2, 2): OR,
    (Op.IF, -1, FALSE_COLUMN, TRUE_COLUMN, 1): NOT,
}
_STACK_MARGIN = 3  # entries below the bottom of the stack, which an operator may read but does not use


class BitInterpreter(NamedTuple):
    """A grammar's productions, and one thread's memory for running them.

    An offset counts words from the start of the current block, and locates a column or a slot.
    """

    productions: Array  # [production, 2]: its kind, and a leaf's offset or the index of its first step
    steps: Array  # [step, 5]: whether it ends its production, then the operands and the pop count
    stack: Array  # the offsets of the operands
    slots: Array  # [stack index, word]: the operators' results


def choose_word_width(row_count: int) -> int:
    """Return the number of words in a block for `row_count` packed rows."""
    return NARROW_WIDTH if row_count <= 2 * 64 * NARROW_WIDTH else WIDE_WIDTH


def create_bit_interpreter(grammar: CompiledGrammar, width: int) -> BitInterpreter:
    """Return an interpreter of the current productions of `grammar`, for blocks of `width` words."""
    templates, steps, productions = grammar.tables.steps.tolist(), grammar.tables.steps.astype(np.int64), []
    steps[:, 0] = False
    records = grammar.productions
    is_operand = np.repeat(records["step_count"] > 0, records["end_slot"] - records["first_slot"])
    operand_symbols = set(grammar.tables.slots[is_operand, 0].tolist())
    for symbol, first, count in records[["symbol", "first_step", "step_count"]].tolist():
        match templates[first : first + count]:
            case []:
                productions.append((UNIT, 0))
            case [[opcode, column, _, _, 0]] if opcode == FORWARD_STEP:
                productions.append((LEAF if symbol in operand_symbols else WRAPPED_LEAF, column * width))
            case [template, *others]:
                kind = COMPOUND if others else _KINDS_BY_STEP.get(tuple(template), COMPOUND)
                productions.append((kind, first))
                steps[first + count - 1, 0] = True
    stack = np.zeros(_STACK_MARGIN + grammar.max_step_count, np.int64)
    slots = allocate_aligned((len(stack), width), stack.dtype)
    return BitInterpreter(np.array(productions, np.int64), steps, stack, slots)


@inline
def _combine_vectors(kind: Any, a: Any, b: Any, c: Any) -> Any:
    return a & b if kind == AND else a | b if kind == OR else ~a if kind == NOT else c ^ a & (b ^ c)


@inline
def _apply_operator(kind: Any, words: Any, width: Any, out: Any, a: Any, b: Any, c: Any) -> None:
    """Apply the operator `kind` to vectors at offsets of `words`. A constant `kind` saves unused loads."""
    if width == NARROW_WIDTH:
        x, y = load_vector(words, a, NARROW_WIDTH), load_vector(words, b, NARROW_WIDTH)
        store_vector(words, out, _combine_vectors(kind, x, y, load_vector(words, c, NARROW_WIDTH)))
    else:
        u, v = load_vector(words, a, WIDE_WIDTH), load_vector(words, b, WIDE_WIDTH)
        store_vector(words, out, _combine_vectors(kind, u, v, load_vector(words, c, WIDE_WIDTH)))


@subroutine
@hot
def run_tree(interpreter: BitInterpreter, tree: Tree, block: Array) -> Any:
    """Run `tree` on the [column, word] `block`, and return the offset of its output."""
    productions, steps = get_row_pointer(interpreter.productions, 2), get_row_pointer(interpreter.steps, 5)
    nodes, stack, words = get_pointer(tree.nodes), get_pointer(interpreter.stack), get_pointer(block)
    first_slot = np.int64(interpreter.slots.ctypes.data - block.ctypes.data) >> 3
    node, top, width = len(tree.nodes), _STACK_MARGIN - 1, block.shape[1]
    while node > 0:
        node -= 1
        kind, entry = productions[get_production(nodes[node])]
        if kind & WRAPPED_LEAF:
            node, top = node - 1, top + 1  # skips the parent, which precedes its only child
            stack[top] = entry
        elif kind & LEAF:
            top += 1
            stack[top] = entry
        elif kind != UNIT:
            a, b, c = stack[top], stack[top - 1], stack[top - 2]
            if kind & IF:
                top -= 2
                _apply_operator(IF, words, width, first_slot + top * width, a, b, c)
            elif kind & NOT:
                _apply_operator(NOT, words, width, first_slot + top * width, a, b, c)
            elif kind & AND:
                top -= 1
                _apply_operator(AND, words, width, first_slot + top * width, a, b, c)
            elif kind & OR:
                top -= 1
                _apply_operator(OR, words, width, first_slot + top * width, a, b, c)
            else:
                is_last = 0
                while not is_last:  # each step is an `if`, as one that copies repeats its operand
                    is_last, a, b, c, pop_count = steps[entry]
                    a = a * width if a >= 0 else stack[top + 1 + a]
                    b = b * width if b >= 0 else stack[top + 1 + b]
                    c = c * width if c >= 0 else stack[top + 1 + c]
                    entry, top = entry + 1, top + 1 - pop_count
                    stack[top] = first_slot + top * width
                    _apply_operator(IF, words, width, stack[top], a, b, c)
            stack[top] = first_slot + top * width
    return stack[top]
