"""The objective, the tree learner and the ridge learner against plain NumPy."""

import numpy as np
import pytest
from boosting_checks import create_table

from gramgp.dsl.ast.expressions import Input
from gramgp.runtime.boosting import objective
from gramgp.runtime.boosting.features import BinnedFeatures, Feature, FeatureKind, bin_numbers
from gramgp.runtime.boosting.forest import BLOCK_ROWS
from gramgp.runtime.boosting.objective import Objective, evaluate_objective
from gramgp.runtime.boosting.ridge_training import RidgeSchedule, fit_ridges
from gramgp.runtime.boosting.task import Fold
from gramgp.runtime.boosting.tree_booster import TreeBooster
from gramgp.runtime.boosting.tree_growth import TreeParameters

ROW_COUNT = 2 * BLOCK_ROWS
OBJECTIVES = pytest.mark.parametrize(
    ("kind", "score_count"),
    [
        (objective.SQUARED, 1),
        (objective.ABSOLUTE, 1),
        (objective.CROSS_ENTROPY, 1),
        (objective.CROSS_ENTROPY, 3),
    ],
)


def create_objective(kind, score_count):
    """Return a weighted objective for the target of `create_table`."""
    y = create_table(ROW_COUNT)["y"]
    targets = (y[None] - y.mean()) / y.std()
    if kind == objective.CROSS_ENTROPY:
        class_count = max(score_count, 2)
        targets = np.eye(class_count)[-score_count:, y.argsort().argsort() * class_count // ROW_COUNT]
    return Objective(kind, np.ascontiguousarray(targets), np.random.default_rng(1).uniform(0.5, 2, ROW_COUNT))


def compute_reference_losses(goal, scores):
    if goal.kind != objective.CROSS_ENTROPY:
        return goal.weights * abs(goal.targets - scores)[0] ** (2 if goal.kind == objective.SQUARED else 1)
    logits = np.vstack([0 * scores, scores]) if len(scores) == 1 else scores
    return goal.weights * (np.logaddexp.reduce(logits) - (goal.targets * scores).sum(axis=0))


@OBJECTIVES
def test_derivatives_match_finite_differences(kind, score_count):
    goal, step = create_objective(kind, score_count), 1e-4
    scores = np.random.default_rng(2).normal(0, 3, goal.targets.shape)
    losses, descents, curvatures = evaluate_objective(goal, scores)
    np.testing.assert_allclose(losses, compute_reference_losses(goal, scores), atol=1e-12)
    factor = 0.5 if kind == objective.SQUARED else 1  # the derivatives are those of half the squared error
    for score, shift in enumerate(step * np.eye(score_count)[:, :, None]):
        below, above = (compute_reference_losses(goal, scores + sign * shift) for sign in (-1, 1))
        expected_curvatures = factor * (below + above - 2 * losses) / step**2
        expected_descents = factor * (below - above) / (2 * step)
        if kind == objective.ABSOLUTE:  # its Newton step is the residual
            residuals = (goal.targets - scores)[0]
            expected_curvatures = goal.weights / np.maximum(abs(residuals), objective.MIN_ABSOLUTE_RESIDUAL)
            expected_descents *= np.minimum(abs(residuals) / objective.MIN_ABSOLUTE_RESIDUAL, 1)
        np.testing.assert_allclose(descents[score], expected_descents, atol=1e-6)
        np.testing.assert_allclose(curvatures[score], expected_curvatures, atol=1e-4)


@pytest.mark.parametrize("score_count", [1, 3])
def test_cross_entropy_is_finite_at_huge_scores(score_count):
    goal = create_objective(objective.CROSS_ENTROPY, score_count)
    scores = np.random.default_rng(2).normal(0, 1e4, goal.targets.shape)
    losses, descents, curvatures = evaluate_objective(goal, scores)
    np.testing.assert_allclose(losses, compute_reference_losses(goal, scores), atol=1e-9)
    assert np.isfinite(descents).all() and (curvatures > 0).all()


def create_features():
    """Return features of every kind, and the row masks of all the splits that they allow."""
    table, features, rows, masks = create_table(ROW_COUNT), [], [], []
    for name, kind in (
        ("x1", FeatureKind.LESS_EQUAL),
        ("x2", FeatureKind.EITHER_SIDE),
        ("z", FeatureKind.EITHER_SIDE),
    ):
        values = np.where(
            np.random.default_rng(len(rows)).random(ROW_COUNT) < 0.2, np.nan, table[name].round(1)
        )
        feature, bins = bin_numbers(Input(name), values, kind)
        features.append(feature)
        rows.append(bins)
        for threshold in np.unique(values[~np.isnan(values)])[:-1]:
            masks += [values <= threshold, values > threshold][: 1 + (kind is FeatureKind.EITHER_SIDE)]
    codes = np.unique(table["kind"], return_inverse=True)[1]
    features.append(Feature(FeatureKind.LEVELS, (Input("b"), Input("c"))))
    return BinnedFeatures(tuple(features), np.array([*rows, codes], np.uint8)), [
        *masks,
        codes == 1,
        codes == 2,
    ]


def grow_reference_tree(masks, descents, curvatures, parameters):
    """Return each row's leaf value in the tree that always takes the split of highest gain."""

    def compute_gain(leaf):
        return descents[leaf].sum() ** 2 / (curvatures[leaf].sum() + parameters.penalty)

    leaves = [np.ones(len(descents), bool)]
    while len(leaves) < parameters.max_leaves:
        splits = [
            (compute_gain(leaf & mask) + compute_gain(leaf & ~mask) - compute_gain(leaf), index, mask)
            for index, leaf in enumerate(leaves)
            for mask in masks
            if min(curvatures[leaf & mask].sum(), curvatures[leaf & ~mask].sum()) >= parameters.min_curvature
        ]
        _, index, mask = max(splits, key=lambda split: split[0])
        leaves[index : index + 1] = leaves[index] & mask, leaves[index] & ~mask
    steps = (leaf * descents[leaf].sum() / (curvatures[leaf].sum() + parameters.penalty) for leaf in leaves)
    return parameters.learning_rate * sum(steps)


@OBJECTIVES
def test_a_tree_has_the_best_splits_and_newton_leaves(kind, score_count):
    goal, (features, masks), rows = (
        create_objective(kind, score_count),
        create_features(),
        np.arange(ROW_COUNT),
    )
    scores = np.random.default_rng(2).normal(0, 0.3, goal.targets.shape)
    parameters = TreeParameters(6, 0.3, 1.0, 3.0, 1.0, 1.0, 255, 1)
    booster = TreeBooster(features, goal, Fold(rows, rows[::3].copy()), scores, parameters, key=5)
    booster.add_trees(1)
    _, *derivatives = evaluate_objective(goal, scores)
    expected = [grow_reference_tree(masks, *pair, parameters) for pair in zip(*derivatives, strict=True)]
    np.testing.assert_allclose(booster.scores - scores, expected, atol=1e-12)
    losses = [compute_reference_losses(goal, item)[::3].sum() for item in (scores, booster.scores)]
    np.testing.assert_allclose(booster.losses, losses)


def test_trees_depend_neither_on_batches_nor_on_validation_targets():
    goal, (features, _), rows = (
        create_objective(objective.SQUARED, 1),
        create_features(),
        np.arange(ROW_COUNT),
    )
    fold, parameters = Fold(rows[56:], rows[:56]), TreeParameters(8, 0.3, 1.0, 2.0, 0.8, 0.5, 8, 3)
    boosters = []
    for targets, batches in (goal.targets, [6]), (goal.targets + 9 * (rows < 56), [1, 3, 2]):
        changed = goal._replace(targets=targets)
        boosters.append(TreeBooster(features, changed, fold, np.zeros((1, ROW_COUNT)), parameters, key=5))
        for step_count in batches:
            boosters[-1].add_trees(step_count)
    np.testing.assert_array_equal(boosters[0].scores, boosters[1].scores)
    np.testing.assert_array_equal(boosters[1].compute_validation_scores(6), boosters[1].scores[:, :56])


@OBJECTIVES
def test_ridge_experts_reduce_the_loss_of_the_rows_that_they_are_fitted_to(kind, score_count):
    goal, table, rng = create_objective(kind, score_count), create_table(ROW_COUNT), np.random.default_rng(2)
    columns = np.ones(ROW_COUNT), table["x1"], table["x2"], table["z"], table["kind"] == "b", table["flag"]
    terms, scores = np.column_stack(columns).astype(np.float32), np.full(goal.targets.shape, 0.5)
    goal.targets[:, 200:] = np.nan  # a fit that read these rows would give NaN
    constants = fit_ridges(terms, goal, scores, np.arange(200), RidgeSchedule(1000, 0.02, 0.01), rng)
    fitted = scores + constants[len(columns) :] @ np.tanh(terms @ constants[: len(columns)]).T
    before, after = (compute_reference_losses(goal, item)[:200].sum() for item in (scores, fitted))
    assert after < 0.4 * before
