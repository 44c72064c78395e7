"""The commands that search: `run`, `fit` and `resume`."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, Self
lazy import json

import click

from gramgp.cli import options
from gramgp.cli.output import is_same_as_any
from gramgp.support.errors import GramgpError
lazy from gramgp.cli import result_formatting
lazy from gramgp.cli.progress import Progress, write_message
lazy from gramgp.dsl.config.settings import format_setting_value, read_setting
lazy from gramgp.experiments.runner import ExperimentRunner
lazy from gramgp.loading import apply_objective_options, load, locate_problem
lazy from gramgp.persistence.checkpoint import Checkpoint
lazy from gramgp.persistence.output_directory import OutputDirectory, create_default_directory, list_run_files
lazy from gramgp.report.cross_validation_text import format_cross_validation, format_cross_validations
lazy from gramgp.result import Result
lazy from gramgp.tables import read_table
lazy from gramgp.training.bound_problem import BoundProblem, bind_data
lazy from gramgp.training.checkpointing import load_checkpointed_run, locate_saved_run
lazy from gramgp.training.cross_validation import create_fold_plan
lazy from gramgp.training.default_problem import bind_default_problem
lazy from gramgp.training.held_out_scoring import read_test_fitness
lazy from gramgp.training.prior_knowledge import PriorKnowledge
lazy from gramgp.training.run_options import RunOptions

_repeatable = partial(click.option, multiple=True)
_test = click.option("--test", type=options.FILE, metavar="FILE", help="A table to test on.")
set_option = _repeatable("--set", "assignments", metavar="NAME=VALUE", help="A setting; may be repeated.")
jobs_option = click.option(
    "--jobs", type=click.IntRange(1), metavar="N", help="Threads, or concurrent calls of custom code."
)
_cluster = click.option("--cluster", metavar="ADDRESS", help="A Dask scheduler, or its scheduler file.")
_objective = partial(_repeatable, metavar="SPEC", callback=options.validate_objective_specs)
_SEARCH_OPTIONS = (
    _test,
    click.option(
        "--cv", type=int, metavar="K", help="Cross-validate in K folds before the search on all rows."
    ),
    click.option("--cv-group", metavar="COLUMN", help="Keep rows with the same value in the same fold."),
    options.encoding,
    set_option,
    _repeatable("--vary", metavar="NAME=V1,V2", help="Compare values of a setting on the same seeds."),
    _repeatable("--start", metavar="EXPR", help="A program for the initial population."),
    options.seed,
    click.option("--runs", type=click.IntRange(1), default=1, metavar="N", help="Run i has the seed plus i."),
    jobs_option,
    _cluster,
    click.option("--out", type=options.FILE, metavar="DIR", help="Save the model, grammars and history."),
    options.force,
    options.as_json,
)


def _add_search_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_SEARCH_OPTIONS):
        command = option(command)
    return command


@click.command()
@options.problem
@options.data
@options.dialect
@_objective("--minimize", help="module.function, command:PROGRAM, size, or key:NAME of a returned mapping.")
@_objective("--maximize", help="The same, where a higher value is better.")
@options.test_fitness
@_add_search_options
def run(problem: str, minimize: tuple[str, ...], maximize: tuple[str, ...], **arguments: Any) -> None:
    """Evolve a program for PROBLEM: a .gpg, .gramgp or BNF file, or a name from `gramgp examples`."""
    path, data = locate_problem(problem), arguments["data"]
    loaded = load(problem, data, dialect=arguments["dialect"], encoding=arguments["encoding"])
    loaded = apply_objective_options(loaded, path, minimize, maximize)
    with _SearchSession(arguments) as session:
        test_fitness = read_test_fitness(arguments["test_fitness"], loaded, path.parent)
        bound = bind_data(loaded, data, arguments["test"], arguments["start"], test_fitness=test_fitness)
        session.runner.run(bound, arguments["seed"], session.prepare_new_run(bound, path.stem, path))


@click.command()
@click.argument("data", type=options.FILE)
@click.option("--target", required=True, metavar="COLUMN", help="The column to predict.")
@_repeatable("--ignore", metavar="COLUMN", help="A column to exclude; may be repeated.")
@click.option("--weight", metavar="COLUMN", help="The column of row weights.")
@click.option("--task", type=click.Choice(["regression", "classification"]), help="Inferred by default.")
@click.option(
    "--model",
    type=click.Choice(["formula", "rules", "scorecard", "ensemble"]),
    help="By default a formula for numbers, and rules for classes.",
)
@_repeatable("--operators", metavar="LIST", help='The operators of a formula, such as "+ - * / ** exp log".')
@_repeatable("--exclude-operators", metavar="LIST", help='Operators to leave out, such as "sin cos".')
@_repeatable("--unit", "units", metavar="COLUMN=UNIT", help="The unit of a column, such as speed=km/h.")
@click.option("--sigma", metavar="COLUMN", help="The target's standard deviations, or a percentage: 2%.")
@_repeatable("--increasing", metavar="COLUMN", help="An input in which the formula must not decrease.")
@_repeatable("--decreasing", metavar="COLUMN", help="An input in which the formula must not increase.")
@_add_search_options
def fit(data: Path, target: str, ignore: tuple[str, ...], weight: str | None, **arguments: Any) -> None:
    """Find a model for a column of DATA, and save the grammar for you to edit.

    DATA is a file, or the name of a table from `gramgp examples`.
    """
    task, test, start = arguments["task"], arguments["test"], arguments["start"]
    with _SearchSession(arguments) as session:
        ignore += (arguments["cv_group"],) if arguments["cv_group"] else ()
        table = _apply_encoding(data, arguments["encoding"])
        operators, excluded = arguments["operators"] or None, arguments["exclude_operators"]
        units = dict(map(_split_unit, arguments["units"]))
        knowledge = PriorKnowledge(
            units, arguments["sigma"], arguments["increasing"], arguments["decreasing"]
        )
        bound = bind_default_problem(
            table,
            target,
            ignore,
            weight,
            task,
            test,
            start,
            operators,
            excluded,
            arguments["model"],
            knowledge,
        )
        session.runner.run(bound, arguments["seed"], session.prepare_new_run(bound, data.stem, None))


@click.command()
@click.argument("directory", type=options.FILE, metavar="DIR")
@set_option
@options.data
@_test
@options.test_fitness
@options.encoding
@jobs_option
@_cluster
@options.trust
@options.as_json
def resume(directory: Path, encoding: str | None, trust: bool, **arguments: Any) -> None:
    """Continue the run saved in DIR, with a larger budget if --set gives one."""
    # The run's own tables are read with its saved encoding, so `encoding` applies only to replacements.
    data, test = (_apply_encoding(arguments[name], encoding) for name in ("data", "test"))
    with _SearchSession(arguments) as session, locate_saved_run(directory.expanduser()) as output:
        bound, checkpoint = load_checkpointed_run(
            output.open(), session.settings, data, test, None, trust, arguments["test_fitness"]
        )
        session.runner.run(bound, checkpoint.seed, session.create_options(bound, output, checkpoint))


class _SearchSession(ExitStack):
    """The experiment that a command's `arguments` describe, with its progress display.

    Leaving the context prints the finished runs, even after an error, and exits with status 130 if the
    experiment was interrupted.
    """

    def __init__(self, arguments: dict[str, Any]) -> None:
        super().__init__()
        self._arguments, self._progress = arguments, Progress()
        self._folds = create_fold_plan(arguments.get("cv"), arguments.get("cv_group"))
        self.settings = read_setting_options(arguments)
        variants = _expand_variants(arguments.get("vary", ()), self.settings)
        self.runner = ExperimentRunner(self.settings, variants, arguments.get("runs", 1))
        self._results, self._is_single = self.runner.results, self.runner.run_count == 1

    def __enter__(self) -> Self:
        self.push(self._exit_if_interrupted)
        self._footer = self.enter_context(ExitStack())  # its callbacks run after the results are printed
        self.callback(self._print_results)
        self.enter_context(self._progress)
        return self

    def prepare_new_run(self, bound: BoundProblem, name: str, source: Path | None) -> RunOptions:
        """Describe the data of `bound`, and return options with the output directory that --out selects.

        Without --out, the directory is `gramgp-out/NAME-N`. It is required only if the problem was generated,
        in which case there is no `source` file. Raises GramgpError if the results would replace an input.
        """
        self._progress.write_notes([*result_formatting.describe_table(bound), *bound.notes])
        if (directory := self._arguments["out"]) is None:
            output = OutputDirectory(partial(create_default_directory, name), is_required=source is None)
        else:
            reject_overwritten_inputs(directory, [source, bound.problem.data, bound.test_path])
            output = OutputDirectory(directory.expanduser, force=self._arguments["force"])
        return self.create_options(bound, self.enter_context(output), None)

    def create_options(
        self, bound: BoundProblem, output: OutputDirectory, checkpoint: Checkpoint | None
    ) -> RunOptions:
        """Return the options of the command's runs, which report to the progress display."""
        self._footer.callback(self._describe_output, bound, output)
        self._update_progress(None)
        return RunOptions(
            output=output,
            checkpoint=checkpoint,
            folds=self._folds,
            client=self._arguments["cluster"] or None,
            needs_details=self._is_single or self._arguments["as_json"],
            on_warning=lambda warning: self._progress.write_notes([warning]),
            on_progress=self._progress.show_generation,
            on_fold=self._show_fold,
            on_result=self._update_progress,
        )

    def _update_progress(self, result: Result | None) -> None:
        """Write the notes of the run that has just finished, if any, and show the number of the next."""
        self._progress.write_notes(result.notes if result else ())
        self._show_fold(None)

    def _show_fold(self, number: int | None) -> None:
        """Show the number of the current run, if there are several, and the `number` of its fold, if any."""
        prefix = f"run {len(self._results.summaries) + 1:,} of {self.runner.run_count:,}: " * (
            not self._is_single
        )
        if self._folds:
            prefix += f"fold {number:,} of {self._folds.fold_count:,}: " if number else "final model: "
        self._progress.prefix = prefix

    def _print_results(self) -> None:
        """Print the finished runs as JSON, or as text: one run in full, or the statistics of several."""
        results = self._results
        if results.last_result is None:
            return
        if self._arguments["as_json"]:
            statistics = {} if self._is_single else result_formatting.build_experiment_record(results)
            click.echo(json.dumps({"runs": results.list_run_records(), **statistics}, ensure_ascii=False))
        elif self._is_single or not any(results.trials.values()):
            if cv := results.last_result.cv:
                click.echo(f"{format_cross_validation(cv)}\n")
            click.echo(result_formatting.format_result(results.last_result, bool(results.directories)))
        else:
            if runs := results.list_cross_validations():
                click.echo(f"{format_cross_validations(runs)}\n")
            click.echo(result_formatting.format_experiment(results))

    def _describe_output(self, bound: BoundProblem, output: OutputDirectory) -> None:
        """Write where the runs were saved, and which files there are outdated, to standard error."""
        results, directory = self._results, output.path
        if not (directory and results.directories):
            return
        self._progress.write_notes(
            result_formatting.describe_outdated_reports({directory, *results.directories})
        )
        write_message(
            result_formatting.describe_output_directory(
                directory, results.directories, results.is_interrupted, bound
            )
        )
        if stale := [path for path in list_run_files(directory) if path.parent not in results.directories]:
            write_message(f"note: results of earlier or unfinished runs are still there, such as {stale[0]}")

    def _exit_if_interrupted(self, error_type: object, *_: object) -> None:
        is_complete = len(self._results.summaries) == self.runner.run_count
        if error_type is None and (self._results.is_interrupted or not is_complete):
            sys.exit(130)


def read_setting_options(arguments: dict[str, Any]) -> dict[str, object]:
    """Return the validated settings of --set and --jobs among a command's `arguments`."""
    assignments = map(_split_assignment, arguments["assignments"])
    settings = {name: read_setting(name, text) for name, text in assignments}
    return settings | ({"jobs": read_setting("jobs", jobs)} if (jobs := arguments["jobs"]) else {})


def reject_overwritten_inputs(directory: Path, inputs: list[Path | None]) -> None:
    """Raise GramgpError if saving a run in `directory` would replace one of `inputs`."""
    for path in list_run_files(directory.expanduser()):
        if is_same_as_any(path, inputs):
            raise GramgpError(f"the results would replace {path}, which this run reads; change --out")


def _apply_encoding(path: Path | None, encoding: str | None) -> Any:
    """Return the table at `path` read with `encoding`, or `path` itself if either is None."""
    return read_table(path, encoding) if path and encoding else path


def _expand_variants(
    assignments: tuple[str, ...], settings: dict[str, object]
) -> dict[str, dict[str, object]]:
    """Return every combination of the values in the --vary `assignments`, by a label such as `a=1 b=2`.

    Raises GramgpError if a varied setting is also in `settings`.
    """
    choices: dict[str, list[object]] = {}
    for name, texts in map(_split_assignment, assignments):
        if name in settings:
            raise GramgpError(f"`{name}` is both set and varied; give its values to --vary alone")
        choices.setdefault(name, []).extend(read_setting(name, text.strip()) for text in texts.split(","))
    variants = (dict(zip(choices, values, strict=True)) for values in product(*choices.values()))
    return {
        " ".join(f"{name}={format_setting_value(value)}" for name, value in variant.items()): variant
        for variant in variants
    }


def _split_unit(text: str) -> tuple[str, str]:
    """Return the column and the unit in `COLUMN=UNIT`. Raises GramgpError if there is no `=`."""
    name, equals, unit = map(str.strip, text.rpartition("="))
    if not equals:
        raise GramgpError(f"--unit `{text}` should be COLUMN=UNIT, as in speed=km/h")
    return name, unit


def _split_assignment(text: str) -> tuple[str, str]:
    """Return the name and the value in `NAME=VALUE`. Raises GramgpError if the name is an option's."""
    name, equals, value = map(str.strip, text.partition("="))
    if not equals:
        raise GramgpError(f"`{text}` should be NAME=VALUE, as in population=1000")
    if name in ("seed", "runs", "data", "test", "cv", "start", "out"):
        raise GramgpError(f"`{name}` is an option and not a setting: write --{name} {value}")
    return name, value
