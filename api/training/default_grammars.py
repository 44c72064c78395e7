"""Generates the default grammars of `fit`, as commented `.gpg` text for the user to edit."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from itertools import chain, groupby
from operator import itemgetter

import numpy as np

from gramgp.binding.columns import widen_integer
from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.expressions import Literal, format_label
from gramgp.dsl.ast.unit import FREE_UNIT, Unit
from gramgp.dsl.printing.expression_printer import print_expression, print_name, print_unit
from gramgp.dsl.printing.problem_printer import print_function, print_list_statements
from gramgp.dsl.types import Type
from gramgp.runtime.data.column import Column
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.scorecard.candidates import MAX_UNION_LEVELS
from gramgp.runtime.scorecard.learner import DEFAULT_TEST_COUNT
from gramgp.support.errors import GramgpError
from gramgp.training.law_grammar import FormulaProduction, FormulaRules, load_law_pieces
from gramgp.training.level_selection import MAX_LEVELS, select_levels
from gramgp.training.operator_selection import DEFAULT_SELECTION, OperatorSelection, get_operator_arities

MAX_OFFSET_RATIO = 1000  # a column farther from 0 than this many times its range is shifted to a new origin
_LINE_WIDTH = 100

_RULE_TEMPLATE = """
# split() tests one column against a value that it holds, and label() is a class of the target.
# Add tests of your own, such as `a < b` or `a / b <= const(0, 5)`. <2> makes a choice twice as likely.
{Tree} -> if({Test}, {Tree}, {Tree}) | <2> label()
{Test} -> <8> split() | {Test} and {Test} | {Test} or {Test}{missing}{oblique}

# Rules without a training error may still be too large, so the search does not stop at them.
set stop_at = none
"""
_OBLIQUE_TEMPLATE = """

# A test on two columns; delete these lines to do without. <0> only lets `a + -2 * b` be simplified.
{Test} -> <3> {Number} + const() * {Number} <= const() | <0> {Number} - const() * {Number} <= const()
{Number} -> {numbers}"""
_SCORECARD_TEMPLATE = """
# Each test that is true adds its points, and the total gives the probability.
# The points are as small as the fit allows. With integer(0, 10), none is negative or above 10.
{Points} -> if({Test}, integer(-100, 100), 0)

# split() tests one column against a value that it holds, as `<=` or `==`.
# Remove what you do not want, and add tests of your own, such as `a < b` or `a / b <= const(0, 5)`.
{Test} -> {tests}

# The most tests. There are fewer if cross-validation does not support them all.
set pool = boosting, experts = {test_count}
"""
_FORMULA_TEMPLATE = """
# A sum of weighted terms. const() is fitted to the data, and <2> makes a choice twice as likely.
# Remove what cannot be true of your data, and add what you know.{units}
{productions}
{Input} -> {inputs}

# The search never generates these. They let a result be simplified, as to `a - b` from `a + -1.0 * b`.
{simplified_forms}
"""
_PIECES_TEMPLATE = """
# Pieces that were learnt from textbook laws. They add no formulas, but the search tries them early and
# prefers a law that they describe briefly. Delete the lines of this paragraph for the plain grammar.
{definitions}
"""
_UNITS_COMMENT = """
# Formulas are in SI. [?] gives a constant whatever unit fits; without it, a constant is dimensionless."""
_NO_UNITS: Mapping[str, Unit] = frozendict()
_RULE_NAMES = ("Formula", "Sum", "Term", "Input")

# By rule. A production of weight 0 is only a form to which a result may be simplified. An operator that is
# selected and has no usable production here gets a plain one, such as `abs(Term)`.
FORMULA_PRODUCTIONS = {
    "Formula": (FormulaProduction("{Sum}", 1, ""), FormulaProduction("const()", 1, "")),
    "Sum": (
        FormulaProduction("{Sum} + const() * {Term}", 3, "+ *"),
        FormulaProduction("const() * {Term}", 1, "*"),
        FormulaProduction("const()", 1, ""),
        FormulaProduction("{Sum} * {Term}", 1, "*"),
        FormulaProduction("{Sum} / {Term}", 1, "/"),
        FormulaProduction("{Term}", 0.1, ""),
        FormulaProduction("-{Term}", 0, ""),
    ),
    "Term": (
        FormulaProduction("{Input}", 10, ""),
        FormulaProduction("{Term} * {Term}", 4, "*"),
        FormulaProduction("{Term} / {Term}", 3, "/"),
        FormulaProduction("{Sum}", 1, ""),
        FormulaProduction("{Term} + const()", 2, "+"),
        FormulaProduction("{Term} + const() * {Term}", 2, "+ *"),
        FormulaProduction("{Term} + {Term}", 0.5, "+"),
        FormulaProduction("{Term} - {Term}", 0.5, "-"),
        FormulaProduction("{Term} ** 2", 1, "**"),
        FormulaProduction("{Term} ** 3", 0.3, "**"),
        FormulaProduction("{Term} ** 4", 0.1, "**"),
        FormulaProduction("{Term} ** const()", 1, "**"),
        FormulaProduction("sqrt({Term})", 1, "sqrt"),
        FormulaProduction("log({Term})", 1, "log"),
        FormulaProduction("exp(const() * {Term})", 1, "exp *"),
        FormulaProduction("tanh(const() * {Term})", 1, "tanh *"),
        FormulaProduction("exp({Term})", 0.1, "exp"),
        FormulaProduction("tanh({Term})", 0.1, "tanh"),
        FormulaProduction("sin({Term})", 0.3, "sin"),
        FormulaProduction("cos({Term})", 0.3, "cos"),
        FormulaProduction("sin(const() * {Term})", 0.5, "sin *"),
        FormulaProduction("cos(const() * {Term})", 0.5, "cos *"),
        FormulaProduction("asin({Term})", 0.1, "asin"),
        # These operators are not in `DEFAULT_OPERATORS`.
        *(
            FormulaProduction(f"{name}({argument})", weight, f"{name} {operators}")
            for name in ("tan", "acos", "atan", "sinh", "cosh", "erf", "sigmoid")
            for argument, weight, operators in (("const() * {Term}", 1, "*"), ("{Term}", 0.5, ""))
        ),
        FormulaProduction("min({Term}, {Term})", 1, "min"),
        FormulaProduction("min({Term}, const())", 1, "min"),
        FormulaProduction("max({Term}, {Term})", 1, "max"),
        FormulaProduction("max({Term}, const())", 1, "max"),
        FormulaProduction("if({Term} <= {Term}, {Term}, {Term})", 1, "if"),
        FormulaProduction("if({Input} <= const(), {Term}, {Term})", 1, "if"),
    ),
}


def build_rule_grammar(columns: Mapping[str, Column], target: str, weight: str | None) -> str:
    """Return a grammar of classification rules on `columns`. `target` and `weight` are column names."""
    incomplete = [name for name, column in columns.items() if np.isnan(column.values).any()]
    missing = "".join(f"\n    | <0.2> missing({print_name(name)})" for name in incomplete)
    names = choose_rule_names(("Tree", "Test", "Number"), [*columns, target, weight])
    numbers = format_complete_numbers(columns)
    oblique = _OBLIQUE_TEMPLATE.format(**names, numbers=numbers) if numbers else ""
    rules = _RULE_TEMPLATE.format(**names, missing=missing, oblique=oblique)
    return format_declarations(columns, target, Type.CATEGORY, weight) + rules


def format_complete_numbers(columns: Mapping[str, Column]) -> str:
    """Return the alternatives for a numeric column without missing values, or "" unless there are several."""
    numeric = [name for name, column in columns.items() if column.type.is_assignable_to(Type.REAL)]
    complete = [print_name(name) for name in numeric if not np.isnan(columns[name].values).any()]
    if len(complete) < 2:
        return ""
    return "column(real)" if len(complete) == len(numeric) else join_alternatives(complete)


def build_scorecard_grammar(columns: Mapping[str, Column], target: str, weight: str | None) -> str:
    """Return a grammar of scorecards on `columns`. `target` and `weight` are column names."""
    tests = ["split()"]
    if any(column.type.is_assignable_to(Type.REAL) for column in columns.values()):
        tests.append("column(real) > const()")
    for name, column in columns.items():
        tests += [f"{print_name(name)} == false"] * (column.type is Type.BOOL)
        tests += [f"missing({print_name(name)})"] * bool(np.isnan(column.values).any())
    if any(len(column.labels) > 2 for column in columns.values()):
        tests += (" or ".join(["split()"] * count) for count in range(2, MAX_UNION_LEVELS + 1))
        tests[1 - MAX_UNION_LEVELS] += "  # `or` only joins levels of one category"
    rules = _SCORECARD_TEMPLATE.format(
        **choose_rule_names(("Points", "Test"), [*columns, target, weight]),
        tests="\n    | ".join(tests),
        test_count=DEFAULT_TEST_COUNT,
    )
    return format_declarations(columns, target, Type.CATEGORY, weight) + rules


def build_formula_grammar(
    train: Dataset,
    target: str,
    weight: str | None,
    operators: OperatorSelection = DEFAULT_SELECTION,
    units: Mapping[str, Unit] = _NO_UNITS,
) -> str:
    """Return a grammar of regression formulas for `train`. `target` and `weight` are column names.

    It has the learnt pieces unless there are `units`, with which a piece's numbers would need dimensions.
    """
    rules = format_formula_rules(train, [target, weight], operators, units=units)
    names = choose_rule_names(_RULE_NAMES, [*train.inputs, target, weight])
    pieces = "" if units else _format_pieces(operators.allowed, names)
    return format_declarations(train.inputs, target, Type.REAL, weight, units) + rules + pieces


def build_plain_grammar() -> str:
    """Return the formula grammar of the default operators without pieces, for the columns of any table."""
    names = choose_rule_names(_RULE_NAMES, [])
    rules = _fill_formula_template(_select_productions(DEFAULT_SELECTION.allowed), names, ["column(real)"])
    return f"target output: real\n{rules}"


def format_formula_rules(
    train: Dataset,
    reserved: list[str | None],
    operators: OperatorSelection,
    guards_booleans: bool = False,
    units: Mapping[str, Unit] = _NO_UNITS,
) -> str:
    """Return the rules of formulas, with the medians and levels of `train`, and no name of `reserved`.

    With `guards_booleans`, a missing Boolean counts as false even in a column that is complete in `train`.
    Raises GramgpError if a column cannot be read without one of the excluded `operators`.
    """
    levels, inputs, productions = select_levels(train), [], _select_productions(operators.allowed)
    for name, column in train.inputs.items():
        inputs += _format_input_productions(
            print_name(name),
            column,
            levels.get(name, ()),
            train.weights,
            operators,
            guards_booleans,
            units.get(name),
        )
    if units:
        productions = {
            rule: [*_free_constants(item) for item in items] for rule, items in productions.items()
        }
    names = choose_rule_names(_RULE_NAMES, [*train.inputs, *reserved])
    return _fill_formula_template(productions, names, inputs, bool(units))


def _fill_formula_template(
    productions: FormulaRules, names: Mapping[str, str], inputs: Sequence[str], has_units: bool = False
) -> str:
    return _FORMULA_TEMPLATE.format(
        **names,
        units=_UNITS_COMMENT * has_units,
        productions=_format_rules(productions, names, is_generated=True),
        inputs=join_alternatives(inputs),
        simplified_forms=_format_rules(productions, names, is_generated=False),
    )


def _format_pieces(operators: frozenset[str], names: Mapping[str, str]) -> str:
    """Return the learnt pieces that use only `operators`, with their functions, or "" if there is none."""
    pieces = _filter_productions(load_law_pieces(), operators)
    if not (rules := _format_rules(pieces, names, is_generated=True, prefix="derived ")):
        return ""
    functions = dict.fromkeys(function for piece in chain(*pieces.values()) for function in piece.functions)
    return _PIECES_TEMPLATE.format(definitions="\n".join([*map(print_function, functions), rules]))


def has_data_statistics(columns: Mapping[str, Column]) -> bool:
    """Return whether the formula grammar for `columns` holds a median, or levels chosen by the target."""
    return any(
        len(column.labels) > MAX_LEVELS if column.labels else np.isnan(column.values).any()
        for column in columns.values()
    )


def _filter_productions(rules: FormulaRules, operators: frozenset[str]) -> dict[str, list[FormulaProduction]]:
    """Return, by rule, the productions of `rules` that use only `operators`."""
    return {
        rule: [production for production in productions if operators.issuperset(production.operators.split())]
        for rule, productions in rules.items()
    }


def _select_productions(operators: frozenset[str]) -> dict[str, list[FormulaProduction]]:
    """Return, by rule, the productions that use only `operators`, with at least one for each of them."""
    rules = _filter_productions(FORMULA_PRODUCTIONS, operators)
    generated = [production for production in chain(*rules.values()) if production.weight]
    unused = operators.difference(*(production.operators.split() for production in generated))
    for name in sorted(unused):
        operands = ["{Term}"] * get_operator_arities()[name]
        text = f"{name}({', '.join(operands)})" if name.isidentifier() else f" {name} ".join(operands)
        rules["Term"].append(FormulaProduction(text, 1, name))
    if "*" not in operators:  # a sum has no weighted terms then
        rules["Formula"].append(FormulaProduction("{Term}", 8, ""))
    return rules


def _free_constants(production: FormulaProduction) -> list[FormulaProduction]:
    """Return the productions that replace `production` in a grammar with units.

    Every constant but an exponent may have a dimension, and one may cancel that of a logarithm's argument.
    """
    texts = [production.text, *["log(const() * {Term})"] * (production.text == "log({Term})")]
    pattern, replacement = r"(?<!\*\* )const\(\)", f"const(){print_unit(FREE_UNIT)}"
    return [production._replace(text=re.sub(pattern, replacement, text)) for text in texts]


def _format_rules(rules: FormulaRules, names: Mapping[str, str], is_generated: bool, prefix: str = "") -> str:
    """Return the text of the productions of positive weight if `is_generated`, or else of weight 0."""
    lines: list[str] = []
    for rule, productions in rules.items():
        selected = [production for production in productions if (production.weight > 0) == is_generated]
        for index, production in enumerate(selected):
            text = f"<{production.weight:g}> " * (production.weight != 1) + production.text.format(**names)
            if index == 0:
                lines.append(f"{prefix}{names[rule]} -> {text}")
            elif len(line := f"{lines[-1]} | {text}") <= _LINE_WIDTH:
                lines[-1] = line
            else:
                lines.append(f"    | {text}")
    return "\n".join(lines)


def join_alternatives(alternatives: Sequence[str]) -> str:
    """Return `alternatives` as the right side of a rule: on one line if they fit, or else on one each."""
    line = " | ".join(alternatives)
    return line if len(line) < 87 else "\n    | ".join(alternatives)


def _format_input_productions(
    name: str,
    column: Column,
    levels: Sequence[int],
    weights: Array | None,
    operators: OperatorSelection,
    guards_booleans: bool,
    unit: Unit | None,
) -> list[str]:
    """Return the productions that read `column` as a number. A category has one per code in `levels`."""
    is_present = ~np.isnan(column.values)
    present = column.values[is_present]
    reader = "if" if column.type in (Type.BOOL, Type.CATEGORY) else None if is_present.all() else "fill"
    if reader in operators.excluded:
        raise GramgpError(
            f"the column {name} needs `{reader}`, which is excluded; allow it, or ignore the column"
        )
    if column.type is Type.BOOL:
        return [f"if({name}{' == true' * (guards_booleans or not is_present.all())}, 1.0, 0.0)"]
    if column.type is Type.CATEGORY:
        labels = (print_expression(Literal(format_label(column.labels[code]))) for code in levels)
        return [f"<{2 / len(levels):.2g}> if({name} == {label}, 1.0, 0.0)" for label in labels]
    if not is_present.all():
        present_weights = None if weights is None else weights[is_present]
        median = np.quantile(present, 0.5, method="inverted_cdf", weights=present_weights)
        name = f"fill({name}, {float(median)!r}{print_unit(unit)})"
    origin = _choose_origin(float(present.min()), float(present.max()))
    shifts = [
        (symbol, offset) for symbol, offset in (("-", origin), ("+", -origin)) if symbol in operators.allowed
    ]
    if unit and unit.offset:  # a number in such a unit cannot be negated
        shifts = [shift for shift in shifts if shift[0] == "-"]
    if not (origin and shifts):
        return [name]
    symbol, offset = max(shifts, key=itemgetter(1))  # the positive offset, if its operator is allowed
    return [f"{name} {symbol} {offset!r}{print_unit(unit)}"]


def _choose_origin(low: float, high: float) -> float:
    """Return a round offset to subtract from values in [low, high] if they are far from 0; otherwise 0."""
    if not 0 < (high - low) * MAX_OFFSET_RATIO < abs(low):
        return 0.0
    exponent = math.ceil(math.log10(2 * (high - low)))
    return float(f"{math.floor(Decimal(repr(low)).scaleb(-exponent))}e{exponent}")


def format_declarations(
    columns: Mapping[str, Column],
    target: str,
    output: Type,
    weight: str | None,
    units: Mapping[str, Unit] = _NO_UNITS,
) -> str:
    """Return the `input`, `target` and `weight` statements, for a target of the type `output`."""
    lines: list[str] = []
    for (input_type, unit), names in groupby(
        columns, lambda name: (widen_integer(columns[name].type), units.get(name))
    ):
        lines += print_list_statements("input ", map(print_name, names), f": {input_type}{print_unit(unit)}")
    lines.append(f"target {print_name(target)}: {output}{print_unit(units.get(target))}")
    return "\n".join([*lines, *([f"weight {print_name(weight)}"] if weight else []), ""])


def choose_rule_names(names: Iterable[str], reserved: list[str | None]) -> dict[str, str]:
    """Map each of `names` to itself, with underscores appended until it is not in `reserved`."""
    unique_names = {name: name for name in names}
    for name in unique_names:
        while unique_names[name] in reserved:
            unique_names[name] += "_"
    return unique_names
