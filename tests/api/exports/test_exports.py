"""Each export target is executed, or parsed, and compared with `Model.predict`."""

import ctypes
import itertools
import math
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sympy
from click.testing import CliRunner
from scipy import special

import gramgp
from gramgp.cli import main
from gramgp.dsl.ast.expressions import Literal, format_label
from gramgp.dsl.operators import OPERATORS
from gramgp.dsl.prelude import load_prelude
from gramgp.dsl.printing.expression_printer import print_expression, print_name
from gramgp.dsl.types import Type
from gramgp.exports import EXPORT_TARGETS
from gramgp.exports.operator_syntax import OPERATOR_TABLE
from gramgp.runtime.ensemble.ensemble import Ensemble

DECLARATIONS = """
input x, z: real
input i, j: int
input p, q: bool
input c, d: category
fn hill(x: real, k: real) -> real = x / (k + x)
fn twice(x: real) -> real = hill(x, 2) * x + square(x)
fn pick(test: bool, a: category) -> category = if(not test, a, "b")
fn first(a: real, b: real) -> real = a
"""
NUMBERS = [None, -7.0, -0.5, 0.0, 1.0, 2.0, 800.0]
PAIRS = list(itertools.product(range(7), repeat=2)) * 3
TABLE = {
    "x": [NUMBERS[a] for a, _ in PAIRS],
    "z": [NUMBERS[b] for _, b in PAIRS],
    "i": [[None, -7, 0, 1, 2, 7, 2**40][a] for a, _ in PAIRS],
    "j": [[None, -2, 0, 1, 2, 3, 2**40][b] for _, b in PAIRS],
    "p": [[None, False, True][row % 3] for row in range(len(PAIRS))],
    "q": [[None, False, True][row // 49] for row in range(len(PAIRS))],
    "c": [[None, "a", "b", "new"][row % 4] for row in range(len(PAIRS))],
    "d": [[None, "a", "b", "new", "other"][row % 5] for row in range(len(PAIRS))],
}
SPECIAL_NAMES = [
    "N",
    "E",
    "if",
    "exec",
    "sin",
    "yield_%",
    "a b",
    "a_b",
    "o'clock",
    "température",
    "np",
    "NAN",
    "1",
]
SPECIAL_NAMES += ['say "hi"', "a*/b??/", "温度", "part_1", "table", "$b", "back\\", "square", "lambda"]
SPECIAL_TEXTS = [
    "it's",
    'say "hi"',
    "back\\slash\\n",
    "two\nlines",
    "*/ /*",
    "what??/",
    "é$a{0}%s",
    "'); --",
    "&lt;",
]


def build_model(*programs, labels=(), weights=None, declarations=DECLARATIONS):
    """Return a model whose experts are `programs`. With `labels` it is a classifier."""
    problem = gramgp.parse(f"{declarations}\nS -> 0")
    target_type = gramgp.parse_program(programs[0], problem).type if labels else "real"
    literal = {"bool": "true", "category": '"a"', "real": "0"}[target_type]
    problem = gramgp.parse(f"{declarations}\ntarget out: {target_type} = {literal}\nS -> {literal}")
    experts = tuple(gramgp.parse_program(text, problem) for text in programs)
    weights = weights or (1.0,) * len(experts)
    return gramgp.Model(Ensemble(experts, weights, labels, "errors" if labels else "mse"))


def count_rows(table):
    return len(next(iter(table.values())))


def get_rows(table, variables):
    return [[table[variable.name][row] for variable in variables] for row in range(count_rows(table))]


def load_python_export(model):
    exec(model.export("python"), module := {})
    return module["predict"]


def run_python(model, table, _):
    return load_python_export(model)(table).tolist()


def run_python_scalars(model, table, _):
    predict = load_python_export(model)
    values = [predict(dict(zip(table, row, strict=True))) for row in zip(*table.values(), strict=True)]
    assert not any(isinstance(value, np.ndarray) for value in values)
    return values


def compile_c(source, directory):
    """Compile `source` in `directory`, and return the loaded library."""
    if not shutil.which("gcc"):
        pytest.skip("no C compiler")
    library = directory / f"{len(list(directory.iterdir()))}.so"
    flags = ["-std=c99", "-pedantic", "-Wall", "-Werror", "-shared", "-fPIC", "-x", "c", "-"]
    subprocess.run(["gcc", *flags, "-o", library, "-lm"], input=source.encode(), check=True)
    return ctypes.CDLL(str(library))


def get_c_arguments(model, table):
    """Return the arguments of the C export's `predict` for each row of `table`."""

    def convert_argument(value, variable):
        if variable.type is Type.CATEGORY:
            return ctypes.c_char_p(value and value.encode())
        return ctypes.c_double(math.nan if value is None else value)

    rows = get_rows(table, model.inputs)
    return [list(map(convert_argument, row, model.inputs, strict=True)) for row in rows]


def run_c(model, table, directory):
    """Compile the model's C export in `directory`, and return its prediction for each row of `table`."""
    predict = compile_c(source := model.export("c"), directory).predict
    predict.restype = ctypes.c_char_p if "const char *predict(" in source else ctypes.c_double
    values = [predict(*arguments) for arguments in get_c_arguments(model, table)]
    return [value.decode() if isinstance(value, bytes) else value for value in values]


def run_sqlite(model, table, _):
    with closing(sqlite3.connect(":memory:")) as database:
        names = ", ".join('"' + name.replace('"', '""') + '"' for name in table)
        database.execute(f"CREATE TABLE t ({names})")
        database.executemany(
            f"INSERT INTO t VALUES ({', '.join('?' * len(table))})", zip(*table.values(), strict=True)
        )
        return [value for (value,) in database.execute(f"SELECT {model.export('sql')} FROM t ORDER BY rowid")]


DUCKDB = duckdb.connect(config={"threads": 1})


def run_duckdb(model, table, _):
    DUCKDB.register("t", pd.DataFrame(table).convert_dtypes().reset_index(names="row_index"))
    return [
        value for (value,) in DUCKDB.sql(f"SELECT {model.export('sql')} FROM t ORDER BY row_index").fetchall()
    ]


def run_sympy(model, table, _):
    """Evaluate the export with `lambdify`, with a distinct number for each category, as the spec requires."""
    expression, codes = sympy.sympify(model.export("sympy")), {}
    parts = sympy.Tuple(*expression.values()) if isinstance(expression, dict) else sympy.Tuple(expression)

    def encode_value(value):
        if isinstance(value, str):
            return codes.setdefault(value, len(codes))
        return math.nan if value is None else value

    symbols = list(parts.free_symbols)
    function = sympy.lambdify(symbols, list(parts), [{"erf": special.erf}, "numpy"], dummify=True)
    columns = [table.get(symbol.name, [symbol.name[1:-1]]) for symbol in symbols]
    with np.errstate(all="ignore"):
        values = function(*(np.array([encode_value(value) for value in column]) for column in columns))
    values = [np.broadcast_to(value, count_rows(table)) for value in values]
    if isinstance(expression, dict):
        return [model.classes[index] for index in np.argmax(values, axis=0)]
    is_text = model.classes and isinstance(model.classes[0], str)
    return [list(codes)[int(value)] for value in values[0]] if is_text else values[0].tolist()


def assert_agrees(run, model, table, directory):
    actual, expected = run(model, table, directory), model.predict(table).tolist()
    if model.classes:
        assert [None if value != value else value for value in actual] == expected, repr(model)
    else:
        np.testing.assert_allclose(
            np.array(actual, float), expected, rtol=1e-12, atol=1e-12, err_msg=repr(model)
        )


def filter_rows(table, predicate):
    mask = [predicate(dict(zip(table, row, strict=True))) for row in zip(*table.values(), strict=True)]
    return {name: list(itertools.compress(column, mask)) for name, column in table.items()}


EXACT_RUNNERS = [run_python, run_python_scalars, run_c, run_sqlite, run_duckdb]
with_exact_runners = pytest.mark.parametrize("run", EXACT_RUNNERS)
with_all_runners = pytest.mark.parametrize("run", [*EXACT_RUNNERS, run_sympy])
COMPLETE_ROWS = filter_rows(TABLE, lambda row: None not in row.values())
OPERANDS = {Type.REAL: "x z x", Type.INT: "i j i", Type.BOOL: "p q (x<z)", Type.CATEGORY: 'c d "a"'}


def list_operator_programs():
    """Yield the text of one program for each signature of each operator and prelude function."""
    signatures = [(op.spelling, x.parameters) for op in OPERATORS.values() for x in op.signatures]
    signatures += [(name, tuple(x.type for x in fn.parameters)) for name, fn in load_prelude().items()]
    for spelling, parameters in signatures:
        arguments = [OPERANDS[kind].split()[index] for index, kind in enumerate(parameters)]
        is_infix = len(arguments) == 2 and (spelling in ("and", "or") or not spelling.isalnum())
        yield f" {spelling} ".join(arguments) if is_infix else f"{spelling}({', '.join(arguments)})"


COMPOUND_PROGRAMS = [
    "not x < z",
    "not (x > z or c == d) and z >= 1",
    "(x < z) == (z <= 1) or p",
    "missing(x < z) or missing(log(x)) or fill(z > 1, true)",
    "if(x < z, z > 1, p)",
    'if(x < 1, z > 1, c != "a") != q',
    'not if(x < 1, z > 1, c == "a")',
    "sqrt(x) > z or x / z <= -1 or log(x) < -1000",
    "exp(x) - exp(z) >= 0",
    "not 1 < 2 or nand(true, false) and not xor(x < 1, z < 1)",
    "fill(exp(x) - exp(z), 5) + min(sqrt(x), z) + max(z, log(x))",
    "x - (z - -1) - -(-x) / (2 * z) * (-2) ** 2 - -z ** 2",
    "1 / 2 + pdiv(1, 0) + tanh(1 / 0) + tanh(-inf) + tanh(first(1, x) / 0) + i / j",
    "first(3, x)",
    "2 * pi * x - -pi ** 2 + x / pi + fill(pi, z) + if(x < pi, 1, 0)",
    "asin(x / 7) + acos(-z) + sign(sqrt(x)) + atan(x / z) + 1 / sigmoid(-z - 1) ** 2",
    "tanh(1 / (-1 // (-2 - abs(x))))",
    "twice(twice(x)) + hill(z, 1e-7)",
    "if(x < 0, 1, if(z < 0, sqrt(z), if(p, 2, log(x))))",
    "pick(p, fill(c, d))",
    'if(pick(x < z, c) == d, "a", "elsewhere")',
]
LABELS = {Type.BOOL: (False, True), Type.CATEGORY: ("a", "b")}
PROBLEM = gramgp.parse(f"{DECLARATIONS}\nS -> 0")
MODELS = {
    text: build_model(text, labels=LABELS.get(gramgp.parse_program(text, PROBLEM).type, ()))
    for text in [*list_operator_programs(), *COMPOUND_PROGRAMS]
}


def test_operator_table_has_a_row_for_every_operator():
    assert OPERATOR_TABLE.keys() == OPERATORS.keys()


@with_exact_runners
def test_every_operator_agrees_on_missing_and_edge_values(run, tmp_path):
    for text, model in MODELS.items():
        if text != "erf(x)" or run not in (run_sqlite, run_duckdb):
            assert_agrees(run, model, TABLE, tmp_path)


def test_sql_rejects_erf():
    with pytest.raises(gramgp.GramgpError, match="calls `erf`, which `sql` lacks"):
        MODELS["erf(x)"].export("sql")


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("python", "2.0 * np.pi * x"),
        ("c", "2.0 * pi * x"),
        ("sql", "2e0 * PI() * "),
        ("sympy", "2 * pi * x"),
        ("latex", r"2 \cdot \pi \cdot x"),
        ("dot", '"pi"'),
    ],
)
def test_pi_is_exported_by_name(target, expected):
    assert expected in build_model("2 * pi * x").export(target)


@with_all_runners
def test_names_of_unreserved_builtins_may_be_declared(run, tmp_path):
    declarations = "input pi, sign: real\nfn erf(x: real) -> real = pi * x"
    model = build_model("erf(pi) * sign(sign)", declarations=declarations)
    table = {"pi": [1.0, 2.0], "sign": [-3.0, 4.0]}
    assert model.predict(table) == pytest.approx([-math.pi, 2 * math.pi])
    assert_agrees(run, model, table, tmp_path)
    model.save(tmp_path / "model.json")
    assert gramgp.load_model(tmp_path / "model.json").predict(table).tolist() == model.predict(table).tolist()


def test_every_operator_agrees_in_sympy_where_it_is_defined():
    table = filter_rows(
        COMPLETE_ROWS, lambda row: 0 < row["x"] < 9 > row["z"] != 0 != row["j"] < 9 > row["i"]
    )
    for text in [
        *list_operator_programs(),
        "twice(twice(twice(twice(x))))",
        "2 * pi * x - -pi ** 2 + x / pi + fill(pi, z) + if(x < pi, 1, 0)",
        "sigmoid(800 * x - 799)",
        "x - (z - -1) - -(-x) / (2 * z) * (-2) ** 2 - -z ** 2",
    ]:
        assert_agrees(run_sympy, MODELS.get(text) or build_model(text), table, None)


def test_sympy_handles_missing_values_in_fill_and_in_rules():
    assert_agrees(run_sympy, build_model("2 * fill(x, 3) + z"), TABLE, None)
    rules = 'if(x <= 1 and c == "a" or missing(z), "a", if(z <= 0, "b", "a"))'
    assert_agrees(run_sympy, build_model(rules, labels=("a", "b")), TABLE, None)
    filled = sympy.sympify(build_model("fill(x, 3)").export("sympy"))
    assert [filled.subs("x", value) for value in (sympy.nan, 5)] == [3, 5]


@with_all_runners
@pytest.mark.parametrize("labels", [(-1, 1), ("no", "yes"), ("-", "+"), (False, True), (0.5, 2.5)])
def test_predictions_are_in_the_users_labels(run, labels, tmp_path):
    a, b = (f'"{format_label(label)}"' for label in labels)
    table = COMPLETE_ROWS if run is run_sympy else TABLE
    assert_agrees(run, build_model("x < z or p", labels=labels), table, tmp_path)
    assert_agrees(run, build_model(f"if(p, {a}, if(x < z, {b}, {a}))", labels=labels), table, tmp_path)


@with_all_runners
def test_votes_agree_with_predict(run, tmp_path):
    table = COMPLETE_ROWS if run is run_sympy else TABLE
    trees = ['if(p, "3", "2")', 'if(q, "2", "1")', 'if(p and x < z, "1", if(q, "3", "1"))']
    for vote in [
        build_model("x * z", "3", "fill(x, 1) - square(z)", weights=(1.0, 0.25, 0.6)),
        build_model(*trees, labels=(1, 2, 3)),  # has three-way ties, and rows without any vote
        build_model(*trees, labels=("1", "2", "3"), weights=(0.5, 1.0, 0.5)),
        build_model("p", "not q", "x < z and p", labels=("no", "yes"), weights=(1.0, 0.75, 0.25)),
        build_model("c", "d", '"b"', labels=("a", "b")),
        build_model("true", "false", labels=(False, True)),
    ]:
        assert_agrees(run, vote, table, tmp_path)


def build_models_with_special_characters():
    """Return a formula, a rule set and a vote whose names and labels need escaping, and a table for them."""
    names = list(map(print_name, SPECIAL_NAMES))
    texts = [print_expression(Literal(text)) for text in SPECIAL_TEXTS]
    declarations = (
        f"input {', '.join(names)}: real\ninput `c'`: category\nfn `a b`(`if`: real) -> real = -`if`"
    )
    formula = " + ".join(f"{index} * sin(square(`a b`({name})))" for index, name in enumerate(names, 1))
    rules = texts[0]
    for test, label in itertools.pairwise(texts):
        rules = f"if(`c'` == {test}, {label}, {rules})"
    rng = np.random.default_rng(0)
    table = {name: rng.random(len(SPECIAL_TEXTS)).tolist() for name in SPECIAL_NAMES} | {"c'": SPECIAL_TEXTS}
    return (
        build_model(formula, declarations=declarations),
        build_model(rules, labels=tuple(SPECIAL_TEXTS), declarations=declarations),
        build_model(rules, rules, texts[3], labels=tuple(SPECIAL_TEXTS), declarations=declarations),
    ), table


@with_all_runners
def test_special_characters_in_names_and_labels_are_escaped(run, tmp_path):
    models, table = build_models_with_special_characters()
    for model in models:
        assert_agrees(run, model, table, tmp_path)


@pytest.mark.parametrize("run", [run_python, run_c, run_sqlite, run_duckdb])
@pytest.mark.parametrize(
    "template",
    [
        "twice(tanh({}))",
        "z + sin({}) / 2",
        "if(not z > 1 // (3 - {}), 1, x)",
        "if(x < z, 1 - {}, 2)",
        "fill(max(1, z % {}), 2)",
    ],
)
def test_deep_programs_stay_small_and_parse(run, template, tmp_path):
    text = "x"
    for _ in range(30):
        text = template.format(text)
    deep = build_model(text)
    assert max(len(deep.export(target)) for target in EXPORT_TARGETS if target != "sympy") < 30_000
    assert_agrees(run, deep, TABLE, tmp_path)


def test_python_takes_frames_and_boolean_spellings():
    rules = build_model('if(p and c == "1", "a", if(i < 2, "b", "c"))', labels=("a", "b", "c"))
    columns = {"p": ["Yes", "no", None, "yes"], "c": [1, 1, 1, None], "i": [1, None, 3, 0]}
    for frame in pd.DataFrame(columns), pd.DataFrame(columns).convert_dtypes(), pl.DataFrame(columns):
        assert load_python_export(rules)(frame).tolist() == ["a", "c", None, "b"]
    assert run_sqlite(rules, columns, None) == run_duckdb(rules, columns, None) == ["a", "c", None, "b"]
    assert load_python_export(build_model("2"))(pl.DataFrame(columns)).tolist() == [2.0] * 4


def test_duckdb_reads_nan_as_missing():
    text = build_model("if(x > 1, 1, fill(x, 2))").export("sql")
    assert DUCKDB.sql(f"SELECT {text} FROM (SELECT 'NaN'::DOUBLE AS x)").fetchall() == [(2.0,)]


def test_unsupported_models_and_targets_raise_errors(monkeypatch):
    with pytest.raises(gramgp.GramgpError, match="`N` and `n` have the same name"):
        build_model("N + n", declarations="input N, n: real").export("sql")
    for target in "c", "sql":
        with pytest.raises(gramgp.GramgpError, match="NUL"):
            build_model('if(c == "a\\0", 1, 0)').export(target)
    with pytest.raises(gramgp.GramgpError, match="choose one of python"):
        build_model("x").export("cobol")
    monkeypatch.setitem(sys.modules, "sympy", None)
    with pytest.raises(gramgp.GramgpError, match=r"\[sympy\]"):
        build_model("x").export("sympy")


def test_latex_is_escaped_and_balanced():
    assert build_model("-1.5e-7 * square(x + 1) / sqrt(z)").export("latex") == (
        r"\text{out} = \frac{-1.5 \times 10^{-7} \cdot {\left(x + 1\right)}^{2}}{\sqrt{z}}" "\n"
    )
    assert build_model('if(x <= 1, "a", if(p, "5%_", "a"))', labels=("a", "5%_")).export("latex") == (
        r"\text{out} = \begin{cases} \text{``a''} & \text{if } x \le 1 \\ \text{``5\%\_''} & \text{if } p \\ "
        r"\text{``a''} & \text{otherwise} \end{cases}"
        "\n"
    )
    assert r"\text{hill}\left(x, k\right) &= \frac{x}{k + x}" in build_model("twice(z)", "z").export("latex")
    for model in [*MODELS.values(), *build_models_with_special_characters()[0]]:
        unescaped = re.sub(r"\\[^a-z]", "", model.export("latex"))
        assert unescaped.count("{") == unescaped.count("}") and not set(unescaped) & set("$%#")


def test_dot_has_valid_statements_and_one_edge_per_operand():
    assert build_model('if(x < 1, "1", "2")', labels=(1, 2)).export("dot").splitlines()[2:5] == [
        '  n0 [label="1", shape=box];',
        '  n1 [label="2", shape=box];',
        '  n2 [label="x < 1", shape=ellipse];',
    ]
    statement = re.compile(r'  n\d+( -> n\d+)?( \[label="([^"\\]|\\["\\n])*"(, shape=\w+)?\])?;')
    for model in [*MODELS.values(), *build_models_with_special_characters()[0]]:
        lines = model.export("dot").splitlines()[2:-1]
        assert all(map(statement.fullmatch, lines))
        if not model.classes:
            assert sum(bool(re.match(r"  n\d+ ->", line)) for line in lines) == model.experts[0].size - 1


@pytest.mark.parametrize("target", EXPORT_TARGETS)
def test_export_command_writes_the_same_text(target, tmp_path):
    vote, saved, output = build_model("twice(x)", "z"), tmp_path / "model.json", tmp_path / "exported"
    vote.save(saved)
    command = ["export", str(tmp_path), "--to", target]
    assert CliRunner().invoke(main, command).stdout == vote.export(target)
    assert CliRunner().invoke(main, [*command, "-o", str(output)]).exit_code == 0
    assert output.read_text() == vote.export(target)
    assert CliRunner().invoke(main, [*command, "-o", str(saved)]).exit_code == 2
