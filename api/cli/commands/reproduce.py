"""The `reproduce` command, which repeats the experiments of the two papers."""

import io
import json
from pathlib import Path

import click

from gramgp.cli import options
from gramgp.cli.progress import Progress
from gramgp.support.atomic_write import write_atomically
from gramgp.support.errors import GramgpError
from gramgp.support.optional_dependencies import import_optional
lazy from gramgp.papers.result_tables import reproduce_whigham, reproduce_zhang
lazy from gramgp.papers.zhang_figures import FIGURES, render_png
lazy from gramgp.persistence.output_directory import lock_directory
lazy from gramgp.tables import write_csv
lazy from gramgp.training.runner import generate_seed


@click.command()
@click.argument("paper", type=click.Choice(["whigham", "zhang"]))
@click.option("--runs", type=click.IntRange(1), metavar="N", help="Per experiment; the paper's by default.")
@options.seed
@click.option("--out", type=options.FILE, metavar="DIR", help="Save the tables, and zhang's figures.")
@options.force
@options.as_json
def reproduce(
    paper: str, runs: int | None, seed: int | None, out: Path | None, force: bool, as_json: bool
) -> None:
    """Run a paper's experiments: Whigham's on learnt bias, or Zhang and Joung's on voting."""
    if out:
        _lock_output_directory(out, paper, force)
    run_experiments = reproduce_whigham if paper == "whigham" else reproduce_zhang
    with Progress() as progress:
        report = run_experiments(generate_seed() if seed is None else seed, runs, progress.show_status)
    click.echo(json.dumps(report.tables) if as_json else report.text)
    if out is None:
        return
    for name, records in report.tables.items():
        write_csv({key: [record[key] for record in records] for key in records[0]}, text := io.StringIO())
        write_atomically(out / f"{paper}-{name}.csv", text.getvalue())
    for name in FIGURES if report.curves else ():
        write_atomically(out / f"{paper}-{name}.png", render_png(name, report.curves))
    click.echo(f"\nsaved in {out}", err=True)


def _lock_output_directory(directory: Path, paper: str, force: bool) -> None:
    """Lock `directory` until the command ends. Without `force`, refuse it if it has files of `paper`."""
    if paper == "zhang":
        import_optional("matplotlib", "plot")
    # A run's files have other names, so they are never overwritten.
    click.get_current_context().with_resource(lock_directory(directory, force=True))
    if not force and (existing := [*directory.glob(f"{paper}-*.csv"), *directory.glob(f"{paper}-*.png")]):
        raise GramgpError(f"{existing[0]} exists; choose another directory, or overwrite it with --force")
