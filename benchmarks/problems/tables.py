"""The benchmark tables. Each is a data frame whose column `TARGET` is predicted from the others."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn import datasets
from sklearn.model_selection import train_test_split

TARGET = "target"
MAX_TRAIN_ROWS = {"regression": 1500, "classification": 3000}  # by task
FloatArray = NDArray[np.float64]


def split_table(
    table: pd.DataFrame, seed: int, max_train_rows: int | None = None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a random 75% of the rows of `table`, cut to `max_train_rows`, and the other 25% for testing."""
    train, test = train_test_split(table, test_size=0.25, random_state=seed)
    return train[:max_train_rows], test


def select_tables[Table](tables: dict[str, Table], names: Sequence[str] | None) -> dict[str, Table]:
    """Return the items `names` of `tables`, or else all. Exit if one is absent."""
    if unknown := sorted(set(names or ()) - tables.keys()):
        sys.exit(f"--tables names {', '.join(unknown)}; the tables are {', '.join(tables)}")
    return {name: tables[name] for name in names or tables}


def read_tables(directory: Path, names: Sequence[str] | None = None) -> dict[str, pd.DataFrame]:
    """Return the tables `names` of `directory`, or else all. Exit if one is absent or there is none."""
    if not (paths := {path.stem: path for path in sorted(directory.glob("*.csv"))}):
        sys.exit(f"{directory} has no .csv file")
    return {name: pd.read_csv(path) for name, path in select_tables(paths, names).items()}


def _read_csv(path: Path, target: str) -> pd.DataFrame:
    return pd.read_csv(path, na_values="?").rename(columns={target: TARGET})


def _read_banknote(directory: Path) -> pd.DataFrame:
    names = ["variance", "skewness", "kurtosis", "entropy", TARGET]
    files = (directory / f"banknote_{part}.txt" for part in ("train", "test"))
    parts = (pd.read_csv(file, sep=" ", comment="#", names=names) for file in files)
    return pd.concat(parts, ignore_index=True).astype({TARGET: int})


def read_concrete(directory: Path) -> pd.DataFrame:
    return _read_csv(directory / "concrete.csv", "strength")


CLASSIFICATION: dict[str, Callable[[Path], pd.DataFrame]] = {
    "credit_approval": lambda directory: _read_csv(directory / "credit_approval.csv", "class"),
    "penguins": lambda directory: _read_csv(directory / "penguins.csv", "species"),
    "wine": lambda directory: _read_csv(directory / "wine.csv", "class"),
    "banknote": _read_banknote,
    "breast_cancer": lambda _: datasets.load_breast_cancer(as_frame=True).frame,
    "iris": lambda _: datasets.load_iris(as_frame=True).frame,
}
