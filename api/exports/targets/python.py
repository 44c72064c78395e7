"""Exports a model as a Python module that depends only on NumPy."""

import builtins
import keyword
import re
from collections.abc import Sequence
from inspect import getsource
from textwrap import indent
from types import ModuleType
from typing import ClassVar
from unicodedata import normalize

from gramgp.dsl.ast.expressions import Literal, ParamValue
from gramgp.dsl.ast.problem import Function
from gramgp.dsl.printing.expression_printer import escape_string
from gramgp.dsl.types import Type
from gramgp.exports.assignment_emitter import MAX_WIDTH, FunctionEmitter
from gramgp.exports.label_mapping import get_class_values
from gramgp.exports.operator_syntax import AND, ATOM, COMPARISON, OR, SIGN, Fragment, Syntax, get_syntax
from gramgp.exports.targets import python_runtime
from gramgp.exports.tree_table import TreeTable
from gramgp.exports.unit_comments import describe_column_units
from gramgp.runtime.boosting.additive_model import AdditiveModel
from gramgp.tables.value_parsing import BOOLEAN_PAIRS

_DOCSTRING, _IMPORTS = '"""A model exported by gramgp."""', "from typing import Any\n\nimport numpy as np"
_WHERE = Syntax("np.where($a, $b, $c)")
_READERS = {Type.BOOL: "read_booleans({})", Type.CATEGORY: "read_categories({})"}


def read_definitions(module: ModuleType) -> dict[str, str]:
    """Return the source of each top-level function and class of `module`, by name."""
    blocks = getsource(module).rstrip().split("\n\n\n")
    return {match[1]: block for block in blocks if (match := re.search(r"(?m)^(?:def|class) (\w+)", block))}


def format_constant(value: bool | float | str) -> str:
    """Return a Python expression for `value`, on one line."""
    return (
        f'"{escape_string(value)}"' if isinstance(value, str) else re.sub("(inf|nan)", r"np.\1", repr(value))
    )


class PythonEmitter(FunctionEmitter):
    """Emits `predict(table)`, which computes on whole columns. A missing category is the empty string."""

    TARGET, INT_RANGE_CHECK = "python", Syntax("check_int_range($a)")
    PI = "np.pi"
    RESERVED_NAMES = (*keyword.kwlist, *dir(builtins), "np", "Any", "table", "LABELS", "TREES", "prediction")
    HELPERS = {"BOOLEAN_PAIRS": f"BOOLEAN_PAIRS = {BOOLEAN_PAIRS}"} | read_definitions(python_runtime)
    NEVER_MISSING_SYNTAX: ClassVar = {
        "or": Syntax("$a | $b", OR, (SIGN, SIGN)),
        "and": Syntax("$a & $b", AND, (SIGN, SIGN)),
        "not": Syntax("~$a", SIGN, (ATOM,)),
        "if": _WHERE,
    }
    SYNTAX_BY_TYPE: ClassVar = {
        ("equal", Type.CATEGORY): Syntax("is_same_category($a, $b)"),
        ("unequal", Type.CATEGORY): Syntax("~is_same_category($a, $b)", SIGN),
        ("if", Type.CATEGORY): Syntax('select_branch($a, $b, $c, if_missing="")'),
        ("missing", Type.CATEGORY): Syntax('$a == ""', COMPARISON),
        ("fill", Type.CATEGORY): Syntax("fill_category($a, $b)"),
    }

    def make_identifier(self, name: str, is_function: bool = False) -> str:
        text = "".join(c if f"a{c}".isidentifier() else "_" for c in normalize("NFKC", name)).strip("_")
        return text if text.isidentifier() else f"x{text}"

    def format_literal(self, value: bool | float | str) -> str:
        return format_constant(value if isinstance(value, bool | str) else float(value))

    def select_syntax(self, operator: str, operands: Sequence[Fragment]) -> Syntax:
        syntax = super().select_syntax(operator, operands)
        # Operands that read no input are Python scalars, for which `/` can raise and `~` is bitwise.
        if syntax.template in ("$a / $b", "~$a") and not any(operand.reads_input for operand in operands):
            return Syntax("np.divide($a, $b)" if operator == "divide" else "np.logical_not($a)")
        if operator in ("equal", "unequal") and any(map(_is_category_literal, operands)):
            return get_syntax(self.TARGET, operator)
        return syntax

    def apply_syntax(self, syntax: Syntax, operands: Sequence[Fragment], result_type: Type) -> Fragment:
        """Split a long `np.where` over several lines. Only another `np.where` may contain such an operand."""
        if syntax != _WHERE:
            operands = [self.assign_variable(x) if "\n" in x.text else x for x in operands]
        elif sum(len(operand.text) for operand in operands) + len(syntax.template) > MAX_WIDTH:
            operands = [self.assign_variable(x) if "\n" + "    " * 5 in x.text else x for x in operands]
            lines = indent("".join(f"{operand.text},\n" for operand in operands), "    ")
            reads_input = any(operand.reads_input for operand in operands)
            return Fragment(f"np.where(\n{lines})", result_type, reads_input=reads_input)
        return super().apply_syntax(syntax, operands, result_type)

    def format_function(self, name: str, function: Function, body: Fragment) -> str:
        parameters = ", ".join(map(self.format_variable, function.parameters))
        return f"def {name}({parameters}):\n{self._format_block(f'return {body.text}')}"

    def emit_model(self) -> str:
        """Return a module that defines `predict`, any `predict_proba`, and what they call."""
        units = "\n".join(f"# {line}" for line in describe_column_units(self.ensemble, format_constant))
        header, functions = "\n\n".join(filter(None, [_DOCSTRING, units, _IMPORTS])), []
        if isinstance(self.ensemble, AdditiveModel):
            functions.append(self._format_compute_scores(self.ensemble))
        functions.append(self._format_predict())
        if self.options.probabilities:
            functions.append(self._format_predict_proba())
        if labels := self.ensemble.labels:
            pairs = zip(self._get_label_keys(), labels, strict=True)
            header += f"\n\nLABELS = {{{', '.join(': '.join(map(format_constant, pair)) for pair in pairs)}}}"
        return "\n\n\n".join([header, *self.get_definitions(), *functions]) + "\n"

    def emit_prediction(self) -> Fragment:
        """Return the model's output, in which a class is a key of `LABELS` and not yet the user's label."""
        if isinstance(self.ensemble, AdditiveModel) or not self.ensemble.labels:
            return super().emit_prediction()
        if len(self.experts) == 1:
            return self.emit(self.experts[0])
        totals, class_type = self.emit_class_totals(), self.ensemble.experts[0].type
        self.used_templates.add("select_class")
        missing = "np.nan" if class_type is Type.BOOL else '""'
        text = f"select_class(LABELS, [{', '.join(total.text for total in totals)}], if_missing={missing})"
        return Fragment(text, class_type, reads_input=any(total.reads_input for total in totals))

    def emit_classes(self) -> list[Fragment]:
        return list(map(self.emit_literal, self._get_label_keys()))

    def emit_lookup(self, name: str, value: ParamValue) -> Fragment:
        (column, entries), table = self.list_levels(value), self.allocate_name(f"{name}_by_level")
        lines = "".join(f"    {': '.join(map(format_constant, entry))},\n" for entry in entries)
        self._definitions.append(f"{table} = {{\n{lines}}}")
        self.used_templates.add("look_up_levels")
        return Fragment(f"look_up_levels({column.text}, {table})", Type.REAL, reads_input=True)

    def emit_tree_sums(self, table: TreeTable, features: Sequence[Fragment]) -> list[Fragment]:
        tests = "".join(f"{' '.join(map(repr, test))}\n" for test in table.tests)
        trees = "".join(
            f"{tree.score_index}  {'  '.join(' '.join(map(repr, leaf)) for leaf in tree.leaves)}\n"
            for tree in table.trees
        )
        self.used_templates.add("TreeTable")
        self._definitions.append(f'TREES = TreeTable({table.score_count}, """\n{tests}""", """\n{trees}""")')
        name = self.allocate_name("tree_sums")
        self.assignments[name] = Fragment(f"TREES.sum_leaves({_format_list(features)})", Type.REAL)
        return [Fragment(f"{name}[{index}]", Type.REAL) for index in range(table.score_count)]

    def _get_label_keys(self) -> Sequence[bool | int | str]:
        """Return the key of each class in `LABELS`: the experts' value for it, or else its index."""
        is_additive = isinstance(self.ensemble, AdditiveModel)
        return range(len(self.ensemble.labels)) if is_additive else get_class_values(self.vote)

    def _format_compute_scores(self, model: AdditiveModel) -> str:
        scores = self.emit_score_function(model)
        parameters = ", ".join(map(self.format_variable, model.inputs))
        return f"def compute_scores({parameters}):\n{self._format_block(f'return {_format_list(scores)}')}"

    def _format_predict(self) -> str:
        self.assignments = {}
        value = self.emit_prediction()
        result = "prediction" if value.reads_input else "broadcast_to_rows(prediction, table)"
        result = f"decode_labels({result}, LABELS)" if self.ensemble.labels else f"{result}[()]"
        docstring = "Predict for `table`: a data frame, or a mapping of names to arrays or scalars."
        return self._format_table_function("predict", docstring, value.text, result)

    def _format_predict_proba(self) -> str:
        self.assignments = {}
        values = self.emit_probabilities()
        result = "stack_probabilities(prediction)"
        if not any(value.reads_input for value in values):
            result = "stack_probabilities([broadcast_to_rows(value, table) for value in prediction])"
        docstring = "Return the probabilities for `table` as [row, class], in the order of `LABELS`."
        return self._format_table_function("predict_proba", docstring, _format_list(values), result)

    def _format_table_function(self, name: str, docstring: str, prediction: str, result: str) -> str:
        """Return a function that reads the inputs from a table, assigns `prediction` and returns `result`."""
        lines = [f'"""{docstring}"""']
        for variable in self.ensemble.inputs:
            reader = _READERS.get(variable.type, "np.asarray({}, dtype=float)")
            self.used_templates |= {reader, "get_column"}
            column = f"get_column(table, {format_constant(variable.name)})"
            lines.append(f"{self.format_variable(variable)} = {reader.format(column)}")
        lines.append('with np.errstate(all="ignore"):')
        if isinstance(self.ensemble, AdditiveModel):
            arguments = ", ".join(["compute_scores", *map(self.format_variable, self.ensemble.inputs)])
            lines.append(f"    scores = evaluate_in_chunks({arguments})")
            self.used_templates.add("evaluate_in_chunks")
        self.used_templates.add(result)
        lines += [self._format_block(f"prediction = {prediction}"), f"return {result}"]
        return f"def {name}(table):\n" + indent("\n".join(lines), "    ")

    def _format_block(self, last_statement: str) -> str:
        """Return the assignments followed by `last_statement`, indented by one level."""
        statements = [f"{name} = {value.text}" for name, value in self.assignments.items()]
        return indent("\n".join([*statements, last_statement]), "    ")


def _format_list(values: Sequence[Fragment]) -> str:
    """Return a list display of `values`, with one on each line if they do not fit in `MAX_WIDTH`."""
    text = ", ".join(value.text for value in values)
    if len(text) > MAX_WIDTH:
        text = "\n" + indent("".join(f"{value.text},\n" for value in values), "    ")
    return f"[{text}]"


def _is_category_literal(operand: Fragment) -> bool:
    """Return whether `operand` is a non-empty category literal, which a missing value cannot equal."""
    return operand.type is Type.CATEGORY and isinstance(operand.leaf, Literal) and operand.leaf.value != ""
