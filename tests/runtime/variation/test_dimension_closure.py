"""Compares the front end, the generator and the kernel with Pint, and tests searches with units."""

import operator
from random import Random

import numpy as np
import pint
import pytest
from attrs import evolve
from engine_helpers import compile_grammar, extract_trees, generate_population
from hypothesis import given, settings

import gramgp
import gramgp.testing
from gramgp.checking.closure import check_closure
from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.flat_tree import LEVEL_UNIT, Tree
from gramgp.compiler.ir.production_tables import Limits
from gramgp.compiler.ir.random_terminals import TerminalDomains
from gramgp.compiler.ir.tree_conversion import decode_tree
from gramgp.dsl.ast import expressions as ast
from gramgp.dsl.ast.unit import FREE_UNIT, format_dimension
from gramgp.dsl.config.settings import Settings
from gramgp.dsl.diagnostics import ProblemError
from gramgp.dsl.prelude import get_functions
from gramgp.dsl.printing.expression_printer import print_expression
from gramgp.dsl.printing.problem_printer import print_problem
from gramgp.dsl.syntax.unit_parser import parse_unit
from gramgp.dsl.units.program_dimensions import annotate_sample, find_conflict, infer_number_dimensions
from gramgp.programs import iterate_sample_texts, parse_program
from gramgp.runtime.constraints.dimensions import DimensionConstraint
from gramgp.runtime.learning.online_bias import GrammarLearner
from gramgp.runtime.search.deme import Deme
from gramgp.runtime.search.distinct_deme import DistinctDeme
from gramgp.runtime.variation.consistent_generation import ConsistentGenerator
from gramgp.runtime.variation.consistent_reproduction import ConsistentBreeder
from gramgp.runtime.variation.reproduction import Breeder
from gramgp.support.errors import GramgpError

UNITS = pint.get_application_registry()
OPERATIONS = {
    **{name: getattr(np, name) for name in ("add", "subtract", "multiply", "divide", "sqrt", "exp", "less")},
    **{"max": np.maximum, "negate": operator.neg, "power": lambda a, b: a ** float(b.m_as(""))},
    "if": lambda _, a, b: np.maximum(a, b),
}
INPUTS = "input x: real [km]\ninput t: real [s]\ninput v: real [m/s]\ninput m: real [kg]\n"
ALL_ALTERNATIVES = f"""{INPUTS}
target y: real [m]
param k [?]
param g [m/s^2]
fn grow(a: real, b: real) -> real = a + a * b
E -> x | t | v | m | g | column(real) | const() | const() [?] | k | 0 | 2 | 3 [s]
    | E + E | E - x | E * E | E / E | sqrt(E) | exp(E) | exp(E / t) | max(E, 0) | square(E) | grow(E, E)
    | E ** integer(-2, 3) | E ** const() | E ** (1 / 3) | E * E / E | if(E < E, E, E) | E * t + E
"""
POLYMORPHIC_RULE = "E -> E + E | E * E | E / E | sqrt(E) | column(real) | const()"
KINETIC_ENERGY = f"{INPUTS}target y: real [J]\n{POLYMORPHIC_RULE}"


def decode_quantities(tree, grammar):
    """Return the expression that `tree` derives, with each sampled number as a quantity in its unit."""
    stack = []
    for index, production in reversed(list(enumerate((tree.nodes % LEVEL_UNIT).tolist()))):
        body = grammar.bodies[production]
        if grammar.productions["drawn"][production]:
            sample = decode_tree(
                Tree(tree.nodes[index : index + 1], tree.values[index : index + 1], 0), grammar
            )
            stack.append(annotate_sample(body, sample, grammar.problem))
        else:
            stack.append(ast.map_leaves(body, lambda leaf: stack.pop() if ast.get_slots(leaf) else leaf))
    return stack.pop()


def evaluate_with_pint(node, problem, units, scope):
    """Return the value of `node` as a Pint quantity. The iterator `units` has those of its numbers."""
    arguments = [evaluate_with_pint(child, problem, units, scope) for child in ast.get_arguments(node)]
    match node:
        case ast.Literal(value):
            return UNITS.Quantity(np.float64(value), next(units))
        case ast.Input(name):
            return UNITS.Quantity(1.5, next(x.unit.text for x in problem.inputs if x.name == name))
        case ast.ParamValue(param):
            return UNITS.Quantity(1.5, param.unit.text)
        case ast.Parameter(name):
            return scope[name]
        case ast.Call(name):
            function = get_functions(problem)[name]
            scope = {x.name: value for x, value in zip(function.parameters, arguments, strict=True)}
            return evaluate_with_pint(function.body, problem, iter(()), scope)
    return OPERATIONS[node.operator](*arguments)


def is_accepted_by_pint(program, problem):
    """Return whether Pint computes the target's dimension, or None if `program` has a 0 or a `[?]`."""
    leaves = [leaf.param if isinstance(leaf, ast.ParamValue) else leaf for leaf in ast.walk(program)]
    if ast.Literal(0) in leaves or any(getattr(leaf, "unit", None) is FREE_UNIT for leaf in leaves):
        return None
    units = (x.unit.text if isinstance(x, ast.Quantity) else "" for x in leaves if isinstance(x, ast.Literal))
    try:
        with np.errstate(all="ignore"):
            value = evaluate_with_pint(program, problem, units, {})
    except pint.DimensionalityError:
        return False
    ratio = value.dimensionality / UNITS.Unit(problem.target.unit.text).dimensionality
    return all(abs(exponent) < 1e-9 for exponent in ratio.values())


def draw_problem(seed):
    """Return an unchecked problem with a random target unit and a random subset of `ALL_ALTERNATIVES`."""
    rng, problem = Random(seed), gramgp.parse(ALL_ALTERNATIVES)
    productions = problem.rules[0].productions
    chosen = rng.sample(productions[:12], rng.randint(2, 3)) + rng.sample(productions[12:], rng.randint(1, 4))
    target = evolve(problem.target, unit=parse_unit(rng.choice(["m", "J", "m/s", "1/s", "m^2"])))
    return evolve(problem, target=target, rules=(evolve(problem.rules[0], productions=tuple(chosen)),))


def find_consistent_programs(population, grammar):
    """Return whether each program is consistent, once the kernel, the inference and Pint have agreed."""
    problem, indices = grammar.problem, np.arange(len(population.sizes))
    consistency_flags = ~DimensionConstraint(grammar).find_violations(population, indices)
    for tree, is_consistent in zip(extract_trees(population), consistency_flags, strict=True):
        program = decode_quantities(tree, grammar)
        assert (find_conflict(program, problem) is None) == is_consistent, print_expression(program)
        assert is_accepted_by_pint(program, problem) in (None, is_consistent), print_expression(program)
    return consistency_flags


@pytest.mark.parametrize("seed", range(10))
def test_front_end_generator_and_kernel_agree_with_pint(seed):
    grammar = CompiledGrammar(problem := draw_problem(seed), Limits(5, 30), TerminalDomains())
    population = generate_population(grammar, 40, (0, 2))
    trees = zip(extract_trees(population), find_consistent_programs(population, grammar), strict=True)
    used = {print_expression(grammar.bodies[i]) for tree, ok in trees if ok for i in tree.nodes % LEVEL_UNIT}
    try:
        gramgp.parse(print_problem(problem))
    except ProblemError as error:
        for item in (diagnostic for diagnostic in error.diagnostics if diagnostic.is_error):
            marked = item.source_line[item.column - 1 :][: item.length]
            assert not used if marked == "E" else marked not in used
        return
    try:
        generator = ConsistentGenerator(grammar)
    except GramgpError:
        assert not used
        return
    parents = generator.generate_population(12, (1, 3), grammar.limits, seed)
    breeder = Breeder(Settings(population=12, mutation=0.5, replacement=0.2), grammar.limits)
    pool = np.arange(breeder.plan.copy_end)
    offspring = ConsistentBreeder(breeder, generator).breed_generation(grammar.tables, parents, pool, seed)
    assert find_consistent_programs(parents, grammar).all()
    assert find_consistent_programs(offspring, grammar).tolist() == [True] * 12


def test_pint_accepts_the_dimensions_that_are_inferred_for_free_constants():
    grammar = compile_grammar(f"{INPUTS}target y: real [J]\n{POLYMORPHIC_RULE} [?] | exp(E)", size=15)
    [texts] = iterate_sample_texts(grammar, 30, seed=0)
    for program in (parse_program(text, grammar.problem) for text in texts):
        units = map(format_dimension, infer_number_dimensions(program.expression, grammar.problem))
        with np.errstate(all="ignore"):
            assert evaluate_with_pint(program.expression, grammar.problem, units, {}).check("J")


def test_generates_distinct_programs_for_a_target_that_needs_many_factors():
    inputs = "input k: real [J/K]\ninput T: real [K]\ninput h: real [J*s]\ninput c: real [m/s]\n"
    grammar = compile_grammar(f"{inputs}target y: real [W/m^2]\n{POLYMORPHIC_RULE}", size=40)
    population = ConsistentGenerator(grammar).generate_population(10, (2, 6), grammar.limits, 0)
    assert find_consistent_programs(population, grammar).all()
    assert len({decode_tree(tree, grammar) for tree in extract_trees(population)}) == 10


def test_names_the_limits_that_admit_no_consistent_program():
    with pytest.raises(GramgpError, match=r"no dimensionally consistent program .* `max_size = 4`"):
        ConsistentGenerator(compile_grammar(KINETIC_ENERGY, size=4))


def test_generates_learnt_productions_by_their_weight():
    grammar = compile_grammar(KINETIC_ENERGY)
    generator, learner = ConsistentGenerator(grammar), GrammarLearner(grammar, is_weighted=True)
    population = generator.generate_population(1, (2, 2), grammar.limits, 0)
    population.losses[:] = 0
    for _ in range(20):
        learner.learn_from(population)
    population = generator.generate_population(20, (3, 3), grammar.limits, 1)
    assert grammar.first_learnt in population.nodes[: population.starts[-1]] % LEVEL_UNIT
    assert find_consistent_programs(population, grammar).all()


@pytest.mark.parametrize("bias", ["weighted", "semantic"])
def test_learnt_threshold_has_the_unit_of_its_input(bias):
    x = np.linspace(0, 9, 40)
    problem = gramgp.parse("input x: real [km]\ntarget y: bool\nS -> S and S | not S | split()")
    options = {"bias": bias, "population": 20, "generations": 3, "stop_at": None, "jobs": 1}
    result = gramgp.evolve(problem, {"x": x, "y": (x > 2) & (x < 5)}, seed=0, **options)
    assert "[km]" in (text := print_problem(result.grammar)).partition("target")[2]
    assert gramgp.parse(text).rules == result.grammar.rules


@pytest.mark.parametrize(("survival", "deme_class"), [("generational", Deme), ("distinct", DistinctDeme)])
def test_every_population_of_a_custom_search_is_consistent(survival, deme_class, monkeypatch):
    violations, select_survivors = [], deme_class.select_survivors

    def record_violations(deme, offspring, result):
        grammar = deme._grammar
        programs = (decode_quantities(tree, grammar) for tree in extract_trees(offspring))
        violations.extend(find_conflict(program, grammar.problem) for program in programs)
        select_survivors(deme, offspring, result)

    monkeypatch.setattr(deme_class, "select_survivors", record_violations)
    options = {"population": 10, "generations": 4, "replacement": 0.2, "bias": "weighted", "tuning": 0}
    options["survival"] = survival
    problem = gramgp.parse(INPUTS + POLYMORPHIC_RULE)
    gramgp.evolve(problem, fitness=lambda program: abs(program.size - 9), seed=0, stop_at=None, **options)
    assert violations == [None] * 50


@settings(max_examples=15)
@given(gramgp.testing.programs(gramgp.parse(KINETIC_ENERGY), max_size=15))
def test_hypothesis_draws_consistent_programs(program):
    assert is_accepted_by_pint(program.expression, program.problem)


def test_closure_reports_a_program_that_only_the_search_accepts(monkeypatch):
    problem = gramgp.parse(f"{INPUTS}param k [?]\ntarget y: real [m]\nS -> A + A\nA -> k * x | k * t")
    monkeypatch.setattr("gramgp.checking.closure.MAX_EXAMPLES", 20)
    assert check_closure(problem, None, trust=False).diagnostic is None
    monkeypatch.setattr(DimensionConstraint, "find_violations", lambda *_: [False])
    assert "`+` needs two values of one unit" in check_closure(problem, None, trust=False).diagnostic.message
