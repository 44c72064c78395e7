"""Tests that the normal form preserves values, stays within the grammar, and has conventional spellings."""

import re
from itertools import combinations_with_replacement
from unittest.mock import Mock

import numpy as np
import pytest
from engine_helpers import compile_grammar, generate_population, make_real_dataset, parse_population

from gramgp.compiler.ir.flat_tree import LEVEL_UNIT
from gramgp.compiler.ir.tree_conversion import decode_tree
from gramgp.dsl.ast.expressions import walk
from gramgp.dsl.printing.expression_printer import print_expression
from gramgp.runtime.postprocessing.algebra import factoring
from gramgp.runtime.postprocessing.algebraic_simplifier import AlgebraicSimplifier
from gramgp.training.default_grammars import build_formula_grammar

RNG = np.random.default_rng(0)
# `a` and `b` are positive, and `x` and `y` have both signs.
INPUTS = dict(zip("abxy", [*RNG.uniform(0.5, 2, (2, 40)), *RNG.uniform(-2, 2, (2, 40))], strict=True))
DATASET = make_real_dataset(np.zeros(40), **INPUTS)
# A search expands the learnt pieces, which are the last paragraph, before it simplifies a program.
FIT_GRAMMAR = build_formula_grammar(DATASET, "z", None).rpartition("\n\n")[0]
DECLARATIONS = "input a, b, x, y: real\ntarget z: real\n"
FREE_GRAMMAR = f"""{DECLARATIONS}
E -> <3> E + E | <2> E - E | <4> E * E | <3> E / E | -E | E ** C | sqrt(E) | square(E) | abs(E) | max(E, E)
    | exp(E) | log(E) | sin(E) | cos(E) | tanh(E) | <0.3> if(x < 0.0, E, E) | <3> C | <3> a | b | <3> x | y
C -> 2 | 3 | -1 | 0.5 | 1.5 | 1.0 | const(-3, 3) | <0> const()
"""


def simplify_text(text, grammar_text=FIT_GRAMMAR):
    grammar = compile_grammar(grammar_text, depth=40)
    tree = parse_population(grammar, text).extract_tree(0)
    return print_expression(AlgebraicSimplifier(grammar, DATASET).simplify(tree, lambda _: True)[0])


def evaluate_expression(expression, perturbation=0.0):
    namespace = vars(np) | {"max": np.maximum}
    text = re.sub(r"(?<![\w.])\d[\d.]*(e[-+]\d+)?", r"float64(\g<0>)", print_expression(expression))
    inputs = {
        name: values * (1 + perturbation * (1 + index)) for index, (name, values) in enumerate(INPUTS.items())
    }
    with np.errstate(all="ignore"):
        return eval(text.replace("if(", "where("), namespace, inputs) + np.zeros(40)


def assert_values_match(expression, rewritten):
    """Compare the values on the rows where `expression` is well conditioned and its parts are finite."""
    expected = evaluate_expression(expression)
    rows = np.isclose(evaluate_expression(expression, 1e-11), expected, rtol=1e-8, atol=0)
    for node in walk(expression):
        rows &= np.abs(evaluate_expression(node)) < 1e6
    message = f"{print_expression(expression)} became {print_expression(rewritten)}"
    assert np.allclose(evaluate_expression(rewritten)[rows], expected[rows], rtol=1e-6, atol=1e-7), message


@pytest.mark.parametrize("grammar_text", [FIT_GRAMMAR, FREE_GRAMMAR], ids=["fit", "free"])
def test_rewrites_preserve_values(grammar_text):
    grammar = compile_grammar(grammar_text, depth=40, size=30)
    simplifier, normalized_count = AlgebraicSimplifier(grammar, DATASET), 0
    for tree in generate_population(grammar, 150, depths=(3, 7)).extract_trees():
        expression = decode_tree(tree, grammar)
        simplified, derivation = simplifier.simplify(tree, lambda _: True)
        assert_values_match(expression, simplified)
        assert derivation.size <= tree.size
        if normalized := simplifier.normalize(tree):
            assert_values_match(expression, decode_tree(normalized, grammar))
            assert normalized.size <= tree.size
            assert (grammar.productions["weight"][normalized.nodes % LEVEL_UNIT] > 0).all()
            normalized_count += 1
    assert normalized_count > 30


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2.0 * (x / y / y / y)", "2.0 * x / y ** 3"),
        ("2.5 * x + -1.0 * y + 0.5 * x", "3.0 * x - y"),
        ("-1.5 + -2.0 * x + 1.0 * y", "y - 2.0 * x - 1.5"),
        ("6.0 * x / (2.0 * x + 3.0)", "3.0 * x / (x + 1.5)"),
        ("0.5 * x / (x + 0.5)", "x / (1 + 2.0 * x)"),
        ("1.0 / (1.0 / a + 1.0 / b)", "a * b / (b + a)"),
        ("2.0 * (x + y) / (3.0 * y + 3.0 * x) * a * 6.0", "4.0 * a"),
        ("2.0 * sqrt(a) / sqrt(4.0 * b)", "sqrt(a / b)"),
        ("1.0 * a * sqrt(a)", "a ** 1.5"),
        ("1.0 * sqrt(a * a) + 1.0 * sqrt(x * x)", "a + sqrt(x ** 2)"),
        ("1.0 * a ** 0.8 * b ** 0.8", "(a * b) ** 0.8"),
        ("2.0 * x + 2.0 * y", "2.0 * (x + y)"),
        ("-2.0 * (a * (x - y))", "2.0 * a * (y - x)"),
        ("1.0 * exp(2.0 * x) * exp(-3.0 * y) / exp(1.0 * x)", "exp(x - 3.0 * y)"),
        ("3.0 * exp(2.0 * log(a))", "3.0 * a ** 2"),
        ("2.0 * log(a) + -2.0 * log(b)", "2.0 * log(a / b)"),
        ("3.0 * sin(-2.0 * x) * cos(-1.0 * y)", "-3.0 * sin(2.0 * x) * cos(y)"),
        ("1.0 * a * b / sqrt(b * b - x * x)", "a / sqrt(1 - (x / b) ** 2)"),
    ],
)
def test_formulas_get_their_conventional_spelling(text, expected):
    assert simplify_text(text) == expected


@pytest.mark.parametrize(
    ("rules", "text", "expected"),
    [
        ("E -> E * E | E / E | square(E) | x | y", "x * y * x / y", "square(x)"),
        ("E -> E * E | E / E | x | y", "x * y * x / y", "x * x"),
        ("E -> E + const() * x / y | a", "a + -98.5 * x / y", "a - 98.5 * x / y"),
        (
            "E -> const() * x / (const() * x + const())",
            "6.0 * x / (2.0 * x + 3.0)",
            "6.0 * x / (2.0 * x + 3.0)",
        ),
        ("E -> E * E | E + E | const() | x - 5.0", "2.0 * (x - 5.0) + 1.0 * (x - 5.0)", "3.0 * (x - 5.0)"),
        ("E -> if(x < 0.0, E, E) | E * E | E / E | x | y", "if(x < 0.0, x * y / x, x)", "if(x < 0.0, y, x)"),
        ("fn square(v: real) -> real = v + 1\nE -> E / E | square(E) | x", "square(x) / x", "square(x) / x"),
    ],
)
def test_spelling_follows_the_grammar(rules, text, expected):
    assert simplify_text(text, DECLARATIONS + rules) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "2.0 * (x * y / y) + 3.0 * (a * x * x) + 0.5 * (b / b)",
            "3.0 * x * (a * x + 0.666666666666667) + 0.5",
        ),
        ("6.0 * x / (2.0 * x + 3.0)", "3.0 * x / (x + 1.5)"),
        ("2.0 * exp(2.0 * x) * exp(3.0 * (x * y / x))", "2.0 * exp(2.0 * x + 3.0 * y)"),
        ("2.0 * x + 3.0 * y", None),
    ],
)
def test_normalize_uses_only_generated_productions(text, expected):
    grammar = compile_grammar(FIT_GRAMMAR, depth=40)
    result = AlgebraicSimplifier(grammar).normalize(parse_population(grammar, text).extract_tree(0))
    assert (result and print_expression(decode_tree(result, grammar))) == expected
    assert result is None or grammar.productions["weight"][result.nodes % LEVEL_UNIT].all()


def test_nested_powers_are_not_expanded_without_bound():
    text = "x"
    for _ in range(10):  # with repeated factors, the spelling has 16 ** 10 of them
        text = f"({text} + y) ** 16.0"
    assert simplify_text(text, f"{DECLARATIONS}E -> (E + y) ** const() | x").count("**") == 10


def test_rearrangements_of_a_long_sum_are_bounded(monkeypatch):
    monkeypatch.setattr(factoring, "_estimate_sum_size", spy := Mock(wraps=factoring._estimate_sum_size))
    terms = [" * ".join(factors) for factors in combinations_with_replacement("abxy", 3)]
    text = " + ".join(f"{index}.5 * {term}" for index, term in enumerate(terms))
    grammar = compile_grammar(FREE_GRAMMAR, depth=60, size=200)
    tree = parse_population(grammar, text).extract_tree(0)
    simplified, _ = AlgebraicSimplifier(grammar, DATASET).simplify(tree, lambda _: True)
    assert_values_match(decode_tree(tree, grammar), simplified)
    assert 0 < spy.call_count < 10 * factoring.MAX_CANDIDATES


def test_constants_use_only_operators_of_the_grammar():
    grammar_text = f"{DECLARATIONS}E -> E + E | E * E | E ** E | x | 2 | 3 | -1 | const()"
    assert "/" in simplify_text("x + 2 * 3 ** -1", f"{grammar_text} | x / x")
    assert "/" not in simplify_text("x + 2 * 3 ** -1", grammar_text)
