"""Computes the objectives of programs in the current process, by calling the user's functions or commands."""

import inspect
import json
import math
import numbers
import reprlib
import subprocess
from annotationlib import Format
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from attrs import field, frozen

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.flat_tree import Population, take_programs
from gramgp.compiler.scalar.closure_compiler import UndefinedValueError
from gramgp.compiler.scalar.module_loader import format_user_traceback, get_module_loader
from gramgp.dsl.ast.problem import Objective
from gramgp.dsl.objectives import (
    MappingKeys,
    has_custom_objectives,
    validate_key,
)
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.fitness.custom.program_view import ProgramViewFactory
from gramgp.runtime.fitness.function_losses.loss import FunctionLoss
from gramgp.runtime.fitness.losses import compute_pointwise_errors, compute_row_weights
from gramgp.runtime.model.batch_evaluator import build_scalar_rows, evaluate_scalar_rows
from gramgp.runtime.model.program import Program
from gramgp.support.errors import GramgpError
from gramgp.support.messages import format_name_list
from gramgp.support.paths import split_command

FitnessFunction = Callable[..., Any]
type Score = float | Array  # a number, or one for each case
type Output = Score | dict[str, Score]  # what one call of the user's code has returned


@frozen
class FitnessFailure:
    """The result for a program on which the user's code raised, crashed, timed out or returned no score."""

    reason: str
    is_timeout: bool = False
    cause: BaseException | None = None


@frozen(eq=False)
class UndeclaredMapping(FitnessFailure):
    """The result for a program on which the user's code returned a mapping in place of one objective."""

    keys: MappingKeys = field(kw_only=True)
    outputs: Sequence[Output] = field(kw_only=True)  # of each call, for `ObjectiveRunner.combine_outputs`


# The value of each objective, and the per-case scores if there are any. Both are signed for minimization.
FitnessResult = tuple[Sequence[float], Array | None] | FitnessFailure


class FitnessBatch(NamedTuple):
    """The programs at `indices` of `population`. `texts` and `seeds` are parallel to `indices`.

    If `population` is empty, they are indices of `FitnessSpec.programs`.
    """

    population: Population
    indices: Sequence[int]
    texts: Sequence[str]
    seeds: Sequence[int]

    def take(self, positions: Sequence[int]) -> FitnessBatch:
        """Return a batch with copies of only the programs at `positions`, to send to another process."""
        indices = [self.indices[i] for i in positions]
        texts, seeds = [self.texts[i] for i in positions], [self.seeds[i] for i in positions]
        if not len(self.population.sizes):
            return FitnessBatch(self.population, indices, texts, seeds)
        return FitnessBatch(
            take_programs(self.population, np.array(indices)), range(len(indices)), texts, seeds
        )


@frozen(eq=False)
class FitnessSpec:
    """The picklable description from which an `ObjectiveRunner` is built, locally or in a worker."""

    grammar: CompiledGrammar
    objectives: tuple[Objective, ...]
    fitness: FitnessFunction | None  # for the objective that has no `reference`
    dataset: Dataset | None
    loss: str
    code_directory: Path | None = None  # of the objectives, if it is not the problem's module directory
    programs: tuple[Program, ...] = ()  # finished programs, which need not derive from `grammar`


class FitnessPool(Protocol):
    """Evaluates batches in this process, in worker processes, or on a cluster."""

    def evaluate_batch(self, batch: FitnessBatch) -> Generator[tuple[int, FitnessResult] | None]:
        """Yield each program's position in `batch` and its result, in any order, and None while waiting."""

    def close(self) -> None:
        """End any worker processes."""


class _InvalidScoreError(Exception):
    """The user's code produced no numeric score."""


class _Call(NamedTuple):
    """A function that is called once for each program, and the objectives that its output holds."""

    compute: Callable[[Program, int], Any]  # from a program and a seed
    source: str
    signs: dict[str | None, float]  # -1 for a maximized objective, by `Objective.key`


class ObjectiveRunner:
    """Evaluates programs one at a time. `takes_seed` is true if a fitness function has a `seed` parameter."""

    def __init__(self, spec: FitnessSpec) -> None:
        module_directory = spec.grammar.problem.module_directory
        self.spec, self.loader = spec, get_module_loader(spec.code_directory or module_directory)
        self.views = ProgramViewFactory(spec.grammar, get_module_loader(module_directory))
        self.takes_seed = False
        self.worst_result: FitnessResult = [math.inf] * len(spec.objectives), None
        self._calls: list[_Call] = []
        for _, group in groupby(spec.objectives, lambda goal: goal.source if goal.key else goal):
            goals = list(group)
            signs = {goal.key: -1.0 if goal.maximize else 1.0 for goal in goals}
            self._calls.append(_Call(self._bind_objective(goals[0]), goals[0].source, signs))

    def evaluate_batch(self, batch: FitnessBatch) -> Generator[tuple[int, FitnessResult]]:
        """Yield each program's position in `batch` and its result, in order."""
        population, indices, texts, seeds = batch
        sizes, create_view = population.sizes.tolist(), self.views.create_view
        self.views.closures.compile_new_productions()
        with self.loader.import_context():
            for position, (index, text, seed) in enumerate(zip(indices, texts, seeds, strict=True)):
                program = (
                    create_view(population, index, text, sizes[index]) if sizes else self.spec.programs[index]
                )
                yield position, self._evaluate_program(program, seed)

    def warm_up(self) -> None:
        """Compile the kernels that programs call, so that compilation does not count against `timeout`."""
        if not self.spec.programs:
            self.views.warm_up()
        for program in self.spec.programs if self.spec.grammar.is_native else ():
            with suppress(GramgpError):
                program(**{variable.name: np.zeros(1) for variable in program.inputs})

    def close(self) -> None:
        """Do nothing: unlike a pool, the runner holds no process."""

    def _evaluate_program(self, program: Program, seed: int) -> FitnessResult:
        """Return the result of `program`, which is the worst if the program's value is undefined."""
        try:
            return self.combine_outputs(
                [_convert_output(call.compute(program, seed)) for call in self._calls]
            )
        except UndefinedValueError:
            return self.worst_result
        except _InvalidScoreError as error:
            return FitnessFailure(str(error))
        except (Exception, SystemExit) as error:
            return FitnessFailure(format_user_traceback(error), cause=error)

    def combine_outputs(self, outputs: Sequence[Output]) -> FitnessResult:
        """Return the result for one output of each call. If any objective is not finite, all are infinite.

        A number that is not finite may replace a mapping, to reject a program.
        """
        values, cases, undeclared = [], None, {}
        for (_, source, signs), output in zip(self._calls, outputs, strict=True):
            if None in signs and isinstance(output, dict):
                undeclared[source] = tuple(output)
                continue
            if None not in signs and (error := find_key_error(output, list(map(str, signs)))):
                return FitnessFailure(error)
            for key, sign in signs.items():
                if isinstance(score := output[str(key)] if isinstance(output, dict) else output, np.ndarray):
                    if score.size > 1:
                        cases = sign * score if cases is None else np.concatenate((cases, sign * score))
                    score = sum_cases(score)
                values.append(sign * score)
        if not all(map(math.isfinite, values)):
            return self.worst_result
        if undeclared:
            reason = "it returned a mapping, but a number or a sequence for another program"
            return UndeclaredMapping(reason, keys=undeclared, outputs=outputs)
        return values, cases

    def _bind_objective(self, objective: Objective) -> Callable[[Program, int], Any]:
        """Return a function that computes `objective` from a program and a seed."""
        reference = objective.reference
        if objective.kind == "size":
            return lambda program, _: program.size
        if objective.kind == "loss":
            return _bind_loss(self.spec)
        if objective.kind == "command":
            return partial(_run_command, split_command(str(reference)), self.loader.directory)
        fitness: Any = self.loader.load_function(reference) if reference else self.spec.fitness
        with suppress(ValueError):  # some built-in functions have no signature
            if "seed" in inspect.signature(fitness, annotation_format=Format.FORWARDREF).parameters:
                self.takes_seed = True
                return lambda program, seed: fitness(program, seed=seed)
        return lambda program, _: fitness(program)


def _bind_loss(spec: FitnessSpec) -> Callable[[Program, int], Array]:
    """Return a function that computes a program's weighted loss on each row of `spec.dataset`."""
    grammar, dataset = spec.grammar, spec.dataset
    assert dataset is not None
    weights = compute_row_weights(spec.loss, dataset)
    rows = build_scalar_rows(grammar.problem, dataset.inputs, len(dataset))
    minima: Array | float = 0.0
    if isinstance(spec.loss, FunctionLoss) and has_custom_objectives(spec.objectives):
        _, minima = spec.loss.find_minima(dataset.target.values)  # each objective is reported as it is

    def compute_row_losses(program: Program, _: int) -> Any:
        if grammar.is_native:
            outputs = program._evaluate_columns(dataset.inputs, len(dataset))[0]
        else:
            outputs = evaluate_scalar_rows(program._closure, rows, grammar)
        with np.errstate(over="ignore"):
            return weights * (compute_pointwise_errors(spec.loss, outputs, dataset.target.values) + minima)

    return compute_row_losses


def _run_command(arguments: list[str], directory: Path | None, program: Program, _: int) -> Any:
    """Run a command on the program's text, and return the number or the JSON object that it prints last."""
    try:
        process = subprocess.run(arguments, input=program().encode(), capture_output=True, cwd=directory)
    except OSError as error:
        raise _InvalidScoreError(f"cannot start `{arguments[0]}`: {error.strerror}") from None
    if process.returncode:
        stderr = process.stderr.decode(errors="replace")[-2000:]
        raise _InvalidScoreError(f"the command exited with status {process.returncode}\n{stderr}".rstrip())
    last_line = process.stdout.decode(errors="replace").strip().rpartition("\n")[2]
    with suppress(ValueError):
        return json.loads(last_line) if last_line.lstrip().startswith("{") else float(last_line)
    raise _InvalidScoreError(
        f"the command's last line is {reprlib.repr(last_line)}, not a number or a JSON object"
    )


def sum_cases(score: Score) -> float:
    """Return the objective value of `score`, which is the sum of any per-case scores."""
    return float(sum(score.tolist()) if isinstance(score, np.ndarray) else score)


def find_key_error(output: Output, keys: Sequence[str]) -> str | None:
    """Return why `output` cannot be the values of `keys`; None if it has these keys, or is not finite."""
    if isinstance(output, dict):
        if output.keys() == set(keys):
            return None
        returned = f"the keys {format_name_list(output)}"
    elif math.isfinite(sum_cases(output)):
        returned = "no mapping"
    else:
        return None
    return f"it returned {returned}, but {format_name_list(keys)} for another program"


def _convert_output(value: Any) -> Output:
    """Return what the user's code has returned as a score, or as a nonempty dict of scores."""
    if type(value) is float:
        return value
    if type(value) is int:
        return float(value)
    if not isinstance(value, Mapping):
        return _convert_score(value, "")
    if not value:
        raise _InvalidScoreError("it returned an empty mapping, which has no objective")
    try:
        return {
            validate_key(key): _convert_score(item, f" for the key `{key}`") for key, item in value.items()
        }
    except GramgpError as error:
        raise _InvalidScoreError(str(error)) from None


def _convert_score(value: object, location: str) -> Score:
    """Return a number as a float, or a nonempty collection of numbers as a flat float64 array."""
    if isinstance(value, numbers.Number) and not isinstance(value, complex):
        return float(value)  # type: ignore[arg-type]
    with suppress(ValueError):
        scores = np.asarray(list(value) if isinstance(value, Iterator) else value)
        if scores.dtype.kind in "biuf" and scores.size:
            return scores.astype(np.float64).ravel()
    raise _InvalidScoreError(
        f"it returned {reprlib.repr(value)}{location}, not a number or a sequence of numbers"
    )
