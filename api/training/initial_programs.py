"""Reads and validates the `start` programs that seed a run's initial population."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from attrs import evolve

from gramgp.compiler.ir.random_terminals import TerminalDomains
from gramgp.dsl.analysis.let_expansion import expand_lets
from gramgp.dsl.ast.expressions import Expression, Input, Label, Literal, OperatorCall, Split, get_slots
from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.derivation.expression_parser import DerivationParser
from gramgp.dsl.derivation.tree import Derivation
from gramgp.dsl.derivation_failures import explain_failure
from gramgp.dsl.frontend import read_program
from gramgp.dsl.printing.expression_printer import print_expression
from gramgp.dsl.units.declared_units import has_units
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.model.program import Program
from gramgp.support.errors import GramgpError
lazy from gramgp.dsl.units.program_dimensions import find_start_error

InitialPrograms = str | Program | Sequence[str | Program]


def read_initial_programs(starts: InitialPrograms, problem: Problem) -> tuple[Problem, dict[Expression, str]]:
    """Return `problem` with `starts` appended, and the text of each of them by its expression.

    A `Program` from an earlier run passes on that run's `trained_on`.
    """
    texts, settings = {}, dict(problem.settings)
    for program in starts if isinstance(starts, Iterable) and not isinstance(starts, str) else [starts]:
        texts[read_program(str(program), problem)] = str(program)
        if isinstance(program, Program) and (fingerprint := program.problem.settings.get("trained_on")):
            settings["trained_on"] = fingerprint
    return evolve(problem, starts=(*problem.starts, *texts), settings=settings), texts


def validate_initial_programs(texts: Mapping[Expression, str], problem: Problem) -> None:
    """Raise GramgpError if one of the expressions in `texts` does not derive from the grammar."""
    for expression, text in texts.items():
        if (parser := DerivationParser(problem)).parse(expression) is None:
            reason = explain_failure(expression, parser).reason
            raise GramgpError(f"the start program {text} does not derive from the grammar: {reason}")
        if has_units(problem) and (error := find_start_error(expression, problem)):
            raise GramgpError(f"the start program {text} is dimensionally inconsistent: {error.message}")


def filter_initial_programs(
    train: Dataset, problem: Problem, required: Collection[Expression]
) -> tuple[Problem, list[str]]:
    """Return `problem` without the `start` programs that need values absent from `train`, and notes on them.

    A file's `start` may have been learnt on another table, so it is dropped. Raises GramgpError for one in
    `required`, which holds those that the caller passed for this run.
    """
    if not problem.starts:
        return problem, []
    parser, domains = DerivationParser(problem), train.find_terminal_domains(problem)
    usable, notes = [], []
    for start in problem.starts:
        derivation = parser.parse(start)
        if not (derivation and (reason := _find_absent_value(derivation, problem, domains))):
            usable.append(start)
        elif start in required:
            raise GramgpError(f"the start program {print_expression(start)} cannot be used: {reason}")
        else:
            notes.append(f"left out a `start` program: {reason}")
    return evolve(problem, starts=tuple(usable)), notes


def _find_absent_value(derivation: Derivation, problem: Problem, domains: TerminalDomains) -> str | None:
    """Return a message on the first `label()` or `split()` in `derivation` that `domains` cannot supply."""
    rules, pending = {rule.name: rule for rule in problem.rules}, [derivation]
    while pending:
        node = pending.pop()
        body = expand_lets(rules[node.rule].productions[node.production].body, problem)
        for slot, child in zip(get_slots(body), node.children, strict=True):
            match slot, child:
                case _, Derivation() as subtree:
                    pending.append(subtree)
                case Label(), Literal(str(label)) if label not in domains.classes:
                    return f"the training rows have no class `{label}`"
                case Split(), OperatorCall(_, (Input(name), Literal(value))):
                    if not (isinstance(value, bool) or domains.values.get(name)):
                        return f"the training rows have no value of `{name}`"
    return None
