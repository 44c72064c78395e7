"""Variables in an SQL expression, which keep its length linear and its nesting within the engines' limits."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import batched
from string import Template
from typing import ClassVar

from attrs import evolve

from gramgp.dsl.ast.problem import Function
from gramgp.dsl.types import Type
from gramgp.exports.assignment_emitter import AssignmentEmitter
from gramgp.exports.operator_syntax import ATOM, SUM, Fragment, Syntax
from gramgp.exports.options import ExportOptions
from gramgp.exports.value_range import compute_range
from gramgp.runtime.ensemble.predictor import Predictor

MAX_REPEATED_LENGTH = 80  # characters that the repetitions of an operand may add, unless it is assigned
MAX_SCOPE_VARIABLES = 1000  # PostgreSQL allows 1,664 columns in a select list, and SQLite 2,000
# A longer sum is a sum of variables: engines recurse once for each `+`, and DuckDB's planning time is
# quadratic in the size of an expression.
MAX_CHAIN_TERMS = 32
SEARCHED_CASE = Syntax("CASE WHEN $a THEN $b ELSE $c END")
_CHAIN_DEPTH = 0.05  # per term of a chain such as a sum, which does not nest but is limited to 1,000 terms

type Stage = Mapping[str, Fragment]  # by name: variables that depend only on those of earlier stages


class ScopedEmitter(AssignmentEmitter):
    """Emits expressions whose variables are defined by a scope, such as a subquery, that encloses them."""

    MAX_DEPTH: ClassVar = 7  # nested operators; SQLite's parser had a stack of 100 tokens until version 3.46

    def __init__(self, ensemble: Predictor, options: ExportOptions, reserved_names: Collection[str]) -> None:
        super().__init__(ensemble, options, reserved_names)
        self._variables_by_text: dict[str, Fragment] = {}
        self._outer_variables: set[str] = set()  # those that sums have left to the outermost scope

    @abstractmethod
    def normalize_null(self, value: Fragment) -> Fragment:
        """Return an expression for `value` that is NULL exactly if the value is missing."""

    def format_scope(self, stages: Sequence[Stage], result: Fragment) -> str:
        """Return an expression that defines the variables of `stages`, and whose value is `result`."""
        tables = []
        for index, stage in enumerate(stages):
            columns = format_columns(stage) if index == 0 else f"*,\n    {format_columns(stage)}"
            source = f"\n  FROM stage_{index}" * (index > 0)
            tables.append(f"\n  stage_{index + 1} AS MATERIALIZED (SELECT\n    {columns}{source})")
        return f"(WITH{','.join(tables)}\nSELECT {result.text} FROM stage_{len(tables)})"

    def format_reference(self, variable: Fragment) -> str:
        """Return the expression that reads `variable`, whose text is its name."""
        return variable.text

    def close_scope(self, value: Fragment) -> Fragment:
        """Return `value` in a scope that defines the variables that it needs, and no others."""
        stages: dict[int, dict[str, Fragment]] = defaultdict(dict)
        for name in sorted(self._find_variables(value.references), key=lambda name: (len(name), name)):
            stages[self.assignments[name].stage][name] = self.assignments[name]
        if not stages:
            return value
        text = self.format_scope([stages[index] for index in range(len(stages))], value)
        return Fragment(text, value.type, value_range=value.value_range)

    def assign_variable(self, value: Fragment, stem: str = "part") -> Fragment:
        """Assign `value` to a variable, or reuse the variable with the same text."""
        if value.leaf and stem == "part":
            return value
        if value.text not in self._variables_by_text:
            variable = super().assign_variable(value, stem)
            text, references = self.format_reference(variable), frozenset({variable.text})
            self._variables_by_text[value.text] = evolve(variable, text=text, references=references)
        return evolve(self._variables_by_text[value.text], type=value.type, never_missing=value.never_missing)

    def assign_if_long(self, value: Fragment, repetitions: int = 1) -> Fragment:
        """Return `value`, or a variable for it if as many further copies as `repetitions` are too long."""
        return self.assign_variable(value) if repetitions * len(value.text) > MAX_REPEATED_LENGTH else value

    def emit_call(self, function: Function, arguments: Sequence[Fragment]) -> Fragment:
        return super().emit_call(function, list(map(self.assign_if_long, arguments)))

    def apply_syntax(self, syntax: Syntax, operands: Sequence[Fragment], result_type: Type) -> Fragment:
        """Substitute `operands`, after assigning to variables those that are deep, or long and repeated."""
        template, texts, increments = syntax.template, {}, [1.0] * len(operands)
        operands = [
            self.assign_if_long(self._assign_if_deep(operand), template.lower().count(f"${name}") - 1)
            for name, operand in zip("abc", operands, strict=False)
        ]
        if "$A" in template or "$B" in template:
            normalized = syntax.bind_operands(list(map(self.normalize_null, operands)), self.parenthesize)
            texts = {name.upper(): text for name, text in normalized.items()}
        texts |= syntax.bind_operands(operands, self.parenthesize)
        if template.startswith("$a") and operands[0].precedence >= syntax.operand_precedences[0]:
            increments[0] = _CHAIN_DEPTH
        if syntax == SEARCHED_CASE and is_searched_case(operands[2]):
            text = f"CASE WHEN {texts['a']} THEN {texts['b']}{texts['c'].removeprefix('CASE')}"
            increments[2] = _CHAIN_DEPTH
        else:
            text = Template(template).substitute(texts)
        depth = max(x.depth + increment for x, increment in zip(operands, increments, strict=True))
        return combine_fragments(operands, text, result_type, syntax.precedence, depth)

    def emit_sum(self, terms: Sequence[Fragment]) -> Fragment:
        """Return the sum of the finite `terms`. If it needs too many variables, parts get own scopes."""
        terms = list(map(self._assign_if_deep, terms))
        variables = self._outer_variables | self._find_variables(*term.references for term in terms)
        if _fits_in_scope(variables, len(terms)) or all(term.leaf for term in terms):
            total = self._add_terms(terms)
            self._outer_variables |= self._find_variables(total.references)
            return total
        return self._add_terms([self.close_scope(self._add_terms(x)) for x in self._partition_terms(terms)])

    def _partition_terms(self, terms: Sequence[Fragment]) -> list[list[Fragment]]:
        """Return consecutive groups of `terms` whose sums each fit in a scope."""
        groups: list[list[Fragment]] = [[]]
        variables: set[str] = set()
        for term in terms:
            variables |= (required := self._find_variables(term.references))
            if groups[-1] and not _fits_in_scope(variables, len(groups[-1])):
                groups.append([])
                variables = required
            groups[-1].append(term)
        return groups

    def _add_terms(self, terms: Sequence[Fragment]) -> Fragment:
        """Return the sum of `terms` with one on each line, and with a depth logarithmic in their number."""
        if len(terms) == 1:
            return terms[0]
        if len(terms) > MAX_CHAIN_TERMS:
            groups = batched(terms, MAX_CHAIN_TERMS, strict=False)
            return self._add_terms([self.assign_variable(self._add_terms(x), "subtotal") for x in groups])
        text = "\n      + ".join(x.text if x.precedence > SUM else self.parenthesize(x.text) for x in terms)
        total = combine_fragments(terms, text, Type.REAL, SUM, max(term.depth for term in terms) + 0.5)
        return evolve(total, value_range=compute_range("add", [term.value_range for term in terms]))

    def _assign_if_deep(self, value: Fragment) -> Fragment:
        return self.assign_variable(value) if value.depth >= self.MAX_DEPTH else value

    def _find_variables(self, names: Iterable[str]) -> set[str]:
        """Return `names`, and the names of the variables that those depend on directly or indirectly."""
        found, pending = set[str](), set(names)
        while pending:
            found |= pending
            pending = {*self.assignments[name].references for name in pending} - found
        return found


def format_columns(stage: Stage) -> str:
    """Return the variables of `stage` as a select list."""
    return ",\n    ".join(f"{value.text} AS {name}" for name, value in stage.items())


def is_searched_case(value: Fragment) -> bool:
    """Return whether `value` is a `CASE` whose branches can continue those of an enclosing one."""
    return value.precedence == ATOM and value.text.startswith("CASE WHEN")


def _fits_in_scope(variables: Collection[str], term_count: int) -> bool:
    """Return whether one scope can define `variables` and the subtotals of a sum of `term_count` terms."""
    return len(variables) + term_count // MAX_CHAIN_TERMS <= MAX_SCOPE_VARIABLES


def combine_fragments(
    operands: Sequence[Fragment], text: str, result_type: Type, precedence: int, depth: float
) -> Fragment:
    """Return a fragment of `text`, which refers to the variables that `operands` refer to."""
    references = frozenset[str]().union(*[operand.references for operand in operands])
    stage = max([operand.stage for operand in operands])
    return Fragment(text, result_type, precedence, depth=depth, stage=stage, references=references)
