"""The result of a run, and its conversion to and from the files of an output directory."""

import math
import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from attrs import asdict, evolve, field, frozen
lazy import polars as pl

from gramgp.dsl.analysis.reachability import get_code_references, restrict_to_expressions
from gramgp.dsl.ast.problem import Objective, Problem, Source
from gramgp.dsl.config.settings import Settings, format_setting_value, get_loss_label, read_settings
from gramgp.dsl.frontend import read_problem
from gramgp.dsl.objectives import collect_mapping_keys, expand_objectives, get_objectives, merge_objectives
from gramgp.dsl.printing.expression_printer import print_expression
from gramgp.loading import PathArgument, reject_untrusted_code
from gramgp.metrics.class_metrics import ClassMetrics
from gramgp.metrics.constants import Constant
from gramgp.metrics.cross_validation import CrossValidation
from gramgp.metrics.fit_diagnostics import FitDiagnostics
from gramgp.metrics.front_models import FrontModels
from gramgp.metrics.vote_explanation import VoteExplanation
from gramgp.model import Model
from gramgp.persistence.output_directory import (
    CHECKPOINT_FILE,
    FRONT_FILE,
    RESULT_FILES,
    lock_directory,
    replace_run_files,
)
from gramgp.runtime.boosting.additive_model import AdditiveModel
from gramgp.runtime.ensemble.training import Vote
from gramgp.runtime.learning.weight_changes import WeightChange, list_probability_changes
from gramgp.runtime.model.program import Program
from gramgp.runtime.search.budget import StopReason
from gramgp.runtime.search.history import GenerationStatistics
from gramgp.runtime.uncertainty.records import ChiSquare
from gramgp.support.atomic_write import report_write_errors
from gramgp.support.errors import GramgpError
from gramgp.support.paths import format_relative_path
from gramgp.support.version import __version__
lazy from gramgp.dsl.printing.formatter import format_problem
lazy from gramgp.persistence import run_json
lazy from gramgp.persistence.checkpoint import read_checkpoint
lazy from gramgp.persistence.front_json import format_front_json, parse_front_json
lazy from gramgp.persistence.model_json import format_model_json, parse_model_json
lazy from gramgp.programs import parse_program
lazy from gramgp.report.notebook import render_model_html
lazy from gramgp.saved_front import locate_run_directory, rebuild_front


@frozen(kw_only=True, eq=False)
class Result:
    """The programs that a run found, the model that predicts with them, and how the search went."""

    best: Program  # the recommended program
    front: tuple[Program, ...] = field(repr=False)  # the non-dominated programs, smallest first
    vote: Vote | None = field(repr=False)
    model: Model = field(repr=False)  # the vote if there is one, or else `best`
    objectives: tuple[Objective, ...] = field(repr=False)  # a program's `train_loss` is the first
    problem: Problem = field(repr=False)
    grammar: Problem = field(repr=False)  # `problem` with the learnt weights and productions
    weight_changes: tuple[WeightChange, ...] = field(default=(), repr=False)
    history: tuple[GenerationStatistics, ...] = field(repr=False)
    settings: Settings = field(repr=False)
    overrides: Mapping[str, object] = field(repr=False)  # the settings that the caller specified
    notes: tuple[str, ...] = field(repr=False)
    proof: str | None = field(default=None, repr=False)  # the requirements, and the ranges they hold over
    # On the training and the test set: the divisor of `mse` for R², or of `errors` for the error rate.
    baselines: tuple[float | None, float | None] = field(repr=False)
    # The training and test `mse` of `best`, if `loss = auto` has chosen `relative_mse`.
    mse_losses: tuple[float | None, float | None] | None = field(default=None, repr=False)
    chi_square: ChiSquare | None = field(default=None, repr=False)  # of `model` on the training set
    row_counts: tuple[int, int] = field(repr=False)  # of the training and the test set
    seed: int
    solved: bool
    stop_reason: StopReason
    generations: int
    evaluations: int
    seconds: float
    test_path: Path | None = field(default=None, repr=False)
    test_fitness: str | None = field(default=None, repr=False)  # its SPEC; None for a Python object
    # The one of a program's `test_scores` that is also its `test_loss`; None if test rows give that.
    test_objective: str | None = field(default=None, repr=False)
    checkpoint: Path | None = field(default=None, repr=False)  # the absolute path of the run's checkpoint
    fit: FitDiagnostics = field(factory=FitDiagnostics, repr=False)
    class_metrics: tuple[ClassMetrics, ...] = field(default=(), repr=False)  # training, then test
    explanation: VoteExplanation | None = field(default=None, repr=False)  # of `vote`
    cv: CrossValidation | None = field(default=None, repr=False)
    front_models: FrontModels = field(factory=FrontModels, repr=False)

    @property
    def loss(self) -> str:
        """The name of the loss that the programs and the model report, which `loss = auto` has chosen."""
        return str(self.model.ensemble.loss if self.settings.loss == "auto" else self.settings.loss)

    @property
    def objective_names(self) -> list[str]:
        """The label of each objective, as tables and reports show it."""
        loss_label = get_loss_label(self.loss)
        return [loss_label if objective.kind == "loss" else objective.name for objective in self.objectives]

    def get_model(self, size: int | None = None) -> Model:
        """Return the front's program of `size` as a model, or `model` if `size` is None.

        Raises GramgpError, which lists the sizes, if the front has no such program.
        """
        return self.model if size is None else Model(self.front_models.get_point(size).ensemble)

    def get_front_table(self) -> pl.DataFrame:
        """Return a row for each program of `front`: its size, losses, further objectives and text."""
        columns: dict[str, object] = {
            "size": [program.size for program in self.front],
            "train_loss": pl.Series([program.train_loss for program in self.front], dtype=pl.Float64),
            "test_loss": pl.Series([program.test_loss for program in self.front], dtype=pl.Float64),
        }
        last_columns = {
            "is_recommended": [program is self.best for program in self.front],
            "program": list(map(str, self.front)),
        }

        def add_column(name: str, values: list[float | None]) -> None:
            while name in columns | last_columns:
                name += "_"
            columns[name] = pl.Series(values, dtype=pl.Float64)

        for index, (objective, name) in enumerate(zip(self.objectives, self.objective_names, strict=True)):
            if objective.key or (index and objective.kind != "size"):
                add_column(name, [program.objectives[index] for program in self.front])
        for name in self.best.test_scores:
            if name != self.test_objective:
                add_column(f"test_{name}", [program.test_scores[name] for program in self.front])
        return pl.DataFrame(columns | last_columns)

    def _repr_html_(self) -> str:
        return render_model_html(self.model.ensemble, build_run_record(self, Path()))

    def _repr_latex_(self) -> str | None:
        return self.model._repr_latex_()

    def save(self, folder: PathArgument, force: bool = False) -> None:
        """Write the model, both grammars, the history and the run's record to the directory `folder`.

        Raises GramgpError if it cannot be written, or holds an earlier run and `force` is false.
        """
        with lock_directory(Path(folder).expanduser(), force) as directory:
            write_result(
                self if self._has_checkpoint(directory) else evolve(self, checkpoint=None), directory
            )

    def _has_checkpoint(self, directory: Path) -> bool:
        """Return whether `directory` holds a checkpoint of this run, which a later run may have replaced."""
        with suppress(GramgpError):
            if self.checkpoint and (saved := read_checkpoint(directory)).seed == self.seed:
                return saved.overrides == self.overrides and saved.has_problem(self.problem)
        return False


def write_result(result: Result, directory: Path, problem_text: str | None = None) -> None:
    """Replace the run files in the locked `directory`, keeping its checkpoint only if it is `result`'s.

    `problem_text`, if given, is saved as `problem.gpg`, to retain comments that printing would lose.
    """
    has_checkpoint = (directory / CHECKPOINT_FILE).resolve() == result.checkpoint
    contents = format_result_files(result, directory, problem_text)
    with report_write_errors(directory):
        replace_run_files(directory, contents, ("problem.gpg", CHECKPOINT_FILE) if has_checkpoint else ())


def format_result_files(result: Result, directory: Path, problem_text: str | None = None) -> dict[str, str]:
    """Return the text of each file that stores `result`, by name, with paths relative to `directory`."""
    return {
        "model.json": format_model_json(result.model.ensemble, directory),
        FRONT_FILE: format_front_json(result.front_models, directory),
        "problem.gpg": problem_text or format_problem(result.problem, directory),
        "learnt.gpg": format_problem(result.grammar, directory),
        "history.csv": run_json.format_history_csv(result.history),
        "run.json": run_json.format_run_json(build_run_record(result, directory)),
    }


def load_result(path: PathArgument, trust: bool = False) -> Result:
    """Return the result that is saved in the run directory `path`. No table is read.

    Raises GramgpError if a file is invalid, or if a program calls Python code and `trust` is False.
    """
    directory = locate_run_directory(path)
    run_json.read_run_record(directory)  # explains a directory that has no run, or several
    names = (name for name in RESULT_FILES if name != FRONT_FILE or (directory / name).exists())
    files = {name: run_json.read_run_file(directory / name) for name in names}
    try:
        result = parse_result_files(files, directory)
    except GramgpError:
        raise
    except (ValueError, TypeError, IndexError) as error:
        raise GramgpError(f"the run in {directory} is damaged: {error}") from None
    if not trust:
        models = [result.model.ensemble, *(point.ensemble for point in result.front_models.points.values())]
        for program in [*result.front, *(*model.distinct_programs for model in models)]:
            problem = restrict_to_expressions(program.problem, [program.expression])
            reject_untrusted_code(f"the result {path}", get_code_references(problem))
    return result


def parse_result_files(files: Mapping[str, str], directory: Path) -> Result:
    """Return the result that `format_result_files` stored in `files`, which may lack `front.json`.

    A loss that was not finite is infinite. The result has no `weight_changes`, `test_path` or `checkpoint`.
    """
    record = run_json.parse_run_json(files["run.json"])
    problem, grammar = (
        read_problem(Source(files[name]), directory) for name in ("problem.gpg", "learnt.gpg")
    )
    ensemble = parse_model_json(files["model.json"], directory / "model.json")
    if FRONT_FILE in files:
        front_models = parse_front_json(files[FRONT_FILE], directory / FRONT_FILE, record)
    else:
        front_models = rebuild_front(record, ensemble, lambda: problem)

    def get_losses(entry: run_json.ProgramRecord | run_json.VoteRecord) -> tuple[float, float | None]:
        return _decode_loss(entry.train_loss), _decode_loss(entry.test_loss) if record.row_counts[1] else None

    def parse_entry(entry: run_json.ProgramRecord) -> Program:
        if record.programs_by_size[entry.size] == entry:
            model = front_models.points[entry.size].ensemble
            program = model.leading_program if isinstance(model, AdditiveModel) else model.experts[0]
        else:
            program = parse_program(entry.text, problem)
        objectives = tuple(map(_decode_loss, entry.objectives))
        # The saved model's definitions hold even if the user has edited `problem.gpg`.
        definitions = evolve(program.problem, settings=grammar.settings)
        train_loss, test_loss = get_losses(entry)
        test_loss = entry.test_loss if record.test_objective else test_loss
        return Program(
            program.expression, definitions, train_loss, test_loss, objectives, entry.size, entry.test_scores
        )

    programs = {entry: parse_entry(entry) for entry in (record.best, *record.front)}
    return Result(
        best=programs[record.best],
        front=tuple(programs[entry] for entry in record.front),
        vote=Vote(ensemble, *get_losses(record.vote), record.vote.validation_loss) if record.vote else None,
        model=Model(ensemble),
        objectives=_restore_objectives(problem, record),
        problem=problem,
        grammar=grammar,
        history=tuple(run_json.parse_history_csv(files["history.csv"])),
        settings=Settings(**read_settings(record.settings)),
        overrides=read_settings(record.overrides),
        stop_reason=StopReason(record.stop_reason),
        notes=record.notes,
        proof=record.proof,
        test_fitness=record.test_fitness,
        test_objective=record.test_objective,
        baselines=record.baselines,
        mse_losses=record.mse_losses,
        chi_square=record.chi_square,
        row_counts=record.row_counts,
        seed=record.seed,
        solved=record.solved,
        generations=record.generations,
        evaluations=record.evaluations,
        seconds=record.seconds,
        fit=record.fit,
        class_metrics=record.class_metrics,
        explanation=record.explanation,
        cv=record.cv,
        front_models=front_models,
    )


def _restore_objectives(problem: Problem, record: run_json.RunRecord) -> tuple[Objective, ...]:
    """Return the objectives of the run `record`, including a `fitness` function that was passed to it."""
    if "fitness" in record.given_in_python:
        problem = merge_objectives(problem, [Objective(record.objectives[0].maximize, "python")])
    directions = {objective.name: objective.maximize for objective in record.objectives}
    return expand_objectives(get_objectives(problem), record.mapping_keys, directions)


def build_run_summary(result: Result) -> run_json.RunSummary:
    """Return the part of the run's record that `--json` prints."""
    names, vote = result.objective_names, result.vote
    directions = (objective.maximize for objective in result.objectives)
    return run_json.RunSummary(
        seed=result.seed,
        solved=result.solved,
        stop_reason=result.stop_reason,
        generations=result.generations,
        evaluations=result.evaluations,
        seconds=round(result.seconds, 6),
        loss=names[0],
        objectives=tuple(map(run_json.ObjectiveRecord, names, directions, strict=True)),
        mapping_keys=collect_mapping_keys(result.objectives),
        test_fitness=result.test_fitness,
        test_objective=result.test_objective,
        best=_build_program_record(result.best),
        vote=run_json.VoteRecord(
            vote.ensemble.expert_count, *_encode_losses(vote), _encode_loss(vote.validation_loss)
        )
        if vote
        else None,
        proof=result.proof,
        mse_losses=result.mse_losses
        and (_encode_loss(result.mse_losses[0]), _encode_loss(result.mse_losses[1])),
        chi_square=result.chi_square,
        constants={name: _encode_constant(item) for name, item in result.model.constants.items()},
        class_metrics=result.class_metrics,
        explanation=result.explanation,
        cv=result.cv,
        front=tuple(map(_build_program_record, result.front)),
    )


def build_run_record(result: Result, directory: Path) -> run_json.RunRecord:
    """Return the content of the run's `run.json`, with paths relative to `directory`."""
    problem = result.problem
    overrides = {name: format_setting_value(value) for name, value in result.overrides.items()}
    options = [*("--set", f"{name}={value}") for name, value in overrides.items()]
    if result.test_path:
        options += ["--test", format_relative_path(result.test_path, directory)]
    if result.test_fitness:
        options += ["--test-fitness", result.test_fitness]
    if cv := result.cv:
        options += ["--cv", str(cv.fold_count), *(["--cv-group", cv.group] if cv.group else [])]
    is_python_object = {
        "table": problem.target and problem.target.formula is None and problem.data is None,
        "fitness": any(objective.is_custom and not objective.reference for objective in result.objectives),
        "test_fitness": result.best.test_scores and not result.test_fitness,
    }
    return run_json.RunRecord(
        **asdict(build_run_summary(result), recurse=False),
        version=__version__,
        command=shlex.join(
            ["gramgp", *_build_subcommand(result, directory), "--seed", str(result.seed), *options]
        ),
        given_in_python=tuple(filter(is_python_object.get, is_python_object)),
        overrides=overrides,
        settings=asdict(result.settings),
        notes=result.notes,
        row_counts=result.row_counts,
        baselines=(_encode_loss(result.baselines[0]), _encode_loss(result.baselines[1])),
        probability_changes=tuple(list_probability_changes(problem, result.grammar)),
        fit=result.fit,
    )


def _build_subcommand(result: Result, directory: Path) -> list[str]:
    """Return the subcommand that repeats `result` in `directory`, with the arguments that give its problem.

    The folds of `fit` each have a grammar of their own, which `problem.gpg` cannot reproduce.
    """
    problem = result.problem
    if not (result.cv and result.cv.fit_arguments and problem.data):
        return ["run", "problem.gpg"]
    encoding = ["--encoding", problem.encoding] if problem.encoding else []
    starts = [*("--start", print_expression(start)) for start in problem.starts]
    return [
        "fit",
        format_relative_path(problem.data, directory),
        *result.cv.fit_arguments,
        *encoding,
        *starts,
    ]


def _build_program_record(program: Program) -> run_json.ProgramRecord:
    objectives = tuple(map(_encode_loss, program.objectives))
    test_scores = {name: _encode_loss(score) for name, score in program.test_scores.items()}
    return run_json.ProgramRecord(
        str(program), program.size, *_encode_losses(program), objectives, test_scores
    )


def _encode_constant(constant: Constant) -> dict[str, object]:
    """Return `constant` as JSON stores it, with None for an infinite standard error."""
    error = constant.standard_error
    if isinstance(error, Mapping):
        return asdict(constant) | {"standard_error": {key: _encode_loss(item) for key, item in error.items()}}
    return asdict(constant) | {"standard_error": _encode_loss(error)}


def _encode_losses(model: Program | Vote) -> tuple[float | None, float | None]:
    return _encode_loss(model.train_loss), _encode_loss(model.test_loss)


def _encode_loss(loss: float | None) -> float | None:
    """Return `loss` as JSON stores it: None if it is not finite, and an int if it is integral."""
    if loss is None or not math.isfinite(loss):
        return None
    return int(loss) if loss == int(loss) and abs(loss) < 2**53 else loss


def _decode_loss(loss: float | None) -> float:
    return math.inf if loss is None else loss
