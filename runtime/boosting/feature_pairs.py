"""Chooses the sums of two inputs, `a + c * b`, that trees may test besides the inputs themselves."""

from collections.abc import Callable, Mapping
from itertools import combinations

import numpy as np

from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.expressions import Expression, Input, Literal, OperatorCall
from gramgp.runtime.boosting.features import BinnedFeatures, bin_numbers, can_standardize, find_numeric_kind
from gramgp.runtime.boosting.forest import pad_rows
from gramgp.runtime.boosting.task import BoostingTask
from gramgp.support.rounding import round_to_digits

MAX_PAIRS, MAX_PAIRED_INPUTS = 40, 16


def add_feature_pairs(
    binned: BinnedFeatures,
    task: BoostingTask,
    importances: Mapping[str, float],
    is_allowed: Callable[[Expression], bool],
) -> BinnedFeatures | None:
    """Return `binned` with sums and differences of standardized inputs, or None if none is allowed.

    A pair ranks by its `importances`, and by how little it varies: the inputs alone resolve that least.
    """
    standardized: dict[str, Array] = {}
    spreads: dict[str, float] = {}
    for name in sorted(task.input_limits, key=lambda name: -importances.get(name, 0)):
        values = task.sample_rows.inputs[name].values
        if len(spreads) < MAX_PAIRED_INPUTS and can_standardize(values) and len(np.unique(values)) > 2:
            deviations = (values - values.mean()) / np.ptp(values)
            standardized[name], spreads[name] = (
                deviations / deviations.std(),
                np.ptp(values) * deviations.std(),
            )
    candidates = []
    for first, second in combinations(spreads, 2):
        correlation = (standardized[first] * standardized[second]).mean()
        importance = (1 + importances.get(first, 0)) * (1 + importances.get(second, 0))
        for sign in (1, -1):
            factor = round_to_digits(sign * float(spreads[first]) / float(spreads[second]), 3)
            priority = round_to_digits(importance / (1.1 + sign * correlation), 9)
            if 0 < abs(factor) < np.inf:
                candidates.append((priority, first, factor, second))
    features, rows, columns = [], [], task.train.inputs
    for _, first, factor, second in sorted(candidates, reverse=True)[:MAX_PAIRS]:
        value = OperatorCall(
            "add", (Input(first), OperatorCall("multiply", (Literal(factor), Input(second))))
        )
        if kind := find_numeric_kind(value, is_allowed):
            with np.errstate(all="ignore"):
                feature, bins = bin_numbers(
                    value, columns[first].values + factor * columns[second].values, kind
                )
            features.append(feature)
            rows.append(pad_rows(bins))
    return BinnedFeatures((*binned.features, *features), np.vstack([binned.bins, *rows])) if rows else None
