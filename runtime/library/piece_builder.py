"""Writes a fragment as the body of a production, with a `fn` where a hole is used more than once."""

from collections import Counter
from collections.abc import Sequence
from itertools import count
from string import ascii_lowercase
from typing import NamedTuple

from attrs import evolve

from gramgp.dsl.analysis.reachability import find_single_line_rules, has_templates
from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.expressions import Expression, Template
from gramgp.dsl.ast.problem import Function, Problem, Variable
from gramgp.dsl.ast.templates import flatten_templates
from gramgp.dsl.derivation.derived_productions import Hole, list_holes, restore_slots
from gramgp.dsl.prelude import get_functions
from gramgp.dsl.semantic.type_inference import TypeEnvironment
from gramgp.dsl.types import Type
from gramgp.runtime.library.corpus import MAX_SLOTS, Fragment, Path
from gramgp.runtime.library.labels import Label
from gramgp.runtime.library.text_lists import ListCell, close_list, find_open_rest, remove_list_ends

_SHORT_CIRCUIT_OPERATORS = ("if", "and", "or")


class PieceDefinition(NamedTuple):
    """The `label` of a piece, the paths of its slots in the fragment, and the problem with any new `fn`."""

    label: Label
    holes: list[Path]
    problem: Problem


def define_piece(fragment: Fragment, labels: Sequence[Label], problem: Problem) -> PieceDefinition | None:
    """Return the definition of `fragment`, or None if a `fn` would not compute the same as its body.

    A later piece calls the `fn` of this one, except in a text grammar, where it is one template.
    """
    indices, originals, holes = dict(fragment.labels), dict(fragment.copies), dict[Path, Hole]()

    def expand(slot: Expression, path: Path) -> Expression:
        if path not in indices:
            return holes.setdefault(originals.get(path, path), Hole(slot, len(holes)))
        tree = labels[indices[path]].tree
        assert tree is not None
        return ast.map_leaves(tree, lambda x: expand(x.slot, (*path, x.index)) if isinstance(x, Hole) else x)

    tree = expand(symbol := labels[indices[()]].symbol, ())
    if len(holes) > MAX_SLOTS or not (written := _write_body(close_list(tree), problem)):
        return None
    (body, problem), closed_body = written, None
    if isinstance(tree, ListCell) and (rest := find_open_rest(tree)):  # both forms share any `fn`
        cell = Template(tree.texts, (body, rest) if tree.tail else (rest, body))
        body, closed_body = flatten_templates(cell), restore_slots(body)
    slots = tuple(hole.slot for hole in holes.values())
    label = Label(symbol, tree if problem.is_text else body, 0.0, slots, (restore_slots(body),), closed_body)
    return PieceDefinition(label, list(holes), problem)


def _write_body(tree: Expression, problem: Problem) -> tuple[Expression, Problem] | None:
    """Return `tree` with each hole once, and `problem` with the `fn` that this needs; or else None."""
    holes, rules = list_holes(tree), find_single_line_rules(problem)
    single_line = [hole for hole in holes if hole.slot in rules or isinstance(hole.slot, ast.RandomTerminal)]
    body = flatten_templates(remove_list_ends(tree), single_line)
    if len(holes) == len(set(holes)):
        return body, problem
    if (abstraction := _abstract_subtree(subtree := _find_enclosing_subtree(body), problem)) is None:
        return None
    call, problem = abstraction
    body = ast.fold(
        body, lambda node, arguments: call if node is subtree else ast.replace_arguments(node, arguments)
    )
    return (body, problem) if len(list_holes(body)) == len(set(holes)) else None


def _find_enclosing_subtree(body: Expression) -> Expression:
    """Return the smallest subtree of `body` that has every occurrence of its repeated holes."""
    repeated = Counter({hole: uses for hole, uses in Counter(list_holes(body)).items() if uses > 1})
    return [node for node in ast.walk(body) if repeated <= Counter(list_holes(node))][-1]


def _abstract_subtree(subtree: Expression, problem: Problem) -> tuple[ast.Call, Problem] | None:
    """Return a call that equals `subtree`, and `problem` with its function, or None if there is none."""
    types, parameters = TypeEnvironment(problem), dict[Expression, Variable]()
    has_text_inputs = any(variable.type is Type.TEXT for variable in problem.inputs)

    def abstract(node: Expression, is_placeholder: bool) -> Expression:
        """Return `node` with a parameter for each part that a `fn` cannot refer to."""
        node_type = types.infer_type(restore_slots(node))
        # A placeholder is passed as text, so that an integer or an input is still written as it was.
        if (
            is_placeholder
            and not isinstance(node, Template)
            and (node_type is not Type.TEXT or has_text_inputs)
        ):
            node, node_type = Template(("", ""), (node,)), Type.TEXT
        elif not isinstance(node, Hole | ast.Input | ast.LetRef):
            arguments = (
                abstract(argument, isinstance(node, Template)) for argument in ast.get_arguments(node)
            )
            return ast.replace_arguments(node, tuple(arguments))
        suffix_length, letter_index = divmod(len(parameters), len(ascii_lowercase))
        variable = Variable(ascii_lowercase[letter_index] + "_" * suffix_length, node_type)
        return ast.Parameter(parameters.setdefault(node, variable).name)

    body = abstract(subtree, False)
    function = Function("", tuple(parameters.values()), types.infer_type(restore_slots(subtree)), body)
    if not _is_equivalent_to_body(function, problem):
        return None
    known = (item for item in problem.functions if evolve(item, name="") == function)
    if (named := next(known, None)) is None:
        name = next(name for number in count(1) if (name := f"f{number}") not in get_functions(problem))
        problem = evolve(problem, functions=(*problem.functions, named := evolve(function, name=name)))
    return ast.Call(named.name, tuple(parameters)), problem


def _is_equivalent_to_body(function: Function, problem: Problem) -> bool:
    """Return whether a call of `function`, which evaluates each argument exactly once, can replace its body.

    That fails for Python code that reads a state, which a function without parameters must do, or that a
    condition guards. In a grammar with text, an integer that became a `real` would be written differently.
    """
    if Type.UNKNOWN in (function.return_type, *(parameter.type for parameter in function.parameters)):
        return False
    if function.return_type is Type.REAL and has_templates(problem):
        return False
    python_functions = [item for item in problem.functions if isinstance(item.body, ast.PythonRef)]
    operators = {node.operator for node in ast.walk(function.body) if isinstance(node, ast.OperatorCall)}
    is_strict = operators.isdisjoint(_SHORT_CIRCUIT_OPERATORS)
    return all(item.parameters and is_strict for item in python_functions)
