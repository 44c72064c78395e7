"""Tells the user what was proved about a run's programs, or which requirement none of them satisfied."""

from collections import Counter
from collections.abc import Iterator

from gramgp.compiler.ir.flat_tree import Tree
from gramgp.dsl.printing.expression_printer import print_expression
from gramgp.dsl.printing.problem_printer import print_requirement
from gramgp.runtime.fitness.evaluator import FitnessEvaluator
from gramgp.runtime.search.context import SearchContext
from gramgp.support.errors import GramgpError
from gramgp.support.messages import format_count, format_name_list

MAX_LISTED_RANGES = 24


def describe_proof(context: SearchContext) -> str | None:
    """Return a sentence with the requirements and the ranges over which they are proved, if there are any."""
    if not (constraint := context.evaluator.requirements):
        return None
    ranges, parts = list(constraint.box.describe_ranges()), []
    for is_declared, source in ((True, "declared"), (False, "training rows")):
        if texts := [text for variable, text in ranges if bool(variable.range) == is_declared]:
            more = f" and {len(texts) - MAX_LISTED_RANGES} more" * (len(texts) > MAX_LISTED_RANGES)
            parts.append(f"{', '.join(texts[:MAX_LISTED_RANGES])}{more} ({source})")
    claims = (
        print_requirement(item).removeprefix("require ") for item in context.grammar.problem.requirements
    )
    return f"proved: {', '.join(claims)}; for {' and '.join(parts) or 'all inputs'}"


def describe_rejected_starts(context: SearchContext) -> Iterator[str]:
    """Yield a note on each `start` program for which, with its own constants, a proof fails."""
    for start, tree in zip(context.grammar.problem.starts, context.start_trees, strict=True):
        if failed := context.evaluator.list_failed_requirements(tree):
            yield (
                f"{format_name_list(map(print_requirement, failed))} could not be proved for the start "
                f"program {print_expression(start)}, so it was rejected unless fitted constants passed"
            )


def check_full_fit(tree: Tree, context: SearchContext, evaluator: FitnessEvaluator) -> None:
    """Raise GramgpError if `tree` fails a requirement once its `param`s are fitted to all training rows."""
    if not (context.grammar.params and evaluator.requirements):
        return
    if failed := context.get_full_evaluator(evaluator).list_failed_requirements(tree):
        raise GramgpError(
            f"{format_name_list(map(print_requirement, failed))} could not be proved for "
            f"{context.create_program(tree)} with its `param`s fitted to all training rows; give them bounds "
            "that keep it feasible, or raise `sample`"
        )


def describe_failed_requirement(context: SearchContext) -> str:
    """Return a clause that names the requirement which the last population fails most often, or ""."""
    trees = context.main_deme.population.extract_trees()
    counts = Counter(item for tree in trees for item in context.evaluator.list_failed_requirements(tree))
    if not counts:
        return ""
    [(requirement, count)] = counts.most_common(1)
    return (
        f" and satisfied the requirements; `{print_requirement(requirement)}` could not be proved for "
        f"{count:,} of the last {format_count(len(trees), 'program')}"
    )
