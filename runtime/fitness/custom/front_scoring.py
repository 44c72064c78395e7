"""Scores the programs of a finished run with a test fitness, which the search never sees."""

import random
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from attrs import evolve, frozen

from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.flat_tree import build_population
from gramgp.dsl.ast.problem import Objective
from gramgp.dsl.config.settings import Settings
from gramgp.runtime.fitness.custom.objective_runner import (
    FitnessBatch,
    FitnessFailure,
    FitnessFunction,
    FitnessPool,
    FitnessResult,
    FitnessSpec,
    ObjectiveRunner,
    Output,
    UndeclaredMapping,
    find_key_error,
    sum_cases,
)
from gramgp.runtime.fitness.custom.process_pool import create_local_pool
from gramgp.runtime.model.program import Program
from gramgp.support.errors import GramgpError
from gramgp.support.messages import format_count


@frozen(eq=False)
class TestFitness:
    """The code that scores a front: what `objective` names, as found in `directory`, or else `function`."""

    objective: Objective
    function: FitnessFunction | None = None
    directory: Path | None = None

    @property
    def spec(self) -> str | None:
        """The value of `--test-fitness` that names the code, or None for a Python object."""
        kind, reference = self.objective.kind, self.objective.reference
        return f"command:{reference}" if kind == "command" else reference


class FrontScores(NamedTuple):
    """The test scores of each program by name, with None for a missing one, and notes on those."""

    scores: dict[Program, dict[str, float | None]]
    notes: list[str]
    is_interrupted: bool


class FrontScorer:
    """Calls a test fitness under the `jobs` and `timeout` of a run. `maximize` is that run's direction."""

    def __init__(
        self, fitness: TestFitness, grammar: CompiledGrammar, settings: Settings, maximize: bool
    ) -> None:
        """Raise GramgpError if the code cannot be imported, or cannot be sent to a worker that it needs."""
        self._objective, self._settings = evolve(fitness.objective, maximize=maximize), settings
        self._spec = FitnessSpec(
            grammar, (self._objective,), fitness.function, None, settings.loss, fitness.directory
        )
        self._create_pool(()).close()

    def _create_pool(self, programs: tuple[Program, ...]) -> FitnessPool:
        return create_local_pool(ObjectiveRunner(evolve(self._spec, programs=programs)), self._settings)

    def score_programs(self, programs: Sequence[Program], seed: int) -> FrontScores:
        """Call the fitness once for each distinct program, in order. No failure or Ctrl-C is raised."""
        distinct, generator = tuple(dict.fromkeys(programs)), random.Random(f"test fitness {seed}")
        seeds, texts = [generator.getrandbits(32) for _ in distinct], list(map(str, distinct))
        batch = FitnessBatch(build_population([]), range(len(distinct)), texts, seeds)
        results: dict[int, FitnessResult] = {}
        is_interrupted, reason = False, "it was interrupted"
        try:
            with (
                closing(self._create_pool(distinct)) as pool,
                closing(pool.evaluate_batch(batch)) as responses,
            ):
                for position, result in filter(None, responses):
                    results[position] = result
        except KeyboardInterrupt:
            is_interrupted = True
        except GramgpError as error:
            reason = str(error)
        outputs = [
            self._extract_output(results.get(index, FitnessFailure(reason))) for index in batch.indices
        ]
        keys = next((list(output) for output in outputs if isinstance(output, dict)), [])
        scores, failures = {}, []
        for program, output in zip(distinct, outputs, strict=True):
            scores[program] = dict.fromkeys(keys or [self._objective.name])
            if isinstance(output, FitnessFailure):
                failures.append((program, output.reason))
            elif keys and (message := find_key_error(output, keys)):
                failures.append((program, message))
            elif isinstance(output, dict):
                scores[program] = {key: sum_cases(output[key]) for key in keys}
            elif not keys:
                scores[program] = {self._objective.name: sum_cases(output)}
        notes = [
            f"the test fitness gave no score to {len(failures):,} of "
            f"{format_count(len(distinct), 'program')}. The first:\n{program}\n\n{message}"
            for program, message in failures[:1]
        ]
        return FrontScores(scores, notes, is_interrupted)

    def _extract_output(self, result: FitnessResult) -> Output | FitnessFailure:
        """Return the mapping or the number that `result` holds, with the user's sign, or else the failure."""
        if isinstance(result, UndeclaredMapping):
            return result.outputs[0]
        if isinstance(result, FitnessFailure):
            return result
        return 0.0 - result[0][0] if self._objective.maximize else result[0][0]
