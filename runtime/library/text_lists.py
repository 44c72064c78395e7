"""Gives the lists of a text grammar an explicit end, so that an idiom is one fragment at any position.

In `R -> X | "{X}, {R}"` the last element has a production of its own. A corpus instead derives it by the
recursive one, with `LIST_END` as the rest.
"""

from typing import NamedTuple

from attrs import frozen

from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.expressions import Expression, NonterminalRef, Template
from gramgp.dsl.ast.problem import Rule
from gramgp.dsl.derivation.derived_productions import Hole
from gramgp.dsl.derivation.tree import Derivation


@frozen
class _ListEnd(Expression):
    """The rest of a list after its last element."""


LIST_END = _ListEnd()


@frozen(kw_only=True)
class ListCell(Template):
    """The recursive production of a list, whose argument at index `tail` is the rest of it."""

    tail: int


class ListForm(NamedTuple):
    """The indices of the productions of a list rule, and the index of the rest in the recursive one."""

    last: int
    recursive: int
    tail: int


def find_list_form(rule: Rule) -> ListForm | None:
    """Return the form of `rule`, if exactly one production adds an element to another that is one element."""
    bodies = {i: item.body for i, item in enumerate(rule.productions) if item.weight and not item.is_derived}
    head, forms = NonterminalRef(rule.name), list[ListForm]()
    for recursive, body in bodies.items():
        match body:
            case Template(("", _, ""), (first, second)) if (first == head) != (second == head):
                tail = int(second == head)
                element = body.arguments[1 - tail]
                spellings = element, Template(("", ""), (element,))
                if isinstance(element, NonterminalRef | ast.RandomTerminal):
                    forms += [ListForm(i, recursive, tail) for i, item in bodies.items() if item in spellings]
    return forms[0] if len(forms) == 1 else None


def append_list_end(node: Derivation, form: ListForm) -> Derivation:
    """Return `node`, or if it is a last element, a cell whose rest is that production without children."""
    if node.production != form.last or not node.children:
        return node
    end = Derivation(node.rule, form.last, ())
    return Derivation(
        node.rule, form.recursive, (*node.children, end) if form.tail else (end, *node.children)
    )


def find_open_rest(tree: Expression | None) -> Hole | None:
    """Return the hole that is the rest of the list `tree`, or None if it has none or is no list."""
    if not isinstance(tree, ListCell):
        return None
    return rest if isinstance(rest := tree.arguments[tree.tail], Hole) else find_open_rest(rest)


def close_list(tree: Expression) -> Expression:
    """Return `tree` with `LIST_END` in place of any open rest."""
    rest = find_open_rest(tree)
    return ast.map_leaves(tree, lambda leaf: LIST_END if leaf == rest else leaf)


def remove_list_ends(tree: Expression) -> Expression:
    """Return `tree` with plain templates, in which a cell that ends its list is only its element."""

    def convert(node: Expression, arguments: tuple[Expression, ...]) -> Expression:
        if not isinstance(node, ListCell):
            return ast.replace_arguments(node, arguments)
        if arguments[node.tail] == LIST_END:
            return Template(("", ""), (arguments[1 - node.tail],))
        return Template(node.texts, arguments)

    return ast.fold(tree, convert)
