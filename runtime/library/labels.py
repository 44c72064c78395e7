"""The choices that a derivation makes: productions, and the values of random terminals."""

from typing import NamedTuple

from gramgp.dsl.analysis.let_expansion import expand_lets
from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.expressions import Expression, NonterminalRef, Template
from gramgp.dsl.ast.problem import Problem, Rule, find_matching_inputs
from gramgp.dsl.derivation.derived_productions import Hole, number_slots
from gramgp.runtime.library.corpus_parser import find_input_productions
from gramgp.runtime.library.text_lists import LIST_END, ListCell, find_list_form, find_open_rest

MIN_COLUMN_COUNT = 4  # the cost of a column assumes this many to choose from, if their number is unknown
MAX_DIGITS = 3  # that the cost of a real constant counts


class Label(NamedTuple):
    """A choice at a node of `symbol`, which generates `tree` with its child `i` in each hole of index `i`."""

    symbol: Expression
    tree: Expression | None  # None if no piece may contain it
    prior: float  # its probability under the original grammar; 0 for a piece
    slots: tuple[Expression, ...] = ()
    bodies: tuple[Expression, ...] = ()  # of the productions that share its uses
    closed_body: Expression | None = None  # of the production that takes those at the end of a list

    @property
    def tail(self) -> int | None:
        """The index of the slot that is the rest of a list, if there is one."""
        return rest.index if self.closed_body and (rest := find_open_rest(self.tree)) else None

    @property
    def is_unit(self) -> bool:
        """Whether it is a nonterminal or a `column()`, and nothing else."""
        return isinstance(self.tree, Hole) and isinstance(self.tree.slot, NonterminalRef | ast.AnyColumn)


def create_production_label(rule: Rule, index: int, problem: Problem) -> Label:
    """Return the label of the production at `index` of `rule`. An index past its end is a foreign column."""
    symbol, form = NonterminalRef(rule.name), find_list_form(rule)
    if index >= len(rule.productions):
        return Label(symbol, None, 1 / MIN_COLUMN_COUNT, (), tuple(find_input_productions(rule, problem)))
    body, weight = rule.productions[index].body, rule.productions[index].weight
    prior = weight / sum(production.weight for production in rule.productions)
    if form and index == form.last:
        return Label(symbol, LIST_END, prior)
    slots = ast.get_slots(expanded := expand_lets(body, problem))
    tree = number_slots(body if slots == ast.get_slots(body) else expanded)  # a `let` may hold a `param`
    if form and index == form.recursive and isinstance(tree, Template):
        cell = ListCell(tree.texts, tree.arguments, tail=form.tail)
        return Label(symbol, cell, prior, slots, (body,), rule.productions[form.last].body)
    return Label(symbol, tree, prior, slots, (body,)) if weight else Label(symbol, None, 0.0, slots)


def create_value_label(terminal: Expression, value: Expression, problem: Problem) -> Label:
    """Return the label of a `value` of the random `terminal`. No piece holds one that depends on a table."""
    match terminal, value:
        case ast.Param(), _:
            return Label(terminal, None, 1.0)
        case ast.Const(unit=unit), ast.Literal(float(number)):
            digits = f"{abs(number):.{MAX_DIGITS - 1}e}".partition("e")[0].replace(".", "").rstrip("0")
            return Label(terminal, None if unit else value, 0.25 / 10 ** max(len(digits), 1))
        case ast.Integer(low, high), _:
            return Label(terminal, value, 1 / (high - low + 1))
        case ast.AnyColumn() as column, ast.Input(name) if not problem.is_unbound:
            names = [variable.name for variable in find_matching_inputs(column, problem)]
            return Label(terminal, value if name in names else None, 1 / (len(names) or MIN_COLUMN_COUNT))
    return Label(terminal, None, 1 / MIN_COLUMN_COUNT)
