"""Finds the shallowest derivations of a text, with an Earley parser whose agenda is ordered by depth.

Indented placeholders are not context-free, so a rule is predicted together with an indent. A general parser
would need a new grammar for each text, and building that takes far longer than parsing.
"""

import heapq
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import accumulate, count
from typing import NamedTuple

from gramgp.dsl.analysis.let_expansion import expand_lets
from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.expressions import Expression, Literal, NonterminalRef, RandomTerminal, Template
from gramgp.dsl.ast.problem import Problem, find_matching_inputs
from gramgp.dsl.ast.templates import get_argument_indents, indent_continuation_lines
from gramgp.dsl.derivation.tree import Derivation, PatternMatch

_NUMBER = re.compile(r"[-0-9][-+.e0-9]{,23}")  # at most as long as the `repr` of a float
_SLOT_CHARACTER = "\udfff"  # holds the position of an open slot; no UTF-8 file contains it
_ABSENT_INDENT = "\udffe"  # represents all indents that no line of the text has, so they share predictions

# Literal text, a slot, or an operation that cannot be inverted, with the indent that its template adds.
type Element = tuple[str | Expression, str]
type Prediction = tuple[str | None, str, int]  # a rule or None for the patterns, an indent and an offset


class _Item(NamedTuple):
    """The alternative at index `production` of a prediction, of which `dot` elements end at `offset`."""

    prediction: Prediction
    production: int
    dot: int
    offset: int


class TextParser:
    """Matches texts against `patterns`, which are subtrees of the productions of `problem`.

    Productions of weight 0 are left out unless `uses_zero_weights`.
    """

    def __init__(self, problem: Problem, patterns: Iterable[Expression], uses_zero_weights: bool) -> None:
        self.problem, self._patterns = problem, list(patterns)
        self.alternatives: dict[str | None, dict[int, list[Element]]] = {
            rule.name: {
                index: self._list_elements(production.body)
                for index, production in enumerate(rule.productions)
                if production.weight > 0 or uses_zero_weights
            }
            for rule in problem.rules
        }
        self.alternatives[None] = dict(enumerate(map(self._list_elements, self._patterns)))
        self.list_viable_alternatives = cache(self._list_viable_alternatives)

    def match_template(self, template: Template) -> dict[Expression, PatternMatch]:
        """Return the shallowest match of each pattern that generates exactly the text of `template`.

        Its arguments are open slots, and each matches only the same slot of a production.
        """
        ends = accumulate(len(text) + 1 for text in template.texts)
        slots = {end - 1: slot for slot, end in zip(template.arguments, ends, strict=False)}
        matches = _Chart(self, _SLOT_CHARACTER.join(template.texts), slots).find_matches()
        return {self._patterns[index]: match for index, match in matches.items()}

    def _list_elements(self, body: Expression) -> list[Element]:
        return [element for element in _iterate_elements(expand_lets(body, self.problem), "") if element[0]]

    def _list_viable_alternatives(self, rule: str | None, character: str) -> list[int]:
        """Return the indices of the alternatives of `rule` that may begin with `character`."""
        return [
            index
            for index, elements in self.alternatives[rule].items()
            if not (elements and isinstance(first := elements[0][0], str)) or first[0] == character
        ]


def _iterate_elements(node: Expression, indent: str) -> Iterator[Element]:
    """Yield the elements of `node`, which is at `indent` within its production."""
    match node:
        case Template(texts, arguments):
            yield texts[0], indent
            for argument, extra, text in zip(arguments, get_argument_indents(node), texts[1:], strict=True):
                yield from _iterate_elements(argument, indent + (extra or ""))
                yield text, indent
        case Literal(value) | ast.Input(value):
            yield str(value), indent
        case _:
            yield node, indent


class _Chart:
    """The parse of one `text`, which has the open `slots` at their offsets.

    Items leave the agenda in order of depth, as in Knuth's generalization of Dijkstra's algorithm. So the
    first match of a span is its shallowest, and cycles are never followed.
    """

    def __init__(self, parser: TextParser, text: str, slots: Mapping[int, Expression]) -> None:
        self._parser, self._text, self._slots = parser, text, slots
        self._agenda: list[tuple[int, int, _Item, PatternMatch]] = []
        self._order, self._seen = count(), set[_Item]()
        self._waiting: dict[Prediction, list[tuple[_Item, PatternMatch]]] = {}
        self._completed: dict[Prediction, dict[int, PatternMatch]] = {}  # by the offset of their end

    def find_matches(self) -> dict[int, PatternMatch]:
        """Return the match of the entire text, by the index of each pattern that has one."""
        self._predict_rule((None, "", 0))
        matches = {}
        while self._agenda:
            _, _, item, match = heapq.heappop(self._agenda)
            if item in self._seen:
                continue
            self._seen.add(item)
            rule, indent, _ = item.prediction
            if item.dot < len(elements := self._parser.alternatives[rule][item.production]):
                element, extra_indent = elements[item.dot]
                self._match_element(element, indent + extra_indent, item, match)
            elif rule is not None:
                self._complete_rule(item, (match[0] + 1, (Derivation(rule, item.production, match[1]),)))
            elif item.offset == len(self._text):
                matches[item.production] = match
        return matches

    def _match_element(
        self, element: str | Expression, indent: str, item: _Item, match: PatternMatch
    ) -> None:
        """Advance `item`, whose next element is `element`, over each way in which the text continues."""
        if isinstance(element, str):
            if self._text.startswith(text := indent_continuation_lines(element, indent), item.offset):
                self._advance_item(item, match, item.offset + len(text), (0, ()))
        elif self._slots.get(item.offset) == element:
            self._advance_item(item, match, item.offset + 1, (0, (element,)))
        if isinstance(element, RandomTerminal):
            for text, value in self._list_values(element, item.offset).items():
                if self._text.startswith(text, item.offset):
                    self._advance_item(item, match, item.offset + len(text), (0, (value,)))
        elif isinstance(element, NonterminalRef):
            indent = indent if "\n" + indent in self._text else _ABSENT_INDENT
            if (prediction := (element.name, indent, item.offset)) not in self._waiting:
                self._predict_rule(prediction)
            self._waiting[prediction].append((item, match))
            for end, child in self._completed[prediction].items():
                self._advance_item(item, match, end, child)

    def _predict_rule(self, prediction: Prediction) -> None:
        rule, _, offset = prediction
        self._waiting[prediction], self._completed[prediction] = [], {}
        for index in self._parser.list_viable_alternatives(rule, self._text[offset : offset + 1]):
            heapq.heappush(self._agenda, (0, next(self._order), _Item(prediction, index, 0, offset), (0, ())))

    def _complete_rule(self, item: _Item, match: PatternMatch) -> None:
        if item.offset not in (completed := self._completed[item.prediction]):
            completed[item.offset] = match
            for parent, prefix in self._waiting[item.prediction]:
                self._advance_item(parent, prefix, item.offset, match)

    def _advance_item(self, item: _Item, prefix: PatternMatch, end: int, child: PatternMatch) -> None:
        """Schedule `item` after its next element, which `child` matches up to the offset `end`."""
        if (advanced := _Item(item.prediction, item.production, item.dot + 1, end)) not in self._seen:
            depth = max(prefix[0], child[0])
            heapq.heappush(self._agenda, (depth, next(self._order), advanced, (depth, prefix[1] + child[1])))

    def _list_values(self, terminal: RandomTerminal, offset: int) -> dict[str, Expression]:
        """Return the values of the random `terminal` that may be at `offset`, by their text."""
        problem = self._parser.problem
        match terminal:
            case ast.Integer(low, high) | ast.Const(low, high):
                numbers = _find_numbers(
                    self._text, offset, int if isinstance(terminal, ast.Integer) else float
                )
                return {repr(x): Literal(x) for x in numbers if low <= x <= high and math.isfinite(x)}
            case ast.AnyColumn():
                return {item.name: ast.Input(item.name) for item in find_matching_inputs(terminal, problem)}
            case ast.Label() if problem.target and problem.target.type == "bool":
                return {"True": Literal(True), "False": Literal(False)}
        return {}


def _find_numbers(text: str, offset: int, number_type: type[int | float]) -> Iterator[int | float]:
    """Yield the value of each prefix of `text[offset:]` that is a number of `number_type`."""
    for end in range(offset + 1, run.end() + 1) if (run := _NUMBER.match(text, offset)) else ():
        with suppress(ValueError):
            yield number_type(text[offset:end])
