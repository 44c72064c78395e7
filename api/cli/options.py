"""The arguments and options that several commands share."""

import re
import shlex
from pathlib import Path

import click

from gramgp.grammars import TABLE_DESCRIPTIONS
from gramgp.support.encodings import normalize_encoding
from gramgp.support.errors import GramgpError

FILE = click.Path(path_type=Path)
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm", ".xls", ".parquet", ".pq")


def _reject_table_path(context: click.Context, parameter: click.Parameter, name: str) -> str:
    """Return `name`, or raise `GramgpError` if it is a table, whose every row would be a syntax error."""
    if name.lower().endswith(_TABLE_SUFFIXES) or (name in TABLE_DESCRIPTIONS and not Path(name).exists()):
        raise GramgpError(
            f"{name} is a table, not a grammar; give it with --data, "
            f"or use `gramgp fit {shlex.quote(name)} --target COLUMN`"
        )
    return name


def validate_objective_specs(
    context: click.Context, parameter: click.Parameter, specs: tuple[str, ...]
) -> tuple[str, ...]:
    """Return `specs`, or raise `GramgpError` if one has the form `file.py` or `module:function`."""
    for spec in specs:
        match = re.fullmatch(r"(?!command:|key:)(\w[\w.]*?)(?:\.py)?:+(\w+)", spec)
        if match or (spec.endswith(".py") and Path(spec).is_file()):
            suggestion = ".".join(match.groups()) if match else f"{Path(spec).stem}.FUNCTION"
            raise GramgpError(f"name a module and its function: {parameter.opts[0]} {suggestion}")
    return specs


def _validate_test_fitness(
    context: click.Context, parameter: click.Parameter, spec: str | None
) -> str | None:
    return spec and validate_objective_specs(context, parameter, (spec,))[0]


test_fitness = click.option(
    "--test-fitness",
    metavar="SPEC",
    callback=_validate_test_fitness,
    help="module.function or command:PROGRAM, which scores the front after the search.",
)
problem = click.argument("problem", callback=_reject_table_path)
data = click.option("--data", type=FILE, metavar="FILE", help="A table that replaces the problem's `data`.")
encoding = click.option(
    "--encoding",
    metavar="NAME",
    callback=lambda context, parameter, name: None if name is None else normalize_encoding(name),
    help="The encoding of text tables, such as cp1251. By default it is detected.",
)
dialect = click.option(
    "--dialect",
    type=click.Choice(["ponyge2", "grape", "sge3", "alogos"], case_sensitive=False),
    help="The tool that a BNF file was written for; ponyge2 by default.",
)
seed = click.option(
    "--seed", type=click.IntRange(0), metavar="N", help="The random seed. By default one is drawn."
)
size = click.option("--size", type=int, metavar="N", help="Use the program of this size on the run's front.")
force = click.option("--force", is_flag=True, help="Overwrite earlier results in that directory.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
trust = click.option("--trust", is_flag=True, help="Allow running the Python code that the file names.")
output = click.option("-o", "--output", type=FILE, metavar="FILE", help="By default, standard output.")
