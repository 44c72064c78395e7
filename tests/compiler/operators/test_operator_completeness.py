"""Tests that every back end declares every operator, and that each agrees with the reference implementation.

The tests are parametrized by `gramgp.dsl.operators.OPERATORS`, so they cover a new operator automatically.
"""

import subprocess
import sys
from itertools import product
from math import nan

import numpy as np
import oracles
import pytest
from backend_helpers import EDGE_VALUES, INPUTS, compile_bounds, run_interpreter
from engine_helpers import compile_grammar, generate_population

import gramgp
from gramgp.compiler.ir.random_terminals import TerminalDomains
from gramgp.compiler.operators.semantics import BASIC_SEMANTICS, PARTIAL_OPERATORS, SEMANTICS
from gramgp.dsl.ast.expressions import Input, OperatorCall
from gramgp.dsl.operators import OPERATORS
from gramgp.dsl.types import Type
from gramgp.exports.operator_syntax import OPERATOR_TABLE
from gramgp.runtime.data.block_executor import WORD_DTYPE, BlockExecutor
from gramgp.runtime.data.column import Column

PROBLEM = gramgp.parse(INPUTS + "E -> x")
INPUT_NAMES = {Type.BOOL: "pqr", Type.INT: "mn", Type.REAL: "xz", Type.CATEGORY: "cd"}
EXACT_OPERATORS = {*BASIC_SEMANTICS, "floor_divide", "modulo", "sqrt", "floor"}
BOOLEAN_OPERATORS = [
    name for name, operator in OPERATORS.items() if operator.resolve_overload((Type.BOOL,) * operator.arity)
]
INTERVAL_ENDS = [-7.0, -3.0, -2.0, -1.0, -0.4, 0.0, 0.3, 1.0, 1.5, 2.0, 3.0, 4.0, 9.0]
DOMAINS = dict.fromkeys(("log", "log10", "sqrt", "power"), (0.2, 3)) | dict.fromkeys(
    ("asin", "acos"), (-0.9, 0.9)
)

parametrize_operator = pytest.mark.parametrize("name", OPERATORS)


def build_call(name, parameter_types):
    """Return the program that applies the operator `name` to distinct inputs, and their names."""
    unused_names = {value_type: iter(names) for value_type, names in INPUT_NAMES.items()}
    names = [next(unused_names[value_type]) for value_type in parameter_types]
    return gramgp.Program(OperatorCall(name, tuple(map(Input, names))), PROBLEM), names


def list_rows(names, columns):
    """Return a row for each combination of values from `columns`, as a dict with the keys `names`."""
    return [dict(zip(names, values, strict=True)) for values in product(*columns)]


def test_every_back_end_declares_every_operator():
    assert SEMANTICS.keys() == {*OPERATORS, "copy", "check_int"}, "compiler/operators/semantics.py"
    assert OPERATOR_TABLE.keys() == OPERATORS.keys(), "api/exports/operator_syntax.py"
    assert oracles.REFERENCE_OPERATORS.keys() == OPERATORS.keys(), "tests/oracles.py"
    opcodes = [semantics.opcode for semantics in SEMANTICS.values()]
    assert len(set(opcodes)) == len(opcodes) and min(opcodes) >= 0
    for name, operator in OPERATORS.items():
        semantics = SEMANTICS[name]
        returns_real = any(signature.return_type is Type.REAL for signature in operator.signatures)
        assert len(semantics.adjoints) == operator.arity * (returns_real and name != "floor_divide"), name
        assert semantics.vector.__code__.co_argcount == operator.arity, name
        assert (semantics.bits is not None) == (name in BOOLEAN_OPERATORS and name != "if"), name
        assert (semantics.guarded_interval is not None) == (name in PARTIAL_OPERATORS), name


def test_the_operator_table_and_the_scalar_back_end_do_not_import_numba():
    script = "import sys, gramgp.compiler.scalar.closure_compiler; print('numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@parametrize_operator
def test_vector_semantics_match_the_reference_on_edge_values(name, dtype):
    for signature in OPERATORS[name].signatures:
        program, names = build_call(name, signature.parameters)
        grammar = compile_grammar(f"{INPUTS}E -> {program}", domains=TerminalDomains(("a", "b")))
        rows = list_rows(names, map(EDGE_VALUES.get, signature.parameters))
        [actual] = run_interpreter(generate_population(grammar, 1), grammar, rows, dtype)
        values = oracles.evaluate_expression(program.expression, PROBLEM, rows, dtype)
        expected = [{"a": 0, "b": 1}.get(value, value) for value in values]
        tolerance = 0 if name in EXACT_OPERATORS else 8 * np.finfo(dtype).eps
        np.testing.assert_allclose(actual, expected, rtol=tolerance)


@parametrize_operator
def test_scalar_semantics_match_vector_semantics_on_edge_values(name):
    edge_values = EDGE_VALUES | {
        Type.BOOL: [False, True, nan],
        Type.REAL: [*map(float, EDGE_VALUES[Type.REAL]), 1e308, -1e308],
        Type.CATEGORY: ["a", "b", None],
    }
    for signature in OPERATORS[name].signatures:
        call, names = build_call(name, signature.parameters)
        inputs = map("input {}: {}\n".format, names, signature.parameters, strict=True)
        program = gramgp.parse_program(str(call), gramgp.parse(f"{''.join(inputs)}E -> {call}"))
        rows = list(product(*map(edge_values.get, signature.parameters)))
        vector_results = program(*(np.array(column, object) for column in zip(*rows, strict=True))).tolist()
        scalar_results = [program(*row) for row in rows]
        if program.type is Type.CATEGORY:
            assert scalar_results == vector_results
        else:
            actual, expected = np.array([scalar_results, vector_results], float)
            np.testing.assert_allclose(actual, expected, rtol=1e-14)


@pytest.mark.parametrize("name", BOOLEAN_OPERATORS)
def test_bit_semantics_match_the_reference_truth_table(name):
    program, names = build_call(name, [Type.BOOL] * OPERATORS[name].arity)
    grammar = compile_grammar(f"{INPUTS}E -> {program}", bit_parallel=True)
    rows = list_rows(names, [(0.0, 1.0)] * len(names))
    columns = {key: Column(Type.BOOL, np.array([row[key] for row in rows])) for key in names}
    executor = BlockExecutor(grammar, WORD_DTYPE, width=1)
    [actual] = executor.compute_outputs(generate_population(grammar, 1), columns, len(rows))
    assert actual.tolist() == oracles.evaluate_expression(program.expression, PROBLEM, rows)


@pytest.mark.parametrize(
    ("name", "operand"),
    [
        (name, operand)
        for name, semantics in SEMANTICS.items()
        for operand, formula in enumerate(semantics.adjoints)
        if formula and name in OPERATORS
    ],
)
def test_adjoints_match_finite_differences(name, operand):
    problem = gramgp.parse("input a, b, c, out, g: real\nE -> a")
    adjoint = gramgp.parse_program(SEMANTICS[name].adjoints[operand], problem).expression
    function, rng = oracles.REFERENCE_OPERATORS[name], np.random.default_rng(1)
    for trial in range(30):
        point = rng.uniform(*DOMAINS.get(name, (-3, 3)), OPERATORS[name].arity)
        if name == "if" or (name == "fill" and trial % 2):
            point[0] = trial % 2 if name == "if" else nan
        step = 1e-6 * (np.arange(len(point)) == operand)
        slope = (function(*point + step) - function(*point - step)) / 2e-6
        row = dict(zip("abc", point, strict=False)) | {"out": function(*point), "g": 1.5}
        [actual] = oracles.evaluate_expression(adjoint, problem, [row])
        assert actual == pytest.approx(1.5 * slope, rel=1e-5, abs=1e-8)


@parametrize_operator
def test_interval_semantics_contain_every_sampled_value(name):
    signatures = [sig for sig in OPERATORS[name].signatures if Type.CATEGORY not in sig.parameters]
    program, names = build_call(name, signatures[-1].parameters)
    booleans = INPUT_NAMES[Type.BOOL]
    compute_bounds, rng, defined_count = compile_bounds(program), np.random.default_rng(0), 0
    for _ in range(150):
        ends = {key: [0.0, 1.0] if key in booleans else INTERVAL_ENDS for key in names}
        ranges = {key: tuple(np.sort(rng.choice(ends[key], 2))) for key in names}
        if (bounds := compute_bounds(**ranges)) is None:
            assert name in PARTIAL_OPERATORS
            continue
        columns = [[*ranges[key], *rng.uniform(*ranges[key], 0 if key in booleans else 6)] for key in names]
        values = np.array(oracles.evaluate_expression(program.expression, PROBLEM, list_rows(names, columns)))
        assert ((bounds[0] - 1e-9 <= values) & (values <= bounds[1] + 1e-9)).all(), ranges
        defined_count += 1
    assert defined_count > 15
