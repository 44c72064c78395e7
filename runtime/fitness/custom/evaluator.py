"""The evaluator for objectives and programs that call the user's code."""

import random
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Annotated

import numpy as np
from attrs import frozen

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.flat_tree import Population, build_population
from gramgp.compiler.ir.population_printer import create_printer
from gramgp.compiler.ir.tree_conversion import decode_tree, tie_params
from gramgp.dsl.analysis.params import inline_params
from gramgp.dsl.config.settings import Settings
from gramgp.dsl.objectives import has_custom_objectives
from gramgp.dsl.units.conversion import convert_output
from gramgp.runtime.data.block_executor import pack_bits
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.fitness.custom.fitness_cache import FitnessCache, RunningMeans, RunningMeansState
from gramgp.runtime.fitness.custom.key_discovery import InitialResults, KeyDiscovery
from gramgp.runtime.fitness.custom.objective_runner import (
    FitnessBatch,
    FitnessFailure,
    FitnessPool,
    FitnessResult,
    ObjectiveRunner,
)
from gramgp.runtime.fitness.evaluator import EvaluationOptions, EvaluationResult, FitnessEvaluator
from gramgp.runtime.model.batch_evaluator import BatchEvaluator
from gramgp.runtime.model.program import Program
from gramgp.runtime.selection.archive import ParetoArchive
from gramgp.runtime.selection.lexicase import MAX_LEXICASE_WORDS, compute_lexicase_failures
from gramgp.runtime.serialization import Key, PopulationReader, ProgramsState, validate_array_shape
from gramgp.support.errors import GramgpError
from gramgp.support.messages import format_count

type Results = list[FitnessResult | None]  # by program; None until the program has been evaluated


class FitnessError(GramgpError):
    """The user's code failed on a program, which the message shows."""


@frozen(eq=False)
class CustomEvaluatorState:
    """The checkpoint state of a `CustomEvaluator`. It omits the cache, which only saves calls."""

    front: ProgramsState
    objectives: Annotated[Array, Key("scores")]
    running_means: Annotated[RunningMeansState, Key("averages")]
    seed_generator: Annotated[tuple[int, ...], Key("seeds")]
    failure_counts: Annotated[dict[str, int], Key("setbacks")]
    lacks_cases: bool
    front_seeds: tuple[int | None, ...] = ()
    avoids_poles = False  # a class attribute, which is not stored


class CustomEvaluator(FitnessEvaluator):
    """Evaluates programs through `pool`. A loss is the first objective, negated if that is maximized.

    `front` archives every program that it evaluates. Results are cached by program text unless the fitness
    is noisy; then every program is evaluated again, and `running_means` averages its results.
    """

    relative_tolerance = 0.0
    mutants_per_node = 1

    def __init__(
        self,
        runner: ObjectiveRunner,
        pool: FitnessPool,
        settings: Settings,
        seed: int,
        initial_results: InitialResults,
    ) -> None:
        super().__init__(runner.spec.grammar, runner.spec.dataset, settings)
        self.objectives, self.pool, self._takes_seed = runner.spec.objectives, pool, runner.takes_seed
        if has_custom_objectives(self.objectives):  # they are minimized as they are
            self.scale, self.stop_at = None, settings.stop_at
        self._key_discovery = KeyDiscovery(runner, initial_results)
        self.sign = -1.0 if self.objectives[0].maximize else 1.0
        self.is_noisy = settings.noisy or runner.takes_seed
        self.needs_cma_es = settings.tuning > 0 and not self.is_noisy
        self._printer = create_printer(self.grammar)
        self._seed_generator = random.Random(f"fitness {seed}")
        self._failure_counts, self._lacks_cases = Counter[str](), False
        self.clear_results()

    def clear_results(self) -> None:
        """Discard the front, the running means and the cached results."""
        self.front, self.running_means = ParetoArchive(), RunningMeans()
        self._cache = FitnessCache[FitnessResult]()

    def evaluate(self, population: Population, options: EvaluationOptions) -> EvaluationResult:
        """Set the loss of every program of `population`, including those that have one already."""
        tie_params(population, self.grammar)
        texts = self.format_programs(population)
        results: Results = [None] * len(texts) if self.is_noisy else self._cache.get_all(texts)
        for index in self.find_violations(population, np.arange(len(texts)), is_evaluated=True):
            results[index] = [np.inf] * len(self.objectives), None
        new = [index for index, result in enumerate(results) if result is None]
        if not self.is_noisy:  # evaluate only the first occurrence of each text
            new = list({texts[index]: index for index in reversed(new)}.values())[::-1]
        seeds = [self._seed_generator.getrandbits(32) for _ in new] if self._takes_seed else [0] * len(new)
        batch, deferred_error = FitnessBatch(population, new, [texts[index] for index in new], seeds), None
        try:
            try:
                self._run_batch(batch, results, options.has_time)
            finally:  # an interruption must not lose the results that have arrived
                objectives = self._record_results(batch, texts, results)
        except (FitnessError, KeyboardInterrupt) as error:
            if not (options.defers_errors and self.front.trees):
                raise
            deferred_error = error
        count = len(results) - results.count(None)
        failures, errors = partial(self._compute_failures, results), partial(self._compute_errors, results)
        return EvaluationResult(count, failures, objectives, deferred_error, errors)

    def _run_batch(self, batch: FitnessBatch, results: Results, has_time: Callable[[], bool]) -> None:
        """Store the result of each program of `batch` in `results`, until `has_time` returns false.

        Raise FitnessError on a failure if `on_error = stop`, or if no program has ever had a finite loss.
        """
        has_finite_loss, first_error = bool(self.front.trees), None
        with closing(self._key_discovery.evaluate_batch(self.pool, batch)) as responses:
            for response in responses:
                if response:
                    position, result = response
                    if isinstance(result, FitnessFailure):
                        if self.settings.on_error == "stop" and not result.is_timeout:
                            raise _build_error(result, batch.texts[position])
                        first_error = first_error or _build_error(result, batch.texts[position])
                        kind = "took more than `timeout`" if result.is_timeout else "failed"
                        self._failure_counts[kind] += 1
                    elif not has_finite_loss:
                        has_finite_loss = result[0][0] < np.inf
                    results[batch.indices[position]] = result
                if not has_time() and (self.front.trees or any(results)):
                    break
        if first_error and not has_finite_loss:
            message = f"every program of the first generation failed. The first: {first_error}"
            raise FitnessError(message) from first_error.__cause__

    def _record_results(self, batch: FitnessBatch, texts: list[str], results: Results) -> Array:
        """Write `results` to the losses, the cache and the front; return the [objective, program] values.

        A program without a result takes that of another with its text, or else gets infinite values.
        """
        if not self.is_noisy:
            known = {text: result for text, result in zip(texts, results, strict=True) if result}
            results[:] = map(known.get, texts)
            cases = next((item[1] for item in results if type(item) is tuple and item[1] is not None), None)
            self._cache.update(known, 0 if cases is None else cases.nbytes)
        population, worst = batch.population, [np.inf] * len(self.objectives)
        values = np.array([result[0] if type(result) is tuple else worst for result in results], np.float64)
        population.losses[:] = values[:, 0]
        # NSGA-II and the front trade a single objective against size.
        objectives = values.T.copy() if len(worst) > 1 else np.array([values[:, 0], population.sizes])
        self.front.add(population, objectives, batch.seeds if self._takes_seed else ())
        if self.is_noisy:
            self.running_means.add(texts, objectives)
        return objectives

    def _compute_errors(self, results: Results, case_count: int = 0) -> Array:
        """Return the [program, case] scores of `results`, which are infinite for a program without any.

        Raise FitnessError if their numbers of cases differ from each other, or from a `case_count` above 0.
        """
        rows = [result[1] if type(result) is tuple else None for result in results]
        counts = {case_count, *(len(row) for row in rows if row is not None)} - {0}
        if len(counts) > 1:
            raise FitnessError(
                f"the fitness returned {min(counts)} numbers for one program and {max(counts)} for another; "
                "lexicase needs the same cases for all"
            )
        self._lacks_cases = not counts and self.settings.selection == "lexicase"
        if not counts:
            return np.empty((len(rows), 0))
        worst = np.full(counts.pop(), np.inf)
        return np.array([worst if row is None else row for row in rows])

    def _compute_failures(self, results: Results, key: int) -> Array:
        """Return the lexicase bit matrix of `results`. It has no columns if they lack per-case values."""
        if not (errors := self._compute_errors(results)).size:
            return np.empty((len(results), 0), np.uint64)
        cases = np.random.default_rng(key).permutation(errors.shape[1])[: 64 * MAX_LEXICASE_WORDS]
        return pack_bits(compute_lexicase_failures(errors.take(cases, axis=1)))

    def format_programs(self, population: Population) -> list[str]:
        """Return the text of each program of `population`, in which a `param` is its value."""
        if self._printer:
            return self._printer.print_programs(population)
        grammar, trees = self.grammar, population.extract_trees()
        return [str(Program(inline_params(decode_tree(tree, grammar)), grammar.problem)) for tree in trees]

    def compute_outputs(self, population: Population, dataset: Dataset) -> Array:
        problem, trees = self.grammar.problem, population.extract_trees()
        expressions = [convert_output(decode_tree(tree, self.grammar), problem) for tree in trees]
        evaluator = BatchEvaluator(expressions, problem, dataset.class_names)
        return evaluator.evaluate(dataset.inputs, len(dataset))

    @property
    def is_repeatable(self) -> bool:
        """Whether unchanged user code would reproduce the objective values of the front."""
        return None not in self.front.seeds if self._takes_seed else not self.is_noisy

    def verify_front(self) -> bool:
        """Return whether the user's code reproduces the front's values; False unless `is_repeatable`."""
        if not (self.is_repeatable and self.front.trees):
            return self.is_repeatable
        front, seeds = build_population(self.front.trees), [seed or 0 for seed in self.front.seeds]
        batch = FitnessBatch(front, range(len(seeds)), self.format_programs(front), seeds)
        expected = self.front.objectives[: len(self.objectives)].T
        with closing(self.pool.evaluate_batch(batch)) as responses:
            return all(
                not isinstance(result, FitnessFailure) and np.allclose(result[0], expected[index], 1e-12, 0)
                for index, result in filter(None, responses)
            )

    def get_state(self) -> CustomEvaluatorState:
        """Return a snapshot of the front, the running means, the seed generator and the failure counts."""
        return CustomEvaluatorState(
            self.front.get_state(self.grammar),
            self.front.objectives,
            self.running_means.get_state(),
            self._seed_generator.getstate()[1],
            dict(self._failure_counts),
            self._lacks_cases,
            tuple(self.front.seeds),
        )

    def merge_state(self, state: CustomEvaluatorState, read: PopulationReader) -> None:
        """Add the front, the running means and the failure counts of `state`; adopt its seed generator."""
        if count := len((front := read(state.front)).sizes):
            objectives = validate_array_shape("scores", state.objectives, max(len(self.objectives), 2), count)
            self.front.add(front, objectives, state.front_seeds)
        self.running_means.merge_state(state.running_means)
        self._seed_generator.setstate((3, state.seed_generator, None))
        self._failure_counts.update(state.failure_counts)
        self._lacks_cases = state.lacks_cases

    def list_notes(self) -> list[str]:
        counts = (f"{format_count(count, 'program')} {kind}" for kind, count in self._failure_counts.items())
        notes = [f"{count}, and counted as the worst" for count in counts]
        if self._lacks_cases:
            notes.append("the fitness returns no per-case values, so lexicase held tournaments")
        return notes

    def close(self) -> None:
        self.pool.close()


def _build_error(failure: FitnessFailure, program_text: str) -> FitnessError:
    """Return the error that reports `failure`, caused by the exception of the user's code if there is one."""
    error = FitnessError(f"the fitness failed on this program:\n{program_text}\n\n{failure.reason}")
    error.__cause__ = failure.cause
    return error
