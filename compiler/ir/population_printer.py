"""Prints all programs of a population in one kernel call, with the same text as the expression printer.

Each production is compiled to a sequence of printing instructions. The kernel runs them for each tree and
outputs indices into a table of strings, which Python then joins.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.flat_tree import LEVEL_UNIT, Population, get_level, get_production
from gramgp.compiler.ir.production_tables import NO_VALUE, REAL_VALUE
from gramgp.compiler.ir.template_printer import TemplatePrinter
from gramgp.compiler.jit.decorators import inline, kernel
from gramgp.dsl.analysis.reachability import is_template_only, walk_grammar
from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.templates import get_argument_indents
from gramgp.dsl.printing.expression_printer import (
    NUMBER_PRECEDENCE,
    SIGN_PRECEDENCE,
    get_call_layout,
    print_float,
    print_leaf,
)

# An instruction is (opcode, parenthesis mask, string index of an indent). A non-negative opcode prints that
# string. The others end the production, print a child, print the node's value, or print the open indents.
Instruction = tuple[int, int, int]
END, SLOT, VALUE, INDENT = range(-4, 0)
EMPTY, OPEN, CLOSE = range(3)  # the indices of the strings "", "(" and ")"
INHERITED = -1  # a unit production has no precedence, and passes its parent's mask on to its slot


class _PrintTables(NamedTuple):
    """The printing instructions of all productions."""

    code: Array  # [instruction, 3]
    entries: Array  # [production, 2]: the index of its first instruction, and its precedence


def create_printer(grammar: CompiledGrammar) -> PopulationPrinter | TemplatePrinter | None:
    """Return a printer of the populations of `grammar`, or None if a template needs evaluation."""
    problem, nodes = grammar.problem, set(map(type, walk_grammar(grammar.problem)))
    if is_template_only(problem):
        return (TemplatePrinter if ast.Call in nodes else PopulationPrinter)(grammar)
    return None if problem.is_text or ast.Template in nodes else PopulationPrinter(grammar)


class PopulationPrinter:
    """Prints the populations of one grammar, which may learn productions between calls."""

    def __init__(self, grammar: CompiledGrammar) -> None:
        self.grammar, self._is_text = grammar, grammar.problem.is_text
        self._string_indices = {"": EMPTY, "(": OPEN, ")": CLOSE}
        self._code: list[Instruction] = []
        self._entries: list[tuple[int, int]] = []
        self._capacity_per_node = 4
        self._compile_new_productions()

    def print_programs(self, population: Population) -> list[str]:
        """Return the text of each program of `population`."""
        if len(self._entries) < len(self.grammar.bodies):
            self._compile_new_productions()
        value_strings, strings = self._format_values(population)
        ends, stack = np.zeros_like(population.starts), np.empty((self.grammar.limits.depth + 2, 4), np.int64)
        while True:
            out = np.empty(self._capacity_per_node * len(value_strings) + 8, np.int32)
            if _print_trees(self._tables, population, value_strings, stack, out, ends):
                tokens = strings[out[: ends[-1]]].tolist()
                return ["".join(tokens[start:end]) for start, end in pairwise(ends.tolist())]
            self._capacity_per_node *= 2

    def _format_values(self, population: Population) -> tuple[Array, Array]:
        """Return the string index of each node's value, and the string table extended with those strings."""
        grammar, productions = self.grammar, population.nodes[: population.starts[-1]] % LEVEL_UNIT
        value_strings, strings = np.zeros(len(productions), np.int32), [self._strings]
        value_nodes = np.flatnonzero((grammar.productions["value"] != NO_VALUE)[productions])
        for production in np.unique(productions[value_nodes]).tolist():
            nodes = value_nodes[productions[value_nodes] == production]
            bits, inverse = np.unique(population.values[nodes].view(np.int64), return_inverse=True)
            values, [terminal] = bits.view(np.float64).tolist(), ast.get_slots(grammar.bodies[production])
            assert isinstance(terminal, ast.RandomTerminal)
            if grammar.productions["value"][production] == REAL_VALUE:
                texts = list(map(repr if self._is_text else print_float, values))
            else:
                texts = [self._print_leaf(grammar.decode_literal(terminal, value))[0] for value in values]
            value_strings[nodes] = inverse + sum(map(len, strings))
            strings.append(np.array(texts, object))
        return value_strings, np.concatenate(strings)

    def _compile_new_productions(self) -> None:
        """Append the instructions of the productions that have none yet, and rebuild the kernel's tables."""
        for index, body in enumerate(self.grammar.bodies[len(self._entries) :], len(self._entries)):
            slot_opcode = VALUE if self.grammar.productions["drawn"][index] else SLOT
            self._entries.append((len(self._code), self._get_precedence(body)))
            self._code += [*self._compile_node(body, slot_opcode, INHERITED, ""), (END, 0, 0)]
        self._tables = _PrintTables(np.array(self._code, np.int64), np.array(self._entries, np.int64))
        self._strings = np.array(list(self._string_indices), object)

    def _get_precedence(self, node: ast.Expression) -> int:
        if self._is_text or isinstance(node, ast.Slot):
            return INHERITED
        if isinstance(node, ast.OperatorCall | ast.Call):
            return get_call_layout(node).precedence
        return self._print_leaf(node)[1]

    def _print_leaf(self, leaf: ast.Expression) -> tuple[str, int]:
        """Return the text and the precedence of `leaf`. In a text grammar it is printed without quotes."""
        if self._is_text and isinstance(leaf, ast.Literal | ast.Input):
            return str(leaf.value) if isinstance(leaf, ast.Literal) else leaf.name, NUMBER_PRECEDENCE
        return print_leaf(leaf)

    def _compile_node(
        self, node: ast.Expression, opcode: int, mask: int, indent: str
    ) -> Iterator[Instruction]:
        """Yield the instructions that print `node`, with `opcode` for each slot and `indent` on new lines.

        `mask` has a bit set for each precedence that needs parentheses at this position.
        """
        if isinstance(node, ast.Slot):
            yield opcode, mask, self._intern_string(indent)
            return
        precedence = self._get_precedence(node)
        has_parentheses = INHERITED not in (mask, precedence) and mask >> precedence & 1
        if isinstance(node, ast.Template):
            texts, contexts = (
                node.texts,
                [(0, indent + (extra or "")) for extra in get_argument_indents(node)],
            )
        elif isinstance(node, ast.OperatorCall | ast.Call):
            layout = get_call_layout(node)
            texts, contexts = layout.texts, [(child_mask, "") for child_mask in layout.parenthesis_masks]
        else:
            texts, contexts = (self._print_leaf(node)[0],), []
        yield from self._compile_text("(" * has_parentheses + texts[0], indent)
        for argument, context, text in zip(ast.get_arguments(node), contexts, texts[1:], strict=True):
            yield from self._compile_node(argument, opcode, *context)
            yield from self._compile_text(text, indent)
        yield from self._compile_text(")" * has_parentheses, indent)

    def _compile_text(self, text: str, indent: str) -> Iterator[Instruction]:
        """Yield the instructions that print `text`. In a text grammar each new line is indented."""
        for line_index, line in enumerate(text.split("\n") if self._is_text else [text]):
            opcodes = [self._intern_string("\n"), INDENT, self._intern_string(indent)] if line_index else []
            yield from ((opcode, 0, 0) for opcode in (*opcodes, self._intern_string(line)) if opcode != EMPTY)

    def _intern_string(self, text: str) -> int:
        return self._string_indices.setdefault(text, len(self._string_indices))


@inline
def _append_string(out: Array, length: Any, string: Any) -> Any:
    """Append the index `string` unless it is EMPTY, and return the new length. It may exceed `len(out)`."""
    out[min(length, len(out) - 1)] = string
    return length + (string != EMPTY)


@kernel
def _print_trees(
    tables: _PrintTables, population: Population, value_strings: Array, stack: Array, out: Array, ends: Array
) -> bool:
    """Write program `i` as string indices to `out[ends[i]:ends[i + 1]]`, and return whether all fitted.

    A row of `stack` holds, for the open node at that level, its next instruction, its closing string, and the
    mask and the indent of the slot that is being printed.
    """
    length = 0
    for index in range(len(population.sizes)):
        for node in range(population.starts[index], population.starts[index + 1]):
            level = np.int64(get_level(population.nodes[node]))
            entry = tables.entries[get_production(population.nodes[node])]
            parent_mask = stack[level - 1, 2] if level else 0
            has_parentheses = entry[1] != INHERITED and parent_mask >> entry[1] & 1 == 1
            length = _append_string(out, length, OPEN * has_parentheses)
            stack[level, 0], stack[level, 1] = entry[0], CLOSE * has_parentheses
            while level >= 0:
                instruction = tables.code[stack[level, 0]]
                opcode, mask = instruction[0], parent_mask if instruction[1] == INHERITED else instruction[1]
                stack[level, 0] += 1
                if opcode >= 0:
                    length = _append_string(out, length, opcode)
                elif opcode == SLOT:
                    stack[level, 2], stack[level, 3] = mask, instruction[2]
                    break
                elif opcode == END:
                    length = _append_string(out, length, stack[level, 1])
                    level -= 1
                elif opcode == VALUE:
                    is_negative = math.copysign(1.0, population.values[node]) < 0
                    has_parentheses = mask >> (SIGN_PRECEDENCE if is_negative else NUMBER_PRECEDENCE) & 1 == 1
                    length = _append_string(out, length, OPEN * has_parentheses)
                    length = _append_string(out, length, value_strings[node])
                    length = _append_string(out, length, CLOSE * has_parentheses)
                else:
                    for ancestor in range(level):
                        length = _append_string(out, length, stack[ancestor, 3])
        ends[index + 1] = length
    return length < len(out)
