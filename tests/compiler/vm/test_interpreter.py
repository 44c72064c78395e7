"""Tests whole programs on the SIMD interpreter against the reference evaluator."""

from itertools import product
from math import inf, nan

import numpy as np
import oracles
import pytest
from backend_helpers import EDGE_VALUES, INPUTS, run_interpreter
from engine_helpers import compile_grammar, decode_programs, generate_population
from grammar_strategies import problems
from hypothesis import given, settings

import gramgp
from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.production_tables import Limits
from gramgp.compiler.ir.random_terminals import TerminalDomains
from gramgp.compiler.operators.semantics import SEMANTICS
from gramgp.compiler.vm.bit_interpreter import choose_word_width
from gramgp.dsl.ast.expressions import OperatorCall, walk
from gramgp.dsl.types import Type
from gramgp.runtime.data.block_executor import WORD_DTYPE, BlockExecutor
from gramgp.runtime.data.column import Column

FUNCTIONS = """
fn second(a: real, b: real) -> real = b
fn first(a: real, b: real) -> real = a
fn twice(a: real, b: real) -> real = (a - b) * (a - b) + a
let t = x * z + 1
"""
EXACT_RULES = """
R -> R + R | R - R | R * R | R / R | R // R | R % R | -R | abs(R) | sqrt(R) | min(R, R) | max(R, R)
   | if(B, R, R) | fill(R, R) | first(R, R) | second(R, R) - first(R, 2.0) | twice(R, R) | pdiv(R, R)
   | aq(R, R) | I / 2 | x | z | t | const(-2, 2) | 1.5
I -> I + I | I * I | I // I | I % I | -I | floor(R) | if(B, I, I) | m | n | integer(-3, 3)
B -> B and B | B or B | not B | xor(B, B) | R < R | R <= R | I > I | I >= I | I == I | B != B | C == C
   | missing(R) | missing(C) | p | q | true
C -> if(B, C, C) | fill(C, C) | c | d | "b" | "unseen"
"""


def sample_edge_rows(problem, row_count):
    """Return rows in which each input has a random one of the EDGE_VALUES of its type."""
    rng = np.random.default_rng(row_count)
    choices = {variable.name: EDGE_VALUES[variable.type] for variable in problem.inputs}
    return [
        {name: values[rng.integers(len(values))] for name, values in choices.items()}
        for _ in range(row_count)
    ]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_programs_of_exact_operators_match_the_reference_exactly(dtype):
    grammar = compile_grammar(INPUTS + FUNCTIONS + EXACT_RULES, size=40)
    population, rows = generate_population(grammar, 200, (1, 5)), sample_edge_rows(grammar.problem, 21)
    outputs = run_interpreter(population, grammar, rows, dtype)
    for program, actual in zip(decode_programs(population, grammar), outputs, strict=True):
        expected = oracles.evaluate_expression(program.expression, grammar.problem, rows, dtype)
        np.testing.assert_array_equal(actual, expected, str(program))
    assert np.isfinite(outputs).mean() > 0.2


@settings(max_examples=40)
@given(problems())
def test_a_tree_evaluates_like_its_decoded_program(problem):
    grammar = CompiledGrammar(problem, Limits(6, 200), TerminalDomains())
    rng = np.random.default_rng(0)
    rows = [
        {"p": i % 2, "q": i // 2 % 2, "n": i - 3, "x": rng.uniform(-2, 2), "temp (K)": rng.uniform(1, 9)}
        for i in range(9)
    ]
    population = generate_population(grammar, 6)
    outputs = run_interpreter(population, grammar, rows)
    for program, tree_outputs in zip(decode_programs(population, grammar), outputs, strict=True):
        program_outputs = program(**{name: [row[name] for row in rows] for name in rows[0]})
        expected = np.array(oracles.evaluate_expression(program.expression, problem, rows))
        np.testing.assert_allclose(program_outputs, expected, rtol=1e-6, atol=1e-9, err_msg=str(program))
        np.testing.assert_array_equal(tree_outputs, program_outputs, str(program))


@pytest.mark.parametrize("row_count", [1, 31, 33, 64, 65, 129, 1000, 70_001])
def test_row_counts_around_block_and_tile_boundaries(row_count):
    x = np.arange(row_count, dtype=float)
    program = gramgp.parse_program("x * x - 3", gramgp.parse("input x: real\nE -> x"))
    np.testing.assert_array_equal(program(x), x * x - 3)


@pytest.mark.parametrize("row_count", [1, 63, 64, 2100])
def test_bit_parallel_programs_match_the_reference(row_count):
    rules = """
        fn first(a: bool, b: bool) -> bool = a
        B -> B and B | B or B | not B | B == B | B != B | if(B, B, B) | missing(B) | fill(B, B)
           | xor(B, B) | nand(B, B) | nor(B, B) | first(B, B) | p | q | r | true | false
    """
    grammar = compile_grammar("input p, q, r: bool" + rules, size=30, bit_parallel=True)
    population, table = generate_population(grammar, 80), np.array(list(product([0.0, 1.0], repeat=3)))
    indices = np.random.default_rng(0).integers(8, size=row_count)
    columns = {name: Column(Type.BOOL, values) for name, values in zip("pqr", table[indices].T, strict=True)}
    executor = BlockExecutor(grammar, WORD_DTYPE, choose_word_width(row_count))
    rows = [dict(zip("pqr", row, strict=True)) for row in table]
    expressions = [program.expression for program in decode_programs(population, grammar)]
    expected = np.array([oracles.evaluate_expression(root, grammar.problem, rows) for root in expressions])
    np.testing.assert_array_equal(
        executor.compute_outputs(population, columns, row_count), expected[:, indices]
    )
    used = {node.operator for root in expressions for node in walk(root) if isinstance(node, OperatorCall)}
    assert used > {name for name, semantics in SEMANTICS.items() if semantics.bits}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *[("true or p", 1), ("p and false", 0), ("not p", nan), ("p or false", nan), ("if(p, 1, 1)", nan)],
        *[("x == x", 0), ("x != x", 1), ("0.0 == -0.0", 1), ("x <= 1 or x > 1", 0), ("if(true, 2, x)", 2)],
        *[("inf - inf", nan), ("0 * inf", nan), ("1 / 0", inf), ("0 / 0", nan), ("1e308 * 10", inf)],
        *[("-7 // 2", -4), ("1.0 // 0", inf), ("-7 % 2", 1), ("7 % -2", -1), ("1.0 % 0", nan)],
        *[("x ** 0", 1), ("1 ** x", 1), ("0 ** -1", inf), ("(-8) ** 0.5", nan), ("(-2) ** 3", -8)],
        *[("sin(inf)", nan), ("tanh(-inf)", -1), ("exp(1000)", inf), ("exp(-1000)", 0), ("log(0)", -inf)],
        *[("log(-1)", nan), ("sqrt(-1)", nan), ("min(x, 1)", nan), ("max(1, x)", nan), ("floor(-0.5)", -1)],
        *[("missing(x)", 1), ("missing(inf)", 0), ("fill(x, 4)", 4), ("pdiv(x, 0)", 1), ("plog(0)", 0)],
        *[
            ("psqrt(-4)", 2),
            ("aq(5, 0)", 5),
            ("xor(true, p)", nan),
            ("nand(p, false)", 1),
            ("nor(p, true)", 0),
        ],
        *[("1 // 0", nan), ("floor(inf)", nan), ("4503599627370496 * 2", nan)],
    ],
)
def test_edge_cases_of_the_language_specification(text, expected):
    program = gramgp.parse_program(text, gramgp.parse("input p: bool\ninput x: real\nE -> x"))
    np.testing.assert_equal(float(program(nan, nan)), expected)
