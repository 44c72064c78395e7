"""What each SQL dialect changes: its casts, its literals, and the scope that defines variables."""

import sys
from collections.abc import Mapping, Sequence
from itertools import batched
from typing import ClassVar

from attrs import evolve

from gramgp.dsl.types import Type
from gramgp.exports.label_mapping import OutputLabel
from gramgp.exports.operator_syntax import ATOM, COMPARISON, NOT, SUM, Fragment, Syntax
from gramgp.exports.targets.sql.emitter import SqlEmitter
from gramgp.exports.targets.sql.guarded_emitter import GuardedEmitter
from gramgp.exports.targets.sql.guards import GUARDED_TEMPLATES, HYPERBOLIC_TEMPLATES
from gramgp.exports.targets.sql.scoped_emitter import Stage, combine_fragments, format_columns
from gramgp.exports.targets.sql.translation import quote_name

_LARGEST_DOUBLE = repr(sys.float_info.max)


class SqliteEmitter(SqlEmitter):
    """SQLite, which converts every NaN to NULL."""

    COMPUTES_NAN, NAN_TEXT = False, None


class DuckdbEmitter(SqlEmitter):
    """DuckDB, whose cast of other text to a number is an error."""

    DIALECT, NUMBER_INPUT = "duckdb", "CAST($a AS DOUBLE)"

    def quote_name(self, name: str) -> str:
        return quote_name(name, self.DIALECT)

    def format_select_list(self, names: Sequence[str], values: Sequence[Fragment]) -> str:
        """Return the columns as the fields of one struct, if they have variables that they can so share."""
        if len(set(map(str.lower, names))) < len(names) or not any(value.references for value in values):
            return super().format_select_list(names, values)
        fields = ",\n  ".join(f"{name} := {value.text}" for name, value in zip(names, values, strict=True))
        struct = combine_fragments(values, f"STRUCT_PACK(\n  {fields})", Type.REAL, ATOM, 0)
        return f"UNNEST([{self.close_scope(struct).text}], recursive := TRUE)"  # a bare subquery is rejected


class PostgresEmitter(GuardedEmitter):
    """PostgreSQL, in which a literal with an exponent is a decimal, and underflow is an error."""

    DIALECT, INFINITY, NAN_TEXT = "postgres", "'Infinity'::float8", "NaN"
    NUMBER_INPUT, REJECTS_UNDERFLOW = "NULLIF($a::float8, 'NaN')", True
    MAX_JIT_LENGTH = 20_000  # characters

    def format_finite_number(self, value: float) -> str:
        return f"{repr(value).removesuffix('.0')}::float8"

    def translate_template(self, template: str) -> str:
        """Return `template` with `LOG10`, since the `LOG` that SQLGlot writes takes only decimals."""
        return super().translate_template(template).replace("LOG(10, ", "LOG10(")

    def format_scope(self, stages: Sequence[Stage], result: Fragment) -> str:
        """Return the scope. A long one, which the JIT would compile for minutes, is made to look cheap.

        The planner spreads its cost over a lazy series, of which `LIMIT` reads one row. It would charge the
        whole cost at startup if the scope did not refer to a column of the query that directly encloses it.
        """
        scope = super().format_scope(stages, result)
        if len(scope) <= self.MAX_JIT_LENGTH:
            return scope
        column = self.allocate_name("one")
        return (
            f"(SELECT result FROM (SELECT {scope.removesuffix(')')} WHERE {column} = 1) AS result,\n"
            "GENERATE_SERIES(1, 1000000000) /* lowers the estimated cost, to prevent JIT compilation */\n"
            f"FROM GENERATE_SERIES(1, 1) AS {column}) AS series LIMIT 1)"
        )


class MysqlEmitter(GuardedEmitter):
    """MySQL and MariaDB. In MariaDB, no table but `JSON_TABLE` can read the enclosing query's row."""

    DIALECT, INFINITY, NAN_TEXT = "mysql", _LARGEST_DOUBLE, None
    TEMPLATES = GUARDED_TEMPLATES | HYPERBOLIC_TEMPLATES
    NUMBER_INPUT = "IF($a REGEXP '^ *[-+]?[.]?[0-9]', CAST($a AS DOUBLE), NULL)"  # other text would be 0
    TEXT_INPUT, TEXT_EQUALITY = "CAST($a AS CHAR)", "{} = CAST({} AS BINARY)"
    MAX_TABLE_COLUMNS = 32  # each column scans the JSON text from its start
    MAX_TABLES_PER_JOIN = 60
    COLUMN_TYPES: ClassVar = {Type.BOOL: "INT", Type.CATEGORY: "TEXT CHARSET utf8mb4 COLLATE utf8mb4_bin"}

    def format_text(self, text: str) -> str:
        """Return a literal, in hexadecimal if it needs a backslash, whose meaning depends on `sql_mode`."""
        literal = super().format_text(text)
        return f"CAST(X'{text.encode().hex()}' AS CHAR)" if "\\" in literal else literal

    def translate_template(self, template: str) -> str:
        """Return `template` with `LOG10`, since the `LOG` that SQLGlot writes is inexact at powers of ten."""
        return super().translate_template(template).replace("LOG(10, ", "LOG10(")

    def format_scope(self, stages: Sequence[Stage], result: Fragment) -> str:
        groups = [*batched(stage.items(), self.MAX_TABLE_COLUMNS, strict=False) for stage in stages]
        tables = [f"{self._format_table(dict(x))} AS stage_{index}" for index, x in enumerate(groups, 1)]
        text = result.text
        for batch in reversed(list(batched(tables, self.MAX_TABLES_PER_JOIN, strict=False))):
            text = f"(SELECT STRAIGHT_JOIN {text}\nFROM {',\n  '.join(batch)})"
        return text

    def _format_table(self, variables: Stage) -> str:
        """Return a table of one row, with a column for each of `variables`."""
        values = ",\n    ".join(value.text for value in variables.values())
        columns = ", ".join(
            f"{name} {self.COLUMN_TYPES.get(value.type, 'DOUBLE')} PATH '$[{index}]'"
            for index, (name, value) in enumerate(variables.items())
        )
        return f"JSON_TABLE(JSON_ARRAY(\n    {values}),\n    '$' COLUMNS ({columns}))"


class SparkEmitter(GuardedEmitter):
    """Spark SQL, which restricts correlated subqueries. A stage is therefore the parameter of a lambda."""

    DIALECT, INFINITY, NAN_TEXT = "spark", "CAST('Infinity' AS DOUBLE)", "NaN"
    NUMBER_INPUT, TEXT_INPUT = "NANVL(CAST($a AS DOUBLE), NULL)", "CAST($a AS STRING)"

    def format_text(self, text: str) -> str:
        """Return a literal without `${`, which starts a substitution even between quotes."""
        return super().format_text(text).replace("${", r"\u0024{")

    def format_reference(self, variable: Fragment) -> str:
        return f"stage_{variable.stage}.{variable.text}"

    def format_scope(self, stages: Sequence[Stage], result: Fragment) -> str:
        calls = (
            f"TRANSFORM(ARRAY(STRUCT(\n    {format_columns(stage)})), stage_{number} ->\n"
            for number, stage in enumerate(stages, 1)
        )
        return "".join(calls) + result.text + ")[0]" * len(stages)


class BigqueryEmitter(GuardedEmitter):
    """BigQuery, in which `UNNEST` can read the tables to its left."""

    DIALECT, INFINITY = "bigquery", "CAST('inf' AS FLOAT64)"
    NUMBER_INPUT = "IF(IS_NAN(CAST($a AS FLOAT64)), NULL, CAST($a AS FLOAT64))"
    TEXT_INPUT = "CAST($a AS STRING)"

    def format_scope(self, stages: Sequence[Stage], result: Fragment) -> str:
        tables = ",\n  ".join(f"UNNEST([STRUCT(\n    {format_columns(stage)})])" for stage in stages)
        return f"(SELECT {result.text}\nFROM {tables})"


class SnowflakeEmitter(GuardedEmitter):
    """Snowflake, which restricts correlated subqueries. A stage is therefore the parameter of a lambda."""

    DIALECT, INFINITY, NAN_TEXT = "snowflake", "'inf'::DOUBLE", "NaN"
    NUMBER_INPUT = "NULLIF($a::DOUBLE, 'NaN'::DOUBLE)"
    NEVER_MISSING_SYNTAX: ClassVar = {
        **SqlEmitter.NEVER_MISSING_SYNTAX,
        "not": Syntax("NOT $A", NOT, (ATOM,)),
    }
    TYPE_NAMES: ClassVar = {Type.BOOL: "BOOLEAN", Type.CATEGORY: "VARCHAR"}

    def format_finite_number(self, value: float) -> str:
        return f"{repr(value).removesuffix('.0')}::DOUBLE"

    def format_reference(self, variable: Fragment) -> str:
        return self._cast_variant(f"stage_{variable.stage}['{variable.text}']", variable.type)

    def format_scope(self, stages: Sequence[Stage], result: Fragment) -> str:
        calls = []
        for number, stage in enumerate(stages, 1):
            fields = ",\n    ".join(f"'{name}', {value.text}" for name, value in stage.items())
            calls.append(f"TRANSFORM([OBJECT_CONSTRUCT(\n    {fields})], stage_{number} ->\n")
        return self._cast_variant("".join(calls) + result.text + ")[0]" * len(stages), result.type)

    def _cast_variant(self, text: str, value_type: Type) -> str:
        return f"{text}::{self.TYPE_NAMES.get(value_type, 'DOUBLE')}"


class TsqlEmitter(GuardedEmitter):
    """SQL Server, which has no Boolean values.

    A Boolean that is never missing is a predicate. Any other is an integer: 1, 0 or NULL.
    """

    DIALECT, INFINITY, NAN_TEXT = "tsql", _LARGEST_DOUBLE, None
    TEMPLATES = GUARDED_TEMPLATES | HYPERBOLIC_TEMPLATES
    NUMBER_INPUT, TEXT_INPUT = "CAST($a AS FLOAT)", "CAST($a AS NVARCHAR(MAX))"
    TEXT_EQUALITY = "CAST({} AS VARBINARY(MAX)) = CAST({} AS VARBINARY(MAX))"
    BOOLEAN_VALUES = "0", "1"
    MAX_DEPTH = 5  # `CASE` nests at most 10 levels deep, and a template may add 3
    NEVER_MISSING_SYNTAX: ClassVar = {
        **SqlEmitter.NEVER_MISSING_SYNTAX,
        "not": Syntax("$A = 0", COMPARISON, (SUM,)),
    }
    INTEGER_LOGIC: ClassVar = {
        "or": Syntax("CASE WHEN $A = 1 OR $B = 1 THEN 1 ELSE $A + $B END", ATOM, (ATOM, ATOM)),
        "and": Syntax("CASE WHEN $A = 0 OR $B = 0 THEN 0 ELSE $A * $B END", ATOM, (ATOM, ATOM)),
        "not": Syntax("1 - $a", SUM, (ATOM,)),
        "if": Syntax("CASE $a WHEN 1 THEN $b WHEN 0 THEN $c END"),
    }

    def format_text(self, text: str) -> str:
        """Return a Unicode literal, split after a backslash that would otherwise continue the line."""
        literal = f"N{super().format_text(text)}"
        split = literal.replace("\\\n", "\\' + N'\n").replace("\\\r", "\\' + N'\r")
        return literal if split == literal else f"({split})"

    def format_scope(self, stages: Sequence[Stage], result: Fragment) -> str:
        tables = (
            f"(SELECT\n    {format_columns(x)}) AS stage_{number}" for number, x in enumerate(stages, 1)
        )
        return f"(SELECT {result.text}\nFROM {'\n  CROSS APPLY '.join(tables)})"

    def emit_literal(self, value: bool | float | str) -> Fragment:
        return evolve(super().emit_literal(value), never_missing=False)

    def emit_label(self, label: OutputLabel) -> Fragment:
        return evolve(super().emit_label(label), never_missing=False)

    def assign_variable(self, value: Fragment, stem: str = "part") -> Fragment:
        if not value.never_missing:
            return super().assign_variable(value, stem)
        variable = super().assign_variable(self.normalize_null(value), stem)
        return evolve(variable, text=f"{variable.text} = 1", precedence=COMPARISON, never_missing=True)

    def emit_op(self, operator: str, *operands: Fragment) -> Fragment:
        if operator in ("equal", "fill", "if"):  # their operands are values, except for the condition
            operands = tuple(
                self.normalize_null(x) if x.never_missing and (operator, index) != ("if", 0) else x
                for index, x in enumerate(operands)
            )
        return super().emit_op(operator, *operands)

    def select_syntax(self, operator: str, operands: Sequence[Fragment]) -> Syntax:
        conditions = operands[:1] if operator == "if" else operands
        if operator in self.INTEGER_LOGIC and not all(condition.never_missing for condition in conditions):
            return self.INTEGER_LOGIC[operator]
        return super().select_syntax(operator, operands)

    def normalize_null(self, value: Fragment) -> Fragment:
        if not value.never_missing:
            return super().normalize_null(value)
        text = f"CASE WHEN {value.text} THEN 1 ELSE 0 END"
        return evolve(
            value, text=text, precedence=ATOM, never_missing=False, leaf=None, depth=value.depth + 1
        )


_EMITTERS = (
    SqliteEmitter,
    DuckdbEmitter,
    PostgresEmitter,
    MysqlEmitter,
    SparkEmitter,
    BigqueryEmitter,
    SnowflakeEmitter,
    TsqlEmitter,
)
EMITTERS_BY_DIALECT: Mapping[str | None, type[SqlEmitter]] = {
    None: SqlEmitter,
    **{emitter.DIALECT: emitter for emitter in _EMITTERS},
}
