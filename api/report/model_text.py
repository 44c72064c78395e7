"""Formats a model as text: rules as indented `if` and `else`, and a vote as a weighted list."""

from collections.abc import Iterator, Sequence
from itertools import count

from gramgp.dsl.ast.expressions import Expression, Literal, OperatorCall, format_label
from gramgp.dsl.printing.expression_printer import print_expression
from gramgp.exports.param_tables import ErrorTexts, tabulate_params
from gramgp.metrics.vote_explanation import VoteExplanation
from gramgp.report.boosted_text import format_boosted_ensemble
from gramgp.report.constants_text import format_errors
from gramgp.report.input_table import build_input_table, format_input_table
from gramgp.report.number_format import format_accuracy
from gramgp.report.scorecard_text import format_scorecard
from gramgp.runtime.boosting.boosted_ensemble import BoostedEnsemble
from gramgp.runtime.boosting.scorecard import Scorecard
from gramgp.runtime.ensemble.ensemble import Ensemble
from gramgp.runtime.ensemble.predictor import Predictor
from gramgp.runtime.model.leaf_probabilities import LeafStatistics, count_branches
from gramgp.runtime.model.program import Program
from gramgp.support.messages import format_count
from gramgp.support.text_table import format_text_table

MAX_LEVEL_ROWS = 40


def format_model(
    model: Predictor, explanation: VoteExplanation | None = None, is_complete: bool = False
) -> str:
    """Return the text of `model`, then the table of its inputs if it has limits or an `explanation`.

    A long table is truncated unless `is_complete`.
    """
    if isinstance(model, BoostedEnsemble):
        text = format_boosted_ensemble(model)
    elif isinstance(model, Scorecard):
        text = format_scorecard(model)
    else:
        assert isinstance(model, Ensemble)
        text = _format_programs(model, is_complete)
    table = build_input_table(model, explanation)
    return f"{text}\n\n{format_input_table(table, is_complete)}" if table else text


def format_params(program: Program, is_complete: bool = False, errors: ErrorTexts = frozendict()) -> str:
    """Return each table of the `param`s of `program` after a blank line, truncated unless `is_complete`."""
    text = ""
    for header, *rows in tabulate_params(program, errors):
        shown = rows if is_complete else rows[:MAX_LEVEL_ROWS]
        text += "\n\n" + format_text_table([header, *shown], "<" * len(header))
        if omitted_count := len(rows) - len(shown):
            text += f"\nand {omitted_count:,} more, which `gramgp show` prints"
    return text


def _format_programs(ensemble: Ensemble, is_complete: bool) -> str:
    """Return a vote's weighted experts, a classifier's rules, or the only program, with their `param`s."""
    if len(ensemble.experts) > 1:
        total = sum(ensemble.weights)
        pairs = zip(ensemble.experts, ensemble.weights, strict=True)
        return "\n".join(
            f"{weight / total:6.1%}  {expert}"
            + format_params(expert, is_complete).replace("\n\n", "\n").replace("\n", "\n" + " " * 10)
            for expert, weight in pairs
        )
    [program] = ensemble.experts
    if not ensemble.leaves or count_branches(program.expression) == 1:
        return f"{program}{format_params(program, is_complete, format_errors(ensemble))}"
    return "\n".join(_format_rules(program.expression, ensemble, count(), "")) + format_params(
        program, is_complete
    )


def _format_rules(rules: Expression, model: Ensemble, branches: Iterator[int], indent: str) -> Iterator[str]:
    """Yield the lines of the nested `if`s in `rules`. `branches` gives the index of each branch in turn."""
    keyword = "if"
    while isinstance(rules, OperatorCall) and rules.operator == "if":
        condition, if_true, rules = rules.arguments
        yield f"{indent}{keyword} {print_expression(condition)}:"
        yield from _format_rules(if_true, model, branches, indent + "    ")
        keyword = "elif"
    if keyword == "elif":
        yield f"{indent}else:"
        indent += "    "
    branch, output = next(branches), print_expression(rules)
    if isinstance(rules, Literal) and isinstance(rules.value, bool):
        output = format_label(model.labels[rules.value])
    yield f"{indent}{output}  # {_format_support([leaf for leaf in model.leaves if leaf.branch == branch])}"


def _format_support(leaves: Sequence[LeafStatistics]) -> str:
    """Return the number of training rows that reach `leaves`, and their weighted accuracy."""
    if not (row_count := sum(leaf.rows for leaf in leaves)):
        return "0 rows"
    correct_weight = sum(sum(leaf.weights[leaf.output : leaf.output + 1]) for leaf in leaves)
    accuracy = correct_weight / sum(sum(leaf.weights) for leaf in leaves)
    return f"{format_count(row_count, 'row')}, {format_accuracy(accuracy)} correct"
