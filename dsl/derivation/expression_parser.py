"""Finds the shallowest derivation of an expression, by bottom-up tree pattern matching.

Each distinct subtree of a production is a numbered pattern. From the leaves up, each node of the expression
is labelled with the patterns that it matches and the shallowest match of each, so there is no backtracking.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from gramgp.dsl.analysis.constant_expressions import evaluate_constant_node, is_pi_shadowed
from gramgp.dsl.analysis.let_expansion import expand_lets, sort_lets
from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.cached_fold import CachedFold
from gramgp.dsl.ast.expressions import Expression, Input, Literal, OperatorCall, Template, fold
from gramgp.dsl.ast.problem import Problem, find_matching_inputs
from gramgp.dsl.ast.templates import flatten_templates, replace_inputs_with_names
from gramgp.dsl.ast.unit import Unit, get_dimension
from gramgp.dsl.derivation.text_parser import TextParser
from gramgp.dsl.derivation.tree import Derivation, PatternMatch
from gramgp.dsl.types import Type

Matches = dict[int, PatternMatch]  # by pattern ID
Callee = tuple[bool, str]  # whether it is a built-in operator, and its name

_EXACT_MATCH: PatternMatch = (0, ())
_ADD: Callee = (True, "add")
_NEGATE: Callee = (True, "negate")


class MatchTree(NamedTuple):
    """A node of an expression with its matches, and its value if it is a constant expression."""

    node: Expression
    matches: Matches
    value: float | None
    children: tuple[MatchTree, ...]


class DerivationParser:
    """Indexes the productions of one problem as patterns, in order to parse any number of expressions.

    Productions of weight 0 are left out unless `uses_zero_weights`.
    """

    def __init__(self, problem: Problem, uses_zero_weights: bool = True) -> None:
        self._problem = problem
        self._input_types = {variable.name: variable.type for variable in problem.inputs}
        self._is_pi_shadowed = is_pi_shadowed(problem)
        self._pattern_ids: dict[Expression | tuple[Callee, tuple[int, ...]], int] = {}
        self._pattern_nodes: dict[int, Expression] = {}  # an occurrence of each pattern
        # By callee and then by the first argument's pattern: each call pattern, and its remaining arguments.
        self._call_patterns: dict[Callee, dict[int, list[tuple[int, tuple[int, ...]]]]] = {}
        self._let_patterns: dict[str, int] = {}
        self._let_matches: dict[str, Matches] = {}
        self._input_matches: dict[str, Matches] = {}
        for let in sort_lets(problem):
            self._let_patterns[let.name] = fold(let.body, self._intern_pattern)
        # By the pattern of a body: the production's index, its rule, and the pattern of that nonterminal.
        self._productions: dict[int, list[tuple[int, str, int]]] = defaultdict(list)
        for rule in problem.rules:
            head = self._intern_pattern(ast.NonterminalRef(rule.name), ())
            for index, production in enumerate(rule.productions):
                if production.weight > 0 or uses_zero_weights:
                    body = fold(production.body, self._intern_pattern)
                    self._productions[body].append((index, rule.name, head))
        self._random_terminals = [leaf for leaf in self._pattern_ids if isinstance(leaf, ast.RandomTerminal)]
        self._param_patterns = {
            leaf.name: pattern for leaf, pattern in self._pattern_ids.items() if isinstance(leaf, ast.Param)
        }
        self._quantities = [leaf for leaf in self._pattern_ids if isinstance(leaf, ast.Quantity)]
        self._templates = [pattern for pattern in self._pattern_ids if isinstance(pattern, Template)]
        if self._templates:
            self._text_parser = TextParser(problem, self._templates, uses_zero_weights)
        self._split_pattern = self._pattern_ids.get(ast.Split())
        for let in sort_lets(problem):
            self._let_matches[let.name] = fold(let.body, self._match_node)
        self._match_literally = CachedFold(self._match_node)
        self._match_by_value = CachedFold(self._match_with_constants)

    def parse(self, expression: Expression, rule: str | None = None) -> Derivation | None:
        """Return a shallowest derivation of `expression` from `rule` (default: the start rule), or None.

        If there is no other derivation, a constant expression such as `2 * pi` may be the value of a
        `const()`; the derivation then holds that value as a literal. Likewise `a - 2 * b` may derive from
        `a + const() * b`, with the value -2, and a number from the same quantity in another unit.
        An open slot in `expression` matches the same slot of a production, and is then its own child.
        """
        head = self._pattern_ids[ast.NonterminalRef(self._problem.rules[0].name if rule is None else rule)]
        expression = flatten_templates(expression) if self._templates else expression
        if head not in (matches := self._match_literally(expression)):
            matches = self._match_by_value(expression).matches
        match matches.get(head):
            case _, (Derivation() as derivation,):
                return derivation
        return None

    def build_match_tree(self, expression: Expression) -> MatchTree:
        """Return `expression` with the matches of every node, whether or not it derives from any rule."""
        return self._match_by_value(flatten_templates(expression))

    def get_pattern_node(self, pattern: int) -> Expression:
        """Return a subtree of the grammar whose pattern ID is `pattern`."""
        return self._pattern_nodes[pattern]

    def list_argument_patterns(self, call: OperatorCall | ast.Call) -> list[tuple[int, ...]]:
        """Return the pattern IDs of the arguments, for each pattern that has the same callee as `call`."""
        by_first_argument = self._call_patterns.get(_get_callee(call), {})
        return [(first, *rest) for first, entries in by_first_argument.items() for _, rest in entries]

    def _intern_pattern(self, node: Expression, arguments: tuple[int, ...]) -> int:
        """Return the pattern ID of `node`, given those of its `arguments`. A new pattern gets the next ID."""
        if isinstance(node, ast.LetRef):
            return self._let_patterns[node.name]
        if not (arguments and isinstance(node, OperatorCall | ast.Call)):
            pattern = self._pattern_ids.setdefault(node, len(self._pattern_ids))
            self._pattern_nodes[pattern] = node
            return pattern
        if (key := (_get_callee(node), arguments)) not in self._pattern_ids:
            self._pattern_ids[key] = pattern = len(self._pattern_ids)
            self._pattern_nodes[pattern] = node
            by_first_argument = self._call_patterns.setdefault(key[0], {})
            by_first_argument.setdefault(arguments[0], []).append((pattern, arguments[1:]))
        return self._pattern_ids[key]

    def _match_node(self, node: Expression, arguments: tuple[Matches, ...]) -> Matches:
        """Return every pattern and nonterminal that `node` matches, given the matches of its `arguments`."""
        if isinstance(node, Template):
            return self._add_nonterminals(self._match_template(node))
        if isinstance(node, ast.PythonRef | ast.Call) and not arguments:
            return self._add_nonterminals(self._match_exactly(node))
        if isinstance(node, (OperatorCall, ast.Call)):
            matches = self._match_call(_get_callee(node), arguments)
            if self._split_pattern is not None and self._is_split(node):
                matches[self._split_pattern] = (0, (node,))
            return self._add_nonterminals(matches)
        if isinstance(node, ast.LetRef):
            return self._let_matches.get(node.name, {})
        if isinstance(node, ast.Slot | ast.ParamValue):
            pattern = (
                self._param_patterns.get(node.name)
                if isinstance(node, ast.Param | ast.ParamValue)
                else self._pattern_ids.get(node)
            )
            return {} if pattern is None else self._add_nonterminals({pattern: (0, (node,))})
        if isinstance(node, ast.Pi) and self._is_pi_shadowed:  # its text would parse as another expression
            return {}
        if isinstance(node, Input):
            if node.name not in self._input_matches:
                self._input_matches[node.name] = self._add_nonterminals(self._match_leaf(node))
            return self._input_matches[node.name]
        return self._add_nonterminals(self._match_leaf(node)) if isinstance(node, Literal) else {}

    def _match_with_constants(self, node: Expression, children: tuple[MatchTree, ...]) -> MatchTree:
        """Return `node` with its matches, which for a constant expression include those of its value."""
        matches = self._match_node(node, tuple(child.matches for child in children))
        is_shadowed = isinstance(node, ast.Pi) and self._is_pi_shadowed
        value = (
            None if is_shadowed else evaluate_constant_node(node, tuple(child.value for child in children))
        )
        if value is not None and children:
            literal = Literal(value)
            matches = self._add_nonterminals(matches | self._match_random_terminals(literal, literal))
        elif value is not None and self._quantities:
            terminals = self._match_random_terminals(node, node) if isinstance(node, ast.Quantity) else {}
            matches = self._add_nonterminals(matches | terminals | self._match_quantities(node, value))
        elif isinstance(node, OperatorCall) and node.operator == "subtract":
            sums = self._match_call(_ADD, (children[0].matches, self._match_negation(children[1])))
            matches = self._add_nonterminals(sums | matches)
        return MatchTree(node, matches, value, children)

    def _match_quantities(self, number: Expression, value: float) -> Matches:
        """Return the numbers with a unit in the grammar that equal `number`, whose value in SI is `value`."""
        return {
            self._pattern_ids[quantity]: _EXACT_MATCH
            for quantity in self._quantities
            if math.isclose(quantity.value, value, rel_tol=1e-14) and _fits_unit(number, quantity.unit)
        }

    def _match_negation(self, tree: MatchTree) -> Matches:
        """Return the matches of the product `tree` if a `const()` holds its first factor, negated."""
        products = []
        while tree.value is None:
            if not (isinstance(tree.node, OperatorCall) and tree.node.operator in ("multiply", "divide")):
                return {}
            products.append((_get_callee(tree.node), tree.children[1].matches))
            tree = tree.children[0]
        literal = Literal(-float(tree.value))
        matches = self._add_nonterminals(self._match_random_terminals(literal, literal))
        for callee, factor in reversed(products):
            matches = self._add_nonterminals(self._match_call(callee, (matches, factor)))
        return matches

    def _match_exactly(self, node: Expression) -> Matches:
        """Return the match of the pattern that equals `node`, if there is one."""
        return {} if (pattern := self._pattern_ids.get(node)) is None else {pattern: _EXACT_MATCH}

    def _match_template(self, template: Template) -> Matches:
        """Return the matches from parsing `template` as text or, if it computes a part, its exact match."""
        match flatten_templates(replace_inputs_with_names(template), single_line=ast.get_slots(template)):
            case Template(_, arguments) as flat if self._templates and arguments == ast.get_slots(flat):
                matches = self._text_parser.match_template(flat)
                return {self._pattern_ids[pattern]: match for pattern, match in matches.items()}
        return self._match_exactly(template)

    def _match_call(self, callee: Callee, arguments: tuple[Matches, ...]) -> Matches:
        """Return the patterns that call `callee` and whose arguments' patterns are all among `arguments`."""
        matches = {}
        by_first_argument, remaining = self._call_patterns.get(callee, {}), arguments[1:]
        for first_pattern, first_match in arguments[0].items():
            for pattern, remaining_patterns in by_first_argument.get(first_pattern, ()):
                depth, children = first_match
                for expected, argument in zip(remaining_patterns, remaining, strict=True):
                    if (match := argument.get(expected)) is None:
                        break
                    depth, children = max(depth, match[0]), children + match[1]
                else:
                    matches[pattern] = (depth, children)
        return matches

    def _match_leaf(self, leaf: Input | Literal) -> Matches:
        """Return the patterns that `leaf` matches, including the random terminals that can yield it.

        An `int` also matches the equal `real`, and a negative number the negation of its magnitude.
        """
        matches: Matches = {}
        as_real = leaf
        match leaf:
            case Literal(str(text)) if self._templates:  # in a comparison, text is parsed as a category
                matches = self._match_template(Template((text,)))
            case Literal(int() | float() as number) if not isinstance(number, bool):
                as_real = Literal(float(number)) if isinstance(number, int) else leaf
                if math.copysign(1, number) < 0 and _NEGATE in self._call_patterns:
                    matches = self._match_call(_NEGATE, (self._match_node(Literal(-number), ()),))
        matches |= self._match_exactly(leaf) | self._match_exactly(as_real)
        if leaf in self._quantities:  # as the value of a `const()` it would lose its unit
            return matches
        return matches | self._match_random_terminals(leaf, as_real)

    def _match_random_terminals(self, leaf: Input | Literal, as_real: Input | Literal) -> Matches:
        """Return the random terminals that can yield `leaf`. A `const()` holds it in the form `as_real`."""
        return {
            self._pattern_ids[terminal]: (0, (as_real if isinstance(terminal, ast.Const) else leaf,))
            for terminal in self._random_terminals
            if self._can_sample(terminal, leaf)
        }

    def _can_sample(self, terminal: ast.RandomTerminal, leaf: Input | Literal) -> bool:
        """Return whether `leaf` is a possible value of the random `terminal`."""
        problem = self._problem
        match terminal, leaf:
            case ast.AnyColumn() as column, Input(name):
                is_assumed = problem.is_unbound and name not in self._input_types
                return is_assumed or any(item.name == name for item in find_matching_inputs(column, problem))
            case ast.Label(), Literal(bool() | str() as value):
                expected = Type.BOOL if isinstance(value, bool) else Type.CATEGORY
                return problem.target is not None and problem.target.type is expected
            case (ast.Param(), _) | (_, Literal(bool())):
                return False
            case ast.Const(low, high, unit), Literal(int() | float() as value):
                return low <= value <= high and math.isfinite(value) and _fits_unit(leaf, unit)
            case ast.Integer(low, high), Literal(int() as value):
                return low <= value <= high
        return False

    def _is_split(self, node: Expression) -> bool:
        """Return whether `node` is a comparison that `split()` can yield."""
        match node:
            case OperatorCall("at_most", (Input(name), Literal(value))) if not isinstance(value, bool | str):
                expected = Type.REAL
            case OperatorCall("equal", (Input(name), Literal(str()))):
                expected = Type.CATEGORY
            case OperatorCall("equal", (Input(name), Literal(True))):
                expected = Type.BOOL
            case _:
                return False
        return self._input_types.get(name, Type.UNKNOWN).is_assignable_to(expected)

    def _add_nonterminals(self, matches: Matches) -> Matches:
        """Add to `matches` each nonterminal with a production among them, transitively, and return them.

        Matches are processed in order of depth, so a cycle of unit productions is never followed.
        """
        productions = self._productions
        heap = [(match[0], body) for body, match in matches.items() if body in productions]
        heapq.heapify(heap)
        while heap:
            depth, body = heapq.heappop(heap)
            for index, rule, head in productions[body]:
                if head not in matches:
                    matches[head] = (depth + 1, (Derivation(rule, index, matches[body][1]),))
                    if head in productions:
                        heapq.heappush(heap, (depth + 1, head))
        return matches


def find_derivation(expression: Expression, problem: Problem) -> Derivation | None:
    """Return a shallowest derivation of `expression` from the start rule of `problem`, or None."""
    return DerivationParser(problem).parse(expression)


def expand_derivation(
    derivation: Derivation,
    problem: Problem,
    convert_sample: Callable[[Expression, Expression], Expression] = lambda _, sample: sample,
) -> Expression:
    """Return the expression that `derivation` generates, with its `let`s expanded.

    Each random terminal is replaced by `convert_sample(terminal, sample)`.
    """
    rule = next(rule for rule in problem.rules if rule.name == derivation.rule)
    children = iter(derivation.children)

    def fill_slot(leaf: Expression) -> Expression:
        if not isinstance(leaf, ast.Slot):
            return leaf
        if isinstance(child := next(children), Derivation):
            return expand_derivation(child, problem, convert_sample)
        return convert_sample(leaf, child)

    return ast.map_leaves(expand_lets(rule.productions[derivation.production].body, problem), fill_slot)


def _fits_unit(number: Expression, unit: Unit | None) -> bool:
    """Return whether `number` can be a value in `unit`. One without a unit is in SI, and fits any."""
    return not isinstance(number, ast.Quantity) or get_dimension(unit) in (None, number.unit.dimension)


def _get_callee(call: OperatorCall | ast.Call) -> Callee:
    return (True, call.operator) if isinstance(call, OperatorCall) else (False, call.function)
