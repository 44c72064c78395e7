"""Custom objectives and Python functions, through the Python API."""

import math
import sys

import numpy as np
import pytest

import gramgp
from gramgp import GramgpError
from gramgp.dsl.printing.problem_printer import print_problem
from gramgp.runtime.fitness.custom import fitness_cache

SUMS = gramgp.parse("input x: real\nE -> E + E | E * E | x | 1")
STRINGS = gramgp.parse('S -> C | "{C}{S}"\nC -> "a" | "b" | "c"')
SMALL_RUN = {"seed": 1, "population": 30, "generations": 5}
POINTS = np.array([-1.0, 0.5, 2.0, 3.0])


def compute_errors(program):
    return abs(program(POINTS) - (POINTS**2 + POINTS + 1))


def write_and_load_problem(directory, text, **modules):
    """Write the problem `text` and the Python `modules` to `directory`, and load the problem."""
    directory.mkdir(exist_ok=True)
    for name, source in modules.items():
        (directory / f"{name}.py").write_text(source)
    (directory / "problem.gpg").write_text(text)
    return gramgp.load(directory / "problem.gpg")


@pytest.mark.parametrize("selection", ["auto", "tournament", "proportionate", "lexicase", "nsga2"])
def test_every_selection_solves_with_per_case_scores(selection):
    result = gramgp.evolve(
        SUMS, fitness=compute_errors, seed=1, stop_at=0, selection=selection, max_evaluations=5000
    )
    assert result.solved and result.best.train_loss == 0 and result.best(10) == 111


@pytest.mark.parametrize("selection", ["tournament", "proportionate", "lexicase", "nsga2"])
def test_values_keep_the_users_sign(selection):
    def fitness(program):
        return str(program).count("ab")

    result = gramgp.evolve(STRINGS, fitness=fitness, maximize=True, seed=1, stop_at=3, selection=selection)
    assert (
        result.solved and result.best.train_loss == fitness(result.best) == result.history[-1].best_loss >= 3
    )
    assert ("lexicase held tournaments" in " ".join(result.notes)) == (selection == "lexicase")


@pytest.mark.parametrize("problem", [SUMS, STRINGS, gramgp.parse('S -> "a" | "{S}{S}"')])
def test_duplicate_program_is_evaluated_again_only_if_noisy(problem):
    seen = []
    result = gramgp.evolve(
        problem, fitness=lambda p: seen.append(str(p)) or p.size, bias="weighted", **SMALL_RUN
    )
    assert len(seen) == len(set(seen)) < result.evaluations == 180
    seen.clear()
    gramgp.evolve(problem, fitness=lambda p: seen.append(str(p)) or p.size, noisy=True, **SMALL_RUN)
    assert len(seen) == 180


def test_cache_evicts_the_oldest_entries(monkeypatch):
    monkeypatch.setattr(fitness_cache, "MAX_SEGMENT_BYTES", 10 * fitness_cache.ENTRY_BYTES)
    cache = fitness_cache.FitnessCache()
    for number in range(100):
        cache.update({str(number): True})
    values = cache.get_all(list(map(str, range(100))))
    assert all(values[-10:]) and not any(values[:75])


def test_seed_parameter_gets_a_new_seed_per_call():
    def record_seeds(run_seed):
        seeds = []
        gramgp.evolve(
            STRINGS, fitness=lambda p, seed: seeds.append(seed) or p.size, **SMALL_RUN | {"seed": run_seed}
        )
        return seeds

    assert len(set(record_seeds(1))) == 180 and record_seeds(1) == record_seeds(1) != record_seeds(2)


def test_noisy_fitness_is_reported_by_its_mean():
    def fitness(program, seed):
        return "abc".index(str(program)) + np.random.default_rng(seed).normal(0, 2)

    best = gramgp.evolve(gramgp.parse('C -> "a" | "b" | "c"'), fitness=fitness, seed=1, generations=30).best
    assert str(best) == "a" and abs(best.train_loss) < 0.4


def test_constants_are_tuned_without_derivatives_within_bounds_and_budget():
    problem, calls = gramgp.parse("input x: real\nE -> const(-10, 10) * x + const(0, 1)"), []

    def fitness(program):
        calls.append(program(0))
        return float(np.sum((program(POINTS) - (3.25 * POINTS + 0.125)) ** 2))

    untuned = gramgp.evolve(problem, fitness=fitness, seed=1, max_evaluations=2000, tuning=0)
    calls.clear()
    tuned = gramgp.evolve(problem, fitness=fitness, seed=1, max_evaluations=2000)
    assert tuned.best.train_loss < 1e-9 < untuned.best.train_loss
    assert len(calls) <= tuned.evaluations <= 2000 and 0 <= min(calls) <= max(calls) <= 1


def test_multiple_objectives_return_their_pareto_front(tmp_path):
    score = "a = lambda p: str(p).count('a')\nb = lambda p: str(p).count('b')"
    text = print_problem(STRINGS) + 'maximize python "score.a"\nmaximize python "score.b"\nminimize size\n'
    result = gramgp.evolve(
        write_and_load_problem(tmp_path, text, score=score), seed=1, max_size=5, generations=30
    )
    expected = {(a, length - a, 2 * length - 1) for length in (1, 2, 3) for a in range(length + 1)}
    assert {program.objectives for program in result.front} == expected and str(result.best) == "aaa"


def test_a_loss_can_be_one_of_the_objectives(tmp_path):
    text = "input x: real in 0..2\ntarget y: real = x * x + 1\nE -> E + E | E * E | x | 1\nminimize loss\n"
    problem = write_and_load_problem(
        tmp_path, text + 'minimize python "score.ones"', score="ones = lambda p: str(p).count('1')"
    )
    result = gramgp.evolve(problem, seed=1, stop_at=0, cases=20, holdout=0.2)
    assert result.best.objectives == (0, str(result.best).count("1")) and result.best.test_loss == 0
    assert result.model.predict({"x": [3.0]}).tolist() == [10]


def test_a_fitness_that_raises_stops_the_run_with_its_traceback_and_the_program():
    with pytest.raises(
        GramgpError, match=r"(?s)program:\nb\n.*test_custom_fitness.py.*ZeroDivisionError"
    ) as caught:
        gramgp.evolve(STRINGS, fitness=lambda p: 1 / (str(p) != "b"), start="b", **SMALL_RUN)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_on_error_worst_continues_unless_all_initial_programs_fail():
    result = gramgp.evolve(STRINGS, fitness=lambda p: p.size / ("c" in str(p)), on_error="worst", **SMALL_RUN)
    assert str(result.best) == "c" and "failed, and counted as the worst" in " ".join(result.notes)
    with pytest.raises(GramgpError, match=r"(?s)every program of the first generation failed.*KeyError"):
        gramgp.evolve(STRINGS, fitness=lambda p: {}[0], on_error="worst", **SMALL_RUN)


@pytest.mark.parametrize("value", [None, "1.5", [], [1, None], {"a": None}, 1j, [[1], [1, 2]]])
def test_non_numeric_score_is_an_error_that_shows_the_program(value):
    with pytest.raises(GramgpError, match=r"(?s)this program:\n[abc]+\n.*returned .*not a number"):
        gramgp.evolve(STRINGS, fitness=lambda _: value, **SMALL_RUN)


@pytest.mark.parametrize("maximize", [False, True])
@pytest.mark.parametrize("nonfinite", [math.nan, math.inf, -math.inf, [1.0, math.nan]])
def test_nonfinite_score_ranks_last(nonfinite, maximize):
    best = gramgp.evolve(
        STRINGS, fitness=lambda p: 5 if "c" in str(p) else nonfinite, maximize=maximize, **SMALL_RUN
    ).best
    assert str(best) == "c" and best.train_loss == 5


def test_interrupt_in_the_first_generation_keeps_evaluated_programs():
    seen = []

    def fitness(program):
        if len(seen) == 5:
            raise KeyboardInterrupt
        return seen.append(program.size) or program.size

    result = gramgp.evolve(STRINGS, fitness=fitness, **SMALL_RUN)
    assert result.stop_reason == "interrupted" and result.best.size == min(seen)


@pytest.mark.parametrize("setting", [{"experts": 3}, {"parsimony": "occam"}, {"simplify": True}])
def test_settings_that_need_a_target_are_rejected(setting):
    with pytest.raises(GramgpError, match="needs a target's loss"):
        gramgp.evolve(STRINGS, fitness=len, **setting)


def test_a_start_text_joins_the_first_population_and_must_derive():
    best = gramgp.evolve(
        STRINGS, fitness=lambda p: str(p) != "abcabcab", start="abcabcab", generations=0
    ).best
    assert str(best) == "abcabcab"
    with pytest.raises(GramgpError, match="does not derive"):
        gramgp.evolve(STRINGS, fitness=len, start="abd")


def test_modules_are_isolated_per_problem_and_reloaded_after_an_edit(tmp_path):
    text = 'C -> "a" | "b"\nminimize python "score.error"'
    score = "def error(program):\n    import expected\n    return str(program) != expected.TEXT"
    first = write_and_load_problem(tmp_path / "first", text, score=score, expected="TEXT = 'a'")
    second = write_and_load_problem(tmp_path / "second", text, score=score, expected="TEXT = 'b'")
    path = list(sys.path)
    assert [str(gramgp.evolve(problem, **SMALL_RUN).best) for problem in (first, second, first)] == [
        "a",
        "b",
        "a",
    ]
    (tmp_path / "first" / "expected.py").write_text("TEXT = 'b'  # edited")
    assert str(gramgp.evolve(first, **SMALL_RUN).best) == "b"
    assert sys.path == path and not {"score", "expected"} & sys.modules.keys()


@pytest.mark.parametrize(
    ("source", "reference", "message"),
    [
        ("", "scores.error", "there is no module `scores`"),
        ("def error(p): ...", "score.eror", "did you mean `error`"),
        ("error = 1", "score.error", "is not a function"),
        ("import not_installed", "score.error", "(?s)importing `score` failed.*line 1.*not_installed"),
        ("def error(", "score.error", "(?s)importing `score` failed.*SyntaxError"),
    ],
)
def test_unresolvable_reference_is_reported(tmp_path, source, reference, message):
    with pytest.raises(GramgpError, match=message):
        gramgp.evolve(
            write_and_load_problem(tmp_path, f'C -> "a"\nminimize python "{reference}"', score=source)
        )


def test_conditions_are_lazy_and_python_gets_the_declared_types(tmp_path):
    text = """
        type Box
        input box: Box
        input n: int
        fn never() -> bool = python "parts.never"
        fn item(box: Box, index: int) -> real = python "parts.item"
        E -> if(n >= 0 or never(), item(box, n + 1), if(false and never(), 0, if(never(), 1, 2)))
    """
    problem = write_and_load_problem(
        tmp_path, text, parts="never = lambda: 1 / 0\nitem = lambda box, index: box[index]"
    )
    result = gramgp.evolve(problem, fitness=lambda p: p([5, 6, 7], n=1), generations=0)
    assert result.best.train_loss == 7 and result.best([5, 6, 7], [0, 1]).tolist() == [6, 7]
    with pytest.raises(ZeroDivisionError):
        result.best([5], -1)


def test_a_target_is_fitted_through_python_functions_and_the_model_needs_trust(tmp_path):
    text = 'target y: real\nfn cube(a: real) -> real = python "parts.cube"\nE -> const() * cube(x) + const()'
    problem = write_and_load_problem(tmp_path / "source", text, parts="cube = lambda a: a**3")
    result = gramgp.evolve(problem, {"x": POINTS, "y": 2 * POINTS**3 - 5}, seed=1, experts=3, population=20)
    assert result.solved and str(result.best) == "2.0 * cube(x) - 5.0"
    result.save(tmp_path / "out")
    with pytest.raises(GramgpError, match=r"`parts\.cube`.*trust"):
        gramgp.load_model(tmp_path / "out")
    model = gramgp.load_model(tmp_path / "out", trust=True)
    assert model.predict({"x": POINTS}) == pytest.approx(result.model.predict({"x": POINTS}))
    with pytest.raises(GramgpError, match=r"`parts\.cube`, so it cannot be exported"):
        model.export("python")


@pytest.mark.parametrize("name", ["ant", "cartpole", "regex"])
def test_an_example_is_solved_and_its_saved_results_run_again(name, tmp_path):
    result = gramgp.evolve(name, seed=1)
    assert result.solved
    learning = gramgp.evolve(name, seed=1, bias="weighted", generations=3, stop_at=None)
    learning.save(tmp_path)
    assert learning.weight_changes and gramgp.load_model(tmp_path, trust=True).experts == (learning.best,)
    assert gramgp.evolve(tmp_path / "learnt.gpg", start=result.best, generations=0, seed=1).solved


def test_a_fitness_may_be_annotated_with_names_that_only_a_type_checker_knows():
    def fitness(program: Unimported, seed: int) -> float:  # noqa: F821
        return program.size + seed % 2

    assert gramgp.evolve("regex", fitness=fitness, seed=1, generations=1).generations == 1
