"""A grammar seen as operators and tree patterns, which lets kernels edit expressions and then derive them.

An operator is a call together with its literal arguments, such as `_ + _`, `_ ** 2` or `hill(_, _, _)`, or a
leaf: a random terminal's production, or a subexpression without slots. A pattern is a symbol, or a proper
subtree of a production's body. Symbol `s` is pattern `s`, and a set of patterns is a 64-bit mask.
"""

import math
from collections.abc import Iterator
from copy import copy
from itertools import count
from typing import NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.lowering import CategoryTerminal, InstructionTemplate
from gramgp.compiler.ir.production_tables import PRODUCTION_DTYPE, REAL_VALUE
from gramgp.compiler.ir.tree_conversion import Node, encode_expansions
from gramgp.compiler.scalar.closure_compiler import ClosureCompiler
from gramgp.compiler.scalar.module_loader import ModuleLoader
from gramgp.dsl.analysis.minimum_costs import SizeCalculator
from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.types import Type

MAX_PATTERNS = 63
MAX_FIXED_EXPONENT = 6
NONE = -1  # no operator, node or production
UNSCALED = 1.0  # the value of a new constant, which is yet to be scaled to the data

# The role of an operator is what it computes, whatever its name: `pdiv` divides, and `square` is a power.
ADD, MULTIPLY, SUBTRACT, DIVIDE, POWER, EXP, INCREMENT, CONSTANT, FIXED_POWER, FUNCTION, OTHER = range(11)
_ROLE_FUNCTIONS = {
    (ADD, 2): lambda a, b: a + b,
    (MULTIPLY, 2): lambda a, b: a * b,
    (SUBTRACT, 2): lambda a, b: a - b,
    (DIVIDE, 2): lambda a, b: a / b,
    (POWER, 2): lambda a, b: a**b,
    (EXP, 1): math.exp,
    (INCREMENT, 1): lambda a: a + 1,
}
_TEST_POINTS = ((1.37, 2.11), (0.43, 0.29))
_PLACEHOLDERS = {Type.BOOL: ast.Split(), Type.CATEGORY: CategoryTerminal()}  # slots by type, except numbers

OPERATOR_DTYPE = np.dtype(
    [*((name, np.int64) for name in ("arity", "role", "first_rule", "end_rule")), ("exponent", np.float64)]
)
RULE_DTYPE = np.dtype([("production", np.int64), ("mask", np.int64)])


class OperatorTables(NamedTuple):
    """The arrays of the operators and patterns. Only productions of positive weight have rules.

    A `derived` production has none, and its body is that of its expansion.

    A rule says that its operator, on operands that match `rule_operands`, matches the patterns in its
    `mask`. Its `production` is NONE if it stands for a proper subtree of a body.
    """

    productions: Array  # this and the next two are those of the grammar's `ProductionTables`
    slots: Array
    choices: Array
    code: Array  # [operator] of PRODUCTION_DTYPE, with its size and its range of `steps` and `literals`
    steps: Array
    literals: Array
    operators: Array  # [operator] of OPERATOR_DTYPE; `exponent` is that of a FIXED_POWER
    rules: Array  # [rule] of RULE_DTYPE, grouped by operator
    rule_operands: Array  # [rule, operand]: a pattern
    unit_productions: Array  # [symbol, symbol]: the first step of a chain of unit productions, or NONE
    bodies: Array  # the operators of each production's body in preorder, with `~i` for slot `i`
    body_values: Array  # parallel to `bodies`: the values that a derived production gives random terminals
    body_starts: Array  # [production + 1]
    by_role: Array  # [role]: an operator that has it, or NONE
    functions: Array  # the operators from one real to a real, other than powers
    by_exponent: Array  # [2 * exponent]: the operator of a positive FIXED_POWER, or NONE


class EditLanguage(NamedTuple):
    """A grammar with its `OperatorTables`, and the operators that an interpreter needs for their code."""

    grammar: CompiledGrammar
    tables: OperatorTables
    instructions: frozenset[str]


def build_edit_language(grammar: CompiledGrammar) -> EditLanguage | None:
    """Return the language of a native `grammar`, or None if it has more than `MAX_PATTERNS` patterns."""
    builder = _TableBuilder(grammar)
    if builder.pattern_count > MAX_PATTERNS:
        return None
    return EditLanguage(grammar, builder.build_tables(), frozenset(builder.lowering.operators))


def build_named_tables(grammar: CompiledGrammar) -> OperatorTables:
    """Return the tables in which each `param` is an operator. In an `EditLanguage` it is a `const`."""
    return _TableBuilder(grammar, names_params=True).build_tables()


class _TableBuilder:
    """Interns the operators and patterns of every production of `grammar`."""

    def __init__(self, grammar: CompiledGrammar, names_params: bool = False) -> None:
        self.names_params = names_params
        self.grammar, self.lowering = grammar, copy(grammar.lowering)
        self.lowering.operators = set(grammar.operators)
        self.operators: dict[tuple[ast.Expression, bool], int] = {}  # by body, and whether it is a terminal's
        self.patterns: dict[tuple[int, tuple[int, ...]], int] = {}  # by operator and operands
        self.rules: list[tuple[int, int, tuple[int, ...]]] = []  # operator, production and operands
        self.units: list[tuple[int, int, int]] = []  # production, its symbol, and the symbol of its slot
        self.bodies: list[list[tuple[int, float]]] = []  # operators or slots, with values
        expansions = encode_expansions(grammar)
        for index, (body, record) in enumerate(zip(grammar.bodies, grammar.productions, strict=True)):
            self.bodies.append([])
            self._slot_indices = count()
            if index in expansions:
                continue
            if not record["size"]:
                self._append_slot()
                self.units += [(index, int(record["symbol"]), grammar.symbols[body])] * bool(record["weight"])
            else:
                operator, operands = self._visit_call(body, bool(record["drawn"]))
                self.rules += [(operator, index, operands)] * bool(record["weight"])
        for index, nodes in expansions.items():
            self.bodies[index] = list(self._expand_body(iter(nodes)))

    def _append_slot(self) -> None:
        self.bodies[-1].append((~next(self._slot_indices), 0.0))

    def _expand_body(self, nodes: Iterator[Node]) -> Iterator[tuple[int, float]]:
        """Yield the body that the next subtree of an expansion's `nodes` generates."""
        _, production, value = next(nodes)
        if production < 0:
            yield production, 0.0
            return
        if value == UNSCALED and self.grammar.productions["value"][production] == REAL_VALUE:
            value = math.nextafter(value, 0)  # so that a literal 1 is not taken for a new constant
        for operator, _ in self.bodies[production]:
            yield from self._expand_body(nodes) if operator < 0 else [(operator, value)]

    @property
    def pattern_count(self) -> int:
        return len(self.grammar.symbols) + len(self.patterns)

    def _visit_call(self, node: ast.Expression, is_terminal: bool) -> tuple[int, tuple[int, ...]]:
        """Append `node` to the current body, and return its operator and the patterns of its operands."""
        operands: list[ast.Expression] = []
        has_slots = bool(ast.get_slots(node))
        if has_slots and not is_terminal:
            arguments = ast.get_arguments(node)
            operands = [argument for argument in arguments if not isinstance(argument, ast.Literal)]
            node = ast.replace_arguments(node, tuple(map(self._create_placeholder, arguments)))
        is_constant = isinstance(node, ast.Const) and not (self.names_params and isinstance(node, ast.Param))
        key = ast.Const() if is_constant else node, is_terminal and has_slots
        self.bodies[-1].append((operator := self.operators.setdefault(key, len(self.operators)), 0.0))
        return operator, tuple(map(self._visit_operand, operands))

    def _visit_operand(self, node: ast.Expression) -> int:
        """Append `node` to the current body, and return its pattern."""
        if isinstance(node, ast.NonterminalRef | ast.RandomTerminal):
            self._append_slot()
            return self.grammar.symbols[node]
        key = self._visit_call(node, False)
        return self.patterns.setdefault(key, self.pattern_count)

    def _create_placeholder(self, argument: ast.Expression) -> ast.Expression:
        """Return a literal `argument` as it is, and for any other a slot of the same type."""
        if isinstance(argument, ast.Literal):
            return argument
        return _PLACEHOLDERS.get(self.lowering.types.infer_type(argument), ast.Const())

    def build_tables(self) -> OperatorTables:
        """Return the arrays. A symbol's rules also match the symbols that derive it by unit productions."""
        unit_productions, symbols = self._find_unit_chains(), self.grammar.productions["symbol"]
        is_derived = (unit_productions != NONE) | np.eye(len(unit_productions), dtype=bool)
        masks = (is_derived << np.arange(len(is_derived))[:, None]).sum(axis=0)
        rules = [(operator, index, masks[symbols[index]], args) for operator, index, args in self.rules]
        rules += [(operator, NONE, 1 << pattern, args) for (operator, args), pattern in self.patterns.items()]
        # A constant derives from a `param` only where no `const` can hold it.
        named = {i for i, body in enumerate(self.grammar.bodies) if ast.Param in map(type, ast.walk(body))}
        rules.sort(key=lambda rule: (rule[0], rule[1] in named))
        offsets = np.searchsorted([rule[0] for rule in rules], range(len(self.operators) + 1))
        closures, rows = ClosureCompiler(self.grammar.problem, ModuleLoader(None)), []
        for index, (body, is_terminal) in enumerate(self.operators):
            arity = 0 if is_terminal else len(ast.get_slots(body))
            role, exponent = self._identify_role(body, arity, closures)
            rows.append((arity, role, offsets[index], offsets[index + 1], exponent))
        operators = np.array(rows, OPERATOR_DTYPE)
        width = max(operators["arity"].max(), 2)
        by_role, by_exponent = np.full(OTHER + 1, NONE), np.full(2 * MAX_FIXED_EXPONENT + 1, NONE)
        for index in np.flatnonzero(offsets[1:] > offsets[:-1])[::-1]:
            by_role[operators["role"][index]] = index
            if (exponent := operators["exponent"][index]) > 0:
                by_exponent[int(2 * exponent)] = index
        return OperatorTables(
            *(self.grammar.productions, self.grammar.tables.slots, self.grammar.tables.choices),
            *(*self._lower_operators(), operators),
            np.array([rule[1:3] for rule in rules], RULE_DTYPE),
            np.array([[*rule[3], *[NONE] * (width - len(rule[3]))] for rule in rules]),
            *(
                unit_productions,
                np.array([operator for body in self.bodies for operator, _ in body], np.int32),
                np.array([value for body in self.bodies for _, value in body]),
                np.cumsum([0, *map(len, self.bodies)]),
            ),
            *(
                by_role,
                np.flatnonzero(np.isin(operators["role"], (EXP, FUNCTION)) & np.diff(offsets).astype(bool)),
                by_exponent,
            ),
        )

    def _find_unit_chains(self) -> Array:
        """Return `unit_productions`, for shortest chains."""
        size = len(self.grammar.symbols)
        first_steps, lengths = np.full((size, size), NONE), np.where(np.eye(size), 0, np.inf)
        for _ in range(size):
            for production, symbol, slot_symbol in self.units:
                is_shorter = lengths[slot_symbol] + 1 < lengths[symbol]
                first_steps[symbol, is_shorter] = production
                lengths[symbol, is_shorter] = lengths[slot_symbol, is_shorter] + 1
        return first_steps

    def _identify_role(
        self, body: ast.Expression, arity: int, closures: ClosureCompiler
    ) -> tuple[int, float]:
        """Return the role of the operator `body` and any exponent, from its values at `_TEST_POINTS`."""
        if type(body) is ast.Const:
            return CONSTANT, 0.0
        is_real = self.lowering.types.infer_type(body) is Type.REAL if arity in (1, 2) else False
        if not is_real or set(ast.get_slots(body)) != {ast.Const()}:
            return OTHER, 0.0
        fill = closures.compile_fragment(body, self.lowering.get_slot_type).fill
        assert fill is not None
        closure = fill(iter([lambda row: row[0], lambda row: row[1]]).__next__)

        def computes(function: object) -> bool:
            assert callable(function)
            return all(math.isclose(closure(point), function(*point[:arity])) for point in _TEST_POINTS)

        for (role, role_arity), function in _ROLE_FUNCTIONS.items():
            if role_arity == arity and computes(function):
                return role, 0.0
        for doubled in range(-2 * MAX_FIXED_EXPONENT, 2 * MAX_FIXED_EXPONENT + 1) if arity == 1 else ():
            if doubled not in (0, 2) and computes((doubled / 2).__rpow__):
                return FIXED_POWER, doubled / 2
        return FUNCTION if arity == 1 else OTHER, 0.0

    def _lower_operators(self) -> tuple[Array, Array, Array]:
        """Return `code`, `steps` and `literals`."""
        records, steps = np.zeros(len(self.operators), PRODUCTION_DTYPE), list[InstructionTemplate]()
        compute_size = SizeCalculator(self.grammar.problem).compute_size
        for record, (body, is_terminal) in zip(records, self.operators, strict=True):
            lowered = self.lowering.lower_production(body, is_terminal)
            record["first_step"], record["step_count"] = len(steps), len(lowered)
            slots = () if is_terminal else ast.get_slots(body)
            record["size"] = compute_size(body) - sum(map(compute_size, slots))
            steps += lowered
        table, literals = np.array([step[:5] for step in steps], np.int32), [step.literal for step in steps]
        return records, table, np.array(literals)
