"""Writes, reads and validates `front.json`, which spec/model.md defines."""

import json
from pathlib import Path
from typing import Any

from attrs import frozen

from gramgp.metrics.fit_diagnostics import InputSample
from gramgp.metrics.front_models import FrontModels, FrontPoint, PointDiagnostics
from gramgp.persistence.model_json import structure_model, unstructure_model
from gramgp.persistence.run_json import RunSummary
from gramgp.runtime.serialization import structure_state, unstructure_state
from gramgp.support.errors import GramgpError
from gramgp.support.json_values import format_compact_json


@frozen
class _PointRecord:
    """An element of `points`. `model` has the content of a `model.json`, and so its version."""

    size: int
    model: dict[str, Any]
    diagnostics: PointDiagnostics


@frozen
class _FrontRecord:
    """The content of `front.json`."""

    points: tuple[_PointRecord, ...]
    inputs: tuple[InputSample, ...]


def format_front_json(front: FrontModels, directory: Path) -> str:
    """Return `front` as the text of a `front.json` in `directory`, to which its code paths are relative."""
    points = tuple(
        _PointRecord(size, unstructure_model(point.ensemble, directory), point.diagnostics)
        for size, point in sorted(front.points.items())
    )
    content = unstructure_state(_FrontRecord(points, front.inputs))
    return format_compact_json(content)


def parse_front_json(text: str, path: Path, run: RunSummary) -> FrontModels:
    """Return the front in `text`, which was read from `path`, without importing the code that it names.

    Raises GramgpError, which names the invalid field, or says that the front is not that of `run`.
    """
    try:
        record = structure_state(json.loads(text), _FrontRecord)
    except (ValueError, TypeError, RecursionError) as error:
        raise GramgpError(f"{path} is damaged: {error}") from None
    if {point.size for point in record.points} != run.programs_by_size.keys():
        raise GramgpError(f"{path} has other sizes than the front in `run.json`, so it is from another run")
    points = {
        point.size: FrontPoint(structure_model(point.model, path), point.diagnostics)
        for point in record.points
    }
    return FrontModels(points, record.inputs)
