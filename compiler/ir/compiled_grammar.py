"""Compiles a problem's rules to production tables, to which a run can append learnt productions."""

from collections.abc import Collection, Container
from functools import cached_property
from itertools import islice

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.guard_analysis import mark_guarded_steps
from gramgp.compiler.ir.lowering import InstructionTemplate, Lowering
from gramgp.compiler.ir.production_tables import INFINITE_SIZE, PRODUCTION_DTYPE, Limits, ProductionTables
from gramgp.compiler.ir.random_terminals import ProductionBody, TerminalDomains, expand_random_terminal
from gramgp.dsl.analysis.let_expansion import expand_lets
from gramgp.dsl.analysis.minimum_costs import SizeCalculator, iterate_min_sizes
from gramgp.dsl.analysis.reachability import is_native
from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.ast.unit import Unit
from gramgp.dsl.config.settings import MAX_DEPTH
from gramgp.dsl.types import Type
from gramgp.dsl.units.conversion import convert_output, get_output_unit
from gramgp.support.errors import GramgpError

MAX_LEARNT_PRODUCTIONS = 200


class CompiledGrammar:
    """A problem's productions, as expressions and as the tables that kernels read.

    Productions are numbered in this order: those of the rules, those of the random terminals, the learnt
    ones. None is ever removed or renumbered, so a tree stays valid while the grammar learns.

    Attributes:
        bodies: Each production's expression, with its `let`s expanded.
        symbols: The symbol index of each non-terminal and random terminal. The start symbol is 0.
        tables: The current tables. They are replaced whenever a production or a weight changes.
        operators: The operators that an interpreter needs for any program of the grammar.
        is_native: Whether the SIMD interpreter can run the programs. If not, productions have no steps.
        literal_units: The unit of each literal that has one, by the index of its step.
        first_learnt: The index of the first learnt production.
        let_productions: The indices of the productions that consist of a `let` of an expression, which is
            how a saved grammar spells an encapsulated subtree.
    """

    tables: ProductionTables

    def __init__(
        self,
        problem: Problem,
        limits: Limits,
        domains: TerminalDomains,
        bit_parallel: bool = False,
        learnt_capacity: int = MAX_LEARNT_PRODUCTIONS,
        will_learn: bool = False,
        marks_guards: bool = True,
        converts_output: bool = True,
    ) -> None:
        """Compile `problem`, with capacity for `learnt_capacity` more productions.

        If `will_learn`, `operators` includes those that only learnt productions may need, so that learning
        never requires another interpreter. Only the search for poles needs `marks_guards`.
        If `converts_output`, the interpreter converts each program's output from SI to the target's unit.
        Raises `GramgpError` if no program fits `limits`.
        """
        self.problem, self.limits, self.is_native = problem, limits, is_native(problem)
        self._marks_guards = marks_guards
        self.lowering = Lowering(problem, domains.classes, bit_parallel)
        if will_learn:
            self.lowering.operators.update(["copy"] if bit_parallel else ["copy", "check_int"])
        self._size_calculator = SizeCalculator(problem)
        productions: list[tuple[int, ProductionBody, float]] = []
        self.let_productions: list[int] = []
        self.symbols: dict[ast.Expression, int] = {}
        for symbol, rule in enumerate(problem.rules):
            self.symbols[ast.NonterminalRef(rule.name)] = symbol
            for production in rule.productions:
                body = expand_lets(production.body, problem)
                if isinstance(production.body, ast.LetRef) and body != production.body:
                    self.let_productions.append(len(productions))
                productions.append((symbol, ProductionBody(body), production.weight))
        choices: list[float] = []
        for slot in [*ast.get_slots(production.body) for _, production, _ in productions]:
            if isinstance(slot, ast.RandomTerminal) and slot not in self.symbols:
                self.symbols[slot] = len(self.symbols)
                bodies = expand_random_terminal(slot, self.lowering, domains, choices)
                productions += [(self.symbols[slot], body, 1.0) for body in bodies]

        self.bodies: list[ast.Expression] = []
        self.first_learnt, self._choices = len(productions), np.array(choices, np.float64)
        self._productions = np.zeros(len(productions) + learnt_capacity, PRODUCTION_DTYPE)
        self._shapes: dict[tuple[int, ...], int] = {}
        self._slots, self._steps = np.zeros((0, 2), np.int32), np.zeros((0, 5), np.int32)
        self._literals, self.literal_units = np.zeros(0), dict[int, Unit]()
        self._append_productions(productions)
        self._output_steps = self._append_output_steps() if converts_output else (0, 0)
        self._has_values = bool(self.productions["value"].any())
        self._min_sizes = self._choose_min_sizes()
        self._check_limits()
        self._rebuild_tables()

    @property
    def productions(self) -> Array:
        """A writable view of the PRODUCTION_DTYPE records that are in use."""
        return self._productions[: len(self.bodies)]

    @property
    def operators(self) -> frozenset[str]:
        return frozenset(self.lowering.operators)

    @property
    def is_full(self) -> bool:
        """Whether the capacity for learnt productions is exhausted."""
        return len(self.bodies) == len(self._productions)

    @property
    def max_step_count(self) -> int:
        """An upper bound on the number of steps of a program within the size limit."""
        steps = self.productions["step_count"]
        steps_per_node = int(np.ceil(np.max(steps / np.maximum(self.productions["size"], 1))) + 1)
        return steps_per_node * self.limits.size + len(range(*self._output_steps))

    @property
    def is_derived(self) -> Array:
        """By production, whether the problem marks it as `derived`."""
        flags = [production.is_derived for rule in self.problem.rules for production in rule.productions]
        return np.array(flags + [False] * (len(self.bodies) - len(flags)))

    @cached_property
    def params(self) -> dict[int, ast.Param]:
        """Each `param` that a tree can hold, by the index of the production of its nodes."""
        pairs = enumerate(zip(self.bodies, self.productions["drawn"].tolist(), strict=True))
        return {index: body for index, (body, is_drawn) in pairs if is_drawn and isinstance(body, ast.Param)}

    def decode_literal(self, terminal: ast.RandomTerminal, value: float) -> ast.Literal:
        """Return the literal that `terminal` stands for in a node that holds `value`."""
        if isinstance(terminal, ast.Const):
            return ast.Literal(float(value))
        if (value_type := self.lowering.get_slot_type(terminal)) is Type.CATEGORY:
            return ast.Literal(next(islice(self.lowering.categories, int(value), None)))
        return ast.Literal({Type.BOOL: bool, Type.INT: int}.get(value_type, float)(value))

    def add_production(self, symbol: int, body: ast.Expression) -> int:
        """Append a learnt production of weight 0 and return its index. The minimum sizes do not change."""
        index, tables = len(self.bodies), self.tables
        try:
            self._append_productions([(symbol, ProductionBody(body), 0.0)])
            self._rebuild_tables()
        except BaseException:  # after Ctrl-C, the finalizer needs `tables` to match `bodies`
            del self.bodies[index:]
            self.tables = tables
            self._slots, self._steps, self._literals = tables.slots, tables.steps, tables.literals
            raise
        return index

    def list_learnt(self) -> list[tuple[int, ast.Expression]]:
        """Return the (symbol, body) of each learnt production, in the order in which they were added."""
        first = self.first_learnt
        return list(zip(self.productions["symbol"][first:].tolist(), self.bodies[first:], strict=True))

    def scale_derived_weights(self, factor: float) -> ProductionTables:
        """Return a copy of `tables` with the weights of derived productions multiplied by `factor`."""
        records = self.productions.copy()
        records["weight"][self.is_derived] *= factor
        cumulative_weights = group_alternatives(records, len(self.symbols))[2]
        return self.tables._replace(productions=records, cumulative_weights=cumulative_weights)

    def increment_weight(self, production: int) -> None:
        self._productions["weight"][production] += 1
        self._rebuild_tables()

    def set_weights(self, weights: Array) -> None:
        """Replace all weights. Raises `ValueError` for weights that learning cannot have produced."""
        current = self.productions["weight"]
        if np.shape(weights) != current.shape or not (np.isfinite(weights) & (weights >= current / 2)).all():
            raise ValueError(
                f"weights must be {len(current)} finite values, each at least half the current one"
            )
        current[:] = weights
        self._rebuild_tables()

    def _append_productions(self, productions: list[tuple[int, ProductionBody, float]]) -> None:
        """Lower each (symbol, body, weight), and append its record, slots and steps to the arrays."""
        new_slots: list[tuple[int, int]] = []
        new_steps: list[InstructionTemplate] = []
        compute_size = self._size_calculator.compute_size
        for symbol, (body, value_kind, low, high), weight in productions:
            is_terminal = symbol >= len(self.problem.rules)
            first_slot, first_step = len(self._slots) + len(new_slots), len(self._steps) + len(new_steps)
            nesting, slots = _measure_nesting(body, is_terminal)
            symbols = tuple(self.symbols[slot] for slot, _ in slots)
            new_slots += zip(symbols, (depth for _, depth in slots), strict=True)
            steps = self.lowering.lower_production(body, is_terminal) if self.is_native else []
            new_steps += mark_guarded_steps(steps) if self._marks_guards else steps
            size = compute_size(body) - sum(compute_size(slot) for slot, _ in slots)
            self._productions[len(self.bodies)] = (
                *(symbol, first_slot, first_slot + len(symbols), first_step, len(steps), size, nesting),
                *(self._shapes.setdefault(symbols, len(self._shapes)), is_terminal),
                *(value_kind, low, high, weight),
            )
            self.bodies.append(body)
        self._slots = np.concatenate((self._slots, np.array(new_slots, np.int32).reshape(-1, 2)))
        self._append_steps(new_steps)

    def _append_steps(self, steps: list[InstructionTemplate]) -> None:
        self.literal_units |= {i: step.unit for i, step in enumerate(steps, len(self._steps)) if step.unit}
        step_rows = np.array([step[:5] for step in steps], np.int32).reshape(-1, 5)
        self._steps = np.concatenate((self._steps, step_rows))
        self._literals = np.concatenate((self._literals, [step.literal for step in steps]))

    def _append_output_steps(self) -> tuple[int, int]:
        """Append the steps that convert an output from SI to the target's unit, and return their range."""
        if get_output_unit(self.problem).is_si:
            return 0, 0
        start, body = len(self._steps), convert_output(ast.Parameter("output"), self.problem)
        self._append_steps(self.lowering.lower_adjoint(body, ["output"]))
        return start, len(self._steps)

    def _rebuild_tables(self) -> None:
        """Group the productions by symbol, accumulate their normalized weights, and replace `tables`."""
        grouping = group_alternatives(self.productions, len(self.symbols))
        self.tables = ProductionTables(
            *(self._productions, self._slots, *grouping, self._min_sizes),
            *(self._choices, self._steps, self._literals, self._has_values, self._output_steps),
        )

    def _choose_min_sizes(self) -> Array:
        """Return the `min_sizes` table, ignoring the `let_productions` of rules that terminate anyway.

        A learnt production never lowers the table, so a saved grammar then generates what it did in its run.
        """
        if lets := set(self.let_productions):
            terminates = self._compute_min_sizes(self.limits.depth, lets)[:, -1] < INFINITE_SIZE
            optional_lets = {index for index in lets if terminates[self._productions["symbol"][index]]}
            min_sizes = self._compute_min_sizes(self.limits.depth, optional_lets)
            if min_sizes[0, -1] <= self.limits.size:
                return min_sizes
        return self._compute_min_sizes(self.limits.depth)

    def _compute_min_sizes(self, max_depth: int, excluded: Collection[int] = ()) -> Array:
        """Return the table without the `excluded` productions and the derived ones."""
        excluded = {*excluded, *np.flatnonzero(self.is_derived).tolist()}
        return compute_min_sizes(self.productions, self._slots, len(self.symbols), max_depth, excluded)

    def _check_limits(self) -> None:
        """Raise `GramgpError`, naming the limit to raise, if no program fits both limits."""
        depth, size = self.limits
        if self._min_sizes[0, -1] <= size:
            return
        sizes = self._compute_min_sizes(MAX_DEPTH)[0, 1:]
        if sizes[-1] >= INFINITE_SIZE:
            raise GramgpError(f"every program of this grammar is deeper than the limit of {MAX_DEPTH}")
        if sizes[-1] > size:
            raise GramgpError(f"no program fits `max_size = {size}`; the minimum is {sizes[-1]}")
        raise GramgpError(f"no program fits `max_depth = {depth}`; the minimum is {np.argmax(sizes <= size)}")


def group_alternatives(records: Array, symbol_count: int) -> tuple[Array, Array, Array]:
    """Return `alternatives`, `first_alternative` and `cumulative_weights` for the productions `records`."""
    symbols, weights = records["symbol"].astype(np.int64), records["weight"]
    order, totals = symbols.argsort(kind="stable"), np.bincount(symbols, weights, symbol_count)
    cumulative_weights = (weights / np.where(totals, totals, 1)[symbols])[order].cumsum()
    cumulative_weights += (totals == 0).cumsum()[symbols[order]]  # a symbol without weight counts as 1 too
    return order, symbols[order].searchsorted(np.arange(symbol_count + 1)), cumulative_weights


def compute_min_sizes(
    records: Array, slots: Array, symbol_count: int, max_depth: int, excluded: Container[int] = ()
) -> Array:
    """Return the minimum sizes, of shape [symbol, max_depth + 2], without the `excluded` productions."""
    productions, terminal_sizes, slot_symbols = [], {}, slots[:, 0].tolist()
    rows = records[["symbol", "size", "first_slot", "end_slot", "drawn", "weight"]].tolist()
    for index, (symbol, size, first_slot, end_slot, is_terminal, weight) in enumerate(rows):
        if is_terminal:
            terminal_sizes[symbol] = size  # the same for all productions of a random terminal
        elif weight > 0 and index not in excluded:
            productions.append((symbol, size, slot_symbols[first_slot:end_slot]))
    table = np.full((symbol_count, max_depth + 2), INFINITE_SIZE)
    decreases = [terminal_sizes, *islice(iterate_min_sizes(productions, terminal_sizes), max_depth + 1)]
    for level_count, sizes in enumerate(decreases):
        for symbol, size in sizes.items():
            table[symbol, level_count:] = min(size, INFINITE_SIZE)
    return table


def _measure_nesting(body: ast.Expression, is_terminal: bool) -> tuple[int, list[tuple[ast.Expression, int]]]:
    """Return the depth of the expression `body`, and its slots with their depths (none if `is_terminal`)."""
    slots: list[tuple[ast.Expression, int]] = []
    max_depth, pending = 0, [(body, 0)]
    while pending:
        node, depth = pending.pop()
        if node.arguments:
            max_depth = max(max_depth, depth + 1)
            pending += [(argument, depth + 1) for argument in reversed(node.arguments)]
        elif isinstance(node, ast.Slot) and not is_terminal:
            slots.append((node, depth))
    return max_depth, slots
