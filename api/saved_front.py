"""Reads the models of a saved run's front, without opening a table or importing the user's code."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from os import PathLike
from pathlib import Path

from attrs import evolve

from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.diagnostics import ProblemError
from gramgp.dsl.frontend import read_expression, read_problem_file
from gramgp.persistence.model_json import read_model_json
from gramgp.persistence.output_directory import FRONT_FILE
from gramgp.runtime.ensemble.ensemble import make_single_model
from gramgp.runtime.ensemble.predictor import Predictor
from gramgp.runtime.model.program import Program
from gramgp.support.errors import GramgpError
lazy from gramgp.metrics.front_models import FrontModels, FrontPoint, PointDiagnostics
lazy from gramgp.persistence.front_json import parse_front_json
lazy from gramgp.persistence.run_json import RunRecord, read_run_file, read_run_record
lazy from gramgp.programs import parse_program
lazy from gramgp.runtime.ensemble.training import create_output_model


def read_saved_model(path: str | PathLike[str], size: int | None) -> Predictor:
    """Return the model in the file or run directory `path` or, given a `size`, that of the run's front.

    Raises GramgpError if a file is invalid, if the front has no such size, or if there is no front.
    """
    if size is None:
        return read_model_json(path)
    return read_front(locate_run_directory(path)).get_point(size).ensemble


def locate_run_directory(path: str | PathLike[str]) -> Path:
    """Return `path`, or its directory if it is a run's `model.json`. Raises GramgpError for another file."""
    location = Path(path).expanduser()
    if not location.is_file():
        return location
    if location.name == "model.json" and location.with_name("run.json").is_file():
        return location.parent
    raise GramgpError(f"{location} has no front to choose a size from; pass the output directory of its run")


def read_front(directory: Path) -> FrontModels:
    """Return the front of the run in `directory`. Raises GramgpError if there is none, or it is damaged."""
    record = read_run_record(directory)
    if (path := directory / FRONT_FILE).is_file():
        return parse_front_json(read_run_file(path), path, record)
    get_problem = cache(lambda: read_problem_file(directory / "problem.gpg"))
    return rebuild_front(record, read_model_json(directory), get_problem)


def rebuild_front(record: RunRecord, model: Predictor, get_problem: Callable[[], Problem]) -> FrontModels:
    """Return the front of a run that has no `front.json`, from the texts in `record` and the run's `model`.

    Only a point that is `model` has training statistics and diagnostics.
    """
    points = {}
    for size, entry in record.programs_by_size.items():
        program = _parse_entry(entry.text, model.problem, get_problem)
        if entry == record.model and model.expert_count == 1 and program.text == model.experts[0].text:
            predictions = tuple(sample.predicted for sample in record.fit.scatters)
            diagnostics = PointDiagnostics(
                predictions, record.fit.confusions, record.class_metrics, record.fit.curves
            )
            points[size] = FrontPoint(model, diagnostics)
        elif record.row_counts[0]:
            ensemble = make_single_model(program, model.labels, model.loss)
            points[size] = FrontPoint(evolve(ensemble, has_probabilities=not model.labels))
        else:
            points[size] = FrontPoint(create_output_model(program))
    return FrontModels(points)


def _parse_entry(text: str, model_problem: Problem, get_problem: Callable[[], Problem]) -> Program:
    """Return the program `text` over the model's definitions if they suffice, or else over the problem's.

    The model's come first, because the user may have edited the problem since the run.
    """
    if not model_problem.is_text:
        with suppress(ProblemError):
            return Program(read_expression(text, model_problem), model_problem)
    return parse_program(text, get_problem())
