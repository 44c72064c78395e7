"""Complete runs on grammars that could make a search hang or exceed its limits."""

import oracles
import pytest
from engine_helpers import decode_programs, extract_trees

import gramgp
from gramgp.dsl.derivation.expression_parser import find_derivation
from gramgp.training.bound_problem import bind_data

GRAMMAR_HEADER = "input x: real in 1..2\ntarget y: real = 3 * x\nset cases = 20\n"
CHAIN = "A -> B + B\nB -> C\nC -> D\nD -> E\nE -> F\nF -> x | F + F"


def evolve_rules(rules, **settings):
    return gramgp.evolve(
        gramgp.parse(GRAMMAR_HEADER + rules), seed=1, **{"generations": 5, "mutation": 0.5} | settings
    )


@pytest.mark.parametrize("selection", ["tournament", "lexicase", "nsga2"])
@pytest.mark.parametrize(
    ("rules", "best"),
    [
        ("A -> B | x\nB -> A", "x"),
        ("E -> x | 1", "x"),
        ("E -> x + x", "x + x"),
        ("S -> T + T + T\nT -> x | 1", "x + x + x"),
    ],
)
def test_search_terminates_on_tiny_languages(rules, best, selection):
    result = evolve_rules(
        rules, population=500, stop_at="none", selection=selection, bias="weighted", replacement=0.1
    )
    assert (str(result.best), result.generations) == (best, 5)


@pytest.mark.parametrize(
    ("rules", "depth", "size"),
    [
        *(("E -> <50> E + E | x", *limits) for limits in [(0, 1), (0, 50), (1, 50), (4, 12), (100, 301)]),
        *((CHAIN, *limits) for limits in [(5, 3), (5, 50), (7, 50)]),
    ],
)
def test_no_program_exceeds_the_limits(rules, depth, size):
    overrides = {"max_depth": depth, "max_size": size, "population": 12, "generations": 6, "stop_at": None}
    overrides |= {"mutation": 0.5, "replacement": 0.2, "initial_depths": (0, 100), "selection": "tournament"}
    run = bind_data(gramgp.parse(GRAMMAR_HEADER + rules)).create_run(1, overrides)
    grammar, deme = run.context.grammar, run.context.main_deme
    for _ in run.iterate_generations():
        for tree in extract_trees(deme.population):
            assert oracles.compute_depth(oracles.nest_tree(tree, grammar), grammar) <= depth
        assert max(program.size for program in decode_programs(deme.population, grammar)) <= size


@pytest.mark.parametrize(("limit", "minimum"), [({"max_depth": 3}, 5), ({"max_size": 2}, 3)])
def test_infeasible_limit_reports_the_minimum(limit, minimum):
    with pytest.raises(gramgp.GramgpError, match=rf"{next(iter(limit))}.*\b{minimum}\b"):
        evolve_rules(CHAIN, **limit)


def test_protected_division_agrees_in_search_program_and_model():
    result = evolve_rules("E -> pdiv(1, 0) + x", recommend="loss")
    assert result.best(2.5) == 3.5 and result.model.predict({"x": [2.5, -1.0]}).tolist() == [3.5, 0]
    assert result.history[-1].best_loss == pytest.approx(result.best.train_loss)
    assert result.best.train_loss == pytest.approx(evolve_rules("E -> x + 1").best.train_loss)


def test_search_handles_400_mutually_recursive_rules():
    rules = (f"R{i} -> x | " + " | ".join(f"R{(i + j) % 400} + x" for j in (1, 7, 99)) for i in range(400))
    assert str(evolve_rules("\n".join(rules), population=50).best) == "x + x + x"


def test_the_deepest_programs_can_be_printed_and_called():
    limits = {"max_depth": 100, "max_size": 10_000, "initial_depths": (100, 100)}
    result = evolve_rules("E -> <5000> E + 1 | x", population=1, generations=0, simplify=False, **limits)
    assert result.best(0.5) == 100.5 and str(result.best) == "x" + " + 1" * 100


def test_only_a_start_program_introduces_a_production_of_weight_zero():
    rules = "E -> x | 1 | <0> E + E\n"
    assert str(evolve_rules(rules).best) == "x"
    result = evolve_rules(rules + "start x + x + x")
    assert result.solved and find_derivation(result.best.expression, result.problem)


def test_grammar_without_a_finite_program_is_an_error():
    with pytest.raises(gramgp.GramgpError, match="finite"):
        evolve_rules("E -> x + inf")
