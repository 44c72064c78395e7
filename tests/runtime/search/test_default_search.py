"""The default search: racing on large Boolean tables, votes of islands, and `bias = hindsight`."""

import numpy as np
import pytest
from searches import FORMULAS, RULES, STRINGS, TABLE, summarize_result

import gramgp
from gramgp.dsl.printing.problem_printer import print_problem
from gramgp.runtime.execution.run_factory import ExecutionContext, create_run
from gramgp.runtime.postprocessing.constant_rounding import measure_tree
from gramgp.training.bound_problem import bind_data

INPUTS = [f"b{index}" for index in range(17)]
GATES = "B -> B and B | B or B | not B | column(bool)"


def create_wide_problem(target):
    """Return a Boolean problem with 2 ** 17 rows, whose target is the formula `target`."""
    return gramgp.parse(f"input {', '.join(INPUTS)}: bool\ntarget out: bool = {target}\n{GATES}")


def test_a_program_that_is_wrong_on_one_row_of_many_is_not_a_solution():
    problem = create_wide_problem(f"b0 and b1 and not ({' and '.join(INPUTS)})")
    for seed in range(5):  # each seed puts that row in another batch
        result = gramgp.evolve(problem, seed=seed, start="b0 and b1", generations=1)
        assert result.history[-1].best_loss == result.best.train_loss == 1


def test_archived_and_measured_losses_are_exact_although_racing_estimates_others():
    problem = create_wide_problem("xor(b0, b5) and b9 or b3 and b4")
    with bind_data(problem).create_run(1, {"generations": 6, "population": 60, "stop_at": None}) as run:
        list(run.iterate_generations())
        evaluator, population = run.context.evaluator, run.context.main_deme.population
        outputs = evaluator.compute_outputs(population, evaluator.dataset)
        expected, estimates = (outputs != evaluator.dataset.target.values).sum(axis=1), population.losses
        assert (estimates != expected).any()
        assert np.allclose(estimates, expected, atol=len(evaluator.dataset) / 30)
        # The cutoffs of the search must not carry over to later evaluations.
        assert [measure_tree(tree, evaluator) for tree in population.extract_trees()] == expected.tolist()
        for tree, loss in run.context.archive.get_front():
            assert run.finalizer.create_candidate(tree).train_loss == loss


def test_experts_come_from_islands_and_differ():
    result = gramgp.evolve(RULES, TABLE, seed=1, experts=5, population=20, generations=5)
    assert (result.settings.islands, result.settings.migration) == (5, None)
    assert len(set(result.vote.experts)) == 5


def test_a_vote_of_islands_is_the_same_for_any_jobs_and_after_resuming(tmp_path):
    common = {"seed": 1, "experts": 3, "population": 12, "stop_at": None}
    uninterrupted = gramgp.evolve(FORMULAS, TABLE, generations=8, jobs=1, **common)
    gramgp.evolve(FORMULAS, TABLE, generations=3, jobs=2, out=tmp_path, **common)
    assert summarize_result(gramgp.resume(tmp_path, data=TABLE, generations=8)) == summarize_result(
        uninterrupted
    )


@pytest.mark.parametrize("settings", [{"islands": 2}, {"track_vote": True}, {"preset": "zhang"}])
def test_settings_that_exclude_an_island_per_expert_select_experts_from_the_population(settings):
    result = gramgp.evolve("mux6", seed=1, experts=3, generations=1, **settings)
    assert result.settings.pool == "best" and len(result.vote.experts) == 3


def test_too_few_islands_for_the_experts_are_rejected():
    with pytest.raises(gramgp.GramgpError, match="`experts = 3` is more than `islands = 2`"):
        gramgp.evolve("mux6", experts=3, pool="islands", islands=2)


def test_hindsight_moves_weights_towards_the_production_counts():
    problem = gramgp.parse(
        "input a, b, c: bool\ntarget y: bool = a and b\nB -> B and B | a | b | c | <0> not B"
    )
    result = gramgp.evolve(problem, seed=1, start="a and b", population=1, generations=0, simplify=False)
    weights = [production.weight for production in result.grammar.rules[0].productions]
    # Three uses move 0.5 * 3 / (3 + 5) of the weight: 13/16 stays, and each use gets 4/16.
    assert weights == [1.1, 1.1, 1.1, 0.81, 0]
    assert len(result.weight_changes) == 3 and result.grammar.starts == (result.best.expression,)


def test_hindsight_does_not_change_the_search():
    learning, plain = (gramgp.evolve("mux6", seed=2, bias=bias) for bias in ("hindsight", "off"))
    assert (learning.best, learning.evaluations) == (plain.best, plain.evaluations)
    assert plain.grammar == plain.problem != learning.grammar


@pytest.mark.parametrize(
    "search",
    [
        {"problem": FORMULAS, "data": TABLE, "max_size": 90},
        {"problem": RULES, "data": TABLE},
        {"problem": STRINGS, "fitness": lambda program: abs(len(str(program)) - 9)},
    ],
    ids=["formulas", "rules", "text"],
)
def test_a_learnt_grammar_starts_from_the_best_program_of_its_run(search):
    first = gramgp.evolve(**search, seed=1, generations=5, stop_at=None)
    learnt = gramgp.parse(print_problem(first.grammar))
    assert learnt.settings.get("max_size") == search.get("max_size")
    second = gramgp.evolve(learnt, search.get("data"), fitness=search.get("fitness"), seed=2, generations=0)
    assert second.history[0].best_loss <= 1.001 * first.best.train_loss


def test_a_start_program_does_not_become_every_expert():
    best = gramgp.evolve(RULES, TABLE, seed=1, generations=50).best
    vote = gramgp.evolve(RULES, TABLE, seed=2, start=best, experts=4, generations=1).vote
    assert len(set(vote.experts)) == 4


def test_experts_search_on_different_samples():
    spec, _ = bind_data(FORMULAS, TABLE).create_spec(1, {"experts": 3, "sample": 50})
    samples = [create_run(spec, ExecutionContext(island)).context.evaluator.dataset for island in range(3)]
    assert len({sample.target.values.tobytes() for sample in samples}) == 3 and {*map(len, samples)} == {50}
