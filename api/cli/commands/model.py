"""The commands that use a saved model: `predict`, `update` and `export`."""

import io
from pathlib import Path

import click
lazy import numpy as np

from gramgp.cli import options
from gramgp.cli.commands.ode import is_ode_directory, load_state_model
from gramgp.cli.output import write_output
from gramgp.cli.progress import Progress, write_message
from gramgp.exports.options import EXPORT_TARGETS, MARIADB_MAX_PACKET_BYTES, SQL_DIALECTS
from gramgp.support.errors import GramgpError
from gramgp.support.messages import format_count, format_name_list
lazy from gramgp.dsl.ast.expressions import format_label
lazy from gramgp.dsl.config.settings import get_loss_label
lazy from gramgp.model import Model, load_model, select_update_rows
lazy from gramgp.persistence.model_json import format_model_json, resolve_model_path
lazy from gramgp.persistence.output_directory import FRONT_FILE, ODE_FILE
lazy from gramgp.saved_front import read_saved_model
lazy from gramgp.tables import read_table, write_csv

_model = click.argument("path", type=options.FILE, metavar="MODEL")
_data = click.argument("data", type=options.FILE)


@click.command()
@_model
@_data
@click.option("--probabilities", is_flag=True, help="Add a column for each class.")
@click.option(
    "--threshold",
    type=float,
    metavar="P",
    help="Of two classes, predict the second (yes, true, 1, or the later in sorted order) "
    "where its probability is at least P.",
)
@click.option(
    "--interval",
    type=float,
    metavar="P",
    help="Add the bounds `lower` and `upper`, which hold a new target with probability P, such as 0.95.",
)
@options.size
@options.encoding
@options.trust
@options.output
def predict(
    path: Path,
    data: Path,
    probabilities: bool,
    threshold: float | None,
    interval: float | None,
    size: int | None,
    encoding: str | None,
    trust: bool,
    output: Path | None,
) -> None:
    """Write CSV with a prediction for each row of DATA."""
    model, table = load_model(path, trust, size=size), read_table(data, encoding)
    with Progress() as progress:
        progress.write_notes(table.notes)
        columns = {"prediction": (predictions := model.predict(table, threshold=threshold))}
        if probabilities:
            names = [f"p_{format_label(label)}" for label in model.classes]
            columns |= zip(names, model.predict_proba(table).T, strict=True)
        if interval is not None:
            columns["lower"], columns["upper"] = model.predict_interval(table, interval)
            if isinstance(sigma := model.ensemble.problem.sigma, str) and sigma not in table:
                note = f"there is no column `{sigma}`, so the intervals use that of similar training rows"
                progress.write_notes([note])
    if model.classes:
        missing_count = predictions.tolist().count(None) if predictions.dtype == object else 0
    else:
        columns["prediction"] = np.where(np.isfinite(predictions), predictions, np.nan)
        missing_count = int(np.isnan(columns["prediction"]).sum())
    write_csv(columns, text := io.StringIO())
    write_output(text.getvalue(), output, data, *_list_model_files(path))
    rows = f"{len(predictions):,} rows"
    if threshold is not None:
        first, second = map(format_label, model.classes)
        count = predictions.tolist().count(model.classes[1])
        write_message(
            f"note: predicted `{second}` instead of `{first}` where its probability is at least "
            f"{threshold:g}, in {count:,} of {rows}"
        )
    if missing_count:
        cause = "the value is missing or not finite"
        if groups := sorted({item.group for item in model.ensemble.problem.constants if item.group}):
            cause += f", or {format_name_list(groups, 'or')} has a level that no training row had"
        write_message(f"note: no prediction for {missing_count:,} of {rows}: {cause}")
    if outside_count := int(model.find_rows_outside_range(table).sum()):
        write_message(f"note: an input is outside its training range in {outside_count:,} of {rows}")


@click.command()
@_model
@_data
@click.option("-o", "--output", type=options.FILE, required=True, metavar="MODEL", help="It may be MODEL.")
@options.encoding
@options.trust
def update(path: Path, data: Path, output: Path, encoding: str | None, trust: bool) -> None:
    """Update a vote's weights on new rows, without evolving its experts."""
    before, table = load_model(path, trust), read_table(data, encoding)
    with Progress() as progress:
        progress.write_notes(table.notes)
        after = before.update(table)
        if not len(dataset := select_update_rows(before, table)):
            raise GramgpError(f"the vote has no prediction for any row of {table.name} that has a target")
        if skipped_count := table.row_count - len(dataset):
            rows = format_count(skipped_count, "row")
            progress.write_notes([f"left out {rows} without a target, a weight or a prediction"])
        losses = before.ensemble.compute_loss(dataset), after.ensemble.compute_loss(dataset)
    output, loss_label = resolve_model_path(output), get_loss_label(after.ensemble.loss)
    write_output(format_model_json(after.ensemble, output.parent), output, data)
    summary = f"{loss_label} on these rows: {losses[0]:.6g} before, {losses[1]:.6g} after"
    click.echo(f"{after}\n\n{summary}", err=str(output) == "-")


@click.command()
@_model
@click.option("--to", type=click.Choice(EXPORT_TARGETS, case_sensitive=False), required=True)
@click.option("--probabilities", is_flag=True, help="Export each class's probability, in Python, C or SQL.")
@click.option("--dialect", type=click.Choice(SQL_DIALECTS, case_sensitive=False), help="For --to sql.")
@click.option("--state", metavar="NAME", help="Export this state's derivative, after `gramgp ode`.")
@options.size
@options.output
def export(
    path: Path,
    to: str,
    probabilities: bool,
    dialect: str | None,
    state: str | None,
    size: int | None,
    output: Path | None,
) -> None:
    """Write a model as Python, C, SQL, SymPy, LaTeX or dot."""
    is_system = state is not None or is_ode_directory(path)
    model = load_state_model(path, state, size) if is_system else Model(read_saved_model(path, size))
    source = model.export(to, probabilities=probabilities, dialect=dialect)
    write_output(source, output, *_list_model_files(path))
    if dialect == "mysql" and (byte_count := len(source.encode())) > MARIADB_MAX_PACKET_BYTES:
        write_message(
            f"note: the export has {byte_count:,} bytes, above MariaDB's default `max_allowed_packet` of "
            f"{MARIADB_MAX_PACKET_BYTES:,}; raise that variable on the server and in the client"
        )


def _list_model_files(path: Path) -> list[Path]:
    """Return the files that a model may be read from, if the argument MODEL is `path`."""
    file = resolve_model_path(path)
    return [file, file.with_name(FRONT_FILE), file.with_name("run.json"), file.with_name(ODE_FILE)]
