"""Exports a model as a C99 file whose public functions are `predict` and, on request, `predict_proba`."""

import re
from collections.abc import Sequence
from itertools import batched
from string import Template
from typing import ClassVar
from unicodedata import normalize

from gramgp.dsl.ast.expressions import ParamValue, format_label
from gramgp.dsl.ast.problem import Function, Variable
from gramgp.dsl.types import Type
from gramgp.exports import operator_syntax
from gramgp.exports.assignment_emitter import FunctionEmitter
from gramgp.exports.label_mapping import OutputLabel
from gramgp.exports.operator_syntax import AND, ATOM, COMPARISON, NOT, OR, TERNARY, Fragment, Syntax
from gramgp.exports.tree_table import TreeTable
from gramgp.exports.unit_comments import describe_column_units
from gramgp.runtime.boosting.additive_model import AdditiveModel
from gramgp.support.errors import GramgpError

_HEADER = """\
/* A model exported by gramgp. Link with -lm, and do not compile with -ffast-math.
   A Boolean is 1 or 0, and text is UTF-8. A missing value is NAN, or NULL for text.{units} */
#include <math.h>
#include <string.h>"""
_HELPERS = """\
const double pi = 3.141592653589793;
double logical_or(double a, double b) { return a == 1 || b == 1 ? 1 : a + b; }
double logical_and(double a, double b) { return a == 0 || b == 0 ? 0 : a * b; }
double select_number(double test, double a, double b) { return test == 1 ? a : test == 0 ? b : NAN; }
double minimum(double a, double b) { return a <= b || isnan(a) ? a : b; }
double maximum(double a, double b) { return a >= b || isnan(a) ? a : b; }
double get_sign(double a) { return a > 0 ? 1 : a < 0 ? -1 : fabs(a); }
double fill(double a, double b) { return isnan(a) ? b : a; }
double check_int_range(double a) { return fabs(a) < 0x1p53 ? a + 0.0 : NAN; }
int is_missing(double a) { return isnan(a) != 0; }
int is_missing_text(const char *a) { return !a || !*a; }
int is_same_text(const char *a, const char *b) { return !is_missing_text(a) && b && strcmp(a, b) == 0; }
const char *fill_text(const char *a, const char *b) { return is_missing_text(a) ? b : a; }
const char *select_text(double test, const char *a, const char *b) {
    return test == 1 ? a : test == 0 ? b : NULL;
}
double look_up_text(const char *level, const char *const *levels, const double *values, int count) {
    for (int low = 0, high = level ? count : 0; low < high;) {
        const int middle = low + (high - low) / 2, order = strcmp(level, levels[middle]);
        if (order == 0) return values[middle];
        if (order < 0) high = middle; else low = middle + 1;
    }
    return NAN;
}
double look_up_number(double level, const double *levels, const double *values, int count) {
    for (int low = 0, high = count; low < high;) {
        const int middle = low + (high - low) / 2;
        if (level == levels[middle]) return values[middle];
        if (level < levels[middle]) high = middle; else low = middle + 1;
    }
    return NAN;
}
double modulo(double a, double b) {
    const double rem = fmod(a, b);
    return copysign(rem != 0 && (rem < 0) != (b < 0) ? rem + b : rem, b);
}
double floor_divide(double a, double b) {
    const double rem = fmod(a, b);
    return b == 0 ? a / b : copysign(round((a - rem) / b) - (rem != 0 && (rem < 0) != (b < 0)), a / b);
}"""
_TREE_TABLE = Template("""\
/* A test is true if its feature is above the threshold, and is `if_missing` if the feature is NAN. */
static const struct { int feature; double threshold; int if_missing; } tree_tests[] = {
$tests};

static const struct { int score, leaf_count; } tree_headers[] = {
$trees};

/* A line for each tree. A row starts in leaf 0, and moves to each later leaf in turn
   if it is in that leaf's parent and the leaf's test is true. */
static const struct tree_leaf { int parent, test; double value; } tree_leaves[] = {
$leaves};

static void add_trees(const double *features, double *sums) {
    const struct tree_leaf *leaves = tree_leaves;
    unsigned char results[$test_count];
    for (int test = 0; test < $test_count; test++) {
        const double value = features[tree_tests[test].feature];
        results[test] = isnan(value) ? tree_tests[test].if_missing : value > tree_tests[test].threshold;
    }
    for (int tree = 0; tree < $tree_count; tree++) {
        int reached = 0;
        for (int leaf = 1; leaf < tree_headers[tree].leaf_count; leaf++) {
            const int parent = leaves[leaf].parent | (results[leaves[leaf].test] - 1); /* -1 if false */
            reached = reached == parent ? leaf : reached;
        }
        sums[tree_headers[tree].score] += leaves[reached].value;
        leaves += tree_headers[tree].leaf_count;
    }
}""")
_GENERATED_NAMES = "probabilities tree_tests tree_headers tree_leaves tree_features tree_sums add_trees"
# The keywords up to C23, and the lower-case macros that compilers and the two headers define.
_KEYWORDS = """auto break case char const continue default do double else enum extern float for goto if inline
int long register restrict return short signed sizeof static struct switch typedef union unsigned void
volatile while alignas alignof asm bool constexpr false nullptr static_assert thread_local true typeof
typeof_unqual errno math_errhandling linux unix sun mips sparc i386"""
_FUNCTION_NAMES = [row.c for row in operator_syntax.OPERATOR_TABLE.values() if isinstance(row.c, str)]


class CEmitter(FunctionEmitter):
    """Emits C in which a category is a `const char *` and every other value is a `double`."""

    TARGET, INT_RANGE_CHECK = "c", Syntax("check_int_range($a)")
    RESERVED_NAMES = _KEYWORDS.split() + _GENERATED_NAMES.split() + _FUNCTION_NAMES
    HELPERS: ClassVar = {
        re.findall(r"(\w+)(?:\(| =)", source)[0]: f"static {source}"
        for source in re.split(r"\n(?=\w)", _HELPERS)
    }
    NEVER_MISSING_SYNTAX: ClassVar = {
        "or": Syntax("$a || $b", OR, (COMPARISON, COMPARISON)),
        "and": Syntax("$a && $b", AND, (AND, NOT)),
        "not": Syntax("!$a", COMPARISON, (ATOM,)),
        "if": Syntax("$a ? $b : $c", TERNARY, (OR, OR, TERNARY)),
    }
    SYNTAX_BY_TYPE: ClassVar = {
        ("equal", Type.CATEGORY): Syntax("is_same_text($a, $b)"),
        ("unequal", Type.CATEGORY): Syntax("!is_same_text($a, $b)", COMPARISON),
        ("if", Type.CATEGORY): Syntax("select_text($a, $b, $c)"),
        ("missing", Type.CATEGORY): Syntax("is_missing_text($a)"),
        ("fill", Type.CATEGORY): Syntax("fill_text($a, $b)"),
    }
    _tree_statements: Sequence[str] = ()  # they follow the assignments of `compute_scores`

    def make_identifier(self, name: str, is_function: bool = False) -> str:
        """Return `name` in lower-case ASCII, to avoid macros. A function's `fn_` avoids library names."""
        ascii_name = normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
        text = "_".join(re.findall(r"[a-z0-9]+", ascii_name))
        return f"fn_{text}" if is_function else text if text.isidentifier() else f"x{text}"

    def format_literal(self, value: bool | float | str) -> str:
        if isinstance(value, bool | str):
            return _format_string(value) if isinstance(value, str) else str(int(value))
        return repr(float(value)).replace("inf", "INFINITY")

    def emit_label(self, label: OutputLabel) -> Fragment:
        missing = Fragment("NULL" if label.type is Type.CATEGORY else "NAN", label.type, leaf=label)
        return missing if label.value is None else super().emit_label(label)

    def format_function(self, name: str, function: Function, body: Fragment) -> str:
        parameters = ", ".join(map(self._format_parameter, function.parameters))
        block = self._format_block([f"return {body.text};"])
        return f"static {_declare_name(function.return_type, name)}({parameters}) {block}"

    def emit_lookup(self, name: str, value: ParamValue) -> Fragment:
        """Define arrays for a binary search. Sorting by code point gives the byte order of UTF-8."""
        column, entries = self.list_levels(value)
        is_text = column.type is Type.CATEGORY
        arrays = self.allocate_name(f"{name}_levels"), self.allocate_name(f"{name}_values")
        types = "char *const" if is_text else "double", "double"
        for array, item_type, items in zip(arrays, types, zip(*sorted(entries), strict=True), strict=True):
            rows = batched(map(self.format_literal, items), 6, strict=False)
            lines = "".join(f"    {', '.join(row)},\n" for row in rows)
            self._definitions.append(f"static const {item_type} {array}[] = {{\n{lines}}};")
        self.used_templates.add(function := "look_up_text" if is_text else "look_up_number")
        return Fragment(f"{function}({column.text}, {', '.join(arrays)}, {len(entries)})", Type.REAL)

    def emit_tree_sums(self, table: TreeTable, features: Sequence[Fragment]) -> list[Fragment]:
        self._definitions.append(
            _TREE_TABLE.substitute(
                tests="".join(f"    {self._format_struct(test)},\n" for test in table.tests),
                trees="".join(f"    {{{tree.score_index}, {len(tree.leaves)}}},\n" for tree in table.trees),
                leaves="".join(
                    f"    {', '.join(map(self._format_struct, x.leaves))},\n" for x in table.trees
                ),
                test_count=len(table.tests),
                tree_count=len(table.trees),
            )
        )
        values = "".join(f"        {feature.text},\n" for feature in features)
        self._tree_statements = [
            f"const double tree_features[] = {{\n{values}    }};",
            f"double tree_sums[{table.score_count}] = {{0}};",
            "add_trees(tree_features, tree_sums);",
        ]
        return [Fragment(f"tree_sums[{index}]", Type.REAL) for index in range(table.score_count)]

    def emit_model(self) -> str:
        """Return C source that defines `predict`, any `predict_proba`, and what they call."""
        functions, prologue = [], []
        if isinstance(self.ensemble, AdditiveModel):
            scores = self.emit_score_function(self.ensemble)
            body = self._format_block([*self._tree_statements, *_format_stores("scores", scores)])
            functions.append(f"static void {self._format_signature('compute_scores', 'scores')} {body}")
            arguments = ", ".join([*map(self.format_variable, self.ensemble.inputs), "scores"])
            prologue = [f"double scores[{len(scores)}];", f"compute_scores({arguments});"]
        self.assignments = {}
        value = self.emit_prediction()
        body = self._format_block([f"return {value.text};"], prologue)
        functions.append(f"{_declare_name(value.type, self._format_signature('predict'))} {body}")
        if self.options.probabilities:
            self.assignments = {}
            body = self._format_block(_format_stores("probabilities", self.emit_probabilities()), prologue)
            labels = ", ".join(_format_string(format_label(label)) for label in self.ensemble.labels)
            comment = f"/* Writes the probability of each class to `probabilities`, in the order {labels}. */"
            functions.append(
                f"{comment}\nvoid {self._format_signature('predict_proba', 'probabilities')} {body}"
            )
        units = "".join(f"\n   {line}" for line in describe_column_units(self.ensemble, _format_string))
        return "\n\n".join([_HEADER.format(units=units), *self.get_definitions(), *functions]) + "\n"

    def _format_signature(self, name: str, output_array: str | None = None) -> str:
        """Return `name` and its parameters: the inputs, with their column names, then any `output_array`."""
        rows = [(self._format_parameter(x), f" /* {_format_string(x.name)} */") for x in self.ensemble.inputs]
        rows += [(f"double *{output_array}", "")] if output_array else []
        lines = (f"    {text}{',' * (text != rows[-1][0])}{comment}\n" for text, comment in rows)
        return f"{name}(\n{''.join(lines)})" if rows else f"{name}(void)"

    def _format_parameter(self, variable: Variable) -> str:
        return _declare_name(variable.type, self.format_variable(variable))

    def _format_struct(self, values: Sequence[float]) -> str:
        texts = (str(value) if isinstance(value, int) else self.format_literal(value) for value in values)
        return f"{{{', '.join(texts)}}}"

    def _format_block(self, statements: Sequence[str], prologue: Sequence[str] = ()) -> str:
        """Return a function body that runs `prologue`, the assignments and `statements`, in that order."""
        assignments = (f"{_declare_name(x.type, name)} = {x.text};" for name, x in self.assignments.items())
        return f"{{\n{''.join(f'    {line}\n' for line in [*prologue, *assignments, *statements])}}}"


def _format_stores(array: str, values: Sequence[Fragment]) -> list[str]:
    """Return the statements that write `values` to the elements of `array`."""
    return [f"{array}[{index}] = {value.text};" for index, value in enumerate(values)]


def _declare_name(value_type: Type, name: str) -> str:
    return f"const char *{name}" if value_type is Type.CATEGORY else f"double {name}"


def _format_string(text: str) -> str:
    """Return `text` as an ASCII string literal without trigraphs or comment delimiters."""
    if "\0" in text:
        raise GramgpError(f"cannot export {text!r} to C: it contains a NUL character")

    def escape_character(match: re.Match[str]) -> str:
        return "\\" + match[0] if match[0] in '"\\?' else "".join(f"\\{b:03o}" for b in match[0].encode())

    return '"' + re.sub(r'[^ -~]|["\\?]|\*(?=/)|(?<=/)\*', escape_character, text) + '"'
