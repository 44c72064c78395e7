"""The schema of `run.json`, the format of `history.csv`, and reading both from an output directory.

Reading opens no table and imports none of the user's code. In a record, None replaces a non-finite number.
"""

import csv
import io
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from attrs import evolve, field, frozen, validators

from gramgp.compiler.arrays import Array
from gramgp.dsl.config.settings import get_loss_label
from gramgp.metrics.class_metrics import ClassMetrics
from gramgp.metrics.cross_validation import CrossValidation
from gramgp.metrics.fit_diagnostics import FitDiagnostics
from gramgp.metrics.run_statistics import Trial
from gramgp.metrics.vote_explanation import VoteExplanation
from gramgp.persistence.output_directory import CHECKPOINT_FILE, list_run_files
from gramgp.runtime.ensemble.tracking import VoteStatistics
from gramgp.runtime.learning.weight_changes import WeightChange
from gramgp.runtime.search.history import GenerationStatistics
from gramgp.runtime.serialization import Key, structure_state, unstructure_state
from gramgp.runtime.uncertainty.records import ChiSquare
from gramgp.support.errors import GramgpError

type HistoryColumns = Mapping[str, Array]  # by column name, with NaN for an empty cell


@frozen
class ObjectiveRecord:
    """The label and the direction of an objective."""

    name: str
    maximize: bool


@frozen
class ProgramRecord:
    """The text, the size and the scores of a program."""

    text: str
    size: int
    train_loss: float | None
    test_loss: float | None
    objectives: tuple[float | None, ...]
    test_scores: dict[str, float | None] = field(factory=dict, hash=False)  # of the test fitness, by name


@frozen
class VoteRecord:
    """The number of experts in a vote, and its losses."""

    experts: int
    train_loss: float | None
    test_loss: float | None
    validation_loss: float | None = None


@frozen(kw_only=True)
class RunSummary:
    """A run as `--json` prints it. Every program has one value for each of `objectives`."""

    seed: int
    solved: bool
    stop_reason: str
    generations: int
    evaluations: int
    seconds: float
    loss: str = ""  # the label of the first objective
    objectives: tuple[ObjectiveRecord, ...] = field(validator=validators.min_len(1))
    mapping_keys: dict[str, tuple[str, ...]] = field(factory=dict)  # see `MappingKeys`
    test_fitness: str | None = None  # see `Result.test_fitness`
    test_objective: str | None = None  # see `Result.test_objective`
    best: ProgramRecord
    vote: VoteRecord | None
    mse_losses: tuple[float | None, float | None] | None = None  # see `Result.mse_losses`
    chi_square: ChiSquare | None = None
    constants: dict[str, Any] = field(factory=dict)  # the fields of each of `Model.constants`
    proof: str | None = None  # see `Result.proof`
    class_metrics: tuple[ClassMetrics, ...] = ()
    explanation: VoteExplanation | None = None
    cv: CrossValidation | None = None
    front: tuple[ProgramRecord, ...]

    def __attrs_post_init__(self) -> None:
        if any(len(program.objectives) != len(self.objectives) for program in (self.best, *self.front)):
            raise ValueError("a program lacks a value for each objective")
        if any(program.test_scores.keys() != self.best.test_scores.keys() for program in self.front):
            raise ValueError("the programs have test scores of different names")

    @property
    def score_names(self) -> dict[int, str]:
        """The name of each objective by its index, except that of the program's size."""
        keys = {*keys for keys in self.mapping_keys.values()}
        names = enumerate(objective.name for objective in self.objectives)
        return {index: name for index, name in names if name != "size" or name in keys}

    @property
    def has_row_test_loss(self) -> bool:
        """Whether the programs have a `test_loss` that is measured on test rows, not by a test fitness."""
        return not self.test_objective and any(program.test_loss is not None for program in self.front)

    @property
    def model(self) -> ProgramRecord | VoteRecord:
        """The record of what predicts: the vote if there is one, or else the best program."""
        return self.vote or self.best

    @property
    def programs_by_size(self) -> dict[int, ProgramRecord]:
        """The program that each size selects: the recommended one, or else the first on the front."""
        return {program.size: program for program in reversed([self.best, *self.front])}

    @property
    def trial(self) -> Trial:
        """The run's measurements, with the worst possible value for a training loss that is not finite."""
        worst = -math.inf if self.objectives[0].maximize else math.inf
        loss = worst if self.model.train_loss is None else self.model.train_loss
        test_loss = (self.best if self.test_objective else self.model).test_loss
        return Trial(
            self.solved,
            self.evaluations,
            self.seconds,
            self.best.size,
            loss,
            test_loss,
            self.best.test_scores,
        )


@frozen(kw_only=True)
class RunRecord(RunSummary):
    """The content of `run.json`. A field with a default may be absent from an older file."""

    version: str
    command: str  # repeats the run from its directory
    given_in_python: tuple[str, ...] = ()  # what `command` lacks: "table", "fitness" or "test_fitness"
    overrides: Annotated[dict[str, str], Key("chosen")] = field(factory=dict)
    settings: dict[str, Any]
    notes: tuple[str, ...] = ()
    row_counts: Annotated[tuple[int, int], Key("cases")] = (0, 0)
    baselines: tuple[float | None, float | None] = (None, None)
    probability_changes: Annotated[tuple[WeightChange, ...], Key("shifts")] = ()
    fit: FitDiagnostics = field(factory=FitDiagnostics)

    @property
    def history_objective(self) -> ObjectiveRecord:
        """The objective of the history's `best_loss`, which is `mse` whatever `loss = auto` has chosen."""
        return ObjectiveRecord("mse", False) if self.settings.get("loss") == "auto" else self.objectives[0]


def format_run_json(record: RunRecord) -> str:
    """Return the text of `run.json`, which starts with how the run was configured."""
    leading_keys = dict.fromkeys(["version", "command", "given_in_python", "chosen", "settings"])
    return json.dumps(leading_keys | unstructure_state(record), indent=1, ensure_ascii=False) + "\n"


def parse_run_json(text: str) -> RunRecord:
    """Return the record in `text`. Raises ValueError if it does not match the schema."""
    record = structure_state(json.loads(text), RunRecord)
    if record.mapping_keys:
        return record
    # An older file names an objective by the value of the setting `loss`, such as `auc`.
    objectives = tuple(evolve(item, name=get_loss_label(item.name)) for item in record.objectives)
    return evolve(record, objectives=objectives)


def format_history_csv(history: Iterable[GenerationStatistics]) -> str:
    """Return the text of `history.csv`. A tracked vote adds its losses and a column for each weight."""
    rows = [generation._asdict() for generation in history]
    for row in rows:
        if tracked := row.pop("tracked"):
            row |= tracked._asdict()
            row |= {f"weight_{number}": weight for number, weight in enumerate(row.pop("weights"), 1)}
    names = {name: None for row in rows for name in row}
    writer = csv.DictWriter(text := io.StringIO(), names, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def parse_history_csv(text: str) -> Iterator[GenerationStatistics]:
    """Yield the generations of a text that `format_history_csv` has written."""
    for row in csv.reader(text.splitlines()[1:]):
        values: list[Any] = [float(cell) if cell else None for cell in row]
        weights = tuple(weight for weight in values[9:] if weight is not None)
        tracked = VoteStatistics._make([*values[5:9], weights]) if weights else None
        yield GenerationStatistics._make([int(row[0]), int(row[1]), *values[2:5], tracked])


def read_run_records(directory: Path) -> dict[Path, RunRecord]:
    """Return the record of each finished run in `directory`, by the run's own directory.

    Raises GramgpError if there is none, or if one is damaged.
    """
    if not directory.is_dir():
        raise GramgpError(f"{directory} is not a directory; pass the output directory of a run")
    files, records = list_run_files(directory), {}
    for path in files:
        if path.name == "run.json":
            with _read_text(path) as text:
                records[path.parent] = parse_run_json(text)
    if records:
        return records
    if checkpoint := next((path for path in files if path.name == CHECKPOINT_FILE), None):
        raise GramgpError(f"the run has not finished: wait for it, or `gramgp resume {checkpoint.parent}`")
    nested = min(directory.glob("*/run.json"), default=None)
    hint = f"did you mean {nested.parent}?" if nested else "`gramgp run` saves one there with --out"
    raise GramgpError(f"{directory} holds no run; {hint}")


def read_run_record(directory: Path) -> RunRecord:
    """Return the record of the one run in `directory`. Raises GramgpError if there is none, or several."""
    records = read_run_records(directory)
    if directory not in records:
        raise GramgpError(f"each run in {directory} has a directory of its own, such as {min(records)}")
    return records[directory]


def read_history(directory: Path) -> HistoryColumns:
    """Return the columns of the `history.csv` in `directory`. Raises GramgpError if it is damaged."""
    with _read_text(directory / "history.csv") as text:
        header, *rows = csv.reader(text.splitlines())
        if not {"generation", "best_loss"} <= set(header):
            raise ValueError("it needs the columns `generation` and `best_loss`")
        cells = np.array([[float(cell or "nan") for cell in row] for row in rows])
        return dict(zip(header, cells.reshape(len(rows), len(header)).T, strict=True))


def read_run_file(path: Path) -> str:
    """Return the text of the run's file `path`. Raises GramgpError if it cannot be read."""
    with _read_text(path) as text:
        return text


@contextmanager
def _read_text(path: Path) -> Iterator[str]:
    """Yield the text at `path`. An error in reading it, or in parsing it in the block, is a GramgpError."""
    try:
        yield path.read_text("utf-8-sig")
    except OSError as error:
        raise GramgpError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, TypeError, RecursionError, csv.Error) as error:
        raise GramgpError(f"{path} is damaged: {error}") from None
