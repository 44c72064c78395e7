"""The `report` command."""

from pathlib import Path

import click

from gramgp.cli import options
from gramgp.cli.commands.ode import is_ode_directory, load_ode_run
from gramgp.cli.output import write_output
from gramgp.support.optional_dependencies import import_optional
lazy from gramgp.ode.report import render_ode_report
lazy from gramgp.persistence.output_directory import REPORT_FILE, list_run_files
lazy from gramgp.report.html_report import render_report


@click.command()
@click.argument("directory", type=options.FILE, metavar="DIR")
@options.size
@click.option("-o", "--output", type=options.FILE, metavar="FILE", help="By default, DIR/report.html.")
def report(directory: Path, size: int | None, output: Path | None) -> None:
    """Write DIR/report.html, a page about the runs saved there."""
    import_optional("matplotlib", "plot")
    directory = directory.expanduser()
    path = output or directory / REPORT_FILE
    if is_ode_directory(directory):
        page = render_ode_report(load_ode_run(directory, size), directory.resolve().name)
    else:
        page = render_report(directory, size)
    write_output(page, path, *list_run_files(directory))
    if str(path) != "-":
        click.echo(path)
