"""Computes, bottom-up, the dimensions that each rule of a grammar derives.

A recursive rule may derive infinitely many. `DimensionUpperBound` then over-approximates them, which can
prove an error, and `CheapestDimensions` keeps a subset, from which programs are generated.
"""

import heapq
import math
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import islice, product
from operator import add, itemgetter
from random import Random

from gramgp.dsl.analysis.minimum_costs import SizeCalculator
from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.problem import Problem, find_matching_inputs
from gramgp.dsl.ast.unit import Unit, get_dimension
from gramgp.dsl.units.inference import ANY_NUMBER, describe_dimension
from gramgp.dsl.units.linear_system import BASE_COUNT, Form, create_form
from gramgp.dsl.units.packed_dimensions import (
    is_ordinary,
    measure_complexity,
    pack_form,
    scale_packed,
    unpack_dimension,
)
from gramgp.dsl.units.signatures import (
    FITTED,
    Number,
    Signature,
    State,
    Wildcard,
    compute_signature,
    find_numeric_slots,
)

MAX_LISTED_UNITS = 3
MAX_NUMBERS = 25  # that a symbol in an exponent distinguishes
MAX_CASES = 1000  # combinations of numbers and free slots in one production
MAX_PAIRS = 40_000  # of partial sums and dimensions, in one step of a join
MAX_UNFILTERED, MAX_BOUND_DIMENSIONS = 64, 192  # of a rule in `DimensionUpperBound`
ADMITTED_PER_ROUND, MAX_CHEAP_DIMENSIONS, MAX_SEARCHED_DIMENSIONS = 32, 96, 400  # in `CheapestDimensions`

type Instance = tuple[int, tuple[State, ...]]  # a minimum size, and the state of each slot
type Production = tuple[ast.Expression, ast.Expression]  # a head and a body
type Derived = Mapping[Production, Mapping[State, list[Instance]]]
type PartialSums = dict[tuple[int, ...], list[Instance]]  # by the values so far of the unfinished forms


class DimensionTable(ABC):
    """The states that each nonterminal and random terminal derives, with the size of a derivation of each.

    Dimensions are mapped by the linear function `project`. `target` is None if any dimension will do.
    """

    def __init__(self, problem: Problem, project: Callable[[Form], Form] = lambda form: form) -> None:
        self.problem, self._project = problem, project
        self.start = ast.NonterminalRef(problem.rules[0].name)
        self.target = self._pack_unit(problem.target.unit) if problem.target else None
        self._states: dict[ast.Expression, dict[State, int]] = {}
        self._compute_size = cache(SizeCalculator(problem).compute_size)
        self._get_signature = cache(partial(compute_signature, problem))
        self._get_numeric_slots = cache(partial(find_numeric_slots, problem))
        self._exponent_symbols: set[ast.Expression] = set()

    def get_states(self, symbol: ast.Expression) -> dict[State, int]:
        """Return the size of a derivation for each state of the nonterminal or random terminal `symbol`."""
        if symbol not in self._states:
            states = self._list_terminal_states(symbol) if isinstance(symbol, ast.RandomTerminal) else []
            self._states[symbol] = dict.fromkeys(states, 0)  # the size of a body includes its terminals
        return self._states[symbol]

    def derive_states(
        self, head: ast.Expression, body: ast.Expression, limit: int = 1
    ) -> Mapping[State, list[Instance]]:
        """Return the `limit` smallest instances of the production `head -> body` that give each state."""
        slots, size = ast.get_slots(body), self._compute_size(body)
        exponent_slots, result_slots = self._get_numeric_slots(body)
        derived: dict[State, list[Instance]] = defaultdict(list)
        for case in self._list_cases(slots, exponent_slots, frozenset()):
            if signature := self._get_signature(body, case):
                for state, instances in self._join_slots(signature, slots, case, size, limit).items():
                    derived[state] += instances
        if head in self._exponent_symbols:
            for case in self._list_cases(slots, exponent_slots, result_slots):
                if (signature := self._get_signature(body, case)) and signature.number:
                    for instances in self._join_slots(signature, slots, case, size, limit).values():
                        derived[signature.number] += instances
        _truncate_instances(derived, limit)
        return derived

    def is_accepted(self, state: State) -> bool:
        """Return whether a program with `state` can have the dimension of the target."""
        return state in (self.target, Wildcard.FREE) or (self.target is None and isinstance(state, int))

    def _iterate_rounds(self, productions: Sequence[Production]) -> Iterator[Derived]:
        """Extend the rules' states by one level at a time, and yield the productions that were evaluated.

        It ends when no rule gains a state.
        """
        dependents: dict[ast.Expression, list[Production]] = defaultdict(list)
        for head, body in productions:
            for slot in dict.fromkeys(ast.get_slots(body)):
                dependents[slot].append((head, body))
        self._find_exponent_symbols(productions)
        candidates: dict[ast.Expression, dict[State, int]] = defaultdict(dict)
        changed: list[ast.Expression] = []
        while productions or changed:
            derived = {production: self.derive_states(*production) for production in productions}
            for (head, _), instances in derived.items():
                sizes = candidates[head]
                for state, [(size, _)] in instances.items():
                    sizes[state] = min(size, sizes.get(state, size))
            heads, changed = dict.fromkeys([*changed, *(head for head, _ in derived)]), []
            for head in heads:
                known = self.get_states(head)
                new = {state: size for state, size in candidates[head].items() if state not in known}
                if selected := self._select_states(known, new):
                    known |= {state: new.get(state, 0) for state in selected}
                    changed.append(head)
            yield derived
            productions = list(dict.fromkeys(*dependents[head] for head in changed))

    def _find_exponent_symbols(self, productions: Sequence[Production]) -> None:
        """Record the symbols whose numbers can reach an exponent."""
        symbol_count = -1
        while symbol_count < (symbol_count := len(self._exponent_symbols)):
            for head, body in productions:
                exponent_slots, result_slots = self._get_numeric_slots(body)
                indices = exponent_slots | result_slots if head in self._exponent_symbols else exponent_slots
                self._exponent_symbols.update(ast.get_slots(body)[index] for index in indices)

    def _list_terminal_states(self, terminal: ast.RandomTerminal) -> list[State]:
        match terminal:
            case ast.Const(low, high, unit):
                dimension = Wildcard.FREE if get_dimension(unit) is None else self._pack_unit(unit)
                number = Number(low) if low == high else FITTED
                return [dimension, number] if dimension in (0, Wildcard.FREE) else [dimension]
            case ast.Integer(low, high):
                first = min(max(low, -MAX_NUMBERS // 2), max(high - MAX_NUMBERS, low))
                values = range(first, min(high, first + MAX_NUMBERS) + 1)
                return [0, *self._select_numbers([Number(float(value)) for value in values], MAX_NUMBERS)]
            case ast.AnyColumn() if not self.problem.is_unbound:
                return [self._pack_unit(item.unit) for item in find_matching_inputs(terminal, self.problem)]
        return [0]

    def _pack_unit(self, unit: Unit | None) -> int:
        return pack_form(self._project(create_form(get_dimension(unit) or ())))

    def _list_cases(
        self, slots: Sequence[ast.Expression], exponent_slots: frozenset[int], number_slots: frozenset[int]
    ) -> Iterable[tuple[State, ...]]:
        """Return combinations of a number or a wildcard for each slot. `number_slots` take only numbers."""
        options: list[list[State]] = []
        for index, states in enumerate(map(self.get_states, slots)):
            wildcards: list[State] = [Wildcard.VARIABLE] * any(isinstance(state, int) for state in states)
            wildcards += [Wildcard.FREE] * (Wildcard.FREE in states)
            numbers = [state for state in states if isinstance(state, Number)]
            if index in number_slots:
                options.append([*numbers])
            else:
                options.append([*wildcards, *numbers] if index in exponent_slots else wildcards)
        return self._select_cases(options)

    def _join_slots(
        self,
        signature: Signature,
        slots: Sequence[ast.Expression],
        case: Sequence[State],
        size: int,
        limit: int,
    ) -> Mapping[State, list[Instance]]:
        """Return the instances of `signature` by their result, given the `size` of its body.

        Slots are added in order. Instances that have the same partial sums in the forms that are not complete
        are interchangeable from there on, so only `limit` of them are kept.
        """
        forms = [*signature.dependent.values(), signature.result or {}]
        constants = ({base: form[base] for base in form if base < BASE_COUNT} for form in forms)
        sums: PartialSums = {tuple(pack_form(self._project(form)) for form in constants): [(size, ())]}
        for index, (states, wildcard) in enumerate(zip(map(self.get_states, slots), case, strict=True)):
            extended: PartialSums = defaultdict(list)
            if index in signature.dependent:
                del forms[0]
                for (needed, *others), instances in sums.items():
                    if needed in states:
                        extended[*others,] += [(x + states[needed], (*rest, needed)) for x, rest in instances]
            else:
                is_variable = wildcard is Wildcard.VARIABLE
                domain = [x for x in states if isinstance(x, int)] if is_variable else [wildcard]
                if len(sums) * len(domain) > MAX_PAIRS:
                    if (pruned := self._prune_sums(sums, MAX_PAIRS // len(domain) + 1)) is None:
                        return {Wildcard.FREE: [(size, ())]}
                    sums = pruned
                factors = [form.get(BASE_COUNT + index, 0) for form in forms]
                for state in domain:
                    terms = [scale_packed(state, x) if isinstance(state, int) else 0 for x in factors]
                    added_size = states.get(state, 0)
                    for totals, instances in sums.items():
                        group = extended[*map(add, totals, terms, strict=True),]
                        for instance_size, earlier in instances:
                            group.append((instance_size + added_size, (*earlier, state)))
            _truncate_instances(sums := extended, limit)
        return {Wildcard.FREE if signature.result is None else total: x for (total,), x in sums.items()}

    @abstractmethod
    def _prune_sums(self, sums: PartialSums, count: int) -> PartialSums | None:
        """Return `count` of `sums`, or None if the production is assumed to take any dimension."""

    @abstractmethod
    def _select_cases(self, options: list[list[State]]) -> Iterable[tuple[State, ...]]:
        """Return combinations of one of `options` for each slot."""

    @abstractmethod
    def _select_numbers(self, numbers: list[Number], count: int) -> list[Number]:
        """Return the states that represent `numbers` in a symbol that has capacity for `count` more."""

    @abstractmethod
    def _select_dimensions(self, known: Mapping[State, int], new: Mapping[int, int]) -> Sequence[State]:
        """Return the states to add to a rule that has those `known`, and derives the `new` dimensions."""

    def _select_states(self, known: Mapping[State, int], new: Mapping[State, int]) -> list[State]:
        """Return the states to add to a rule that has those `known`, and derives those `new` too."""
        capacity = max(MAX_NUMBERS - sum(isinstance(state, Number) for state in known), 0)
        numbers = self._select_numbers([state for state in new if isinstance(state, Number)], capacity)
        dimensions = {state: size for state, size in new.items() if isinstance(state, int)}
        selected = [*numbers, *self._select_dimensions(known, dimensions), *new.keys() & {Wildcard.FREE}]
        return [state for state in selected if state not in known]


class DimensionUpperBound(DimensionTable):
    """Gives the state `FREE` to a rule that has too many dimensions.

    It omits only dimensions that are not ordinary, and only from a rule with over `MAX_UNFILTERED` in all.
    """

    def find_failures(self, is_required: Callable[[Production], bool]) -> tuple[list[Production], bool]:
        """Return the productions that are never consistent, and whether the start rule reaches the target.

        One that `is_required` must have the target's dimension. One with an underivable slot is not listed.
        """
        productions = [
            (ast.NonterminalRef(x.name), y.body) for x in self.problem.rules for y in x.productions
        ]
        failures: dict[Production, None] = dict.fromkeys(productions)
        for derived in self._iterate_rounds(productions):
            for production, states in derived.items():
                if any(map(self.is_accepted, states)) if is_required(production) else states:
                    failures.pop(production, None)
            if not failures and any(map(self.is_accepted, self.get_states(self.start))):
                return [], True
        failed = [(head, body) for head, body in failures if all(map(self.get_states, ast.get_slots(body)))]
        return failed, any(map(self.is_accepted, self.get_states(self.start)))

    def _prune_sums(self, sums: PartialSums, count: int) -> None:
        return None

    def _select_cases(self, options: list[list[State]]) -> Iterable[tuple[State, ...]]:
        options = [
            [x for x in row if x is not Wildcard.VARIABLE or Wildcard.FREE not in row] for row in options
        ]
        if math.prod(map(len, options)) > MAX_CASES:
            options = [[Number(ANY_NUMBER)] if len(row) > 1 else row for row in options]
        return product(*options)

    def _select_numbers(self, numbers: list[Number], count: int) -> list[Number]:
        return numbers if len(numbers) <= count else [Number(ANY_NUMBER)]

    def _select_dimensions(self, known: Mapping[State, int], new: Mapping[int, int]) -> Sequence[State]:
        if Wildcard.FREE in known:
            return []
        if len(known) + len(new) <= MAX_UNFILTERED:
            return list(new)
        ordinary = (state for state in new if state == self.target or is_ordinary(state))
        selected = list(islice(ordinary, MAX_BOUND_DIMENSIONS + 1))
        return selected if len(known) + len(selected) <= MAX_BOUND_DIMENSIONS else [Wildcard.FREE]


class CheapestDimensions(DimensionTable):
    """Keeps the dimensions of each rule that have small derivations and are close to 1 or to the target's.

    Each of its states has a derivation. It omits productions of weight 0 unless `uses_zero_weights`.
    """

    def __init__(self, problem: Problem, uses_zero_weights: bool = False) -> None:
        super().__init__(problem)
        self._measure_distance = cache(self._compute_distance)
        productions = [
            (ast.NonterminalRef(rule.name), production.body)
            for rule in problem.rules
            for production in rule.productions
            if production.weight or uses_zero_weights
        ]
        self._capacity, self._size_weight = MAX_CHEAP_DIMENSIONS, 1.0
        deque(self._iterate_rounds(productions), maxlen=0)
        if not uses_zero_weights and not any(map(self.is_accepted, self.get_states(self.start))):
            self._capacity, self._size_weight = (
                MAX_SEARCHED_DIMENSIONS,
                0.1,
            )  # the target needs a large program
            for _ in self._iterate_rounds(productions):
                if any(map(self.is_accepted, self.get_states(self.start))):
                    break

    def describe_units(self, rule: ast.NonterminalRef) -> str:
        """Return the units of the smallest derivations of `rule`, for a message."""
        states = self.get_states(rule)
        dimensions = sorted((state for state in states if isinstance(state, int)), key=states.__getitem__)
        units = [*dict.fromkeys(describe_dimension(unpack_dimension(x), self.problem) for x in dimensions)]
        listed = ", ".join(units[:MAX_LISTED_UNITS]) + ", ..." * (len(units) > MAX_LISTED_UNITS)
        return "whatever fits" if Wildcard.FREE in states else listed

    def _compute_distance(self, packed: int) -> float:
        return min(measure_complexity(packed), measure_complexity(packed - (self.target or 0)))

    def _prune_sums(self, sums: PartialSums, count: int) -> PartialSums:
        def measure_cost(totals: tuple[int, ...]) -> float:
            return self._size_weight * sums[totals][0][0] + sum(map(self._measure_distance, totals))

        return {totals: sums[totals] for totals in heapq.nsmallest(count, sums, key=measure_cost)}

    def _select_cases(self, options: list[list[State]]) -> Iterable[tuple[State, ...]]:
        if math.prod(map(len, options)) <= MAX_CASES:
            return product(*options)
        rng, extremes = Random(0), (tuple(row[end] for row in options) for end in (0, -1))
        return dict.fromkeys([*extremes, *(tuple(map(rng.choice, options)) for _ in range(MAX_CASES // 10))])

    def _select_numbers(self, numbers: list[Number], count: int) -> list[Number]:
        return numbers[:count]

    def _select_dimensions(self, known: Mapping[State, int], new: Mapping[int, int]) -> Sequence[State]:
        def measure_cost(state: int) -> float:
            return self._size_weight * new[state] + self._measure_distance(state)

        cheapest = heapq.nsmallest(
            max(min(ADMITTED_PER_ROUND, self._capacity - len(known)), 0), new, key=measure_cost
        )
        return [*cheapest, *(state for state in (0, self.target or 0) if state in new)]


def _truncate_instances[Key](instances: Mapping[Key, list[Instance]], limit: int) -> None:
    """Sort each list of `instances` by size, and keep the first `limit`."""
    for group in instances.values():
        if len(group) > 1:
            group.sort(key=itemgetter(0))
            del group[limit:]
