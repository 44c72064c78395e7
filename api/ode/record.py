"""Writes, reads and validates `ode.json`, which spec/model.md defines."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from attrs import frozen

from gramgp.model import Model
from gramgp.ode.time_column import Calendar
from gramgp.persistence.model_json import structure_model, unstructure_model
from gramgp.runtime.serialization import structure_state, unstructure_state
from gramgp.support.errors import GramgpError
from gramgp.support.json_values import format_compact_json
from gramgp.support.version import __version__

FORMAT, VERSION = "gramgp ode", 1


@frozen
class StateFit:
    """How well a simulation matches the measurements of one state. A score is None if it is undefined."""

    r2: float | None  # of the simulation of each whole run from its fitted initial state
    rmse: float | None
    segment_r2: float | None  # of the simulation that restarts in each segment
    noise: float  # the RMS of the noise of one measurement, which is estimated without the equations


@frozen
class RunRecord:
    """The fitted points of one run. Each mapping is by column name, and has the table's units."""

    label: str | None
    times: tuple[float, ...]
    measured: dict[str, tuple[float | None, ...]]
    forcing: dict[str, tuple[float, ...]]
    fitted: dict[str, tuple[float, ...]]  # the simulation that restarts at each of `segment_starts`
    segment_starts: tuple[int, ...]


@frozen(kw_only=True)
class OdeRecord:
    """Everything about a fitted system except its models."""

    time: str
    group: str | None
    calendar: Calendar | None
    fit: dict[str, StateFit]
    runs: tuple[RunRecord, ...]
    grammar: str
    seed: int
    overrides: dict[str, str]
    evaluations: int
    seconds: float
    is_interrupted: bool
    notes: tuple[str, ...]


@frozen
class _FileRecord:
    """The content of `ode.json` after its header. Each of `models` has the content of a `model.json`."""

    models: dict[str, dict[str, Any]]
    run: OdeRecord


def format_ode_json(models: Mapping[str, Model], record: OdeRecord, directory: Path) -> str:
    """Return the text of an `ode.json` in `directory`."""
    contents = {name: unstructure_model(model.ensemble, directory) for name, model in models.items()}
    header = {"format": FORMAT, "version": VERSION, "written_by": __version__}
    content = header | unstructure_state(_FileRecord(contents, record))
    return format_compact_json(content)


def parse_ode_json(text: str, path: Path) -> tuple[dict[str, Model], OdeRecord]:
    """Return the models and the record in `text` of the file `path`. Raises GramgpError if it is invalid."""
    try:
        content = json.loads(text)
        if not isinstance(content, dict) or content.get("format") != FORMAT:
            raise ValueError("it is not a system of differential equations")
        if content.get("version") != VERSION:
            raise ValueError(
                f"its format version is {content.get('version')}, and this gramgp reads {VERSION}"
            )
        file = structure_state(content, _FileRecord)
        _check_consistency(list(file.models), file.run)
    except (ValueError, TypeError, RecursionError) as error:
        raise GramgpError(f"cannot read {path}: {error}") from None
    return {name: Model(structure_model(model, path)) for name, model in file.models.items()}, file.run


def _check_consistency(states: list[str], record: OdeRecord) -> None:
    """Raise ValueError unless `record` has a value of each of `states` at each time."""
    if not (states and record.runs and list(record.fit) == states):
        raise ValueError("`models` and `fit` must have the same states, and there must be a run")
    for run in record.runs:
        lengths = {
            len(column) for part in (run.measured, run.fitted, run.forcing) for column in part.values()
        }
        if not (list(run.measured) == list(run.fitted) == states and lengths == {len(run.times)} != {0}):
            raise ValueError("each run must have a value of every state at every time")
