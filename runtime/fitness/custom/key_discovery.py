"""Finds the keys of a fitness that returns a mapping, from the first calls of the search itself.

The number of objectives determines a run's defaults, but only a call reveals it. So a run starts with one
objective for each function. The first mapping ends that run, and its caller starts another with an objective
for each key, which reuses the results so far. A fitness that returns numbers is unaffected.
"""

import math
from collections.abc import Generator, Mapping
from contextlib import closing

from gramgp.dsl.objectives import MappingKeys, get_key_directions, validate_expanded_objectives
from gramgp.runtime.fitness.custom.objective_runner import (
    FitnessBatch,
    FitnessFailure,
    FitnessPool,
    FitnessResult,
    ObjectiveRunner,
    UndeclaredMapping,
)
from gramgp.support.errors import GramgpError

type InitialResults = Mapping[tuple[str, int], FitnessResult]  # by the program's text and the call's seed
type _Responses = Generator[tuple[int, FitnessResult] | None]


class KeysDiscoveredError(GramgpError):
    """The first scores of a run include a mapping, whose `keys` are not among the run's objectives."""

    keys: MappingKeys
    results: InitialResults


class KeyDiscovery:
    """Watches the calls of one evaluator until a program has a finite score."""

    def __init__(self, runner: ObjectiveRunner, initial_results: InitialResults) -> None:
        """`initial_results` are those of a `KeysDiscoveredError`. Each replaces one call."""
        self._runner, self._reusable = runner, dict(initial_results)
        self._is_settled = any(objective.key for objective in runner.spec.objectives)

    def evaluate_batch(self, pool: FitnessPool, batch: FitnessBatch) -> _Responses:
        """Return the responses of `pool` to `batch`. Iterating may raise KeysDiscoveredError."""
        if self._reusable:
            return self._reuse_results(pool, batch)
        return pool.evaluate_batch(batch) if self._is_settled else self._detect_mapping(pool, batch)

    def _detect_mapping(self, pool: FitnessPool, batch: FitnessBatch) -> _Responses:
        """Yield the responses of `pool`, or raise KeysDiscoveredError for the first mapping in `batch`.

        It waits for the programs before that one, so the order of the keys does not depend on the workers.
        """
        results, mappings = dict[int, FitnessResult](), dict[int, UndeclaredMapping]()
        with closing(pool.evaluate_batch(batch)) as responses:
            for response in responses:
                if response and not self._is_settled:
                    position, result = response
                    results[position] = result
                    if isinstance(result, UndeclaredMapping):
                        mappings[position] = result
                    self._is_settled = not mappings and _is_finite(result)
                    if self._is_settled:  # no key can have a direction
                        spec = self._runner.spec
                        validate_expanded_objectives(
                            spec.objectives, get_key_directions(spec.grammar.problem)
                        )
                if mappings and results.keys() >= set(range(first := min(mappings))):
                    raise _build_error(mappings[first], batch, results)
                yield None if mappings else response

    def _reuse_results(self, pool: FitnessPool, batch: FitnessBatch) -> _Responses:
        """Yield the initial results for the programs of `batch` that have one, and then those of `pool`."""
        reusable, self._reusable, remaining = self._reusable, {}, []
        for position, call in enumerate(zip(batch.texts, batch.seeds, strict=True)):
            match reusable.pop(call, None):
                case None:
                    remaining.append(position)
                case UndeclaredMapping(outputs=outputs):
                    yield position, self._runner.combine_outputs(outputs)
                case FitnessFailure() as failure:
                    yield position, failure
                case _:
                    yield position, self._runner.worst_result
        if remaining:
            with closing(pool.evaluate_batch(batch.take(remaining))) as responses:
                for response in responses:
                    yield response and (remaining[response[0]], response[1])


def _is_finite(result: FitnessResult) -> bool:
    return not isinstance(result, FitnessFailure) and math.isfinite(result[0][0])


def _build_error(
    mapping: UndeclaredMapping, batch: FitnessBatch, results: Mapping[int, FitnessResult]
) -> KeysDiscoveredError:
    """Return the error with the keys of `mapping`. Only a resumed run shows its message."""
    error = KeysDiscoveredError(
        "the fitness now returns a mapping, which it did not before the checkpoint; start a new run"
    )
    error.keys = mapping.keys
    error.results = {
        (batch.texts[position], batch.seeds[position]): result
        for position, result in results.items()
        if not _is_finite(result)
    }
    return error
