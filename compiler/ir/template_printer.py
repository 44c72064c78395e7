"""Prints the programs of a text grammar whose functions only arrange their text arguments."""

from collections.abc import Callable, Sequence
from operator import itemgetter

from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.flat_tree import LEVEL_UNIT, Population, Tree
from gramgp.dsl.analysis.call_inlining import inline_calls
from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.templates import render_template
from gramgp.dsl.derivation.derived_productions import Hole, number_slots
from gramgp.dsl.prelude import get_functions

type Renderer = Callable[[Sequence[str]], str]  # from the texts of a production's slots


class TemplatePrinter:
    """Prints a node from its children's texts, which `PopulationPrinter` cannot reorder or repeat."""

    def __init__(self, grammar: CompiledGrammar) -> None:
        self._grammar, self._renderers = grammar, list[tuple[Renderer, int, ast.RandomTerminal | None]]()

    def print_programs(self, population: Population) -> list[str]:
        """Return the text of each program of `population`."""
        grammar, functions = self._grammar, get_functions(self._grammar.problem)
        for index, body in enumerate(grammar.bodies[len(self._renderers) :], len(self._renderers)):
            renderer = _compile_node(inline_calls(number_slots(body), functions))
            is_drawn = grammar.productions["drawn"][index]
            terminal = body if is_drawn and isinstance(body, ast.RandomTerminal) else None
            self._renderers.append((renderer, len(ast.get_slots(body)), terminal))
        return list(map(self._print_tree, population.extract_trees()))

    def _print_tree(self, tree: Tree) -> str:
        stack: list[str] = []
        for node, value in zip(tree.nodes[::-1].tolist(), tree.values[::-1].tolist(), strict=True):
            render, slot_count, terminal = self._renderers[node % LEVEL_UNIT]
            if terminal:
                stack.append(str(self._grammar.decode_literal(terminal, value).value))
            else:
                stack.append(render([stack.pop() for _ in range(slot_count)]))
        return stack.pop()


def _compile_node(node: ast.Expression) -> Renderer:
    if isinstance(node, Hole):
        return itemgetter(node.index)
    if not isinstance(node, ast.Template):
        assert isinstance(node, ast.Literal | ast.Input)
        text = node.name if isinstance(node, ast.Input) else str(node.value)
        return lambda _: text
    arguments = list(map(_compile_node, node.arguments))
    return lambda texts: render_template(node, [render(texts) for render in arguments])
