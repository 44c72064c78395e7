"""Generates the grammar of `fit --model ensemble`, which has smooth and piecewise experts."""

import numpy as np

from gramgp.dsl.printing.expression_printer import print_name
from gramgp.dsl.types import Type
from gramgp.runtime.data.dataset import Dataset
from gramgp.training import default_grammars
from gramgp.training.operator_selection import OperatorSelection

MAX_LOG_ODDS_SIZE = 30  # a larger formula of log-odds is harder to read and adds no accuracy to the ensemble

_TEMPLATE = """
# The model is a sum of experts, each fitted to what the others get wrong.{scale}
# Remove an alternative to do without that kind of expert.
set pool = boosting, experts = auto{size_limit}
{Expert} -> {experts}
{formula_rules}
# A piecewise expert. With `>`, a row that lacks the value can go to either side.
{Tree} -> if({Test}, {Tree}, {Tree}) | const()
{Test} -> {tests}
"""
_PAIR_TEMPLATE = """{Pair} -> {Number} + const() * {Number}
{Number} -> {numbers}
"""
_RIDGE_TEMPLATE = """
# A smooth step along a weighted sum of the inputs.
{Ridge} -> tanh({Linear})
{Linear} -> {Linear} + const() * {Basis} | const()
{Basis} -> {bases}
"""
_BASES = {"log": "log({Basis} + const())", "abs": "abs({Basis} + const())", "**": "({Basis} + const()) ** 2"}
_RULE_NAMES = ("Expert", "Tree", "Test", "Pair", "Number", "Ridge", "Linear", "Basis", "Formula", "Input")


def build_ensemble_grammar(
    train: Dataset, target: str, weight: str | None, operators: OperatorSelection
) -> str:
    """Return a grammar of boosted experts for `train`, whose target is a number or a category.

    `operators` selects those of the formulas. The other smooth experts avoid those that it excludes.
    """
    columns, tests = train.inputs, ["split()"]
    names = default_grammars.choose_rule_names(_RULE_NAMES, [*columns, target, weight])
    if any(column.type.is_assignable_to(Type.REAL) for column in columns.values()):
        tests.append("column(real) > const()")
    if numbers := default_grammars.format_complete_numbers(columns):
        tests += (f"{names['Pair']} {operator} const()" for operator in ("<=", ">"))
    tests += (f"missing({print_name(name)})" for name in columns if np.isnan(columns[name].values).any())
    has_ridges = operators.excluded.isdisjoint(("tanh", "+", "*"))
    bases = ["{Input}", *(text for operator, text in _BASES.items() if operator not in operators.excluded)]
    template = _TEMPLATE + _PAIR_TEMPLATE * bool(numbers) + _RIDGE_TEMPLATE * has_ridges
    rules = template.format(
        **names,
        scale=" The sum is a class's log-odds." * bool(train.class_count),
        size_limit=f", max_size = {MAX_LOG_ODDS_SIZE}" * bool(train.class_count),
        experts=" | ".join(names[name] for name in ("Formula", "Tree", "Ridge")[: 2 + has_ridges]),
        formula_rules=default_grammars.format_formula_rules(
            train, [target, weight], operators, guards_booleans=True
        ),
        tests=default_grammars.join_alternatives(tests),
        numbers=numbers,
        bases=" | ".join(bases).format(**names),
    )
    return default_grammars.format_declarations(columns, target, train.target.type, weight) + rules
