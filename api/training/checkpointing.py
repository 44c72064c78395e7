"""When a run writes its checkpoints, and how it is resumed from one."""

import math
from collections.abc import Mapping
from pathlib import Path
from time import monotonic
from typing import Any

from attrs import asdict, evolve

from gramgp.dsl.analysis.reachability import get_code_references
from gramgp.dsl.config.settings import BUDGET_SETTINGS, format_setting_value, read_settings
from gramgp.dsl.frontend import read_problem_file
from gramgp.dsl.printing.problem_printer import print_without_paths
from gramgp.loading import reject_untrusted_code
from gramgp.metrics.cross_validation import CrossValidation
from gramgp.persistence.checkpoint import (
    Checkpoint,
    TestFitnessRecord,
    encode_checkpoint,
    read_checkpoint,
)
from gramgp.persistence.output_directory import CHECKPOINT_FILE, RUN_FILES, OutputDirectory, replace_run_files
from gramgp.runtime.execution.run import AbstractRun
from gramgp.runtime.fitness.custom.objective_runner import FitnessFunction
from gramgp.support.errors import GramgpError
from gramgp.support.messages import format_name_list
from gramgp.support.paths import format_relative_path
from gramgp.training.bound_problem import BoundProblem, bind_data
from gramgp.training.held_out_scoring import TestFitnessArgument, read_test_fitness

RESUMABLE_OVERRIDES = (*BUDGET_SETTINGS, "stop_at", "jobs", "checkpoint_seconds", "timeout", "on_error")
SNAPSHOT_SECONDS = 0.2  # the minimum interval between two snapshots of a run's state


class CheckpointScheduler:
    """Writes a run's checkpoint to `output` every `checkpoint_seconds`. With no `output` it does nothing.

    A run has no valid state within a generation, so the scheduler also keeps a recent snapshot in memory,
    to be written if the run is interrupted. Snapshots take at most 5% of the time.
    """

    def __init__(
        self,
        run: AbstractRun,
        bound: BoundProblem,
        overrides: Mapping[str, object],
        output: OutputDirectory | None,
        is_resumed: bool,
        cv: CrossValidation | None = None,
    ) -> None:
        self._run, self._bound, self._overrides, self._output = run, bound, overrides, output
        self._cv = cv
        self._period = run.spec.settings.checkpoint_seconds or math.inf
        self._next_snapshot, self._next_write = 0.0, monotonic() + self._period
        self._state = run.get_state() if output else None
        self.path = output.open() / CHECKPOINT_FILE if output and is_resumed else None  # once one exists
        self.notes: dict[str, None] = {}  # an ordered set

    def take_snapshot(self) -> bool:
        """Keep the run's current state for the next `write`, if it has one. Return whether it has."""
        state = self._run.get_state() if self._output else None
        self._state = state or self._state
        return state is not None

    def update(self) -> None:
        """Take a snapshot if one is due, and write it if a checkpoint is due."""
        start_time = monotonic()
        if start_time >= min(self._next_snapshot, self._next_write) and self.take_snapshot():
            self._next_snapshot = start_time + max(SNAPSHOT_SECONDS, 20 * (monotonic() - start_time))
            if start_time >= self._next_write:
                self.write()
                self._next_write = monotonic() + self._period

    def write(self) -> None:
        """Write the last snapshot and `problem.gpg`. The first call removes the files of any earlier run.

        An OSError, such as a full disk, becomes a note, and leaves the previous checkpoint intact.
        """
        if not (self._output and self._state):
            return
        run, bound = self._run, self._bound
        try:
            directory = self._output.open()
            checkpoint = Checkpoint(
                seed=run.spec.seed,
                override_texts=_format_settings(self._overrides),
                setting_texts=_format_settings(asdict(run.spec.settings)),
                problem_text=print_without_paths(bound.problem),
                dataset_digest=run.digest,
                split_version=bound.split_version,
                test_path=format_relative_path(bound.test_path, directory) if bound.test_path else None,
                fitness=_describe_fitness(bound),
                mapping_keys=dict(bound.mapping_keys),
                test_fitness=_describe_test_fitness(bound, directory),
                cv=self._cv,
                state=self._state,
            )
            contents: dict[str, bytes | str] = {"problem.gpg": bound.format_problem(directory)}
            contents[CHECKPOINT_FILE] = encode_checkpoint(checkpoint)
            replace_run_files(directory, contents, keep=RUN_FILES if self.path else ())
            self.path = directory / CHECKPOINT_FILE
        except OSError as error:
            self.notes[f"a checkpoint could not be written: {error.strerror}"] = None


def _format_settings(settings: Mapping[str, object]) -> dict[str, str]:
    return {name: format_setting_value(value) for name, value in settings.items()}


def _describe_fitness(bound: BoundProblem) -> dict[str, bool] | None:
    """Return the checkpoint's `fitness` field: the direction of a `fitness=` function, or None."""
    objectives = (objective for objective in bound.objectives if objective.is_custom)
    return next(
        ({"maximize": objective.maximize} for objective in objectives if not objective.reference), None
    )


def _describe_test_fitness(bound: BoundProblem, directory: Path) -> TestFitnessRecord | None:
    """Return the `test_fitness` field of a checkpoint in `directory`."""
    if (fitness := bound.test_fitness) is None:
        return None
    return TestFitnessRecord(
        fitness.spec, format_relative_path(fitness.directory, directory) if fitness.directory else None
    )


def locate_saved_run(directory: Path) -> OutputDirectory:
    """Return the unopened output directory of a run to resume. Raises GramgpError if it does not exist."""
    if not directory.is_dir():
        raise GramgpError(f"there is no checkpoint in {directory}")
    return OutputDirectory(lambda: directory)


def load_checkpointed_run(
    directory: Path,
    overrides: Mapping[str, object],
    data: Any,
    test: Any,
    fitness: FitnessFunction | None,
    trust: bool,
    test_fitness: TestFitnessArgument = None,
) -> tuple[BoundProblem, Checkpoint]:
    """Return the bound problem and the checkpoint of the run in `directory`. See `resume` for the parameters.

    Raises GramgpError if `overrides` changes a setting that is not in `RESUMABLE_OVERRIDES`, if `fitness` is
    not given exactly when the run had one, or if the saved run names code and `trust` is false.
    """
    checkpoint, problem = read_checkpoint(directory), read_problem_file(directory / "problem.gpg")
    for name, value in read_settings(overrides).items():
        if value != checkpoint.settings.get(name) and name not in RESUMABLE_OVERRIDES:
            names = format_name_list(RESUMABLE_OVERRIDES)
            raise GramgpError(f"`{name}` cannot change within a run; only {names} can")
    if fitness is None and checkpoint.fitness:
        raise GramgpError(
            "this run's fitness was a Python function: give it again, to `gramgp.resume(fitness=...)`"
        )
    if fitness is not None and not checkpoint.fitness:
        raise GramgpError("this run had no `fitness=`, and cannot take one now")
    saved = checkpoint.test_fitness if test_fitness is None else None
    saved_specs = [saved.spec] if saved and saved.spec else []
    if not trust:
        reject_untrusted_code(f"the run in {directory}", get_code_references(problem) + saved_specs)
    if saved and saved.spec:
        held_out = read_test_fitness(saved.spec, problem, directory.resolve() / (saved.directory or ""))
    else:
        held_out = read_test_fitness(test_fitness, problem)
    if test is None and checkpoint.test_path:
        test = (directory.resolve() / checkpoint.test_path).resolve()
    maximize = (checkpoint.fitness or {}).get("maximize")
    bound = bind_data(problem, data, test, fitness=fitness, maximize=maximize, test_fitness=held_out)
    saved_text = problem.source.text if data is None and problem.source else None
    bound = evolve(bound, saved_text=saved_text, mapping_keys=checkpoint.mapping_keys)
    return evolve(bound, split_version=checkpoint.split_version), checkpoint


def restore_cross_validation(
    checkpoint: Checkpoint, settings: Mapping[str, object]
) -> tuple[CrossValidation | None, list[str]]:
    """Return the checkpoint's cross-validation, or None and a note if its folds had other `settings`."""
    saved = checkpoint.settings
    changed = [
        name
        for name in RESUMABLE_OVERRIDES
        if name not in ("jobs", "checkpoint_seconds") and settings.get(name) != saved.get(name)
    ]
    if checkpoint.cv and changed:
        return None, [
            f"discarded the cross-validation, whose folds ran with another {format_name_list(changed)}"
        ]
    return checkpoint.cv, []


def validate_checkpoint(
    checkpoint: Checkpoint, directory: Path, bound: BoundProblem, run: AbstractRun
) -> None:
    """Raise GramgpError unless `checkpoint` has the problem of `bound` and the data of `run`."""
    if not checkpoint.has_problem(bound.problem):
        path = directory / "problem.gpg"
        raise GramgpError(f"{path} has changed since the checkpoint; undo that, or start a new run")
    if checkpoint.dataset_digest != run.digest:
        raise GramgpError(
            "the data has changed since the checkpoint; give the same tables, or start a new run"
        )
