"""The pyoperon side of the benchmarks. pyoperon has no build for Python 3.15, so this runs as a subprocess.

It reads pickled (method name, arguments) pairs from standard input, and writes each pickled result to
standard output. A table is a [row, column] array whose last column is the target, if it has one. A tree
is a list in postfix order of floats (constants), integers (column indices) and operator names.
"""

import os
import pickle
import sys
import time
import timeit
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from statistics import fmean
from typing import Any
from unittest.mock import patch

import numpy as np
import pyoperon
from numpy.typing import NDArray
from pyoperon.sklearn import SymbolicRegressor

SYMBOLS = "add,sub,mul,div,aq,sin,cos,exp,log,sqrt,square,tanh,constant,variable"
TUNED_SETTINGS = {  # these serve pyoperon best: its defaults are much weaker
    "allowed_symbols": SYMBOLS,
    "objectives": ["r2", "length"],
    "optimizer_iterations": 5,
    "population_size": 500,
    "max_length": 50,
}
UNLIMITED = 10**12

type Array = NDArray[Any]
type Tree = list[float | int | str]


def convert_table(table: Array) -> Array:
    return np.array(table, np.float32, order="F")


def list_variables(dataset: Any) -> list[Any]:
    return sorted(dataset.Variables, key=lambda variable: variable.Index)


def convert_trees(trees: list[Tree], dataset: Any) -> list[Any]:
    """Return `trees` as pyoperon's. Variables have a fixed weight of 1, so only constants are fitted."""
    variables = list_variables(dataset)

    def convert_node(item: float | int | str) -> Any:
        if isinstance(item, str):
            return getattr(pyoperon.Node, item[:3].title())()
        if isinstance(item, float):
            return pyoperon.Node.Constant(item)
        node = pyoperon.Node.Variable(1.0)
        node.HashValue, node.Optimize = variables[item].Hash, False
        return node

    return [pyoperon.Tree(list(map(convert_node, tree))).UpdateNodes() for tree in trees]


def run_timed_search(train: Array, seed: int, **settings: Any) -> tuple[Any, float]:
    """Return a regressor that was fitted with no limits but those in `settings`, and the seconds it took."""
    limits = {"generations": UNLIMITED, "max_evaluations": UNLIMITED}
    model = SymbolicRegressor(n_threads=1, random_state=seed, **limits | settings)
    start_time = time.perf_counter()
    model.fit(convert_table(train[:, :-1]), convert_table(train[:, -1]))
    return model, time.perf_counter() - start_time


class OperonServer:
    """The methods that a client can call. A `prepare_` method registers functions for `time_calls`."""

    def __init__(self) -> None:
        self._functions: dict[str, Callable[[], object]] = {}

    def time_calls(self, name: str, call_count: int) -> float:
        return timeit.timeit(self._functions[name], number=call_count)

    def fit_and_predict(
        self, train: Array, test_inputs: Array, seconds: int, uncertainty: float, seed: int
    ) -> tuple[Array, int, float]:
        """Return the predictions, the formula's size and the seconds. `uncertainty` selects the formula."""
        model, elapsed = run_timed_search(
            train, seed, max_time=seconds, uncertainty=[uncertainty], **TUNED_SETTINGS
        )
        predictions = model.predict(convert_table(test_inputs)).astype(np.float64)
        return predictions, int(model.stats_["model_complexity"]), elapsed

    def find_front(self, train: Array, seconds: int, seed: int) -> tuple[list[tuple[str, float]], float]:
        """Return the Pareto front as formulas in x0, x1, ... with their MSE, and the search's seconds."""
        model, elapsed = run_timed_search(train, seed, max_time=seconds, **TUNED_SETTINGS)
        names = [f"x{index}" for index in range(train.shape[1] - 1)]
        front = [
            (
                model.get_model_string(member["tree"], 45, names).replace("^", "**"),
                member["mean_squared_error"],
            )
            for member in model.pareto_front_
        ]
        return front, elapsed

    def measure_search(
        self, train: Array, symbols: str, population: int, generations: int, seed: int
    ) -> tuple[float, float, float]:
        """Return the evaluated nodes, the seconds and the programs' mean length in one whole search.

        The lengths are recorded after each generation, and the time for that is subtracted.
        """
        lengths, recording_seconds = [], []

        class RecordingAlgorithm(pyoperon.GeneticProgrammingAlgorithm):  # type: ignore[misc]
            def record_length(self) -> None:
                start_time = time.perf_counter()
                lengths.append(fmean(filter(None, (member.Genotype.Length for member in self.Individuals))))
                recording_seconds.append(time.perf_counter() - start_time)

            def Run(self, rng: Any, _: None, *arguments: Any) -> None:
                super().Run(rng, self.record_length, *arguments)

        with patch.object(pyoperon, "GeneticProgrammingAlgorithm", RecordingAlgorithm):
            model, seconds = run_timed_search(
                train,
                seed,
                generations=generations,
                allowed_symbols=f"{symbols},constant,variable",
                population_size=population,
                initialization_max_length=50,
            )
        length = fmean(lengths)
        return model.stats_["evaluation_count"] * length, seconds - sum(recording_seconds), length

    def prepare_evaluation(self, trees: list[Tree], inputs: Array, stride: int) -> Array:
        """Register "plain" and "merged" (with chains of + and * merged), which evaluate all `trees` at once.

        Return the outputs on every `stride`-th row, as [tree, row].
        """
        self._inputs = convert_table(inputs)  # a `Dataset` is a view, and does not keep its array alive
        dataset, rows = pyoperon.Dataset(self._inputs), pyoperon.Range(0, len(inputs))
        outputs = np.empty(len(trees) * len(inputs), np.float32)
        merged = [tree.Reduce() for tree in convert_trees(trees, dataset)]
        for name, converted in (("plain", convert_trees(trees, dataset)), ("merged", merged)):
            self._functions[name] = partial(pyoperon.EvaluateTrees, converted, dataset, rows, outputs, 1)
        self._functions["plain"]()
        return outputs.reshape(len(trees), -1)[:, ::stride]

    def prepare_constant_fitting(self, trees: list[Tree], train: Array, step_count: int) -> Array:
        """Register "fit", which runs Levenberg-Marquardt on each of `trees`. Return their MSE after it."""
        self._inputs = convert_table(train)
        dataset = pyoperon.Dataset(self._inputs)
        *inputs, target = list_variables(dataset)
        problem, dispatch_table = pyoperon.Problem(dataset), pyoperon.DispatchTable()
        problem.TrainingRange = problem.TestRange = pyoperon.Range(0, len(train))
        problem.Target, problem.InputHashes = target, [variable.Hash for variable in inputs]
        method = pyoperon.LMOptimizer(dispatch_table, problem, step_count, 0)
        optimizer, rng = pyoperon.CoefficientOptimizer(method), pyoperon.RandomGenerator(0)
        self._referenced = dataset, problem, dispatch_table, method  # the optimizer does not keep them alive
        converted = convert_trees(trees, dataset)

        def fit_constants() -> list[Any]:
            return [optimizer(rng, tree)[0] for tree in converted]

        self._functions["fit"] = fit_constants
        outputs = [pyoperon.Evaluate(tree, dataset, problem.TrainingRange) for tree in fit_constants()]
        return ((np.array(outputs, float) - train[:, -1]) ** 2).mean(axis=1)


def main() -> None:
    server, responses = OperonServer(), os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(
        sys.stderr.fileno(), sys.stdout.fileno()
    )  # anything that pyoperon prints would corrupt a response
    with suppress(EOFError):
        while True:
            name, arguments = pickle.load(sys.stdin.buffer)
            pickle.dump(getattr(server, name)(*arguments), responses)
            responses.flush()


if __name__ == "__main__":
    main()
