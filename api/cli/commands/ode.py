"""The `ode` command, and the reading of its directory for other commands."""

import sys
from functools import partial
from pathlib import Path
from typing import Any
lazy import json
lazy import shlex

import click
lazy from attrs import asdict

from gramgp.cli import options
from gramgp.cli.commands import search
from gramgp.support.errors import GramgpError
from gramgp.support.messages import format_name_list
lazy from gramgp.cli.progress import Progress, write_message
lazy from gramgp.cli.result_formatting import describe_outdated_reports
lazy from gramgp.model import Model
lazy from gramgp.ode.result import OdeResult, load_ode
lazy from gramgp.ode.runner import bind_system, execute_system
lazy from gramgp.persistence.output_directory import ODE_FILE, OutputDirectory, create_default_directory
lazy from gramgp.tables import read_table


@click.command()
@click.argument("data", type=options.FILE)
@click.option("--time", required=True, metavar="COLUMN", help="The column of times: numbers or dates.")
@click.option(
    "--state", "states", required=True, multiple=True, metavar="COLUMN", help="A state; may be repeated."
)
@click.option("--group", metavar="COLUMN", help="The column that identifies a run, if there are several.")
@click.option("--grammar", type=options.FILE, metavar="FILE", help="The right-hand sides that are allowed.")
@options.encoding
@search.set_option
@options.seed
@search.jobs_option
@click.option("--out", type=options.FILE, metavar="DIR", help="Save the equations and the grammar.")
@options.force
@options.as_json
def ode(data: Path, grammar: Path | None, out: Path | None, **arguments: Any) -> None:
    """Find differential equations for the time series in DATA. A budget applies to each state."""
    settings = search.read_setting_options(arguments)
    with Progress() as progress:
        table = read_table(data, arguments["encoding"])
        bound = bind_system(table, arguments["time"], arguments["states"], arguments["group"], grammar)
        progress.write_notes(bound.series.notes)
        if out is None:
            output = OutputDirectory(partial(create_default_directory, data.stem))
        else:
            search.reject_overwritten_inputs(out, [data, grammar])
            output = OutputDirectory(out.expanduser, force=arguments["force"])
        result = execute_system(bound, arguments["seed"], settings, output, progress.show_status)
        assert output.path is not None
        progress.write_notes([*result.notes, *describe_outdated_reports([output.path])])
    click.echo(json.dumps(_build_summary(result), ensure_ascii=False) if arguments["as_json"] else result)
    grammar_path = shlex.quote(str(output.path / "problem.gpg"))
    hint = "" if grammar else f"; add what you know to the grammar, then repeat with --grammar {grammar_path}"
    write_message(f"\nsaved in {output.path}{hint}")
    if result.record.is_interrupted:
        sys.exit(130)


def _build_summary(result: OdeResult) -> dict[str, object]:
    """Return what `--json` prints."""
    record = result.record
    return {
        "equations": {name: str(model.experts[0]) for name, model in result.models.items()},
        "params": result.params,
        "fit": {name: asdict(fit) for name, fit in result.fit.items()},
        "runs": len(record.runs),
        "segments": result.segment_count,
        **{name: getattr(record, name) for name in ("seed", "evaluations", "seconds", "notes")},
    }


def is_ode_directory(path: Path) -> bool:
    """Return whether `path` is the output directory of `gramgp ode`, or its `ode.json`."""
    return (path.expanduser() / ODE_FILE).is_file() or path.name == ODE_FILE


def load_ode_run(path: Path, size: int | None) -> OdeResult:
    """Return the system at `path`. Raises GramgpError if a `size` is given."""
    if size is not None:
        raise GramgpError(f"{path} holds differential equations, which have no front for --size")
    return load_ode(path)


def load_state_model(path: Path, state: str | None, size: int | None) -> Model:
    """Return the model of the derivative of `state` at `path`. Raises GramgpError if there is none."""
    if not is_ode_directory(path):
        raise GramgpError(f"--state needs the output directory of `gramgp ode`, which {path} is not")
    models = load_ode_run(path, size).models
    if state is None and len(models) == 1:
        [state] = models
    if state not in models:
        raise GramgpError(
            f"{path} holds an equation for each state; --state must be {format_name_list(models, 'or')}"
        )
    return models[state]
