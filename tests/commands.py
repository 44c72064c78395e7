"""Helpers that run the command line in this process."""

import csv
import io
import shlex
from pathlib import Path

from click.testing import CliRunner

from gramgp.cli import main


def invoke_command(line, status=0):
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def get_error_message(line):
    """Run a command that must fail with status 2, and return its standard error."""
    result = invoke_command(line, status=2)
    assert result.stdout == ""
    return result.stderr


def write_table(path, columns):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])


def read_predictions(line):
    return [row["prediction"] for row in csv.DictReader(io.StringIO(invoke_command(line).stdout))]
