"""The run: a search context, the loop or the islands that advance it, and the finalizer of its results."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping
from contextlib import ExitStack
from functools import cached_property
from typing import NamedTuple

from attrs import frozen

from gramgp.compiler.ir.flat_tree import Tree
from gramgp.compiler.ir.random_terminals import TerminalDomains
from gramgp.dsl.ast.problem import Objective, Problem
from gramgp.dsl.config.settings import CLASSIFICATION_LOSSES, Settings
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.ensemble.predictor import Predictions, Predictor
from gramgp.runtime.ensemble.training import Vote
from gramgp.runtime.execution.binding_limits import describe_binding_limits
from gramgp.runtime.execution.islands import IslandCoordinator
from gramgp.runtime.execution.requirement_messages import describe_proof, describe_rejected_starts
from gramgp.runtime.fitness.custom.key_discovery import InitialResults
from gramgp.runtime.fitness.custom.objective_runner import FitnessFunction
from gramgp.runtime.learning.encapsulation import encapsulate_subtrees
from gramgp.runtime.learning.post_run_bias import update_weights_from_results
from gramgp.runtime.learning.weight_changes import WeightChange
from gramgp.runtime.model.program import Program
from gramgp.runtime.search.budget import Budget, StopReason
from gramgp.runtime.search.context import SearchContext
from gramgp.runtime.search.generation_loop import GenerationLoop
from gramgp.runtime.search.history import GenerationStatistics, History
from gramgp.runtime.search.state import RunState
from gramgp.runtime.selection.archive import Archive
lazy from gramgp.runtime.postprocessing.param_values import describe_equal_levels


@frozen(eq=False)
class RunSpec:
    """Everything that determines the result of a run."""

    problem: Problem
    settings: Settings
    seed: int
    train: Dataset | None
    test: Dataset | None
    objectives: tuple[Objective, ...]
    fitness: FitnessFunction | None = None  # computes the objective that names no function
    terminal_domains: TerminalDomains | None = None  # required if `train` is None
    initial_results: InitialResults = frozendict()  # of the calls that revealed the keys of `objectives`


class FinalizedPrograms(NamedTuple):
    """The programs that a run reports."""

    best: Program
    front: tuple[Program, ...]
    vote: Vote | None
    ensemble: Predictor  # the vote's, or `best` alone
    seconds: float  # the duration of the search and of pruning
    examples: list[Tree]  # the derivations from which `bias = hindsight` learns
    is_solved: bool  # whether `best` reaches `stop_at`, and not by interpolating the rows
    predictions: tuple[Predictions, ...] = ()  # any of `ensemble` on the training rows, then the test rows

    @property
    def best_tree(self) -> Tree:
        """The example that is closest in size to `best`, and so is normally its derivation."""
        return min(self.examples, key=lambda example: abs(example.size - self.best.size))


class Finalizer(ABC):
    """Turns the context of a finished search into the programs to report."""

    def __init__(self, spec: RunSpec, context: SearchContext) -> None:
        self.spec, self.context, self.settings = spec, context, spec.settings

    @abstractmethod
    def get_archive(self) -> Archive:
        """Return the archive from which the results are chosen."""

    @abstractmethod
    def finalize(self, has_front: bool) -> FinalizedPrograms:
        """Return the results. Raise GramgpError if no program has a finite loss.

        Without `has_front`, the front may hold only the best program, which saves time.
        """

    def list_notes(self) -> list[str]:
        """Return messages for the user about the rows and the programs that the search evaluated."""
        return [*self.context.evaluator.list_notes(), *describe_rejected_starts(self.context)]


class AbstractRun(ExitStack, ABC):
    """One run. Leaving it as a context manager ends its threads and processes.

    Call `iterate_generations`, `end_search` and `finalize`, in that order.
    """

    def __init__(self, spec: RunSpec) -> None:
        super().__init__()
        self.spec = spec

    @property
    @abstractmethod
    def budget(self) -> Budget:
        """The counters, the clock and the stop reason."""

    @property
    @abstractmethod
    def history(self) -> History:
        """The statistics of the generations so far."""

    @property
    @abstractmethod
    def has_result(self) -> bool:
        """Whether there is a program with a finite loss to report."""

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the training rows, the test rows and the values that the grammar draws from them."""
        digest = hashlib.sha256(self._get_terminal_bytes())
        for dataset in filter(None, (self.spec.train, self.spec.test)):
            for name, column in [("", dataset.target), *dataset.inputs.items()]:
                digest.update(json.dumps([name, column.labels]).encode())
                digest.update(column.values.tobytes())
            digest.update(b"" if dataset.weights is None else dataset.weights.tobytes())
        return digest.hexdigest()

    def _get_terminal_bytes(self) -> bytes:
        return b""

    @abstractmethod
    def iterate_generations(self) -> Generator[GenerationStatistics | None]:
        """Return a generator that searches, and yields each new row of the history."""

    def end_search(self, stop_reason: StopReason | None = None) -> None:
        """End the search. A caller that ended the iteration itself gives the `stop_reason`."""
        self.budget.stop_reason = stop_reason or self.budget.stop_reason

    @abstractmethod
    def get_state(self) -> RunState | None:
        """Return the state to save in a checkpoint, or None if the search is within a generation."""

    @abstractmethod
    def set_state(self, state: RunState) -> None:
        """Continue from `state`, whose islands `restore_run` has validated."""

    @abstractmethod
    def finalize(self, has_front: bool = True) -> FinalizedPrograms:
        """Return the programs to report."""

    def list_notes(self, programs: FinalizedPrograms) -> list[str]:
        """Return messages for the user about the search."""
        return []

    def describe_proof(self) -> str | None:
        """Return what `require` has proved of every reported program, or None if nothing is required."""
        return None

    def learn_grammar(
        self, programs: FinalizedPrograms, overrides: Mapping[str, object]
    ) -> tuple[Problem, list[WeightChange]]:
        """Return the problem with the weights and productions that `bias` learnt, and the weight gains."""
        return self.spec.problem, []


class Run(AbstractRun):
    """The run of one search, as `create_run` builds it.

    `search` advances `context`, whose evaluator gives the losses: a `GenerationLoop` by stepping strategies,
    and an `IslandCoordinator` by merging other runs into it.
    """

    def __init__(self, search: GenerationLoop | IslandCoordinator, finalizer: Finalizer) -> None:
        super().__init__(finalizer.spec)
        self.search, self.finalizer, self._restored_seconds = search, finalizer, 0.0
        self.context = finalizer.context

    @property
    def budget(self) -> Budget:
        return self.context.budget

    @property
    def history(self) -> History:
        return self.context.history

    def _get_terminal_bytes(self) -> bytes:
        return self.context.grammar.tables.choices.tobytes()

    def iterate_generations(self) -> Generator[GenerationStatistics | None]:
        """Start the clock, and return a generator that searches and yields each new row of the history.

        With islands it also yields None after each epoch, when there may be a new state to save.
        """
        self.context.budget.start_clock(self._restored_seconds)
        return self.search.iterate_generations()

    def end_search(self, stop_reason: StopReason | None = None) -> None:
        """Stop and merge any islands."""
        super().end_search(stop_reason)
        if isinstance(self.search, IslandCoordinator):
            self.search.merge_islands()

    def get_state(self) -> RunState | None:
        return self.search.get_state() if self.search.is_checkpointable else None

    def set_state(self, state: RunState) -> None:
        self.search.set_state(state)
        self.context.history, self._restored_seconds = state.history.copy(), state.seconds
        self.context.budget.start_clock(state.seconds)

    @property
    def has_result(self) -> bool:
        return bool(self.finalizer.get_archive().get_front())

    def finalize(self, has_front: bool = True) -> FinalizedPrograms:
        """Return the programs to report. After Ctrl-C it starts again, skipping the slow steps."""
        try:
            return self.finalizer.finalize(has_front)
        except KeyboardInterrupt:
            self.context.budget.stop_reason = StopReason.INTERRUPTED
            return self.finalizer.finalize(has_front)

    def list_notes(self, programs: FinalizedPrograms) -> list[str]:
        """Return messages for the user about the search, and about the limits that bind `programs.best`."""
        notes, best = self.finalizer.list_notes(), programs.best
        # No limit ended an interrupted run, and its grammar may hold a partly added production.
        if not self.context.budget.is_interrupted:
            notes += describe_binding_limits(self.context, programs.best_tree, best.train_loss)
        notes += describe_equal_levels(best) if self.context.grammar.params else []
        return notes + (self.search.list_notes() if isinstance(self.search, IslandCoordinator) else [])

    def describe_proof(self) -> str | None:
        return describe_proof(self.context)

    def learn_grammar(
        self, programs: FinalizedPrograms, overrides: Mapping[str, object]
    ) -> tuple[Problem, list[WeightChange]]:
        if learner := self.context.learner:
            return learner.build_learnt_problem(), learner.list_weight_gains()
        if self.spec.settings.bias == "off":
            return self.spec.problem, []
        best = programs.best.expression
        problem, gains = update_weights_from_results(self.context.grammar, programs.examples, best, overrides)
        if self.spec.settings.loss not in CLASSIFICATION_LOSSES:  # other formulas are wrong, or fit the noise
            self.context.learnt_subtrees.retain_subtrees_of(programs.best_tree)
        problem, additions = encapsulate_subtrees(problem, self.context.learnt_subtrees.list_expressions())
        return problem, sorted(gains + additions, key=lambda gain: gain.before - gain.after)
