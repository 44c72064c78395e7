"""Derives the programs of other problems from one grammar, in which any input stands for their columns."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from attrs import evolve

from gramgp.dsl.analysis.call_inlining import inline_calls
from gramgp.dsl.analysis.let_expansion import expand_lets
from gramgp.dsl.analysis.params import remove_param_values
from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.expressions import Expression, Input
from gramgp.dsl.ast.problem import Problem, Production, Rule, Variable
from gramgp.dsl.derivation.expression_parser import DerivationParser
from gramgp.dsl.derivation.tree import Derivation
from gramgp.dsl.derivation_failures import explain_failure
from gramgp.dsl.prelude import get_functions
from gramgp.dsl.printing.expression_printer import print_expression, print_name
from gramgp.dsl.semantic.type_inference import TypeEnvironment
from gramgp.dsl.types import Type
from gramgp.runtime.library.canonical_form import iterate_spellings


class Example(NamedTuple):
    """A program's `expression`, over the inputs and definitions of `problem`."""

    expression: Expression
    problem: Problem


def expand_example(example: Example, problem: Problem) -> Expression:
    """Return `example` without `let`s or the functions that `problem` lacks. Copies share their nodes."""
    known = get_functions(problem)
    functions = {
        name: item for name, item in get_functions(example.problem).items() if item != known.get(name)
    }
    return inline_calls(expand_lets(remove_param_values(example.expression), example.problem), functions)


def find_input_productions(rule: Rule, problem: Problem) -> list[Expression]:
    """Return the bodies of `rule` that read one input and have no slot, such as `fill(x, 0)`."""
    bodies = (
        expand_lets(item.body, problem) for item in rule.productions if item.weight and not item.is_derived
    )
    return [
        body
        for body in bodies
        if not ast.get_slots(body) and sum(isinstance(node, Input) for node in ast.walk(body)) == 1
    ]


class CorpusParser:
    """Parses `examples` with the grammar of `problem`.

    A column that `problem` lacks is *foreign*. It derives from `column()`, and from each rule that has an
    input of its type as an alternative, by a production whose index is past those of the rule.
    """

    def __init__(self, problem: Problem, examples: Sequence[Example]) -> None:
        self._problem = problem
        self._inputs = {variable.name: variable for variable in problem.inputs}
        self._foreign: dict[tuple[str, Type], Variable] = {}
        self._reader_texts: set[str] = set()  # of the expressions that became foreign columns
        self._programs = [self._import_example(example) for example in examples]
        types, rules = TypeEnvironment(problem), []
        for rule in problem.rules:
            input_types = set(map(types.infer_type, find_input_productions(rule, problem)))
            added = (
                Production(Input(variable.name))
                for variable in self._foreign.values()
                if any(map(variable.type.is_assignable_to, input_types))
            )
            rules.append(evolve(rule, productions=(*rule.productions, *added)))
        extended = evolve(problem, rules=tuple(rules), inputs=(*problem.inputs, *self._foreign.values()))
        # A piece cannot contain a production of weight 0, so a derivation without one is preferred.
        self._parsers = DerivationParser(extended, False), DerivationParser(extended)

    def parse_example(self, index: int) -> Derivation | None:
        """Return a derivation of the example at `index`, or None."""
        derivations = (
            parser.parse(spelling)
            for program in self._programs[index]
            for parser in self._parsers
            for spelling in iterate_spellings(program)
        )
        return next(filter(None, derivations), None)

    def explain_failure(self, index: int) -> str:
        """Return why the example at `index` does not derive."""
        part, reason = explain_failure(program := self._programs[index][-1], self._parsers[1])
        parents = (
            node for node in ast.walk(program) if any(item is part for item in ast.get_arguments(node))
        )
        parent = next(parents, None) if isinstance(part, Input) else None
        reason += f", in `{print_expression(parent)}`" if parent else ""
        for text in self._reader_texts:
            reason = reason.replace(print_name(text), text)
        return reason

    def _import_example(self, example: Example) -> list[Expression]:
        """Return `example` without definitions that the problem lacks, and then with plain inputs too.

        In the second, an expression by which its own grammar reads a column is itself a foreign column.
        """
        source, types = example.problem, TypeEnvironment(example.problem)
        program = expand_example(example, self._problem)

        def import_inputs(node: Expression, readers: set[Expression]) -> Expression:
            if isinstance(node, Input):
                return self._import_input(node.name, types.name_types.get(node.name, Type.UNKNOWN))
            if node in readers:
                self._reader_texts.add(text := print_expression(node))
                return self._import_input(text, types.infer_type(node))
            return ast.replace_arguments(
                node, tuple(import_inputs(argument, readers) for argument in ast.get_arguments(node))
            )

        readers = set() if source is self._problem else set(_iterate_readers(source))
        return list(dict.fromkeys([import_inputs(program, set()), import_inputs(program, readers)]))

    def _import_input(self, name: str, input_type: Type) -> Input:
        """Return the problem's input `name` if its type fits, or else a foreign one of a unique name."""
        if name in self._inputs and input_type.is_assignable_to(self._inputs[name].type):
            return Input(name)
        if (name, input_type) not in self._foreign:
            reserved_names = {*self._inputs, *(variable.name for variable in self._foreign.values())}
            unique_name = name
            while unique_name in reserved_names:
                unique_name += "_"
            self._foreign[name, input_type] = Variable(unique_name, input_type)
        return Input(self._foreign[name, input_type].name)


def _iterate_readers(problem: Problem) -> Iterator[Expression]:
    for rule in problem.rules:
        yield from find_input_productions(rule, problem)
