"""The SQL that is valid in both DuckDB and SQLite, which every dialect adapts.

A missing value is NULL. Three other representations are normalized only where the difference matters:
DuckDB's NaN and empty text, which are missing, and the NULL result of a comparison, which is false.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from string import Template
from typing import ClassVar

import numpy as np
from attrs import evolve

from gramgp.dsl.analysis.reachability import collect_leaves, restrict_to_expressions
from gramgp.dsl.ast.expressions import Literal, OperatorCall, ParamValue, format_label
from gramgp.dsl.ast.problem import Variable
from gramgp.dsl.printing.expression_printer import escape_string
from gramgp.dsl.types import Type
from gramgp.exports.label_mapping import OutputLabel
from gramgp.exports.operator_syntax import AND, ATOM, COMPARISON, OR, PRODUCT, SIGN, SUM, Fragment, Syntax
from gramgp.exports.options import ExportOptions
from gramgp.exports.targets.sql.level_lookup import LevelLookup
from gramgp.exports.targets.sql.scoped_emitter import SEARCHED_CASE, ScopedEmitter, is_searched_case
from gramgp.exports.targets.sql.translation import quote_text, reject_nul
from gramgp.exports.unit_comments import describe_column_units
from gramgp.exports.value_range import ValueRange
from gramgp.runtime.boosting.additive_model import AdditiveModel
from gramgp.runtime.boosting.scorecard import Scorecard
from gramgp.runtime.ensemble.predictor import Predictor
from gramgp.support.errors import GramgpError
from gramgp.tables.value_parsing import BOOLEAN_PAIRS, MAX_EXACT_INTEGER, canonicalize_label, parse_number

_MIN_SWAPPED_DEPTH = 4  # a shallower branch of an `if` stays in the model's order
_NORMALIZING_OPERATORS = frozenset({"min", "max", "fill"})
_REAL_BOOLEAN_PAIRS = ("0.0", "1.0"), ("-1.0", "1.0")  # Booleans that are stored as floats
_SYNTAX_WITH_LITERAL = {  # for a second operand that is a literal other than zero or empty text
    "divide": Syntax("$a / $b", PRODUCT, (PRODUCT, SIGN)),
    "power": Syntax("POWER($a, $b)"),
    "equal": Syntax("$a = $b", COMPARISON, (SUM, SUM)),
}


class SqlEmitter(ScopedEmitter):
    """Emits SQL for engines with IEEE arithmetic. A subclass replaces the class variables for its dialect."""

    TARGET, INT_RANGE_CHECK = "sql", Syntax("CASE WHEN ABS($a) < 9007199254740992e0 THEN $a + 0e0 END")
    PI = "PI()"
    NEVER_MISSING_SYNTAX: ClassVar = {
        "or": Syntax("$a OR $b", OR, (OR, AND)),
        "and": Syntax("$a AND $b", AND, (AND, AND + 1)),
        "not": Syntax("$a IS NOT TRUE", COMPARISON, (ATOM,)),
        "if": SEARCHED_CASE,
    }
    DIALECT: ClassVar = "sqlite"  # SQLGlot's name
    # SQLite casts non-numeric text to 0, although such text compares as unequal to 0.
    NUMBER_INPUT: ClassVar = "NULLIF(CAST($a AS DOUBLE), CASE WHEN $a <> CAST(0 AS DOUBLE) THEN 0 END)"
    TEXT_INPUT: ClassVar = "CAST($a AS TEXT)"
    TEXT_EQUALITY: ClassVar = "{} = {}"  # must distinguish case and trailing spaces
    BOOLEAN_VALUES: ClassVar = "FALSE", "TRUE"
    COMPUTES_NAN: ClassVar = True  # whether a number may be NaN instead of NULL
    NAN_TEXT: ClassVar[str | None] = "nan"  # the result of `TEXT_INPUT` for NaN, if a column can hold that

    def __init__(self, ensemble: Predictor, options: ExportOptions) -> None:
        """Raise `GramgpError` if two input names differ only in the case of ASCII letters."""
        names: dict[bytes, str] = {}
        for name in (variable.name for variable in ensemble.inputs):
            if (other := names.setdefault(name.encode().lower(), name)) != name:
                raise GramgpError(f"the columns `{other}` and `{name}` have the same name in SQL; rename one")
        super().__init__(ensemble, options, {name.lower() for name in names.values()})
        programs = (program.expression for program in ensemble.distinct_programs)
        leaves = collect_leaves(restrict_to_expressions(ensemble.problem, programs))
        self._categories = {x.value for x in leaves if isinstance(x, Literal) and isinstance(x.value, str)}
        self._categories |= {*x.levels for x in leaves if isinstance(x, ParamValue)}
        self._spelling_counts = Counter(map(canonicalize_label, self._categories))
        self._lookups: dict[ParamValue, Fragment] = {}
        self._is_single_program = not isinstance(ensemble, AdditiveModel) and len(ensemble.experts) == 1
        self._inputs: dict[str, Fragment] = {}  # by column name

    def emit_model(self) -> str:
        """Return a comment on the dialect and units, then the prediction or a column per class."""
        units = "".join(f"\n   {line}" for line in describe_column_units(self.ensemble, _quote_in_comment))
        header = f"/* dialect: {self.options.dialect or 'sqlite, duckdb'}{units} */\n"
        if self.options.probabilities:
            names = [self.quote_name(f"p_{format_label(label)}") for label in self.ensemble.labels]
            return f"{header}{self.format_select_list(names, self.emit_probabilities())}\n"
        return f"{header}{self.close_scope(self.normalize_null(self.emit_prediction())).text}\n"

    def format_select_list(self, names: Sequence[str], values: Sequence[Fragment]) -> str:
        """Return a column for each of `values`. Columns cannot share variables, so each has its own scope."""
        pairs = zip(names, map(self.close_scope, values), strict=True)
        return ",\n".join(f"{value.text} AS {name}" for name, value in pairs)

    def translate_template(self, template: str) -> str:
        """Return the standard SQL `template` in the dialect."""
        return template

    def quote_name(self, name: str) -> str:
        """Return `name` as an identifier. Unlike `"`, backticks never denote a string in SQLite."""
        return f"`{reject_nul(name).replace('`', '``')}`"

    def format_text(self, text: str) -> str:
        return quote_text(text, self.DIALECT)

    def format_number(self, value: float) -> str:
        """Return a literal of type DOUBLE, for which most engines require an exponent."""
        text = repr(value).removesuffix(".0")
        return text.replace("inf", "9e999") if math.isinf(value) else text if "e" in text else f"{text}e0"

    def format_literal(self, value: bool | float | str) -> str:
        if isinstance(value, bool):
            return self.BOOLEAN_VALUES[value]
        return self.format_text(value) if isinstance(value, str) else self.format_number(value)

    def format_variable(self, variable: Variable) -> str:
        """Return the column cast to a number or to text."""
        if variable.type.is_assignable_to(Type.REAL):
            template = self.NUMBER_INPUT
        else:
            is_padded = any(category != category.strip() for category in self._categories)
            template = self.TEXT_INPUT if is_padded else f"TRIM({self.TEXT_INPUT})"
        return Template(template).substitute(a=self.quote_name(variable.name))

    def emit_label(self, label: OutputLabel) -> Fragment:
        if label.value is None:
            return Fragment("NULL", label.type, leaf=label)
        if type(label.value) is not int:
            return super().emit_label(label)
        return Fragment(
            str(label.value), label.type, leaf=label, value_range=ValueRange.from_constant(label.value)
        )

    def emit_input(self, variable: Variable) -> Fragment:
        """Return the value of a column, which is a variable if it is a Boolean or if many experts read it."""
        if variable.name not in self._inputs:
            value = evolve(super().emit_input(variable), depth=1)
            if variable.type is Type.BOOL:
                value = self.assign_variable(self._parse_boolean(value.text), "input")
            elif not (self._is_single_program or isinstance(self.ensemble, Scorecard)):
                value = self.assign_variable(self.normalize_null(value), "input")
            self._inputs[variable.name] = value
        return self._inputs[variable.name]

    def emit_param(self, value: ParamValue) -> Fragment:
        """Return the value of a shared `param`, or a variable with its value for the row's level."""
        if not value.levels:
            return self.emit_literal(value.value)
        if value not in self._lookups:
            column, entries = self.list_levels(value)
            column = self.assign_variable(column, "level")
            lookup = LevelLookup(self, column, partial(self._test_character, column))
            self._lookups[value] = self.assign_variable(lookup.emit_lookup(entries), "param")
        return self._lookups[value]

    def _test_character(self, text: Fragment, index: int, character: str) -> Fragment:
        """Return whether `text` has `character` at `index`, which counts from 0."""
        test = self.TEXT_EQUALITY.format(self.translate_template(f"SUBSTR($a, {index + 1}, 1)"), "$b")
        operands = text, self.emit_literal(character)
        return evolve(self.apply_syntax(Syntax(test, COMPARISON), operands, Type.BOOL), never_missing=True)

    def share_value(self, value: Fragment) -> Fragment:
        """Assign `value` to a variable, normalized once instead of in each comparison that reads it."""
        return super().share_value(value if value.type is Type.BOOL else self.normalize_null(value))

    def emit_scores(self, model: AdditiveModel) -> list[Fragment]:
        scores = [self._emit_scorecard(model)] if isinstance(model, Scorecard) else super().emit_scores(model)
        return [evolve(score, is_normalized=True) for score in scores]

    def emit_softmax(self, scores: Sequence[Fragment]) -> list[Fragment]:
        if len(scores) > 1:
            return super().emit_softmax(scores)
        return [self.emit_op("sigmoid", logit) for logit in (self.emit_op("negate", *scores), *scores)]

    def emit_op(self, operator: str, *operands: Fragment) -> Fragment:
        if operator == "unequal":
            return self.emit_op("not", self.emit_op("equal", *operands))
        if operator == "equal" and isinstance(operands[0].leaf, Literal):
            operands = operands[::-1]
        if operator == "if":
            test, first, second = operands
            if first.type is Type.BOOL and not all(x.never_missing for x in operands):
                first, second = self.normalize_null(first), self.normalize_null(second)
            # A last branch does not nest, so a tree's depth becomes logarithmic in its number of leaves.
            is_first_deeper = first.depth >= max(_MIN_SWAPPED_DEPTH, second.depth + 1)
            if is_first_deeper and test.never_missing and is_searched_case(first):
                test, first, second = self.emit_op("not", test), second, first
            operands = test, first, second
        result = super().emit_op(operator, *operands)
        has_normalized_branches = operator == "if" and all(map(_is_normalized, operands[1:]))
        is_normalized = has_normalized_branches or operator in _NORMALIZING_OPERATORS
        return evolve(result, is_normalized=True) if is_normalized else result

    def select_syntax(self, operator: str, operands: Sequence[Fragment]) -> Syntax:
        if operator == "equal" and operands[0].type is Type.CATEGORY:
            return self._select_category_syntax(operands[1])
        if operator in _SYNTAX_WITH_LITERAL and isinstance(last := operands[-1].leaf, Literal) and last.value:
            return _SYNTAX_WITH_LITERAL[operator]
        return super().select_syntax(operator, operands)

    def normalize_null(self, value: Fragment) -> Fragment:
        if _is_normalized(value):
            return value
        if value.type is Type.CATEGORY:  # a category that is stored as a float may be NaN
            text = f"NULLIF({value.text}, '')"
            if self.NAN_TEXT and self.NAN_TEXT not in self._categories:
                text = f"NULLIF({text}, '{self.NAN_TEXT}')"
        elif value.type is Type.BOOL and value.never_missing:
            text = f"COALESCE({value.text}, FALSE)"
        elif value.type is not Type.BOOL and self.COMPUTES_NAN:
            text = f"NULLIF({value.text}, 'NaN')"
        else:
            return value
        return evolve(value, text=text, precedence=ATOM, depth=value.depth + 1, is_normalized=True)

    def _emit_scorecard(self, scorecard: Scorecard) -> Fragment:
        """Return the score of `scorecard`, with its points as integer literals."""
        [score], terms = scorecard.build_score_expressions(), []
        for term, points in zip(score.terms, scorecard.points, strict=True):
            assert isinstance(term, OperatorCall)
            branches = OutputLabel(points, Type.REAL), OutputLabel(0, Type.REAL)
            terms.append(self.emit(OperatorCall("if", (term.arguments[0], *branches))))
        return self.emit_score(score, terms)

    def _parse_boolean(self, text: str) -> Fragment:
        """Return the Boolean that the expression `text` spells, which is missing for any other word."""
        branches = (
            f"WHEN LOWER({text}) IN ({self._format_list(spellings)}) THEN {value}"
            for value, *spellings in zip(
                self.BOOLEAN_VALUES, *BOOLEAN_PAIRS, *_REAL_BOOLEAN_PAIRS, strict=True
            )
        )
        return Fragment(f"CASE {' '.join(branches)} END", Type.BOOL)

    def _select_category_syntax(self, right: Fragment) -> Syntax:
        """Return the syntax of `category == right`, for categories of any storage type."""
        if not isinstance(right.leaf, Literal):
            a, b = (self.translate_template(f"{operand} || '.0'") for operand in ("$a", "$b"))
            pairs = ("$A", "$B"), (a, "$b"), ("$a", b)
            return Syntax(" OR ".join(self.TEXT_EQUALITY.format(*pair) for pair in pairs), OR, (SUM, SUM))
        if test := self._build_spelling_test(label := str(right.leaf.value)):
            return Syntax(test, OR, (SUM, SUM))
        return Syntax(self.TEXT_EQUALITY.format("$a" if label else "$A", "$b"), COMPARISON, (SUM, SUM))

    def _build_spelling_test(self, label: str) -> str | None:
        """Return a template that compares `$a` with each spelling of the number or Boolean `label`.

        Return None if comparing the texts is sufficient, or is the only way to distinguish two categories.
        """
        canonical = canonicalize_label(label)
        is_boolean, value = canonical in BOOLEAN_PAIRS[0], parse_number(label)
        if not (is_boolean or abs(value) < MAX_EXACT_INTEGER):
            return None
        if self._spelling_counts[canonical] > (label in self._categories):
            return None
        if is_boolean:  # SQLite and MySQL store a Boolean as 0 or 1
            return f"LOWER($a) IN ('{canonical}', '{BOOLEAN_PAIRS[0].index(canonical)}')"
        positional = np.format_float_positional(value)  # an integer ends in a decimal point
        scientific = [repr(value), np.format_float_scientific(value, trim="0")] if "e" in repr(value) else []
        spellings = self._format_list([label, positional.removesuffix("."), *scientific])
        return f"$a IN ({spellings}) OR {self.translate_template("RTRIM($a, '0')")} = '{positional}'"

    def _format_list(self, texts: Sequence[str]) -> str:
        """Return the distinct `texts` as a comma-separated list of string literals."""
        return ", ".join(map(self.format_text, dict.fromkeys(texts)))


def _quote_in_comment(text: str) -> str:
    """Return `text` in quotes, escaped so that it neither opens nor closes a comment."""
    return '"' + re.sub(r"\*(?=/)|(?<=/)\*", r"\\x2a", escape_string(text)) + '"'


def _is_normalized(value: Fragment) -> bool:
    """Return whether `value` is known to be NULL exactly if it is missing."""
    return value.is_normalized or isinstance(value.leaf, Literal | OutputLabel)
