"""Screening on bits against an oracle that builds and interprets every edit, and the strategy around it."""

import numpy as np
import pytest
from attrs import evolve
from oracles import evaluate_expression
from searches import summarize_result

import gramgp
from gramgp.compiler.generation.tree_generator import initialize_population
from gramgp.compiler.ir.flat_tree import (
    LEVEL_UNIT,
    Tree,
    build_population,
    concatenate_populations,
    take_programs,
)
from gramgp.compiler.ir.production_tables import Limits
from gramgp.compiler.ir.tree_conversion import decode_tree
from gramgp.compiler.jit.decorators import kernel
from gramgp.dsl.derivation.expression_parser import find_derivation
from gramgp.dsl.printing.problem_printer import print_problem
from gramgp.runtime.bit_screening.bank import COST_UNIT, build_bank, sample_derivations, screen_entries
from gramgp.runtime.bit_screening.bit_grammar import BitGrammar
from gramgp.runtime.bit_screening.circuit import FIRST_GOAL, derive_node_goal, evaluate_nodes
from gramgp.runtime.bit_screening.local_search import LocalSearch, WalkRequest
from gramgp.runtime.fitness.thread_scheduler import ChunkScheduler
from gramgp.runtime.serialization import deserialize_programs, serialize_programs
from gramgp.training.bound_problem import bind_data

_RNG = np.random.default_rng(0)
_X, _Z = _RNG.normal(size=(2, 70))
TABLE = {
    "x": _X,
    "z": np.where(_RNG.random(70) < 0.1, np.nan, _Z),
    "colour": _RNG.choice(["red", "green"], 70),
    "kind": np.where(_X + _Z > 0.5, "high", np.where(_X < 0, "low", "middle")),
    "is_high": _X + _Z > 0.5,
}
BITS = "input a, b, c, d: bool\ntarget y: bool = xor(a, b) and c or d and not a\n"
COLUMNS = "input x, z: real\ninput colour: category\n"
TESTS = "C -> <4> split() | C and C | not C | x + const() * fill(z, 0.0) <= const() | missing(z)\n"
PROBLEMS = {
    "gates": BITS + "B -> nand(B, B) | B == B | if(a, B, d) | B and B or B and B | <4> column(bool) | true",
    "normal form": BITS + "D -> C or D | C\nC -> L and C | L\nL -> column(bool) | not column(bool)",
    "classes": f'{COLUMNS}target kind: category\nT -> if(C, T, T) | if(x > 0, T, "low") | label()\n{TESTS}',
    "bool target": f"{COLUMNS}target is_high: bool\nT -> if(C, T, T) | C | label()\n{TESTS}",
}


@pytest.fixture(params=PROBLEMS)
def context(request):
    text = PROBLEMS[request.param]
    with bind_data(gramgp.parse(text), TABLE if COLUMNS in text else None).create_run(1, {}) as run:
        yield run.context


def count_errors(tree, context):
    """Return the rows that `tree` gets wrong, by the reference interpreter."""
    dataset = context.evaluator.dataset

    def decode_column(column):
        return [column.labels[int(code)] for code in column.values] if column.labels else column.values

    columns = map(decode_column, dataset.inputs.values())
    rows = [dict(zip(dataset.inputs, row, strict=True)) for row in zip(*columns, strict=True)]
    outputs = evaluate_expression(decode_tree(tree, context.grammar), context.grammar.problem, rows)
    return sum(
        output != target for output, target in zip(outputs, decode_column(dataset.target), strict=True)
    )


def find_subtree(nodes, root):
    levels = np.append(nodes // LEVEL_UNIT, 0)
    return slice(root, root + 1 + np.argmax(levels[root + 1 :] <= levels[root]))


def splice_tree(tree, node, forest, root):
    """Return `tree` with the subtree of `forest` at `root` in place of its own at `node`."""
    old, new = find_subtree(tree.nodes, node), find_subtree(forest.nodes[: forest.starts[-1]], root)
    parts = zip(tree[:2], forest[:2], strict=True)
    return Tree(*(np.concatenate((base[:node], other[new], base[old.stop :])) for base, other in parts), 0)


@kernel
def screen_node(circuit, bank, tree, node, symbol, max_size, size_cost):
    evaluate_nodes(circuit, tree, circuit.first_forest_vector + len(bank.forest.nodes))
    if not derive_node_goal(circuit, tree, node):
        return -1
    goal = circuit.vectors[FIRST_GOAL : FIRST_GOAL + 2]
    return screen_entries(bank, goal, symbol, max_size, size_cost, node)


def test_screening_finds_the_replacement_that_exhaustive_evaluation_finds(context):
    grammar, bit_grammar = context.grammar, BitGrammar(context.evaluator.executor, context.evaluator.dataset)
    program = initialize_population(grammar.tables, 1, (3, 3), Limits(3, 14), 5)
    forest = concatenate_populations(
        program, take_programs(sample_derivations(bit_grammar, 7), np.arange(12))
    )
    circuit, tree = bit_grammar.load_atoms(forest), program.extract_tree(0)
    bank = build_bank(circuit, bit_grammar.has_bits, forest, np.ones(forest.starts[-1]))
    indexed, screened_count = tree._replace(values=bank.forest.values), 0
    for node, symbol in enumerate(grammar.productions["symbol"][tree.nodes % LEVEL_UNIT].tolist()):
        max_size, size_cost = 3 + node % 5, COST_UNIT // 4 * (node % 3)
        costs = {
            entry: COST_UNIT * count_errors(splice_tree(tree, node, forest, bank.roots[entry]), context)
            + size_cost * bank.sizes[entry]
            for entry in range(*bank.first_entry[symbol : symbol + 2])
            if bank.sizes[entry] <= max_size
        }
        entry = screen_node(circuit, bank, indexed, node, symbol, max_size, size_cost)
        assert costs[entry] == min(costs.values()) if costs else entry == -1
        screened_count += len(costs) > 1
    assert screened_count >= 3


@pytest.mark.parametrize("limits", [Limits(4, 15), Limits(100, 60)])
def test_a_walk_returns_a_better_derivation_within_the_limits(context, limits):
    grammar, bit_grammar = context.grammar, BitGrammar(context.evaluator.executor, context.evaluator.dataset)
    parents = initialize_population(grammar.tables, 4, (2, 3), limits, 1).extract_trees()
    search = LocalSearch(bit_grammar, parents, context.learnt_subtrees, sample_derivations(bit_grammar, 2))
    requests, gain = [WalkRequest(1000, 0.01, 5.0, key) for key in range(len(parents))], 0
    results, threaded = (search.run_walks(requests, limits, ChunkScheduler(count)) for count in (1, 4))
    np.testing.assert_equal(threaded, results)
    for parent, (tree, is_exact) in zip(parents, results, strict=True):
        assert deserialize_programs(serialize_programs([tree], grammar), grammar).sizes == [tree.size]
        depths = tree.nodes // LEVEL_UNIT - grammar.productions["drawn"][tree.nodes % LEVEL_UNIT]
        assert tree.size <= limits.size and depths.max() <= limits.depth
        before, after = count_errors(parent, context), count_errors(tree, context)
        assert after <= before and is_exact == (after == 0)
        gain += before - after
    assert gain > 0


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_an_oblique_boundary_is_found_at_any_scale(scale):
    table = {"x": scale * (_X + 50), "z": _Z, "is_high": TABLE["is_high"]}
    result = gramgp.fit(table, "is_high", seed=1, generations=5)
    assert result.best.train_loss <= 2 and result.best.size == 10


def test_a_column_with_missing_values_is_left_out_of_oblique_tests():
    table = {"x": _X, "z": _Z, "incomplete": TABLE["z"], "kind": TABLE["kind"]}
    assert "Number -> x | z\n" in print_problem(gramgp.fit(table, "kind", generations=1, bias="off").grammar)


def test_row_weights_decide_what_screening_fits():
    x = np.arange(200.0)
    table = {"x": x, "y": np.where(x % 2, x > 50, x > 150), "w": np.where(x % 2, 30.0, 1.0)}
    problem = gramgp.parse("input x: real\ntarget y: bool\nweight w\nB -> not B | split()")
    result = gramgp.evolve(problem, table, seed=1, population=4, generations=3, simplify=False)
    assert result.best.train_loss <= 50


def test_rows_beyond_the_screened_ones_become_counterexamples(tmp_path):
    inputs = [f"b{index}" for index in range(15)]
    target = f"xor(b0, b1) or {' and '.join(inputs[2:])}"  # the second term decides 2 of 32,768 rows
    rules = "B -> B and B | B or B | not B | column(bool)"
    problem = gramgp.parse(f"input {', '.join(inputs)}: bool\ntarget y: bool = {target}\n{rules}")
    with bind_data(problem).create_run(1, {"generations": 4}) as run:
        list(run.iterate_generations())
        rows = run.search.get_search_state().counterexamples
        assert any(
            all(c.values[row] for c in list(run.context.evaluator.dataset.inputs.values())[2:])
            for row in rows
        )
    gramgp.evolve(problem, seed=1, generations=4, out=tmp_path, simplify=False)
    expected = gramgp.evolve(problem, seed=1, generations=6, simplify=False)
    assert summarize_result(gramgp.resume(tmp_path, generations=6)) == summarize_result(expected)


@pytest.mark.parametrize("population", [1, 20])
def test_edits_count_as_evaluations_within_the_budget(population):
    result = gramgp.evolve(
        "mux6", seed=1, population=population, max_evaluations=400, stop_at=None, recommend="description"
    )
    per_generation = population + 2 * (5 * population // 2 + 1)
    assert (
        400 - per_generation <= result.evaluations == population + result.generations * per_generation <= 400
    )


def test_screening_solves_a_comparator_that_the_genetic_search_alone_does_not():
    target = "if(a != b, a, if(c != d, c, if(e != f, e, g and not h)))"
    rules = "B -> B and B | B or B | nand(B, B) | nor(B, B) | <2> column(bool)"
    problem = gramgp.parse(f"input a, b, c, d, e, f, g, h: bool\ntarget y: bool = {target}\n{rules}")
    options = {"seed": 1, "max_evaluations": 20_000, "simplify": False}
    assert gramgp.evolve(problem, **options).solved
    assert not gramgp.evolve(problem, bias="off", **options).solved


@pytest.mark.parametrize("islands", [1, 2])
def test_the_learnt_grammar_has_lets_that_derive_from_the_original(islands):
    problem = gramgp.parse(PROBLEMS["classes"])
    result = gramgp.evolve(
        problem, TABLE, seed=1, generations=4, population=20, islands=islands, stop_at=None
    )
    learnt = gramgp.parse(print_problem(result.grammar))
    bodies = {let.name: let.body for let in learnt.lets}
    assert bodies
    for index, (rule, original) in enumerate(zip(learnt.rules, problem.rules, strict=True)):
        rooted = evolve(problem, rules=problem.rules[index:] + problem.rules[:index])
        for production in rule.productions[len(original.productions) :]:
            assert production.weight > 0 and find_derivation(bodies.pop(production.body.name), rooted)
    assert not bodies


def test_a_damaged_state_is_rejected(context):
    tree = sample_derivations(
        BitGrammar(context.evaluator.executor, context.evaluator.dataset), 3
    ).extract_tree(0)
    context.learnt_subtrees.add_weight(tree._replace(size=2), 1.0)
    state = context.learnt_subtrees.get_state()
    with pytest.raises(ValueError, match="finite and non-negative"):
        context.learnt_subtrees.merge_state(evolve(state, weights=np.array([np.nan])))
    misplaced = build_population([tree._replace(nodes=tree.nodes + LEVEL_UNIT)])
    with pytest.raises(ValueError, match="does not derive"):
        context.learnt_subtrees.merge_state(
            evolve(state, trees=serialize_programs(misplaced, context.grammar))
        )


@pytest.mark.parametrize(
    ("rules", "settings", "expected"),
    [
        ("T -> if(split(), T, T) | label()", {}, "semantic"),
        ("T -> if(split(), T, T) | label()", {"loss": "log_loss"}, "hindsight"),
        ("T -> if(split(), T, T) | label()", {"preset": "zhang"}, "off"),
        ("T -> if(E > 0, T, T) | label()\nE -> E * E | x", {}, "hindsight"),
    ],
)
def test_screening_is_the_default_where_it_can_edit_every_rule(rules, settings, expected):
    problem = gramgp.parse(f"input x: real\ntarget kind: category\n{rules}")
    assert bind_data(problem, TABLE).create_spec(1, settings)[0].settings.bias == expected
