"""Tests that the prover of `require` is sound, and that it is tight enough for natural formulas."""

import numpy as np
import pytest
from backend_helpers import create_executor
from engine_helpers import compile_grammar, decode_programs, generate_population

from gramgp.compiler.analysis.subdivision import HIGH, LOW, NO_COLUMN, Goal
from gramgp.compiler.ir.flat_tree import take_programs
from gramgp.compiler.operators.semantics import SEMANTICS
from gramgp.dsl.types import Type
from gramgp.runtime.constraints.requirements import PROOF_BUDGET, Prover, RequirementConstraint
from gramgp.runtime.data.column import Column
from gramgp.runtime.data.dataset import Dataset

INPUTS = "input x: real in {}\ninput z: real in -1..2\ninput k: real in 0.001..5\ninput m: real\n"
INPUTS += "input n: int in -2..3\ninput b: bool\ninput c: category\n"
TRAIN = Dataset(
    {
        **dict.fromkeys("xzk", Column(Type.REAL, np.ones(3))),
        "m": Column(Type.REAL, np.array([-1, 2, np.nan])),
        "n": Column(Type.INT, np.ones(3)),
        "b": Column(Type.BOOL, np.array([0, 1, np.nan])),
        "c": Column(Type.CATEGORY, np.array([0, 1, np.nan]), ("a", "b")),
    },
    Column(Type.REAL, np.ones(3)),
)
FUNCTIONS = (
    "sin cos tan tanh exp log sqrt asin acos atan sinh cosh erf log10 sigmoid sign abs floor plog square"
)
ALL_OPERATORS = f"""
E -> <9> x | z | k | m | n | <3> const(-3, 3) | <2> integer(-1, 2) | <0.1> inf | <0.1> 700 * E | -E
    | <3> E + E | <2> E - E | <3> E * E | <2> E / E | E // E | E % E | E ** E | E ** const(-2, 2) | E ** 3
    | min(E, E) | max(E, E) | <2> fill(E, E) | pdiv(E, E) | <4> if(B, E, E)
    | {" | ".join(f"<0.5> {name}(E)" for name in FUNCTIONS.split())}
B -> E < E | E <= E | E > E | E >= E | E == E | E != E | missing(E) | b | c == "a" | c != "b"
    | not B | B and B | B or B | fill(B, B)
"""
# These exercise the rules of elasticities, and the subdivision.
RATIONAL_OPERATORS = """
E -> <5> x | z | k | <3> const(-1, 3) | <3> E + E | E - E | <2> E * E | <3> E / E | E ** const(-2, 3)
    | <0.3> sqrt(E) | <0.3> exp(E) | <0.3> max(E, E) | <0.3> floor(E) | <0.3> E ** E | <0.3> abs(E)
"""


def is_proved(requirement, program, x_range="0..50"):
    grammar = compile_grammar(f"{INPUTS.format(x_range)}require {requirement}\nE -> {program}")
    population = generate_population(grammar, 1)
    return not RequirementConstraint(grammar, TRAIN).find_violations(population, np.arange(1))[0]


@pytest.mark.parametrize(
    ("requirement", "program"),
    [
        *(
            ("increasing in x", program)
            for program in [
                "3 * x / (k + x)",
                "exp(z) * x ** 2.5 / (k ** 2.5 + x ** 2.5)",
                "exp(2 * x) / (1 + exp(2 * x))",
                "sqrt(x) + x ** 0.5 + x ** k",
                "1 - exp(-k * x)",
                "x + sin(x) + z",
                "x ** 3 - 30 * x ** 2 + 310 * x",
                "x + abs(x - 3) + max(x, 3) + floor(x) + x // 2 + sign(x - 1)",
                "if(x > 3 and z < 1, x + 1, 0.5 * x)",
                'x * (1 + fill(m, 0) + if(c == "a", 2, 0)) + pdiv(1, z)',
                "sqrt(max(x - 3, 0))",
                "z",
            ]
        ),
        ("decreasing in x", "k / (1 + x) - tanh(x) - log(1 + x)"),
        ("output in 0..1", "1 - exp(-k * x)"),
        ("output in 0..1", "x / (k + x)"),
        ("output in 0..1", "sigmoid(z * x) * erf(x) * tanh(x) * (x / 50)"),
        ("output in 0..inf", "(x - 1) ** 2"),
        ("output in -0.26..inf", "z * z - z"),
        ("output in 0..1", 'if(c == "a", 1, 0) + if(c == "b", 1, 0)'),
        ("uses x", "z + 1e-6 * x"),
        ("uses c, m", 'if(c == "b", 2, 1) * if(missing(m), 3, 4)'),
    ],
)
def test_natural_forms_are_proved(requirement, program):
    assert is_proved(requirement, program)


@pytest.mark.parametrize(
    ("requirement", "program"),
    [
        # Each of these fails only in a region that no sample point is likely to reach.
        *(
            ("increasing in x", program)
            for program in [
                "x - 1e-9 / (x - 17.123)",
                "x + 1e-9 * pdiv(1, x - 17.123)",
                "x + 1e-12 * tan(x)",
                "x + if(x == 17.123, 1, 0)",
                "x - 1e-9 * floor(x)",
                "x + 1e-9 * (x % 7)",
                "x - 1e-9 * sign(x - 17.123)",
                "x + fill(0 * sqrt(abs(x - 17.123) - 1e-9), -1)",
                "x - 1e-3 * tanh(1e6 * (x - 17.123))",
                "if(abs(z - 0.123) < 1e-9, -x, x)",
            ]
        ),
        ("output in 0..5", "x * 0.1000000000000001"),
        ("output in -inf..1", "1.0000001 - (x - 17.123) ** 2"),
        ("output in 1..2", 'if(c == "a" or c == "b" or missing(c), 1, 0)'),
        *(
            ("uses x", program)
            for program in ["0 * x", "x - x", "x / x", "(x + 1e10) - x - 1e10 + z", "z + min(x, -1)"]
        ),
    ],
)
def test_violations_are_rejected(requirement, program):
    assert not is_proved(requirement, program)


def test_the_random_programs_have_every_operator():
    assert compile_grammar(INPUTS.format("0..1") + ALL_OPERATORS).operators >= SEMANTICS.keys() - {"copy"}


@pytest.mark.parametrize("rules", [ALL_OPERATORS, RATIONAL_OPERATORS], ids=["all", "rational"])
@pytest.mark.parametrize(("x_range", "key"), [("0..4", 1), ("-2..3", 2)])
def test_proofs_of_random_programs_agree_with_dense_samples(rules, x_range, key, count=1500, size=16):
    """Goals are proved without the sample points, which would hide an unsound rule."""
    grammar = compile_grammar(INPUTS.format(x_range) + rules, size=size)
    prover, x = Prover(grammar, TRAIN), grammar.lowering.columns["x"]
    population = generate_population(grammar, count, (2, 5), key)
    low, high = prover.box.bounds[x, [LOW, HIGH]]
    points = prover.box.draw_points(48, prover.rng)
    points[:, -12:] = points[:, -12:].round().clip(*prover.box.bounds[:, [LOW, HIGH]].T[..., None])
    grid = np.sort(np.append(np.linspace(low, high, 41), prover.rng.uniform(low, high, 23)))
    points = points.repeat(len(grid), axis=1)
    points[x] = np.tile(grid, 48)
    blocks = prover.pack_points(points)
    for goal in (
        Goal(x, 1.0, 0.0),
        Goal(x, -1.0, 0.0),
        Goal(NO_COLUMN, 1.0, 0.0),
        Goal(NO_COLUMN, -1.0, -1.0),
    ):
        is_valid = np.ones(len(population.sizes), np.bool_)
        prover.prove_goal(goal, population, np.full(len(is_valid), PROOF_BUDGET), is_valid)
        proved = take_programs(population, np.flatnonzero(is_valid))
        outputs = goal.sign * create_executor(grammar).run_programs(proved, blocks).reshape(-1, 48, len(grid))
        with np.errstate(all="ignore"):
            if goal.column == NO_COLUMN:
                is_wrong = outputs < goal.limit
            else:
                is_wrong = np.diff(outputs) < -1e-11 * (1 + np.abs(outputs[..., 1:]))
                is_wrong |= np.diff(np.isfinite(outputs))
        wrong = take_programs(proved, np.flatnonzero(is_wrong.any(axis=(1, 2))))
        assert not decode_programs(wrong, grammar), goal
        assert (np.ptp(np.nan_to_num(outputs).clip(-9, 9), axis=2) > 0).any(axis=1).sum() > 20
