"""The `show` command."""

from pathlib import Path

import click

from gramgp.cli import options
from gramgp.cli.commands.ode import is_ode_directory, load_ode_run
from gramgp.support.messages import format_count
lazy from gramgp.metrics.constants import get_chi_square
lazy from gramgp.persistence.run_json import read_run_record
lazy from gramgp.report.constants_text import describe_chi_square, format_constants
lazy from gramgp.report.front_text import format_front, format_model_losses
lazy from gramgp.report.input_table import describe_leading_share
lazy from gramgp.report.model_text import format_model
lazy from gramgp.report.unit_text import describe_conversions
lazy from gramgp.runtime.boosting.additive_model import AdditiveModel
lazy from gramgp.runtime.ensemble.ensemble import Ensemble
lazy from gramgp.saved_front import locate_run_directory, read_saved_model


@click.command()
@click.argument("path", type=options.FILE, metavar="DIR")
@options.size
def show(path: Path, size: int | None) -> None:
    """Print the front and the model that are saved in DIR, or the model in a file.

    With --size, and for a text program, standard output has the model alone.
    """
    if is_ode_directory(path):
        click.echo(load_ode_run(path, size))
        return
    ensemble, explanation, is_model_alone = read_saved_model(path, size), None, False
    chi_square = get_chi_square(ensemble)
    if size is not None or path.expanduser().is_dir():
        record = read_run_record(locate_run_directory(path))
        programs = list(record.front) if size is None else [record.programs_by_size[size]]
        is_model_alone = size is not None or ensemble.problem.is_text
        is_additive = size is None and isinstance(ensemble, AdditiveModel)  # its front repeats its text
        heading = format_model_losses(record) if is_additive else format_front(record, programs)
        click.echo(f"{heading}\n", err=is_model_alone)
        explanation = None if is_model_alone else record.explanation
        chi_square = record.chi_square if size is None else chi_square
    if isinstance(ensemble, Ensemble) and len(ensemble.experts) > 1:
        click.echo(f"the model is a vote of {format_count(len(ensemble.experts), 'expert')}:")
    text = format_model(ensemble, explanation, is_complete=True)
    click.echo(text, nl=not text.endswith("\n"))
    if conversions := describe_conversions(ensemble):
        click.echo(conversions, err=size is not None)
    if sentence := describe_leading_share(ensemble, explanation):
        click.echo(f"\n{sentence}")
    for paragraph in filter(None, [describe_chi_square(chi_square), format_constants(ensemble)]):
        click.echo(f"\n{paragraph}", err=is_model_alone)
