"""Converts flat derivation trees to expressions, and parsed derivations to flat trees."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate

import numpy as np

from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.flat_tree import LEVEL_UNIT, Population, Tree
from gramgp.compiler.ir.production_tables import CLASS_VALUE
from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.derivation.derived_productions import ProductionExpander, has_derived_productions
from gramgp.dsl.derivation.tree import Derivation
from gramgp.dsl.printing.expression_printer import print_expression
from gramgp.support.errors import GramgpError
lazy from gramgp.dsl.units.program_dimensions import annotate_sample

type Node = tuple[int, int, float]  # a level, a production and a value


def decode_tree(tree: Tree, grammar: CompiledGrammar, keeps_units: bool = False) -> ast.Expression:
    """Return the expression that `tree` derives. `tree` may be a subtree that was sliced from another.

    A `param` has the value of its first node, and no `levels`. If `keeps_units`, a `const()` with a unit is
    not replaced by its value, which has no dimension, and the threshold of a `split()` has its input's unit.
    """

    def fill_slot(leaf: ast.Expression) -> ast.Expression:
        if isinstance(leaf, ast.RandomTerminal) and is_terminal[production]:
            if isinstance(leaf, ast.Param):
                return ast.ParamValue(leaf, values[productions.index(production)])
            is_kept = keeps_units and isinstance(leaf, ast.Const) and leaf.unit is not None
            return leaf if is_kept else grammar.decode_literal(leaf, values[index])
        return stack.pop() if isinstance(leaf, ast.Slot) else leaf

    stack: list[ast.Expression] = []
    is_terminal, values = grammar.productions["drawn"], tree.values.tolist()
    productions = (tree.nodes % LEVEL_UNIT).tolist()
    for index in reversed(range(len(productions))):
        production = productions[index]
        stack.append(ast.map_leaves(grammar.bodies[production], fill_slot))
        if keeps_units and is_terminal[production] and isinstance(stack[-1], ast.OperatorCall):
            stack[-1] = annotate_sample(ast.Split(), stack[-1], grammar.problem)
    return stack.pop()


def tie_params(population: Population, grammar: CompiledGrammar) -> None:
    """Give all nodes of a `param` in each tree of `population` the value of the first, in place."""
    for production in grammar.params:
        nodes = np.flatnonzero(population.nodes[: population.starts[-1]] % LEVEL_UNIT == production)
        first_nodes = nodes.searchsorted(
            population.starts[population.starts.searchsorted(nodes, "right") - 1]
        )
        population.values[nodes] = population.values[nodes[first_nodes]]


def encode_derivation(derivation: Derivation, grammar: CompiledGrammar) -> Tree:
    """Return the flat tree of an initial program's `derivation`.

    Raises `GramgpError` if it exceeds the grammar's limits, or has a leaf that the data does not support.
    """
    levels, productions, values = map(np.array, zip(*_list_nodes(derivation, grammar, ()), strict=True))
    depth = np.max(levels - grammar.productions["drawn"][productions])
    size = int(grammar.productions["size"][productions].sum())
    for name, required, limit in zip(("max_depth", "max_size"), (depth, size), grammar.limits, strict=True):
        if required > limit:
            raise GramgpError(f"a `start` program needs `{name} = {required}`, and the limit is {limit}")
    return Tree((levels * LEVEL_UNIT + productions).astype(np.int32), values, size)


@lru_cache(maxsize=4)  # each restart needs them
def encode_expansions(grammar: CompiledGrammar) -> dict[int, list[Node]]:
    """Return the nodes that each `derived` production abbreviates, by its index.

    The node of slot `i` has the production `~i`. A production is left out if the data lacks a value of it.
    """
    if not has_derived_productions(problem := grammar.problem):
        return {}
    expander, expansions = ProductionExpander(problem), {}
    for index, (name, production) in enumerate((r.name, p) for r in problem.rules for p in r.productions):
        if production.is_derived and (expansion := expander.expand_body(production.body, name)):
            with suppress(GramgpError):
                expansions[index] = _list_nodes(expansion.derivation, grammar, expansion.slot_indices)
    return expansions


def _list_nodes(derivation: Derivation, grammar: CompiledGrammar, slot_indices: Sequence[int]) -> list[Node]:
    """Return the nodes of `derivation` in preorder. `slot_indices` numbers its open slots, if it has any."""
    rules, slot_symbols = grammar.problem.rules, grammar.tables.slots[:, 0].tolist()
    offsets = dict(
        zip(
            (rule.name for rule in rules),
            accumulate((len(rule.productions) for rule in rules), initial=0),
            strict=False,
        )
    )
    first_slots, open_slots = grammar.productions["first_slot"].tolist(), iter(slot_indices)

    def iterate_nodes(node: Derivation, level: int) -> Iterator[Node]:
        production = offsets[node.rule] + node.production
        yield level, production, 0.0
        for slot, child in enumerate(node.children, first_slots[production]):
            if isinstance(child, Derivation):
                yield from iterate_nodes(child, level + 1)
            elif slot_indices and isinstance(child, ast.Slot):
                yield level + 1, ~next(open_slots), 0.0
            else:
                yield level + 1, *_encode_terminal(child, slot_symbols[slot], grammar)

    return list(iterate_nodes(derivation, 0))


def _encode_terminal(expression: ast.Expression, symbol: int, grammar: CompiledGrammar) -> tuple[int, float]:
    """Return the production of the random terminal `symbol`, and the node value, that derive `expression`."""
    first, end = grammar.tables.first_alternative[symbol : symbol + 2]
    productions = grammar.tables.alternatives[first:end].tolist()
    if isinstance(expression, ast.Param):  # a text has no value for it, so fitting starts inside its bounds
        low, high = expression.low, expression.high
        return productions[0], low / 2 + high / 2 if high - low < np.inf else min(max(1.0, low + 1), high - 1)
    if isinstance(grammar.bodies[productions[0]], ast.Const) and isinstance(
        expression, ast.Literal | ast.ParamValue
    ):
        return productions[0], float(expression.value)
    literal = next((node for node in ast.walk(expression) if isinstance(node, ast.Literal)), ast.Literal(0))
    for production in productions:
        body, record, value = grammar.bodies[production], grammar.productions[production], literal.value
        filled = ast.map_leaves(body, lambda leaf: literal if isinstance(leaf, ast.RandomTerminal) else leaf)
        if filled == expression:
            number = grammar.lowering.encode_category(value) if isinstance(value, str) else value
            if record["value"] != CLASS_VALUE or number <= record["high"]:
                return production, float(number)
    raise GramgpError(f"the training rows do not allow `{print_expression(expression)}` in a `start` program")
