"""Random boosted ensembles with every kind of expert, which need no training."""

import numpy as np

import gramgp
from gramgp.dsl.frontend import read_expression
from gramgp.model import Model
from gramgp.runtime.boosting.boosted_ensemble import BoostedEnsemble
from gramgp.runtime.boosting.chain import Chain, FormulaExpert, ValueLimits
from gramgp.runtime.boosting.forest import Forest
from gramgp.runtime.boosting.ridges import RidgeSet
from gramgp.runtime.boosting.scorecard import Scorecard
from gramgp.tables import read_table

FEATURES = ("x", "`z z`", "x + 0.5 * `z z`", 'kind == "a"', 'kind == "it\'s"', "flag == true")
NUMERIC_FEATURE_COUNT = 3
RIDGE_TERMS = (
    "x",
    "log(x + 2.5)",
    "abs(log(x + 2.5) + -0.9)",
    "(fill(`z z`, 0.3) + -0.5) ** 2",
    'if(kind == "a", 1.0, 0.0)',
)
INPUT_LIMITS = {"x": ValueLimits(-2.0, 2.0, 0.1), "z z": ValueLimits(-1.5, 2.5, None)}


def create_random_forest(rng, tree_count, score_count, max_splits=6):
    counts = rng.integers(1, max_splits + 1, tree_count)
    parents = [rng.integers(index + 1) for count in counts for index in range(count)]
    features = rng.integers(len(FEATURES), size=counts.sum())
    is_numeric = features < NUMERIC_FEATURE_COUNT
    return Forest(
        scores=np.arange(tree_count) % score_count,
        split_counts=counts,
        parents=np.array(parents, np.int64),
        features=features,
        thresholds=np.where(is_numeric, rng.integers(-20, 20, counts.sum()) / 10, 0.5),
        moves_missing=is_numeric * rng.integers(2, size=counts.sum()),
        leaves=rng.normal(size=counts.sum() + tree_count) / np.sqrt(max(tree_count, 1)),
    )


def create_random_model(labels=(), tree_count=6, loss=None, seed=0):
    """Return a model of two chains, each of three formulas, two ridge experts and `tree_count` trees."""
    rng, score_count = np.random.default_rng(seed), len(labels) if len(labels) > 2 else 1
    [ridge_rng] = rng.spawn(1)
    problem = gramgp.parse(
        "input x, `z z`: real\ninput kind: category\ninput flag: bool\n"
        f"target y: {'category' if labels else 'real'}\nStart -> {'label()' if labels else 'x'}"
    )

    def draw_scores():
        return tuple(rng.normal(size=score_count).tolist())

    def create_chain():
        formulas = (
            FormulaExpert(
                read_expression("log(x + 1.5) * `z z`", problem), draw_scores(), ValueLimits(-1.0, 2.0, 0.25)
            ),
            FormulaExpert(
                read_expression("tanh(0.2 + 0.7 * x + -1.1 * fill(`z z`, 0.3))", problem), draw_scores()
            ),
            FormulaExpert(read_expression('if(x <= 0.3, "a", kind)', problem), draw_scores(), label="a"),
        )
        ridges = RidgeSet(
            tuple(read_expression(text, problem) for text in RIDGE_TERMS),
            ridge_rng.normal(scale=0.5, size=(2, 1 + len(RIDGE_TERMS))),
            ridge_rng.normal(scale=0.5, size=(2, score_count)),
        )
        return Chain(draw_scores(), formulas, create_random_forest(rng, tree_count, score_count), ridges)

    chains = create_chain(), create_chain()
    ensemble = BoostedEnsemble(
        problem=problem,
        labels=tuple(labels),
        loss=loss or ("log_loss" if labels else "mse"),
        chains=chains,
        weights=(1.0, 0.6),
        head=Chain(draw_scores(), chains[0].formulas[:1], create_random_forest(rng, 0, score_count)),
        features=tuple(read_expression(text, problem) for text in FEATURES),
        input_limits=INPUT_LIMITS,
        score_limits=None if labels else (-1.5, 1.5),
        decision_offsets=draw_scores() if loss == "balanced_errors" else (),
    )
    return Model(ensemble)


def create_random_rows(row_count=300, seed=0):
    """Return columns with missing values, unseen categories, and values on thresholds and past limits."""
    rng = np.random.default_rng(seed)
    numbers = np.where(rng.random((2, row_count)) < 0.1, np.nan, rng.integers(-30, 30, (2, row_count)) / 10)
    return {
        "x": numbers[0],
        "z z": numbers[1],
        "kind": rng.choice(np.array(["a", "it's", "unseen", None]), row_count),
        "flag": rng.choice(np.array([True, False, None]), row_count),
    }


def create_random_dataset(model, row_count=300):
    """Return `create_random_rows` with classes that are drawn from the probabilities of `model`."""
    rows = create_random_rows(row_count)
    draws = np.random.default_rng(1).random((row_count, 1))
    codes = (model.predict_proba(rows).cumsum(axis=1) < draws).sum(axis=1)
    return model._read_dataset(read_table(rows | {"y": np.array(model.classes)[codes]}))


def create_scorecard_model(labels=("no", "yes"), test_count=6):
    """Return a scorecard with every kind of test, for the columns of `create_random_rows`."""
    problem = gramgp.parse(
        "input x, `z z`: real\ninput kind: category\ninput flag: bool\ntarget y: category\nStart -> label()"
    )
    tests = ("x > 0.5", "`z z` <= -1.2", 'kind == "it\'s"', "flag", "missing(x)", "x < `z z`")[:test_count]
    scorecard = Scorecard(
        problem=problem,
        labels=tuple(labels),
        loss="log_loss",
        tests=tuple(read_expression(text, problem) for text in tests),
        points=(7, -4, 3, 2, -1, 5)[:test_count],
        intercept=-1.3,
        scale=0.25,
    )
    return Model(scorecard)
