"""The syntax of every operator in every export target, and the code fragments that it is applied to."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from attrs import frozen

from gramgp.dsl.ast.expressions import Expression
from gramgp.dsl.operators import OPERATORS
from gramgp.dsl.types import Type
from gramgp.exports.value_range import UNBOUNDED, ValueRange
from gramgp.support.errors import GramgpError

TERNARY, OR, AND, NOT, COMPARISON, SUM, PRODUCT, SIGN, POWER, ATOM = range(10)  # precedences, lowest first
COMPARISONS = {"less", "at_most", "greater", "at_least", "equal", "unequal", "missing"}  # never missing


@frozen
class Fragment:
    """An expression in the target language, with what the enclosing expression must know about it."""

    text: str
    type: Type
    precedence: int = ATOM
    never_missing: bool = False  # true only for a Boolean that cannot be a missing value
    reads_input: bool = False
    leaf: Expression | None = None  # set if the fragment is a single literal or name
    depth: float = 0  # the nesting depth of `text`
    stage: int = 0  # the length of the longest chain of assignments that it depends on
    references: frozenset[str] = frozenset()  # the names of the variables in `text`
    is_normalized: bool = False  # in SQL: whether it is known to be NULL exactly if it is missing
    value_range: ValueRange = UNBOUNDED


class Syntax(NamedTuple):
    """A `string.Template` over the operands `$a`, `$b` and `$c`, and the precedence of its result."""

    template: str
    precedence: int = ATOM
    operand_precedences: tuple[int, ...] = (TERNARY,) * 3  # an operand below its entry is parenthesized

    def bind_operands(self, operands: Sequence[Fragment], wrap: Callable[[str], str]) -> dict[str, str]:
        """Return each placeholder's text, passed through `wrap` if the operand needs parentheses."""
        return {
            name: operand.text if operand.precedence >= minimum else wrap(operand.text)
            for name, operand, minimum in zip("abc", operands, self.operand_precedences, strict=False)
        }


class Row(NamedTuple):
    """The syntax of one operator in each target. Graphviz uses the `.gpg` spelling, so it has no column.

    A string is an abbreviation. Without a placeholder it is the name of a function. If it starts with a
    placeholder it is an infix operator of the row's `precedence`. Otherwise it needs no parentheses.
    None means that the target lacks the operator.
    In SQL, `$A` and `$B` are the operands normalized to be NULL exactly if they are missing.
    """

    python: Syntax | str
    c: Syntax | str
    sql: Syntax | str | None
    sympy: Syntax | str
    latex: Syntax | str
    precedence: int = ATOM


_NEGATE = Syntax("-$a", SIGN, (POWER,))  # never `--`, which is a decrement in C and a comment in SQL
_COMPLEMENT = Syntax("1.0 - $a", SUM, (PRODUCT,))
_SQL_NOT, _LATEX_NOT = Syntax("NOT $A", NOT, (ATOM,)), Syntax(r"\lnot $a", NOT, (ATOM,))
_SQL_UNEQUAL = Syntax("($A = $B) IS NOT TRUE", COMPARISON, (SUM, SUM))
_SQL_BY_ZERO = "WHEN $b = 0 THEN $a * POWER($b, -1)"  # SQLite's `/` would return NULL
_SQL_DIVIDE = Syntax(f"CASE {_SQL_BY_ZERO} ELSE $a / $b END", ATOM, (SIGN, SIGN))
_SQL_SIGNS_DIFFER = "MOD($a, $b) * SIGN($b) < 0"
_SQL_QUOTIENT = f"0e0 + ROUND(($a - MOD($a, $b)) / $b) - CAST({_SQL_SIGNS_DIFFER} AS INTEGER)"
_SQL_MODULO = f"CASE WHEN {_SQL_SIGNS_DIFFER} THEN MOD($a, $b) + $b ELSE MOD($a, $b) END"
_SQL_MIN = "CASE WHEN $a <= $B THEN $a WHEN $A > $b THEN $b END"
_SQL_MAX = "CASE WHEN $A >= $b THEN $a WHEN $a < $B THEN $b END"
_SQL_POWER = "CASE WHEN $a = 1 OR $b = 0 THEN 1e0 ELSE POWER($a, $b) END"
_SQL_LOG = "CASE WHEN $a > 0 THEN {}($a) WHEN $a = 0 THEN -9e999 END"
_SQL_SIGN = "CASE WHEN $A > 0 THEN 1e0 WHEN $a < 0 THEN -1e0 WHEN $a = 0 THEN 0e0 END"
_SQL_IF = "CASE $a WHEN TRUE THEN $b WHEN FALSE THEN $c END"
_LATEX_CASES = r"\begin{cases} $b & \text{if } $a \\ $c & \text{otherwise} \end{cases}"
_LATEX_IF, _LATEX_SQRT = Syntax(_LATEX_CASES, TERNARY, (OR, TERNARY, TERNARY)), Syntax(r"\sqrt{$a}", POWER)
_LATEX_MODULO = Syntax(r"\left($a \bmod $b\right)", ATOM, (POWER, POWER))
_LATEX_POWER = Syntax("{$a}^{$b}", POWER, (ATOM, TERNARY))
_LATEX_MULTIPLY = Syntax(r"$a \cdot $b", PRODUCT, (PRODUCT, POWER))  # a sign after the dot is parenthesized
# SymPy would simplify `Ne(x, x)` to false. This test also detects a complex value.
_SYMPY_MISSING, _LATEX_MISSING = "Ne(sign($a) ** 3, sign($a))", r"\operatorname{missing}"

OPERATOR_TABLE = {
    "or": Row("logical_or", "logical_or", "$A OR $B", "Or", r"$a \lor $b", OR),
    "and": Row("logical_and", "logical_and", "$A AND $B", "And", r"$a \land $b", AND),
    "not": Row(_COMPLEMENT, _COMPLEMENT, _SQL_NOT, "Not", _LATEX_NOT),
    "equal": Row("$a == $b", "$a == $b", "$A = $B", "Eq", "$a = $b", COMPARISON),
    "unequal": Row("$a != $b", "$a != $b", _SQL_UNEQUAL, "Ne", r"$a \ne $b", COMPARISON),
    # DuckDB orders NaN above every number, so only the greater side needs to be normalized.
    "less": Row("$a < $b", "$a < $b", "$a < $B", "$a < $b", "$a < $b", COMPARISON),
    "at_most": Row("$a <= $b", "$a <= $b", "$a <= $B", "$a <= $b", r"$a \le $b", COMPARISON),
    "greater": Row("$a > $b", "$a > $b", "$A > $b", "$a > $b", "$a > $b", COMPARISON),
    "at_least": Row("$a >= $b", "$a >= $b", "$A >= $b", "$a >= $b", r"$a \ge $b", COMPARISON),
    "add": Row("$a + $b", "$a + $b", "$a + $b", "$a + $b", "$a + $b", SUM),
    "subtract": Row("$a - $b", "$a - $b", "$a - $b", "$a - $b", "$a - $b", SUM),
    "multiply": Row("$a * $b", "$a * $b", "$a * $b", "$a * $b", _LATEX_MULTIPLY, PRODUCT),
    "divide": Row("$a / $b", "$a / $b", _SQL_DIVIDE, "$a / $b", Syntax(r"\frac{$a}{$b}", POWER), PRODUCT),
    "floor_divide": Row(
        "np.floor_divide",
        "floor_divide",
        Syntax(f"CASE {_SQL_BY_ZERO} ELSE {_SQL_QUOTIENT} END", ATOM, (SIGN, SIGN)),
        Syntax("floor($a / $b)", ATOM, (SIGN, SIGN)),
        r"\left\lfloor \frac{$a}{$b} \right\rfloor",
    ),
    "modulo": Row("np.mod", "modulo", Syntax(_SQL_MODULO, ATOM, (SIGN, SIGN)), "Mod", _LATEX_MODULO),
    "negate": Row(_NEGATE, _NEGATE, _NEGATE, _NEGATE, _NEGATE),
    "power": Row("np.power", "pow", _SQL_POWER, Syntax("$a ** $b", POWER, (ATOM, SIGN)), _LATEX_POWER),
    "if": Row("select_branch", "select_number", _SQL_IF, "Piecewise(($b, $a), ($c, True))", _LATEX_IF),
    "sin": Row("np.sin", "sin", "SIN", "sin", r"\sin"),
    "cos": Row("np.cos", "cos", "COS", "cos", r"\cos"),
    "tan": Row("np.tan", "tan", "TAN", "tan", r"\tan"),
    "tanh": Row("np.tanh", "tanh", "TANH", "tanh", r"\tanh"),
    "exp": Row("np.exp", "exp", "EXP", "exp", r"\exp"),
    "log": Row("np.log", "log", _SQL_LOG.format("LN"), "log", r"\ln"),
    "sqrt": Row("np.sqrt", "sqrt", "CASE WHEN $a >= 0 THEN SQRT($a) END", "sqrt", _LATEX_SQRT),
    "asin": Row("np.arcsin", "asin", "CASE WHEN ABS($a) <= 1 THEN ASIN($a) END", "asin", r"\arcsin"),
    "acos": Row("np.arccos", "acos", "CASE WHEN ABS($a) <= 1 THEN ACOS($a) END", "acos", r"\arccos"),
    "atan": Row("np.arctan", "atan", "ATAN", "atan", r"\arctan"),
    "sinh": Row("np.sinh", "sinh", "SINH", "sinh", r"\sinh"),
    "cosh": Row("np.cosh", "cosh", "COSH", "cosh", r"\cosh"),
    "erf": Row("compute_erf", "erf", None, "erf", r"\operatorname{erf}"),
    "log10": Row("np.log10", "log10", _SQL_LOG.format("LOG10"), "log($a, 10)", r"\log_{10}"),
    "sigmoid": Row(
        Syntax("1.0 / (1.0 + np.exp(-$a))", PRODUCT, (POWER,)),
        Syntax("1.0 / (1.0 + exp(-$a))", PRODUCT, (POWER,)),
        Syntax("1e0 / (1e0 + EXP(-$a))", PRODUCT, (POWER,)),
        Syntax("1 / (1 + exp(-$a))", PRODUCT, (POWER,)),
        r"\operatorname{sigmoid}",
    ),
    "sign": Row("np.sign", "get_sign", _SQL_SIGN, "sign", r"\operatorname{sgn}"),
    "abs": Row("np.abs", "fabs", "ABS", "Abs", r"\left|$a\right|"),
    "min": Row("np.minimum", "minimum", _SQL_MIN, "Min", r"\min"),
    "max": Row("np.maximum", "maximum", _SQL_MAX, "Max", r"\max"),
    "floor": Row("np.floor", "floor", "FLOOR", "floor", r"\left\lfloor $a \right\rfloor"),
    "missing": Row("is_missing", "is_missing", "$A IS NULL", _SYMPY_MISSING, _LATEX_MISSING, COMPARISON),
    # SymPy's entry is used only for a Boolean, which is never missing there.
    "fill": Row("fill_missing", "fill", "COALESCE($A, $B)", Syntax("$a", TERNARY), r"\operatorname{fill}"),
}


def get_syntax(target: str, operator: str) -> Syntax:
    """Return the entry of `OPERATOR_TABLE` for `operator` in the column `target`, without abbreviation.

    Raises `GramgpError` if the target lacks the operator.
    """
    entry: Syntax | str | None = getattr(row := OPERATOR_TABLE[operator], target)
    if entry is None:
        raise GramgpError(
            f"the model calls `{operator}`, which `{target}` lacks; export it to `python` or `c`"
        )
    if isinstance(entry, Syntax):
        return entry
    if "$" in entry:  # an infix operator is left-associative, except that a comparison is non-associative
        minimums = row.precedence + (row.precedence == COMPARISON), row.precedence + 1
        return Syntax(entry, row.precedence, minimums) if entry.startswith("$") else Syntax(entry)
    operands = ", ".join(["$a", "$b", "$c"][: OPERATORS[operator].arity])
    return Syntax(rf"{entry}\left({operands}\right)" if target == "latex" else f"{entry}({operands})")
