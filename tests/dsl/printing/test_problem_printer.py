"""Tests that printed expressions and problems parse back unchanged."""

import ast
from contextlib import suppress
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from gramgp.dsl.ast.expressions import Input, Literal, OperatorCall, fold, map_leaves
from gramgp.dsl.ast.problem import Source
from gramgp.dsl.ast.statements import Name
from gramgp.dsl.diagnostics import DiagnosticCollector, ProblemError
from gramgp.dsl.frontend import read_problem
from gramgp.dsl.operators import OPERATORS
from gramgp.dsl.printing.expression_printer import print_expression, print_name
from gramgp.dsl.printing.problem_printer import print_problem
from gramgp.dsl.syntax.parser import parse_expression

SYMBOLIC_OPERATORS = [
    operator
    for operator in OPERATORS.values()
    if operator.spelling != operator.name or operator.name in "and or not"
]
numbers = st.integers(-3, 3).map(Literal) | st.floats(allow_nan=False).map(Literal)


def operator_trees(leaves):
    """Return a strategy of operator trees over `leaves`, which need not be well typed."""

    def build_call(operands):
        return st.one_of(
            st.builds(OperatorCall, st.just(operator.name), st.tuples(*[operands] * operator.arity))
            for operator in SYMBOLIC_OPERATORS
        )

    return st.recursive(leaves, build_call, max_leaves=8)


def parse_tree(text):
    tree = parse_expression(DiagnosticCollector(Source(text)))
    return map_leaves(tree, lambda leaf: Input(leaf.name) if isinstance(leaf, Name) else leaf)


@settings(max_examples=300)
@given(operator_trees(st.just(Input("x")) | numbers))
def test_parentheses_are_sufficient_and_necessary(tree):
    text = print_expression(tree)
    assert parse_tree(text) == tree
    open_indices = []
    for index, character in enumerate(text):
        if character == "(":
            open_indices.append(index)
        elif character == ")":
            start = open_indices.pop()
            with suppress(ProblemError):
                assert parse_tree(text[:start] + text[start + 1 : index] + text[index + 1 :]) != tree


@given(operator_trees(st.just(Input("x"))))
def test_precedence_matches_python(tree):
    def parenthesize(node, operands):
        if not operands:
            return "x"
        return f"({''.join(operands[:-1])} {OPERATORS[node.operator].spelling} {operands[-1]})"

    def dump_python_ast(text):
        # Python flattens a chain of `and` or of `or`, which groups to the left.
        for node in ast.walk(module := ast.parse(text)):
            while isinstance(node, ast.BoolOp) and len(node.values) > 2:
                node.values[:2] = [ast.BoolOp(node.op, node.values[:2])]
        return ast.dump(module)

    assert dump_python_ast(print_expression(tree)) == dump_python_ast(fold(tree, parenthesize))


@given(
    st.text() | st.sampled_from(["and", "inf", "true", "in", "a`b", "`", "{E}", "2x", "a\nb", "#", "(", ")"])
)
def test_any_text_round_trips_as_name_and_category(text):
    name = print_name(text)
    source = f"input {name}: category\n`the rule` -> {name} | {print_expression(Literal(text))} | `the rule`"
    problem = read_problem(Source(source), Path())
    assert [production.body for production in problem.rules[0].productions[:2]] == [
        Input(text),
        Literal(text),
    ]
    assert read_problem(Source(print_problem(problem)), Path()) == problem


def test_canonical_text_prints_unchanged():
    text = """\
input `temp (K)`: real in 250..600.5
input n, m: int in -3..3
target rate: real

fn hill(x: real, k: real) -> real = x / (k + x)
let one: real = 1

E ->
    | <0.5> K * exp(-const(0, 9000) / `temp (K)`)
    | hill(E, const(0, inf))
    | column(int, "n*") + integer(-1, 1) * const()
K: real -> <0> n | 2

start 2 * exp(-5.5 / `temp (K)`)

set stop_at = none, max_seconds = 1e+16, initial_depths = 1..4, loss = mae
"""
    assert print_problem(read_problem(Source(text), Path())) == text
