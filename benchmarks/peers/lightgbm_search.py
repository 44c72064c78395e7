"""LightGBM, tuned by a cross-validated random search with a time limit."""

import time
from contextlib import suppress
from itertools import chain
from typing import Any

import lightgbm
import pandas as pd
from scipy.stats import loguniform, uniform
from sklearn.model_selection import ParameterSampler

FOLD_COUNT, MAX_ROUNDS, EARLY_STOPPING_ROUNDS, MAX_TRIALS = 5, 2000, 30, 500
FIRST_TRIAL = {"learning_rate": 0.05, "num_leaves": 16, "min_child_samples": 5, "colsample_bytree": 0.5}
SEARCH_SPACE = {
    "learning_rate": loguniform(0.03, 0.2),
    "num_leaves": [4, 8, 16, 32, 64],
    "min_child_samples": [2, 5, 10, 20, 40],
    "colsample_bytree": uniform(0.3, 0.7),  # from 0.3 to 1
    "subsample": uniform(0.6, 0.4),  # from 0.6 to 1
    "reg_lambda": loguniform(0.01, 10),
    "extra_trees": [False, True],
}


def fit_tuned_lightgbm(
    inputs: pd.DataFrame, target: pd.Series, task: str, seed: int, seconds: float
) -> lightgbm.LGBMModel:
    """Return the best model of a search of `seconds`, refitted on all rows.

    The first trial always completes, and the refit is not counted in `seconds`.
    """
    deadline, trials = time.perf_counter() + seconds, []
    common: dict[str, Any] = {"subsample_freq": 1, "n_jobs": 1, "random_state": seed, "verbose": -1}
    is_regression, labels = task == "regression", target
    if not is_regression:
        labels, classes = pd.factorize(target, sort=True)
        is_binary = len(classes) == 2
        common |= (
            {"objective": "binary"} if is_binary else {"objective": "multiclass", "num_class": len(classes)}
        )

    def check_deadline(_: object) -> None:
        if trials and time.perf_counter() > deadline:
            raise TimeoutError

    with suppress(TimeoutError):
        for parameters in chain([FIRST_TRIAL], ParameterSampler(SEARCH_SPACE, MAX_TRIALS, random_state=seed)):
            history = lightgbm.cv(
                common | parameters,
                lightgbm.Dataset(inputs, labels),
                MAX_ROUNDS,
                nfold=FOLD_COUNT,
                stratified=not is_regression,
                seed=seed,
                callbacks=[lightgbm.early_stopping(EARLY_STOPPING_ROUNDS, verbose=False), check_deadline],
            )
            (losses,) = (values for name, values in history.items() if name.endswith("-mean"))
            trials.append((losses[-1], parameters | {"n_estimators": len(losses)}))
    _, best_parameters = min(trials, key=lambda trial: trial[0])
    estimator = lightgbm.LGBMRegressor if is_regression else lightgbm.LGBMClassifier
    return estimator(**common, **best_parameters).fit(inputs, target)
