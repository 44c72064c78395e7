"""Hypothesis strategies for small, well-typed, terminating grammars, and for their programs."""

from pathlib import Path

from attrs import evolve
from hypothesis import strategies as st

from gramgp.checking.hypothesis_strategies import build_derivation_strategy
from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.production_tables import Limits
from gramgp.compiler.ir.random_terminals import TerminalDomains
from gramgp.dsl.analysis.minimum_costs import compute_minimum_depths
from gramgp.dsl.ast.expressions import (
    AnyColumn,
    Call,
    Const,
    Input,
    Integer,
    LetRef,
    Literal,
    NonterminalRef,
    OperatorCall,
    Parameter,
    Template,
    get_slots,
    map_leaves,
)
from gramgp.dsl.ast.problem import Function, Let, Problem, Production, Rule, Source, Target, Variable
from gramgp.dsl.config.settings import MAX_SIZE
from gramgp.dsl.derivation.tree import Derivation
from gramgp.dsl.frontend import read_problem
from gramgp.dsl.operators import OPERATORS
from gramgp.dsl.prelude import load_prelude
from gramgp.dsl.printing.problem_printer import print_problem
from gramgp.dsl.types import Type

TYPES = (Type.BOOL, Type.INT, Type.REAL)
INPUTS = (
    Variable("p", Type.BOOL),
    Variable("q", Type.BOOL),
    Variable("n", Type.INT, (-3.0, 5.0)),
    Variable("x", Type.REAL, (-2.0, 2.0)),
    Variable("temp (K)", Type.REAL, (0.5, 9.0)),
)
LITERALS = {
    Type.BOOL: [Literal(True), Literal(False)],
    Type.INT: [Literal(value) for value in (1, 0, 2, -3)],
    Type.REAL: [Literal(value) for value in (0.5, 2.0, -1.25)],
}
RANDOM_TERMINALS = {
    Type.BOOL: [AnyColumn(Type.BOOL)],
    Type.INT: [Integer(-2, 3), Integer(1, 1), AnyColumn(Type.INT)],
    Type.REAL: [
        Const(-1.0, 1.0),
        Const(0.0, 10.0),
        Const(),
        AnyColumn(Type.REAL),
        AnyColumn(Type.REAL, "t*"),
    ],
}


def _draw_expression(draw, expected_type, leaves, functions, depth):
    """Draw an expression of `expected_type` that is at most `depth` calls deep.

    `leaves` holds groups of (leaf, type). A group is drawn first, so that large groups do not dominate.
    """
    if depth == 0 or draw(st.integers(0, 3)) == 0:
        groups = [
            [leaf for leaf, type_ in group if type_.is_assignable_to(expected_type)] for group in leaves
        ]
        return draw(st.sampled_from(draw(st.sampled_from([*filter(None, groups), LITERALS[expected_type]]))))
    operator_calls = [
        (OperatorCall, name, signature.parameters)
        for name, operation in OPERATORS.items()
        for signature in operation.signatures
        if signature.return_type is expected_type and Type.CATEGORY not in signature.parameters
    ]
    user_calls, prelude_calls = (
        [
            (Call, function.name, [parameter.type for parameter in function.parameters])
            for function in group
            if function.return_type is expected_type
        ]
        for group in (functions, load_prelude().values())
    )
    group = draw(
        st.sampled_from([*filter(None, (operator_calls, operator_calls, user_calls, prelude_calls))])
    )
    node_class, name, parameters = draw(st.sampled_from(group))
    return node_class(
        name, tuple(_draw_expression(draw, type_, leaves, functions, depth - 1) for type_ in parameters)
    )


@st.composite
def problems(draw):
    """Draw a checked problem with input ranges and a target formula, and without settings."""
    types = st.sampled_from(TYPES)
    inputs = [(Input(variable.name), variable.type) for variable in INPUTS]

    functions = []
    for index in range(draw(st.integers(0, 2))):
        parameters = tuple(Variable(name, draw(types)) for name in "abc"[: draw(st.integers(1, 3))])
        result, leaves = (
            draw(types),
            [(Parameter(parameter.name), parameter.type) for parameter in parameters],
        )
        body = _draw_expression(draw, result, [leaves, leaves], functions, 2)
        functions.append(Function(f"f{index}", parameters, result, body))

    lets, let_refs = [], []
    for index in range(draw(st.integers(0, 2))):
        type_ = draw(types)
        lets.append(Let(f"t{index}", type_, _draw_expression(draw, type_, [inputs, let_refs], functions, 2)))
        let_refs.append((LetRef(f"t{index}"), type_))

    nonterminals = [(NonterminalRef(name), draw(types)) for name in "SABC"[: draw(st.integers(1, 4))]]
    random_terminals = [(leaf, type_) for type_, leaves in RANDOM_TERMINALS.items() for leaf in leaves]
    rules = []
    for index, (head, type_) in enumerate(nonterminals):
        # One production refers only to later rules, so every rule terminates.
        body = _draw_expression(
            draw, type_, [inputs, nonterminals[index + 1 :], random_terminals, let_refs], functions, 1
        )
        productions = [Production(body, draw(st.sampled_from([1.0, 0.25, 3.0])))]
        for _ in range(draw(st.integers(0, 4))):
            body = _draw_expression(
                draw,
                type_,
                [nonterminals, nonterminals, nonterminals, inputs, random_terminals, let_refs],
                functions,
                2,
            )
            productions.append(Production(body, draw(st.sampled_from([1.0, 1.0, 2.0, 0.5, 50.0, 0.0]))))
        rules.append(Rule(head.name, type_, tuple(draw(st.permutations(productions)))))

    target = Target("y", rules[0].type, _draw_expression(draw, rules[0].type, [inputs], functions, 2))
    problem = Problem(tuple(rules), INPUTS, target, tuple(functions), tuple(lets))
    checked = read_problem(Source(print_problem(problem)), Path())
    assert checked == problem
    return checked


def derived_programs(problem, extra_depth=2):
    """Return a strategy of (program with unexpanded `let`s, derivation depth including the start rule)."""
    rules = {rule.name: rule for rule in problem.rules}

    def expand(node):
        if not isinstance(node, Derivation):
            return node, 0
        children = [expand(child) for child in node.children]
        slot_values = (program for program, _ in children)
        body = rules[node.rule].productions[node.production].body
        program = map_leaves(body, lambda leaf: next(slot_values) if get_slots(leaf) else leaf)
        return program, 1 + max((depth for _, depth in children), default=0)

    # Productions of weight 0 can also occur in a derivation.
    unweighted = [
        evolve(rule, productions=tuple(Production(production.body) for production in rule.productions))
        for rule in problem.rules
    ]
    limits = Limits(compute_minimum_depths(problem)[problem.rules[0].name] - 1 + extra_depth, MAX_SIZE)
    return build_derivation_strategy(
        CompiledGrammar(evolve(problem, rules=tuple(unweighted)), limits, TerminalDomains())
    ).map(expand)


@st.composite
def text_problems(draw):
    """Draw a checked text problem, with ambiguity, cycles, empty texts and indented placeholders."""
    texts = st.sampled_from(["", "", "a", "b", "1", "\n", "  ", ":\n  ", "\n\t", "{", "}", '"', "'", "\\"])
    names = ["S", "A", "0 b"][: draw(st.integers(1, 3))]

    def draw_template(rule_names):
        leaves = [*map(NonterminalRef, 3 * rule_names), Integer(-1, 12), Const(0.0, 2.0), NonterminalRef("N")]
        arguments = draw(st.lists(st.sampled_from(leaves), max_size=2))
        return Template(tuple(draw(texts) for _ in range(len(arguments) + 1)), tuple(arguments))

    rules = []
    for index, name in enumerate(names):
        bodies = [
            draw_template(names[index + 1 :]),
            *(draw_template(names) for _ in range(draw(st.integers(0, 3)))),
        ]
        bodies += map(NonterminalRef, draw(st.lists(st.sampled_from(names), max_size=1)))
        rules.append(Rule(name, Type.TEXT, tuple(map(Production, draw(st.permutations(bodies))))))
    rules.append(Rule("N", Type.INT, (Production(Literal(7)), Production(Integer(0, 3)))))
    problem = Problem(tuple(rules))
    checked = read_problem(Source(print_problem(problem)), Path())
    assert checked == problem
    return checked
