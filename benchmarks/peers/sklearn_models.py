"""scikit-learn's gradient boosting and logistic regression. Categorical inputs have the dtype `category`."""

import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


def fit_gradient_boosting(inputs: pd.DataFrame, target: pd.Series, task: str, seed: int) -> BaseEstimator:
    """Return histogram gradient boosting, which splits on categories and missing values natively."""
    common = {"learning_rate": 0.05, "max_features": 0.5, "random_state": seed}
    if task == "regression":
        return HistGradientBoostingRegressor(max_iter=400, min_samples_leaf=5, **common).fit(inputs, target)
    return HistGradientBoostingClassifier(
        max_iter=500,
        max_leaf_nodes=16,
        early_stopping=True,
        n_iter_no_change=25,
        validation_fraction=0.15,
        **common,
    ).fit(inputs, target)


def fit_logistic_regression(inputs: pd.DataFrame, target: pd.Series) -> Pipeline:
    """Return logistic regression on all columns: standardized numbers and one-hot categories."""
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_include="category")),
        remainder=make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler()),
    )
    return make_pipeline(encoder, LogisticRegression(max_iter=5000)).fit(inputs, target)
