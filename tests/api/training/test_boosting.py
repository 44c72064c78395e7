"""Runs with `pool = boosting`, on generated grammars and on users' grammars."""

import json
from contextlib import suppress
from functools import reduce
from operator import getitem

import numpy as np
import pytest
from attrs import evolve
from boosted_models import create_random_model, create_random_rows
from boosting_checks import (
    SMALL_BUDGET,
    check_model,
    check_score_expressions,
    create_table,
    discretize_target,
    fit_ensemble,
    format_model,
)
from commands import invoke_command, write_table

import gramgp
from gramgp.runtime.boosting import portfolio, ridge_stage, task
from gramgp.runtime.boosting.evolved_chains import EvolvedChainTrainer
from gramgp.runtime.boosting.portfolio import PortfolioTrainer
from gramgp.runtime.execution.boosting_run import BoostingRun

NUMBERS, ROWS = create_table(), np.arange(120)
TWO_CLASSES, THREE_CLASSES = discretize_target(NUMBERS, 2), discretize_target(NUMBERS, 3)
NOISY_NUMBERS = NUMBERS | {
    "y": NUMBERS["y"] + np.random.default_rng(1).uniform(0, 9, 120)
}  # chains tie on it
TREES = "Tree -> if(split(), Tree, Tree) | const()\n"
FORMULAS = "Formula -> Formula + Formula | Formula * Formula | column(real) | const()\n"
RIDGES = "Ridge -> tanh(Linear)\nLinear -> Linear + const() * Basis | const()\n"
LABELS = "Tree -> if(split(), Tree, Tree) | label()\n"


@pytest.fixture(autouse=True)
def shorten_fits(monkeypatch):
    """Limit the steps of ridge fits and the trees of a chain, which would take most of these tests' time."""
    fit_ridges, fit_trees = ridge_stage.fit_ridges, portfolio.fit_trees

    def fit_short_ridges(terms, objective, scores, rows, schedule, rng):
        return fit_ridges(terms, objective, scores, rows, schedule._replace(step_count=60), rng)

    def fit_few_trees(task, features, scores, shape, *arguments):
        return fit_trees(task, features, scores, shape._replace(step_count=20), *arguments)

    monkeypatch.setattr(ridge_stage, "fit_ridges", fit_short_ridges)
    monkeypatch.setattr(portfolio, "fit_trees", fit_few_trees)


def format_problem(rules, table=NUMBERS):
    target_type = {"U": "category", "b": "bool"}.get(table["y"].dtype.kind, "real")
    inputs = "input x1, x2, z: real\ninput kind: category\ninput flag: bool"
    return f"{inputs}\ntarget y: {target_type}\nset pool = boosting\n{rules}"


def boost_grammar(rules, table=NUMBERS, **arguments):
    return gramgp.evolve(gramgp.parse(format_problem(rules, table)), table, **SMALL_BUDGET | arguments)


def get_input_names(result):
    return {variable.name for variable in result.model.inputs}


@pytest.mark.parametrize("table", [NUMBERS, THREE_CLASSES])
def test_the_generated_grammar_gives_a_valid_model(table):
    result = fit_ensemble(table)
    check_model(result, table)
    assert result.stop_reason == "converged"
    assert result.vote.train_loss == pytest.approx(result.model.loss(table))
    assert result.vote.train_loss < 0.7 * result.best.train_loss


@pytest.mark.parametrize(
    ("rules", "table"),
    [
        ("Expert -> Tree\n" + TREES, NUMBERS),
        (FORMULAS, THREE_CLASSES),
        ("Tree -> if(split(), Tree, Tree) | const(0, 1)", TWO_CLASSES),
        (LABELS, THREE_CLASSES),
        ("Rule -> Rule and Rule | Rule or Rule | not Rule | split()", NUMBERS | {"y": NUMBERS["y"] > 9}),
        (
            "Expert -> Tree\nTree -> if(Test, Tree, Tree) | const()\nTest -> flag | x1 < x2 | not flag",
            NUMBERS,
        ),
        ("Expert -> Ridge\n" + RIDGES + "Basis -> column(real)", NUMBERS),
        ("Expert -> Ridge\n" + RIDGES + "Basis -> z | if(flag, 1.0, 0.0) | x1 / x2 | log(z * z)", NUMBERS),
        ("Expert -> Formula | Ridge\n" + FORMULAS + RIDGES + "Basis -> x1 | z", TWO_CLASSES),
        ("Expert -> Ridge\n" + RIDGES + "Basis -> x1", NUMBERS | {"x1": np.ones(120)}),
        ("Formula -> Formula + Formula | const() * log(x1 + 2) | sqrt(z) | x1 / x2 | const()", NUMBERS),
        (
            "let product = x1 * x2\nfn double(a: real) -> real = a + a\nExpert -> Tree | Ridge\n"
            "Tree -> if(double(z) < product, Tree, Tree) | if(product > 0, Tree, Tree) | const()\n"
            f"{RIDGES}Basis -> product | double(z)",
            NUMBERS,
        ),
    ],
)
def test_a_users_grammar_gives_a_valid_model(rules, table):
    result = boost_grammar(rules, table, generations=2)
    check_model(result, table)
    check_score_expressions(result.model, table)
    assert "leading" in str(result.model)


def test_a_missing_boolean_counts_as_false_in_the_generated_grammar():
    table = {"x1": np.exp(3 * NUMBERS["x1"]), "flag": NUMBERS["flag"], "y": NUMBERS["x1"] + NUMBERS["flag"]}
    model = fit_ensemble(table, generations=1, voting="naive").model
    check_score_expressions(model, table)
    missing, false, true = model.predict({"x1": [1.0] * 3, "flag": [None, False, True]})
    assert missing == false < true - 0.5


def test_a_condition_within_a_production_is_a_test_of_fitted_trees():
    result = boost_grammar("Expert -> Tree\nTree -> if(flag, Tree, Tree) | if(x1 < x2, Tree, Tree) | const()")
    assert not any(chain.formulas for chain in result.model.ensemble.chains)
    assert get_input_names(result) == {"flag", "x1", "x2"}


def test_trees_test_only_the_columns_that_the_grammar_allows():
    result = boost_grammar('Expert -> Tree\nTree -> if(column(real, "x*") <= const(), Tree, Tree) | const()')
    check_model(result, NUMBERS)
    assert get_input_names(result) == {"x1", "x2"}


@pytest.mark.parametrize(
    "rules",
    [
        "Formula -> Formula + Formula | const() * cube(z) | const()",
        f"Expert -> Ridge\n{RIDGES}Basis -> cube(z)",
    ],
)
def test_experts_call_python_functions(tmp_path, rules):
    (tmp_path / "boosted_functions.py").write_text("def cube(value):\n    return value * value * value\n")
    path = tmp_path / "problem.gpg"
    path.write_text(format_problem(f'fn cube(a: real) -> real = python "boosted_functions.cube"\n{rules}'))
    result = gramgp.evolve(path, NUMBERS, **SMALL_BUDGET | {"generations": 3, "max_evaluations": 400})
    assert get_input_names(result) == {"z"}
    assert result.vote.train_loss < NUMBERS["y"].var()


def test_an_intercept_corrects_the_mean_of_a_bounded_grammar():
    result = boost_grammar("Formula -> const(0, 1)", experts=1)
    assert result.vote.train_loss == pytest.approx(NUMBERS["y"].var())


def test_an_expert_that_varies_only_by_rounding_gets_no_weight():
    result = boost_grammar("Formula -> 1.0 + 1e-15 * z", TWO_CLASSES, experts=1)
    assert result.model.ensemble.head.formulas[0].weights == (0.0,)


@pytest.mark.parametrize("table", [NUMBERS, THREE_CLASSES])
def test_the_scores_of_training_are_those_of_the_model(monkeypatch, table):
    """With a single fold, as for a large table, each chain's validation scores come from that chain."""
    fold = task.Fold(ROWS[ROWS % 4 > 0], ROWS[::4].copy())
    monkeypatch.setattr(task.BoostingTask, "folds", [fold])
    trainers, finalize = [], BoostingRun.finalize
    monkeypatch.setattr(
        BoostingRun, "finalize", lambda run, *rest: trainers.append(run._trainer) or finalize(run, *rest)
    )
    table = table | {"x2": table["x2"].round(), "z": np.where(ROWS % 7, table["z"], np.nan)}
    fit_ensemble(table)
    boost_grammar(
        "Formula -> Formula + Formula | Formula * Formula | x1 | x2 | const()", table, generations=4
    )
    assert list(map(type, trainers)) == [PortfolioTrainer, EvolvedChainTrainer]
    for trainer in trainers:
        rows = trainer._task.train.take(fold.validation)
        [(_, actual)] = trainer._create_model(trainer._chains).iter_chain_scores(rows.inputs, len(rows))
        np.testing.assert_allclose(
            actual, trainer._task.scale * np.array(trainer._validation_scores), atol=1e-9
        )


@pytest.mark.parametrize(("table", "count"), [(NUMBERS, 1), (THREE_CLASSES, 3), (THREE_CLASSES, 70)])
def test_experts_is_a_maximum(table, count):
    assert 1 <= len(fit_ensemble(table, experts=count, generations=2).model.experts) <= count


@pytest.mark.parametrize("rules", [FORMULAS, f"Expert -> Ridge\n{RIDGES}Basis -> x1 | z"])
@pytest.mark.parametrize("count", [1, 5])
def test_evolved_experts_have_the_requested_count(rules, count):
    assert len(boost_grammar(rules, experts=count).model.experts) == count


@pytest.mark.parametrize("rules", [LABELS, "Expert -> Tree\n" + TREES])
def test_fewer_experts_than_classes_are_rejected(rules):
    with pytest.raises(gramgp.GramgpError, match="`experts = 2` is too few, as each of 3 classes"):
        boost_grammar(rules, THREE_CLASSES, experts=2)


def test_neither_test_rows_nor_threads_change_the_model():
    table = TWO_CLASSES | {"z": np.where(ROWS % 7, NUMBERS["z"], np.nan)}
    test = discretize_target(create_table(seed=1), 2) | {"x1": 50 * NUMBERS["x1"], "kind": np.full(120, "d")}
    first, second = fit_ensemble(table, generations=3), fit_ensemble(table, generations=3, test=test, jobs=2)
    assert format_model(first.model) == format_model(second.model)
    assert second.vote.test_loss == pytest.approx(second.model.loss(test))


def test_boosting_beats_one_program_on_a_sum_of_steps():
    train, test = (create_table(400, seed) for seed in (0, 1))
    for table in train, test:
        table["y"] += sum(3 * np.floor(2 * table[name]) % 4 for name in ("x1", "x2", "z"))
    single = gramgp.fit(train, "y", test=test, seed=1, jobs=1, max_evaluations=1000, population=50)
    assert fit_ensemble(train, test=test, generations=1).vote.test_loss < 0.6 * single.best.test_loss


@pytest.mark.parametrize("loss", ["mse", "log_mse"])
def test_an_exact_law_is_solved_by_its_formula_alone(loss):
    law = 2.5 * NUMBERS["x1"] * NUMBERS["x2"] + NUMBERS["z"]
    table = NUMBERS | {"y": law if loss == "mse" else np.exp(law)}
    result = fit_ensemble(table, loss=loss, bias="semantic", max_evaluations=5000)
    assert result.solved and result.model.experts == (result.best,)
    np.testing.assert_allclose(result.model.predict(table), table["y"], rtol=1e-7)


def test_stop_at_refers_only_to_the_loss_that_validates():
    assert fit_ensemble(TWO_CLASSES, stop_at=0.69).generations == 0
    with pytest.raises(gramgp.GramgpError, match="`stop_at` cannot refer to `loss = errors`"):
        fit_ensemble(TWO_CLASSES, loss="errors", stop_at=1)


def test_a_start_program_seeds_the_leading_formula():
    table = NUMBERS | {"y": np.sin(NUMBERS["x1"] * NUMBERS["x2"] / (NUMBERS["z"] + 3.0))}
    result = fit_ensemble(table, start=["sin(x1 * x2 / (z + 3.0))"])
    assert result.solved and result.best.train_loss < 1e-20


@pytest.mark.parametrize(
    ("loss", "table", "max_loss"),
    [
        ("mae", NUMBERS, 0.9),
        ("relative_mse", NUMBERS, 0.02),
        ("log_mse", NUMBERS, 0.02),
        ("balanced_errors", THREE_CLASSES, 0.3),
        ("auc", TWO_CLASSES, 0.1),
        ("errors", TWO_CLASSES, 20),
    ],
)
def test_every_loss_is_reduced_and_reported(loss, table, max_loss):
    result = fit_ensemble(table, loss=loss, generations=1)
    check_model(result, table)
    assert result.loss == loss
    assert result.model.loss(table) == pytest.approx(result.vote.train_loss)
    assert result.vote.train_loss < max_loss


@pytest.mark.parametrize(
    ("loss", "expected"), [("mse", 4), ("mae", 1), ("log_mse", 2.154), ("relative_mse", 1.045)]
)
def test_a_leaf_approaches_the_minimizer_of_the_loss(loss, expected):
    y = np.where(ROWS % 3, 1.0, 10.0) * np.where(ROWS < 60, 1, 2)
    result = boost_grammar(
        "Expert -> Tree\nTree -> if(flag, Tree, Tree) | const()",
        NUMBERS | {"flag": ROWS < 60, "y": y},
        loss=loss,
    )
    assert result.model.predict({"flag": [True]})[0] == pytest.approx(expected, rel=0.25)


@pytest.mark.parametrize("labels", [(0.0, 1.0), ("no", "yes")])
def test_row_weights_act_as_weights(labels):
    is_second, x = ROWS % 2, ROWS // 60 + 0.5
    weights = np.where(is_second == ROWS // 60, 9.0, 1.0)
    table = {"x": x, "y": np.array(labels)[is_second], "w": weights}
    arguments = {"weight": "w", "generations": 1, "task": "classification" if labels[0] else "regression"}
    model, scaled = (
        fit_ensemble(table | {"w": factor * weights}, **arguments).model for factor in (1, 2.0**40)
    )
    rows = {"x": [0.5, 1.5]}
    np.testing.assert_allclose(
        model.predict_proba(rows)[:, 1] if labels[0] else model.predict(rows), [0.1, 0.9], atol=0.06
    )
    assert format_model(scaled) == format_model(model)


EDGE_TABLES = {
    "two rows": create_table(2),
    "three rows of classes": discretize_target(create_table(3), 2),
    "constant target": NUMBERS | {"y": np.full(120, 3.5)},
    "one usable category": {
        "empty": np.full(120, np.nan),
        "one": np.ones(120),
        "kind": NUMBERS["kind"],
        "y": NUMBERS["y"],
    },
    "one Boolean": {"flag": NUMBERS["flag"], "y": TWO_CLASSES["y"]},
    "rule names": {
        "Tree": NUMBERS["x1"],
        "Input": NUMBERS["z"],
        "{Basis}": NUMBERS["kind"],
        "y": NUMBERS["y"],
    },
    "class of one row": TWO_CLASSES | {"y": np.where(ROWS == 0, "rare", TWO_CLASSES["y"])},
    "huge or missing target": NUMBERS | {"y": np.where(ROWS < 9, np.nan, 1e148 * NUMBERS["y"])},
}


@pytest.mark.parametrize("name", EDGE_TABLES)
def test_an_unusual_table_gives_a_valid_model(name):
    check_model(fit_ensemble(EDGE_TABLES[name], generations=2), EDGE_TABLES[name])


@pytest.mark.parametrize("scales", [(1e-200, 1e200, 1e150), (1e-320, 8e307, 1e-150)])
def test_inputs_of_extreme_magnitude_give_a_valid_model(scales):
    table = NUMBERS | {
        name: scale * NUMBERS[name] for name, scale in zip(("x1", "x2", "z"), scales, strict=True)
    }
    result = fit_ensemble(table)
    check_model(result, table)
    assert result.vote.train_loss < 0.5 * NUMBERS["y"].var()


@pytest.mark.parametrize("table", [NUMBERS, TWO_CLASSES])
def test_extreme_row_weights_give_a_valid_model(table):
    table = table | {"w": 10 ** np.random.default_rng(0).uniform(-150, 150, 120)}
    check_model(fit_ensemble(table, weight="w", generations=2), table)


def test_a_target_near_the_largest_float_does_not_overflow():
    table = NUMBERS | {"y": 10 ** (153 * NUMBERS["x1"])}
    check_model(fit_ensemble(table, loss="log_mse", generations=0), table)
    with pytest.raises(gramgp.GramgpError, match="would overflow"):
        fit_ensemble(NUMBERS | {"y": 1e306 * NUMBERS["y"]}, loss="mae")


def test_values_outside_the_sample_of_a_large_table_give_a_valid_model(monkeypatch):
    monkeypatch.setattr(task, "MAX_SAMPLE_ROWS", 20)
    table = NUMBERS | {"x1": np.where(ROWS == 7, 0, NUMBERS["x1"]), "x2": np.where(ROWS == 9, 1e60, 1.0)}
    result = boost_grammar(
        f"Expert -> Ridge\n{RIDGES}Basis -> x1 / x1 * z | 1 / x1 | x2 | z", table, generations=0
    )
    check_model(result, table)
    assert result.vote.train_loss < NUMBERS["y"].var()


@pytest.mark.parametrize("settings", [{"max_seconds": 1e-6}, {"islands": 2}, {"preset": "zhang"}])
def test_search_settings_give_a_valid_model(settings):
    check_model(fit_ensemble(NUMBERS, generations=2, **settings), NUMBERS)
    check_model(boost_grammar(FORMULAS, generations=1, **settings), NUMBERS)


@pytest.mark.parametrize("rule", ["multiplicative", "additive"])
@pytest.mark.parametrize("table", [NOISY_NUMBERS, discretize_target(NOISY_NUMBERS, 2)])
def test_an_update_moves_the_weights_towards_the_chain_that_fits_the_new_rows(rule, table):
    model, rows = fit_ensemble(table, voting=rule, generations=1).model, create_table(600, seed=1)
    index = int(np.argmin(model.weights))
    chain = evolve(model.ensemble, chains=model.ensemble.chains[index : index + 1], weights=(1.0,))
    drifted = rows | {"y": gramgp.Model(chain).predict(rows)}
    updated = model.update(drifted)
    assert updated.weights[index] / sum(updated.weights) > model.weights[index] / sum(model.weights)
    assert updated.loss(drifted) < model.loss(drifted)


@pytest.mark.parametrize("loss", ["mse", "log_mse", "relative_mse"])
def test_an_update_on_targets_of_infinite_loss_keeps_the_weights_finite(loss):
    model = fit_ensemble(NOISY_NUMBERS, loss=loss, generations=1).model
    for factor in 0, -1, 1e300:
        with suppress(gramgp.GramgpError):
            model = model.update(NUMBERS | {"y": factor * NUMBERS["y"]})
    assert 0 < min(model.weights) <= max(model.weights) == 1


def test_naive_voting_keeps_equal_weights():
    model = fit_ensemble(NUMBERS, voting="naive", generations=1).model
    assert model.weights == (1.0, 1.0)
    with pytest.raises(gramgp.GramgpError, match="never changes its weights"):
        model.update(NUMBERS)


RUNS = {
    "portfolio": lambda **arguments: fit_ensemble(THREE_CLASSES, **arguments),
    "evolved": lambda **arguments: boost_grammar(FORMULAS, THREE_CLASSES, **arguments),
}


@pytest.mark.parametrize(("name", "first_stop", "last_stop"), [("portfolio", 1, 3), ("evolved", 8, 12)])
def test_a_resumed_run_equals_an_uninterrupted_one(tmp_path, name, first_stop, last_stop):
    RUNS[name](generations=first_stop, out=tmp_path)
    resumed, expected = (
        gramgp.resume(
            tmp_path, THREE_CLASSES, generations=last_stop, max_evaluations=SMALL_BUDGET["max_evaluations"]
        ),
        RUNS[name](generations=last_stop),
    )
    assert format_model(resumed.model) == format_model(expected.model)
    assert (resumed.generations, resumed.evaluations) == (expected.generations, expected.evaluations)
    assert [row.best_loss for row in resumed.history] == [row.best_loss for row in expected.history]
    assert format_model(gramgp.load_result(tmp_path).model) == format_model(expected.model)


def test_a_solved_run_stays_solved_when_resumed(tmp_path):
    table = NUMBERS | {"y": np.full(120, 3.5)}
    fit_ensemble(table, out=tmp_path)
    resumed = gramgp.resume(tmp_path, table)
    assert resumed.solved and resumed.generations == 0


@pytest.mark.parametrize("name", RUNS)
def test_a_callback_or_ctrl_c_keeps_the_finished_rounds(monkeypatch, name):
    stopped = RUNS[name](callback=lambda statistics: statistics.generation == 1)

    def interrupt_search(run, request):
        if run._trainer.round_count >= 2:
            raise KeyboardInterrupt
        return search_expert(run, request)

    search_expert = BoostingRun._search_expert
    monkeypatch.setattr(BoostingRun, "_search_expert", interrupt_search)
    interrupted = RUNS[name]()
    monkeypatch.setattr(BoostingRun, "_search_expert", search_expert)
    assert (stopped.stop_reason, interrupted.stop_reason) == ("callback", "interrupted")
    for result in stopped, interrupted:
        assert format_model(result.model) == format_model(RUNS[name](generations=result.generations).model)


def test_commands_accept_the_generated_grammar(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table("data.csv", NUMBERS)
    options = "--target y --model ensemble --seed 1 --jobs 1 --set generations=0"
    invoke_command(f"fit data.csv {options} --out single")
    invoke_command("check single/problem.gpg")
    invoke_command("fmt single/problem.gpg")
    assert invoke_command("sample single/problem.gpg").stdout
    assert gramgp.load("single/problem.gpg").rules == gramgp.load_result("single").problem.rules
    invoke_command(f"fit data.csv {options} --runs 2 --vary experts=3,5 --out varied")
    counts = [len(gramgp.load_model(path).experts) for path in tmp_path.glob("varied/**/model.json")]
    assert len(counts) == 4 and max(counts) <= 5


def list_json_paths(value, path=()):
    """Return the path of each object member, and of the first element of each array."""
    keys = list(value) if isinstance(value, dict) else [0] if isinstance(value, list) and value else []
    return [path, *(found for key in keys for found in list_json_paths(value[key], (*path, key)))]


def list_invalid_values(key, value):
    """Return replacements for the JSON `value` of the member or index `key`, none of which is valid."""
    if isinstance(value, list):  # any number of formulas is valid, and so is an unused feature
        is_free = not value or key == "formulas" or (key == "features" and isinstance(value[0], str))
        return [] if is_free else [value[1:], value + value[:1]]
    return {int: [-1, 200, 2**70], float: [np.nan], str: ["kind + 1"] * (key != "label")}.get(type(value), [])


def test_a_damaged_boosting_field_is_rejected(tmp_path):
    content, path = json.loads(format_model(create_random_model(("a", "b", "c"), 3))), tmp_path / "model.json"
    ridges = {"terms": ["x"], "coefficients": [[0.5, 1.0]], "weights": [[1.0, 2.0, 3.0]]}
    content["boosting"] |= {
        "chains": [content["boosting"]["chains"][0] | {"ridges": ridges}],
        "weights": [1.0],
    }
    for *parents, key in list_json_paths(content["boosting"], ("boosting",)):
        parent = reduce(getitem, parents, content)
        original = parent[key]
        for value in list_invalid_values(key, original):
            parent[key] = value
            path.write_text(json.dumps(content))
            with pytest.raises(gramgp.GramgpError, match="damaged"):
                gramgp.load_model(path)
        parent[key] = original
    path.write_text(json.dumps(content))
    assert np.isfinite(gramgp.load_model(path).predict_proba(create_random_rows(9))).all()
