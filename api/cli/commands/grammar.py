"""The commands that use a grammar without searching: `compile`, `sample`, `examples` and `import`."""

import json
import sys
from pathlib import Path
from typing import Any

import click

from gramgp.cli import options
from gramgp.cli.output import write_output
from gramgp.cli.progress import Progress
from gramgp.grammars import TABLE_DESCRIPTIONS, list_bundled_tables
from gramgp.support.errors import GramgpError
from gramgp.support.messages import suggest_name
lazy from gramgp.dsl.frontend import read_source
lazy from gramgp.dsl.printing.expression_printer import quote_if_unprintable
lazy from gramgp.dsl.printing.problem_printer import print_problem
lazy from gramgp.exports.grammar_module import emit_grammar_module
lazy from gramgp.loading import import_bnf, list_bundled_problems, load, locate_problem
lazy from gramgp.programs import compile_problem, iterate_sample_texts


@click.command("compile")
@options.problem
@options.data
@options.encoding
@options.dialect
@options.output
@options.trust
def compile_(problem: str, data: Path | None, output: Path | None, trust: bool, **load_options: Any) -> None:
    """Write a problem's evaluator and generators as a Python module."""
    grammar = compile_problem(load(problem, data, **load_options), data, trust)
    write_output(emit_grammar_module(grammar), output, locate_problem(problem), data, grammar.problem.data)


@click.command()
@options.problem
@options.data
@options.encoding
@options.dialect
@click.option("-n", "count", type=click.IntRange(1, 10**6), default=10, metavar="N", help="10 by default.")
@options.seed
@options.as_json
@options.trust
def sample(
    problem: str,
    data: Path | None,
    count: int,
    seed: int | None,
    as_json: bool,
    trust: bool,
    **load_options: Any,
) -> None:
    """Print N random programs of a grammar, one per line."""
    loaded, stdout = load(problem, data, **load_options), sys.stdout  # which `Progress` redirects
    with Progress():
        batches = iterate_sample_texts(compile_problem(loaded, data, trust), count, seed)
        if as_json:
            click.echo(json.dumps([*texts for texts in batches], ensure_ascii=False), stdout)
        else:
            for texts in batches:
                click.echo("\n".join(map(quote_if_unprintable, texts)), stdout)


@click.command()
@click.argument("name", required=False)
@options.output
def examples(name: str | None, output: Path | None) -> None:
    """List the bundled problems and tables, or print one."""
    problems = list_bundled_problems()
    paths = problems | list_bundled_tables()
    if name is None:
        descriptions = {
            example: path.read_text("utf-8").splitlines()[0].lstrip("# ")
            for example, path in problems.items()
        } | TABLE_DESCRIPTIONS
        width = max(map(len, descriptions))
        write_output("".join(f"{key:{width}}  {text}\n" for key, text in descriptions.items()), output)
    elif name in paths:
        write_output(paths[name].read_text("utf-8"), output, paths[name])
    else:
        guess = suggest_name(name, paths)
        raise GramgpError(f"there is no example `{name}`" + (f"; did you mean `{guess}`?" if guess else ""))


@click.command("import")
@click.argument("file", type=options.FILE)
@options.output
@click.option("--data", type=options.FILE, metavar="FILE", help="The table for GE_RANGE:dataset_n_vars.")
@options.encoding
@options.dialect
def import_(file: Path, output: Path | None, data: Path | None, **load_options: Any) -> None:
    """Convert a BNF grammar to a .gpg problem."""
    problem, diagnostics = import_bnf(read_source(file), data, **load_options)
    for diagnostic in diagnostics:
        click.echo(diagnostic.render() + "\n", err=True)
    if problem is None:
        sys.exit(2)
    write_output(print_problem(problem), output, file, data)
