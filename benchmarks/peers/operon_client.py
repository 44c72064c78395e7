"""Calls to pyoperon, which runs `operon_server.py` in a separate interpreter."""

import pickle
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.problems.tables import TARGET, FloatArray


class OperonClient(subprocess.Popen[bytes]):
    """The server process. It inherits this process's core, and ends with the `with` block."""

    def __init__(self, interpreter: Path) -> None:
        command = [interpreter, Path(__file__).with_name("operon_server.py")]
        super().__init__(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def call(self, method: str, *arguments: object) -> Any:
        """Return the result of a method of `OperonServer`. Its timings exclude the transfer."""
        assert self.stdin and self.stdout
        pickle.dump((method, arguments), self.stdin)
        self.stdin.flush()
        return pickle.load(self.stdout)

    def fit_and_predict(
        self, train: pd.DataFrame, test: pd.DataFrame, seconds: int, uncertainty: float, seed: int
    ) -> tuple[FloatArray, int, float]:
        """Return the predictions for `test`, the formula's size and the seconds of the search."""
        train_inputs, test_inputs = (table.drop(columns=TARGET).to_numpy(float) for table in (train, test))
        table = np.column_stack([train_inputs, train[TARGET]])
        return self.call("fit_and_predict", table, test_inputs, seconds, uncertainty, seed)
