"""Finds the partial operators of a production that its author guarded, as in `if(b == 0, 1.0, a / b)`.

An operator is guarded if an `if` of the same production, with its functions inlined, tests a variable of the
operator's critical operand, and no probe reaches the operator with that operand outside its domain.
The result is stored in the step's unused third operand, where `interval_arithmetic.is_defined` reads it.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from random import Random
from typing import Any, NamedTuple

from gramgp.compiler.ir.lowering import LITERAL_STEP, InstructionTemplate
from gramgp.compiler.operators.semantics import PARTIAL_OPERATORS, SEMANTICS
from gramgp.dsl.operators import OPERATORS

# Bit flags for the ways in which an operand can leave a domain. A guarded step's third operand is column
# `flags - 1`. Those three columns hold the target and the weights, so no other step reads them.
SINGULAR, NEGATIVE = 1, 2  # for `asin` and `acos`, NEGATIVE stands for a negative `1 - a * a`
ALL_FLAGS = SINGULAR | NEGATIVE

MAX_PROBE_COUNT = 400
_PROBE_MAGNITUDES = (0.0, 0.5, 1.0, 2.0)
_OPERATOR_NAMES = {entry.opcode: name for name, entry in SEMANTICS.items()}

Key = int | str  # identifies a value: its step's index, a negative number for a slot, or a column's name


class _Node(NamedTuple):
    """A value in the data-flow graph of a production."""

    operator: str | None  # None for a variable, a constant, or a step that forwards its operand
    operands: tuple[Key, ...]
    variables: frozenset[Key]  # the slots, columns and node values that it depends on
    partial_steps: frozenset[int]  # the steps of partial operators that it depends on, itself included
    literal: float | None

    @property
    def critical_operand(self) -> Key:
        return self.operands[SEMANTICS[str(self.operator)].critical_operand or 0]


def mark_guarded_steps(steps: list[InstructionTemplate]) -> list[InstructionTemplate]:
    """Return one production's `steps`, with the guard flags of each guarded step in its third operand."""
    names = {_OPERATOR_NAMES.get(step.opcode) for step in steps}
    if "if" not in names or names.isdisjoint(PARTIAL_OPERATORS):
        return steps
    nodes = _build_graph(steps)
    flags = dict.fromkeys(_find_tested_steps(nodes), ALL_FLAGS)
    for probe in _generate_probes(nodes):
        if not any(flags.values()):
            break
        for index, flag in _find_domain_errors(nodes, probe):
            flags[index] = flags.get(index, 0) & ~flag
    return [step._replace(c=flags[i] - 1) if flags.get(i) else step for i, step in enumerate(steps)]


def _build_graph(steps: Sequence[InstructionTemplate]) -> dict[Key, _Node]:
    """Return a node for each variable and step, in topological order. The last node is the result."""
    nodes: dict[Key, _Node] = {}
    for index, step in enumerate(steps):
        name = _OPERATOR_NAMES.get(step.opcode)
        arity = OPERATORS[name].arity if name in OPERATORS else int(step.opcode > LITERAL_STEP)
        offsets = (step.a, step.b, step.c)[:arity]
        keys = tuple(index + offset if offset < 0 else f"column {offset}" for offset in offsets)
        variables = frozenset[Key]([index] if step.opcode < LITERAL_STEP else [])
        partial_steps = frozenset([index] if name in PARTIAL_OPERATORS else [])
        for key in keys:
            operand = nodes.setdefault(key, _Node(None, (), frozenset([key]), frozenset(), None))
            variables, partial_steps = variables | operand.variables, partial_steps | operand.partial_steps
        literal = step.literal if step.opcode == LITERAL_STEP else None
        nodes[index] = _Node(name, keys, variables, partial_steps, literal)
    return nodes


def _find_tested_steps(nodes: dict[Key, _Node]) -> Iterator[int]:
    """Yield the partial steps whose critical operand shares a variable with the condition of an `if`.

    The step is in a branch of the `if`, or its operand depends on it, as in `a / if(b == 0, 1.0, b)`.
    """
    replaced: set[Key] = set()  # values that depend on an `if` which tests a variable of its own branches
    for key, node in nodes.items():
        if node.operator in PARTIAL_OPERATORS and node.critical_operand in replaced:
            yield int(key)
        if not replaced.isdisjoint(node.operands):
            replaced.add(key)
        if node.operator == "if":
            condition, first, second = (nodes[operand] for operand in node.operands)
            if condition.variables & (first.variables | second.variables):
                replaced.add(key)
            for index in first.partial_steps | second.partial_steps:
                if condition.variables & nodes[nodes[index].critical_operand].variables:
                    yield index


def _generate_probes(nodes: dict[Key, _Node]) -> Iterator[dict[Key, Any]]:
    """Yield assignments of small numbers and of the production's literals to its variables."""
    variables = [key for key, node in nodes.items() if key in node.variables]
    literals = {abs(node.literal) for node in nodes.values() if node.literal}
    numbers = sorted({sign * number for number in {*_PROBE_MAGNITUDES, *literals} for sign in (1, -1)})
    rows: Iterable[Sequence[float]] = product(numbers, repeat=len(variables))
    if len(numbers) ** len(variables) > MAX_PROBE_COUNT:
        rng = Random(0)
        rows = (rng.choices(numbers, k=len(variables)) for _ in range(MAX_PROBE_COUNT))
    return (dict(zip(variables, row, strict=True)) for row in rows)


def _find_domain_errors(nodes: dict[Key, _Node], values: dict[Key, Any]) -> Iterator[tuple[int, int]]:
    """Evaluate a probe, and yield (step index, flag) for each domain error in a selected branch."""
    for key, node in nodes.items():
        if key not in values:
            values[key] = _evaluate_node(node, [values[operand] for operand in node.operands])
    selected = {next(reversed(nodes))}
    for key, node in reversed(nodes.items()):
        if key not in selected:
            continue
        if node.operator == "if":
            selected.add(node.operands[1 if values[node.operands[0]] > 0 else 2])
        else:
            selected.update(node.operands)
        if node.operator in PARTIAL_OPERATORS and not math.isfinite(values[key]):
            has_finite_operands = all(math.isfinite(values[operand]) for operand in node.operands)
            if values[node.critical_operand] == 0:
                yield int(key), SINGULAR
            elif has_finite_operands and math.isnan(values[key]):
                yield int(key), NEGATIVE


def _evaluate_node(node: _Node, arguments: list[Any]) -> float:
    """Return the node's value. A boolean is a float here, and is true if it is above 0."""
    if node.operator is None:
        return node.literal if node.literal is not None else arguments[0]
    boolean_count = {"if": 1, "not": 1, "and": 2, "or": 2}.get(node.operator, 0)
    booleans = (value > 0 for value in arguments[:boolean_count])
    return float(SEMANTICS[node.operator].evaluate(*booleans, *arguments[boolean_count:]))
