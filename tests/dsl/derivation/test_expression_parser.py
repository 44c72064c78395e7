"""Tests of the derivation of expressions, and of minimum derivation depths and sizes."""

from pathlib import Path

import pytest
from grammar_strategies import derived_programs, problems
from hypothesis import given, settings
from hypothesis import strategies as st

from gramgp.dsl.analysis.let_expansion import expand_lets
from gramgp.dsl.analysis.minimum_costs import (
    compute_expression_size,
    compute_minimum_depths,
    compute_minimum_sizes,
)
from gramgp.dsl.ast.expressions import (
    Literal,
    NonterminalRef,
    RandomTerminal,
    fold,
    get_nonterminals,
    map_leaves,
)
from gramgp.dsl.ast.problem import Source
from gramgp.dsl.derivation.expression_parser import DerivationParser, find_derivation
from gramgp.dsl.derivation.tree import Derivation
from gramgp.dsl.derivation_failures import explain_failure
from gramgp.dsl.frontend import read_problem, read_program
from gramgp.dsl.printing.expression_printer import print_expression
from gramgp.dsl.semantic.type_inference import infer_expression_type

HEADER = "input x, z: real\ninput n: int\ninput b: bool\ninput c: category\n"


def parse_grammar(text):
    return read_problem(Source(HEADER + text), Path())


def expand_program(derivation, problem):
    if not isinstance(derivation, Derivation):
        return derivation
    rule = next(rule for rule in problem.rules if rule.name == derivation.rule)
    body = rule.productions[derivation.production].body
    children = (expand_program(child, problem) for child in derivation.children)
    return map_leaves(
        body, lambda leaf: next(children) if isinstance(leaf, NonterminalRef | RandomTerminal) else leaf
    )


def compute_depth(derivation):
    is_rule = isinstance(derivation, Derivation)
    return 1 + max(map(compute_depth, derivation.children), default=0) if is_rule else 0


def canonicalize_program(program, problem):
    """Return a form that ignores what derivation ignores: `let`s, 1 against 1.0, and -(1) against -1."""

    def combine_arguments(node, arguments):
        if isinstance(node, Literal) and not isinstance(node.value, bool):
            return float(node.value)
        if getattr(node, "operator", None) == "negate" and isinstance(arguments[0], float):
            return -arguments[0]
        return (getattr(node, "operator", None) or node.function, arguments) if arguments else node

    return fold(expand_lets(program, problem), combine_arguments)


@settings(max_examples=80)
@given(st.data())
def test_generated_programs_print_parse_and_derive(data):
    problem = data.draw(problems())
    start = problem.rules[0]
    program, depth = data.draw(derived_programs(problem))
    assert read_program(print_expression(program), problem) == program
    assert infer_expression_type(program, problem).is_assignable_to(start.type)
    expanded = expand_lets(program, problem)
    assert compute_expression_size(program, problem) == fold(expanded, lambda _, sizes: 1 + sum(sizes))
    for form in program, expanded:
        derivation = find_derivation(form, problem)
        assert compute_depth(derivation) <= depth
        assert canonicalize_program(expand_program(derivation, problem), problem) == canonicalize_program(
            program, problem
        )


def compute_costs_by_fixed_point(problem, cost):
    costs = {}
    for _ in problem.rules:
        for rule in problem.rules:
            for production in rule.productions:
                child_costs = [costs.get(name) for name in get_nonterminals(production.body)]
                if production.weight and None not in child_costs:
                    costs[rule.name] = min(costs.get(rule.name, 10**9), cost(production.body, child_costs))
    return costs


@settings(max_examples=60)
@given(problems())
def test_minimum_costs_match_fixed_point_iteration(problem):
    assert compute_minimum_depths(problem) == compute_costs_by_fixed_point(
        problem, lambda _, child_costs: 1 + max(child_costs, default=0)
    )
    sizes = compute_costs_by_fixed_point(
        problem, lambda body, child_costs: compute_expression_size(body, problem) + sum(child_costs)
    )
    assert compute_minimum_sizes(problem) == sizes


@pytest.mark.parametrize(
    ("rules", "derivable", "underivable"),
    [
        ("E -> E + E | x", ["x", "x + x + x", "x + (x + x)"], ["z", "x * x", "x + 1"]),
        ("E -> const(0, 2)", ["0", "2.0", "1.5"], ["2.5", "-1", "true", "x"]),
        ("E -> const()", ["-1e300", "7"], ["inf", '"a"']),
        ("E -> integer(-1, 3)", ["-1", "3"], ["4", "1.0", "true"]),
        ("E -> 1 | 2.0", ["1", "2.0", "2"], ["1.0", "true"]),
        ("E -> -K * x\nK -> const(1, 5)", ["-2.5 * x", "-(2.5) * x", "-2 * x"], ["2.5 * x", "-6 * x"]),
        ("E -> column(real)", ["x", "n"], ["b", "1"]),
        ('E -> column(real, "[xn]")', ["x", "n"], ["z"]),
        (
            "E -> split()",
            ["x <= 1.5", "n <= -2", 'c == "a"', "b == true"],
            ["x < 1", "x <= z", "1 <= x", "b == false", "x == 1", "x + 1 <= 2", "b"],
        ),
        ("target y: category\nE -> label()", ['"yes"'], ["true", "c", "1"]),
        ("target y: bool\nE -> label()", ["true", "false"], ['"yes"', "1"]),
        ("let t = x * z\nlet u = t + 1\nE -> sin(E) | u", ["u", "t + 1", "sin(x * z + 1)"], ["t", "x"]),
        ("let t = x * z\nE -> E * E | x | z", ["t", "t * t"], ["t + t"]),
        ("A -> B | x\nB -> A | B", ["x"], ["z"]),
        ("E -> x | <0> z", ["x", "z"], ["n"]),
        ("E -> pdiv(E, E) | x", ["pdiv(x, x)"], ["aq(x, x)", "x / x"]),
    ],
)
def test_only_programs_in_the_language_derive(rules, derivable, underivable):
    problem = parse_grammar(rules)
    derived = [
        text for text in derivable + underivable if find_derivation(read_program(text, problem), problem)
    ]
    assert derived == derivable


def test_shallowest_derivation_is_returned():
    problem = parse_grammar("E -> F | E + E | T | x + z\nF -> T\nT -> x | z")
    parser = DerivationParser(problem)
    assert parser.parse(read_program("x + z", problem)) == Derivation("E", 3, ())
    assert parser.parse(read_program("z", problem)) == Derivation("E", 2, (Derivation("T", 1, ()),))
    assert parser.parse(read_program("z", problem), "F") == Derivation("F", 0, (Derivation("T", 1, ()),))
    assert parser.parse(read_program("x + z", problem), "T") is None


def test_children_are_in_source_order_and_constants_are_real():
    problem = parse_grammar("E -> const() * T + integer(0, 5)\nT -> x")
    derivation = find_derivation(read_program("2 * x + 3", problem), problem)
    assert derivation.children == (Literal(2.0), Derivation("T", 0, ()), Literal(3))


def test_an_ambiguous_grammar_does_not_backtrack():
    problem = parse_grammar("A -> A + A | A + B | B + A | x\nB -> A + B | B + B | A")
    assert find_derivation(read_program("z" + " + x" * 150, problem), problem) is None
    assert find_derivation(read_program("x" + " + x" * 150, problem), problem) is not None


@pytest.mark.parametrize(
    ("program", "part", "reason"),
    [
        ("2 * x + 3 * (x * z)", "z", "no rule derives `z`"),
        ("2 * x + 3 * sin(x)", "sin(x)", "no rule derives `sin(x)`, because no alternative uses `sin`"),
        ("2 * square(x)", "square(x)", "no rule derives `square(x)`, because no alternative uses `square`"),
        ("2 * exp(x)", "x", "`x` cannot be the argument of `exp`, where the grammar has `const() * T`"),
        ("pi / 2 * x + x", "x", "`x` cannot be argument 2 of `+`, where the grammar has `const() * T`"),
        ("2 * x ** 4", "4", "`4` cannot be argument 2 of `**`, where the grammar has `2` or `3`"),
        ("x + x", "x + x", "no rule derives `x + x`"),
        ("x * x", "x * x", "it derives only from `T`"),
        ("2", "2", "no rule derives `2`"),
    ],
)
def test_failure_names_the_part_at_fault(program, part, reason):
    problem = parse_grammar(
        "S -> S + const() * T | const() * T\nT -> x | T * T | T ** 2 | T ** 3 | exp(const() * T)"
    )
    parser, expression = DerivationParser(problem), read_program(program, problem)
    assert parser.parse(expression) is None
    failure = explain_failure(expression, parser)
    assert (print_expression(failure.part), failure.reason) == (part, reason)
