"""Reads the pieces that `gramgp learn` found in the corpus of laws, for the formula grammar of `fit`."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from gramgp import grammars
from gramgp.dsl.analysis.call_inlining import inline_calls
from gramgp.dsl.analysis.let_expansion import expand_lets
from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.problem import Function, Problem, Production
from gramgp.dsl.frontend import read_problem_file
from gramgp.dsl.operators import OPERATORS
from gramgp.dsl.printing.expression_printer import print_expression
from gramgp.support.rounding import round_to_digits

LAWS_DIRECTORY = Path(grammars.__file__).with_name("laws")
CORPUS_PATH, LEARNT_PATH = LAWS_DIRECTORY / "corpus.txt", LAWS_DIRECTORY / "learnt.gpg"
WEIGHT_FACTOR = 0.4  # of the pieces, as most tables are no textbook laws


class FormulaProduction(NamedTuple):
    """A production of the formula grammar, in whose `text` each rule's name is between braces."""

    text: str
    weight: float
    operators: str  # the spellings that it needs, between spaces
    functions: tuple[Function, ...] = ()  # the learnt ones that it calls


type FormulaRules = Mapping[str, Sequence[FormulaProduction]]


@cache
def load_law_pieces() -> FormulaRules:
    """Return the `derived` productions of `LEARNT_PATH`, by rule."""
    problem = read_problem_file(LEARNT_PATH)
    return {
        rule.name: [_convert_piece(item, problem) for item in rule.productions if item.is_derived]
        for rule in problem.rules
    }


def _convert_piece(production: Production, problem: Problem) -> FormulaProduction:
    body = expand_lets(production.body, problem)  # the name of a `let` could be that of a column
    functions = {function.name: function for function in problem.functions}
    rule_names = "|".join(rule.name for rule in problem.rules)
    nodes = ast.walk(inline_calls(body, functions))
    return FormulaProduction(
        re.sub(rf"\b({rule_names})\b", r"{\1}", print_expression(body)),
        round_to_digits(WEIGHT_FACTOR * production.weight, 2),
        " ".join(OPERATORS[node.operator].spelling for node in nodes if isinstance(node, ast.OperatorCall)),
        tuple(functions[node.function] for node in ast.walk(body) if isinstance(node, ast.Call)),
    )
