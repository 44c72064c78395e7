"""The cost of the Python, C and SQL exports of a default ensemble of a generated table.

It needs gcc and the `test` extra. PostgreSQL and MariaDB are measured if `.ci/databases` has started them.
"""

import ctypes
import subprocess
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytest

import gramgp
from benchmarks.harness import Row, create_parser, log_progress, print_table, use_one_core
from benchmarks.problems.random_function import INPUT_RANGE, RandomFunction
from benchmarks.problems.tables import TARGET, FloatArray
from tests.sql_engines import ENGINES, Database

INPUT_COUNT = 20
PREDICTED_ROWS = 20_000  # by the Python and C exports
SQL_ROWS = 1_000
DUCKDB_ROWS = 100_000  # enough that their time exceeds the variation of its planning time


class Measurement(NamedTuple):
    """The cost of running one export, and its predictions for the first rows of the inputs."""

    load_seconds: float
    row_seconds: float
    predictions: FloatArray


type Measure = Callable[[str, pd.DataFrame], Measurement]  # takes the source and the inputs


def time_call[Result](function: Callable[..., Result], *arguments: object) -> tuple[Result, float]:
    """Return the result of a call and its wall-clock seconds, which include a server's or a compiler's."""
    start_time = perf_counter()
    return function(*arguments), perf_counter() - start_time


def measure_python(source: str, inputs: pd.DataFrame) -> Measurement:
    module: dict[str, Any] = {}
    _, load_seconds = time_call(exec, source, module)
    predictions, seconds = time_call(module["predict"], inputs)
    return Measurement(load_seconds, seconds / len(inputs), predictions)


def measure_c(source: str, inputs: pd.DataFrame) -> Measurement:
    """Compile `source` with a loop over the rows, so that the overhead of ctypes is not measured."""
    arguments = ", ".join(f"row[{index}]" for index in range(inputs.shape[1]))
    loop = f"""void predict_rows(const double *row, int row_count, double *output) {{
        for (; row_count--; row += {inputs.shape[1]}) *output++ = predict({arguments});
    }}"""
    with TemporaryDirectory() as directory:
        path, library = Path(directory, "model.c"), Path(directory, "model.so")
        path.write_text(source + loop)
        command = ["gcc", "-O2", "-shared", "-fPIC", path, "-o", library, "-lm"]
        _, load_seconds = time_call(subprocess.check_call, command)
        predict_rows = ctypes.CDLL(library).predict_rows
    rows, predictions = np.ascontiguousarray(inputs), np.empty(len(inputs))
    _, seconds = time_call(predict_rows, rows.ctypes, len(rows), predictions.ctypes)
    return Measurement(load_seconds, seconds / len(rows), predictions)


def measure_sql(database: Database, source: str, inputs: pd.DataFrame) -> Measurement:
    """Time a query of one row as the load, and divide the excess of a larger query by its further rows."""
    with closing(database.connection):
        database.load_table(inputs[:1])
        _, load_seconds = time_call(database.select_columns, f"{source} AS prediction")
        if database.dialect == "duckdb":  # too many values for the parameters of one statement
            database.cursor.append("t", inputs[1:].reset_index())
        else:
            database.load_table(inputs[:SQL_ROWS])
        columns, seconds = time_call(database.select_columns, f"{source} AS prediction")
    predictions = np.array(columns["prediction"])
    row_seconds = (seconds - load_seconds) / (len(predictions) - 1)
    return Measurement(load_seconds, row_seconds, predictions)


def measure_export(
    model: gramgp.Model, inputs: pd.DataFrame, measure: Measure, target: str, dialect: str | None = None
) -> Row:
    """Return a row of the results. Raise AssertionError if the export disagrees with `model`."""
    log_progress(dialect or target)
    source, export_seconds = time_call(partial(model.export, target, dialect=dialect))
    load_seconds, row_seconds, predictions = measure(source, inputs)
    np.testing.assert_allclose(predictions, model.predict(inputs[: len(predictions)]), atol=1e-10)
    values = export_seconds, len(source.encode()) / 1e6, load_seconds
    return [dialect or target, *(f"{value:.1f}" for value in values), f"{row_seconds * 1e6:,.0f}"]


def generate_inputs(row_count: int, rng: np.random.Generator) -> pd.DataFrame:
    return pd.DataFrame(rng.uniform(*INPUT_RANGE, (row_count, INPUT_COUNT))).add_prefix("x")


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--rows", type=int, default=10_000, help="training rows")
    arguments = parser.parse_args()
    use_one_core()
    rng = np.random.default_rng(arguments.seed)
    table = generate_inputs(arguments.rows, rng)
    _, table[TARGET] = RandomFunction(INPUT_COUNT, arguments.seed).generate_numbers(table.to_numpy().T, rng)
    model = gramgp.fit(table, target=TARGET, model="ensemble", seed=arguments.seed).model
    inputs = generate_inputs(DUCKDB_ROWS, rng)[[variable.name for variable in model.inputs]]
    model.predict(inputs)  # compiles the kernels
    _, seconds = time_call(model.predict, inputs)
    rows: list[Row] = [
        ["Model.predict", "", "", "", f"{seconds / len(inputs) * 1e6:.1f}"],
        measure_export(model, inputs[:PREDICTED_ROWS], measure_python, "python"),
        measure_export(model, inputs[:PREDICTED_ROWS], measure_c, "c"),
    ]
    for dialect in ENGINES:
        try:
            rows.append(
                measure_export(model, inputs, partial(measure_sql, Database(dialect)), "sql", dialect)
            )
        except pytest.skip.Exception as reason:
            log_progress(f"skipped {dialect}: {reason}")
    chains = model.ensemble.chains
    tree_count = sum(len(chain.forest) for chain in chains)
    print_table(
        f"Exports of {model.ensemble.expert_count - tree_count} formulas and {tree_count:,} trees with "
        f"{sum(len(chain.forest.leaves) for chain in chains):,} leaves, fitted to {arguments.rows:,} rows",
        ["target", "export s", "MB", "load s", "µs per row"],
        rows,
    )


if __name__ == "__main__":
    main()
