"""The scikit-learn estimators `GrammarRegressor` and `GrammarClassifier`."""

# ruff: noqa: E402
import numbers
import warnings
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from attrs import evolve

from gramgp.binding import estimator_data
from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.expressions import format_label
from gramgp.dsl.ast.problem import Problem, Target
from gramgp.dsl.printing.problem_printer import print_problem
from gramgp.dsl.types import Type
from gramgp.loading import PathArgument, load, parse
from gramgp.model import Model
from gramgp.persistence.model_json import format_model_json, parse_model_json
from gramgp.result import Result, format_result_files, parse_result_files
from gramgp.runtime.boosting.boosted_ensemble import BoostedEnsemble
from gramgp.runtime.boosting.scorecard import Scorecard
from gramgp.runtime.search.budget import StopReason
from gramgp.support.errors import GramgpError
from gramgp.support.messages import format_name_list
from gramgp.support.optional_dependencies import import_optional
from gramgp.tables import Table, read_table
from gramgp.tables.readers.in_memory import wrap_columns
from gramgp.training.bound_problem import BoundProblem, bind_data
from gramgp.training.default_problem import MODEL_TASKS, bind_default_problem
from gramgp.training.operator_selection import OperatorList
from gramgp.training.prior_knowledge import ColumnNames, PriorKnowledge
from gramgp.training.run_options import RunOptions
from gramgp.training.runner import execute_run
from gramgp.training.warm_start import prepare_warm_start

import_optional("sklearn", "sklearn")

from joblib import effective_n_jobs
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

_SETTING_PARAMETERS = ("max_seconds", "max_evaluations", "experts", "population", "max_size", "loss")
_SELECTED_MODEL_FILE = "selected.json"  # among the files in a pickle


class _GrammarEstimator(BaseEstimator):  # type: ignore[misc]
    """The parameters, fitting and pickling that both estimators share."""

    _TASK: ClassVar[str]
    _selected_size: int | None  # the argument of the last `select_model`

    def __init__(
        self,
        grammar: Problem | PathArgument | None = None,
        *,
        model: str | None = None,
        operators: OperatorList = None,
        exclude_operators: OperatorList = None,
        units: Mapping[str, str] | None = None,
        sigma: str | None = None,
        increasing: ColumnNames = None,
        decreasing: ColumnNames = None,
        random_state: int | np.random.RandomState | None = None,
        n_jobs: int | None = None,
        max_seconds: float | None = None,
        max_evaluations: int | None = None,
        experts: int | str | None = None,
        population: int | None = None,
        max_size: int | None = None,
        loss: str | None = None,
        settings: Mapping[str, object] | None = None,
        warm_start: bool = False,
    ) -> None:
        self.grammar = grammar
        self.model = model
        self.operators = operators
        self.exclude_operators = exclude_operators
        self.units = units
        self.sigma = sigma
        self.increasing = increasing
        self.decreasing = decreasing
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.max_seconds = max_seconds
        self.max_evaluations = max_evaluations
        self.experts = experts
        self.population = population
        self.max_size = max_size
        self.loss = loss
        self.settings = settings
        self.warm_start = warm_start

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.non_deterministic = self.max_seconds is not None
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """Return the attributes, with gramgp's objects replaced by the text of their versioned file formats.

        A pickle then names no internal class, and so survives a reorganization of the package.
        """
        state = dict(super().__getstate__())
        if isinstance(self.grammar, Problem):
            state["grammar_text"] = print_problem(state.pop("grammar"))
        if result := state.pop("result_", None):
            del state["program_"], state["model_"]
            filesystem_root = Path(Path.cwd().anchor)  # makes paths independent of the working directory
            files = format_result_files(result, filesystem_root)
            if self.model_ is not result.model:  # `select_model` or the caller has replaced it
                files[_SELECTED_MODEL_FILE] = format_model_json(self.model_.ensemble, filesystem_root)
            state["result_files"] = (files, str(filesystem_root))
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "grammar_text" in state:
            state["grammar"] = parse(state.pop("grammar_text"))
        files, filesystem_root = state.pop("result_files", ({}, ""))
        super().__setstate__(state)
        if files:
            self.result_ = parse_result_files(files, Path(filesystem_root))
            self.select_model(self._selected_size)
            if text := files.get(_SELECTED_MODEL_FILE):
                self.model_ = Model(parse_model_json(text, Path(filesystem_root, _SELECTED_MODEL_FILE)))

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Search for a model of `y`. A frame's columns keep their names; an array's are x0, x1, ...

        With `warm_start`, a fitted estimator continues from its front, and `X` must have the same columns.
        """
        if not isinstance(self.warm_start, bool | np.bool_):
            raise GramgpError(f"`warm_start` must be True or False, not {self.warm_start!r}")
        self._check_model()
        previous: Result | None = getattr(self, "result_", None) if self.warm_start else None
        X = _check_features(X)
        validate_data(self, X, y, reset=previous is None, skip_check_array=True)
        name = getattr(y, "name", None)  # of a series
        self._target_name = name if isinstance(self.units, Mapping) and name in self.units else "y"
        y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
        y = self._check_target(y)
        check_consistent_length(X, y)
        self._column_keys, self._column_names = _get_column_keys(X), read_table(X).column_names
        if sample_weight is not None:
            sample_weight = _check_sample_weight(sample_weight, y, ensure_non_negative=True)
        settings = {"jobs": effective_n_jobs(self.n_jobs), **(self.settings or {})}
        settings |= {
            name: value for name in _SETTING_PARAMETERS if (value := getattr(self, name)) is not None
        }
        seed = self.random_state
        if not isinstance(seed, numbers.Integral):
            seed = int(check_random_state(seed).randint(1_000_000))
        bound = self._bind_data(X, y, sample_weight)
        is_boosted = settings.get("pool", bound.problem.settings.get("pool")) == "boosting"
        transform = partial(estimator_data.canonicalize_dataset, repeat_rows=not is_boosted)
        bound = evolve(bound, transform_training_set=transform)
        if previous:
            bound, seed, settings, has_best = prepare_warm_start(bound, previous, int(seed), settings)
            if not has_best and _has_evolved_program(previous):
                reason = "it does not fit the grammar, the limits or the classes of this fit"
                warnings.warn(f"`warm_start` omits the program {previous.best}: {reason}", stacklevel=2)
        result = execute_run(bound, int(seed), settings, RunOptions())
        if result.stop_reason is StopReason.INTERRUPTED:  # the caller must not score an unfinished fit
            raise KeyboardInterrupt
        self.result_ = result
        return self.select_model()

    def select_model(self, size: int | None = None) -> Self:
        """Predict with the front's program of `size` from now on, or with the recommended model if None.

        It sets `model_` and `program_`. Raises GramgpError, which lists the sizes, if there is no such size.
        """
        check_is_fitted(self, "result_")
        result = self.result_
        self.model_, self._selected_size = result.get_model(size), size
        programs = (result.best, *result.front)
        self.program_ = next(program for program in programs if size in (None, program.size))
        return self

    def _check_model(self) -> None:
        """Raise GramgpError unless `model` is None, or names a default grammar that suits the task."""
        names = [name for name, task in MODEL_TASKS.items() if task in (None, self._TASK)]
        if self.model not in (None, *names):
            choices = format_name_list(names, "or")
            raise GramgpError(f"the `model` of {type(self).__name__} must be {choices}, not {self.model!r}")
        if self.model is not None and self.grammar is not None:
            raise GramgpError("`model` selects a default grammar, so it applies only if `grammar` is None")

    def _check_target(self, y: Array) -> Array:
        """Return `y` as the task needs it. Raises ValueError if it does not suit the task."""
        raise NotImplementedError

    def _bind_data(self, X: Any, y: Array, weights: Array | None) -> BoundProblem:
        """Return `grammar`, or the default problem, bound to a table of `X`, `y` and `weights`."""
        problem = None if self.grammar is None else _resolve_grammar(self.grammar)
        default_target = self._make_unique_name(str(self._target_name))
        target = problem.target.name if problem and problem.target else default_target
        columns = dict(zip(self._column_names, self._extract_columns(X), strict=True))
        if target in columns:
            raise GramgpError(f"the grammar's target `{target}` is a column of X; give it as y alone")
        columns[target], weight = y, problem.weight if problem else None
        if weights is not None:
            weight = weight or self._make_unique_name("weight", target)
            columns[weight] = weights
        elif weight not in columns:
            weight = None
        is_classifier = self._TASK == "classification"
        source = wrap_columns("X", list(columns), list(columns.values()))
        table = estimator_data.EstimatorTable(source, target, y if is_classifier else None)
        knowledge = PriorKnowledge(self.units, self.sigma, self.increasing, self.decreasing)
        if problem is None:
            if table.row_count == 1:
                raise GramgpError("X has 1 sample, and a fit needs at least 2")
            return bind_default_problem(
                table,
                target,
                weight=weight,
                task=self._TASK,
                model=self.model,
                operators=self.operators,
                exclude_operators=self.exclude_operators,
                knowledge=knowledge,
            )
        if knowledge != PriorKnowledge():
            raise GramgpError(
                "`units`, `sigma`, `increasing` and `decreasing` apply only if `grammar` is None; "
                "state them in the grammar"
            )
        if self.operators is not None or self.exclude_operators is not None:
            raise GramgpError(
                "`operators` and `exclude_operators` apply only if `grammar` is None; edit the grammar"
            )
        target_type = problem.target.type if problem.target else problem.rules[0].type
        if (target_type in (Type.BOOL, Type.CATEGORY)) != is_classifier:
            raise GramgpError(f"the grammar gives `{target_type}`, which does not suit {type(self).__name__}")
        if problem.target is None and target_type is Type.INT:
            target_type = Type.REAL
        ignored = tuple(name for name in problem.ignored if name in columns)
        unit = problem.target.unit if problem.target else None
        problem = evolve(
            problem, target=Target(target, target_type, unit=unit), weight=weight, ignored=ignored
        )
        return bind_data(problem, table)

    def _extract_columns(self, X: Any) -> list[Any]:
        """Return the columns of `X`. The default grammar reads a date or a timestamp as a number."""
        columns = [X[name] for name in X.columns] if hasattr(X, "columns") else list(X.T)
        return columns if self.grammar is not None else list(map(estimator_data.convert_timestamps, columns))

    def _make_unique_name(self, name: str, *reserved: str) -> str:
        """Return `name`, with underscores appended until it differs from the columns and `reserved`."""
        while name in (*self._column_names, *reserved):
            name += "_"
        return name

    def _read_features(self, X: Any) -> Table:
        """Return `X` as a table for prediction. A frame may reorder the fitted columns, and have others."""
        check_is_fitted(self, "model_")
        X = _check_features(X)
        if (table := self._read_without_sigma(X)) is not None:
            return table
        if self._column_keys and (keys := _get_column_keys(X)):
            X = _select_columns(X, keys, self._column_keys)
        validate_data(self, X, reset=False, skip_check_array=True)
        return wrap_columns("X", self._column_names, self._extract_columns(X))

    def _read_without_sigma(self, X: Any) -> Table | None:
        """Return `X` as a table if the only fitted column that it lacks is that of `sigma`, or else None."""
        sigma, keys = self.model_.ensemble.problem.sigma, _get_column_keys(X)
        names = [name for name in self._column_names if name != sigma]
        if len(names) == len(self._column_names):
            return None
        if self._column_keys and keys:
            pairs = zip(self._column_names, self._column_keys, strict=True)
            present = {name: key for name, key in pairs if str(key) in map(str, keys)}
            if list(present) != names:
                return None
            X = _select_columns(X, keys, list(present.values()))
        return wrap_columns("X", names, self._extract_columns(X)) if X.shape[1] == len(names) else None


class GrammarRegressor(RegressorMixin, _GrammarEstimator):  # type: ignore[misc]
    """A regressor that evolves a formula, or a boosted ensemble if `model` is "ensemble".

    `grammar` is `.gpg` text, a path or a `Problem`; by default it is the one that `gramgp fit` generates,
    with the parameters from `model` to `decreasing` as in `gramgp.fit`.
    `random_state`, `n_jobs` and `warm_start` are as in scikit-learn. The other parameters are settings, for
    which None selects the grammar's value or the default, and `settings` is a mapping of any further ones.

    After `fit`, `program_` is the recommended program, `model_` is the model that predicts, and `result_` is
    the run's `Result`. `select_model` replaces the first two with another program of the front.
    """

    _TASK = "regression"

    def _check_target(self, y: Array) -> Array:
        return np.asarray(check_array(y, ensure_2d=False, dtype=np.float64, input_name="y"))

    def predict(self, X: Any) -> Array:
        """Return a number for each row of `X`, or NaN where a missing value leaves the formula undefined."""
        table = self._read_features(X)
        return self.model_.predict(table)

    def predict_interval(self, X: Any, level: float = 0.95) -> tuple[Array, Array]:
        """Return the lower and upper bounds for each row of `X`. See `Model.predict_interval`."""
        table = self._read_features(X)
        return self.model_.predict_interval(table, level)


class GrammarClassifier(ClassifierMixin, _GrammarEstimator):  # type: ignore[misc]
    """A classifier that evolves rules, or what `model` names: "rules", "scorecard" or "ensemble".

    It has `classes_`, and is otherwise like `GrammarRegressor`.
    """

    _TASK = "classification"

    def _check_target(self, y: Array) -> Array:
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        return y

    def _bind_data(self, X: Any, y: Array, weights: Array | None) -> BoundProblem:
        totals = np.bincount(np.searchsorted(self.classes_, y), weights)
        self._class_prior = totals / (totals.sum() or 1)
        return super()._bind_data(X, y, weights)

    def predict(self, X: Any) -> Array:
        """Return a class for each row of `X`. Where the rules give none, warn and use the most frequent."""
        table = self._read_features(X)
        labels, indices = self.model_.predict(table), np.full(table.row_count, -1)
        for label, index in self._map_class_indices().items():
            indices[labels == label] = index
        if count := int((indices < 0).sum()):
            message = f"the model gives no class for {count:,} rows, which get the most frequent"
            warnings.warn(message, stacklevel=2)
        predictions: Array = self.classes_[np.where(indices < 0, self._class_prior.argmax(), indices)]
        return predictions

    def predict_proba(self, X: Any) -> Array:
        """Return probabilities of shape (rows, classes). A row with no class gets the class frequencies."""
        table = self._read_features(X)
        probabilities = np.zeros((table.row_count, len(self.classes_)))
        columns = dict(zip(self.model_.classes, self.model_.predict_proba(table).T, strict=True))
        for label, index in self._map_class_indices().items():
            probabilities[:, index] = columns[label]
        probabilities[np.isnan(probabilities).any(axis=1)] = self._class_prior
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        return probabilities

    def _map_class_indices(self) -> dict[Any, int]:
        """Return the index in `classes_` of each of the model's classes that occurred in `y`."""
        texts = (format_label(estimator_data.convert_class_label(label)) for label in self.classes_)
        indices = {text: index for index, text in enumerate(texts)}
        return {
            label: indices[text] for label in self.model_.classes if (text := format_label(label)) in indices
        }


def _resolve_grammar(grammar: Problem | PathArgument) -> Problem:
    """Return the problem that `grammar` is, spells out as `.gpg` text, or names by its path."""
    if isinstance(grammar, Problem):
        return grammar
    return parse(grammar) if isinstance(grammar, str) and "->" in grammar else load(grammar)


def _has_evolved_program(result: Result) -> bool:
    """Return whether `result.best` comes from a search, unlike a scorecard's sum or a leading tree."""
    model = result.model.ensemble
    return (
        bool(model.head.formulas) if isinstance(model, BoostedEnsemble) else not isinstance(model, Scorecard)
    )


def _get_column_keys(X: Any) -> list[Any]:
    """Return the column labels of a frame, of any type, or an empty list for an array."""
    return list(getattr(X, "columns", ()))


def _select_columns(X: Any, keys: list[Any], fitted_keys: list[Any]) -> Any:
    """Return the frame `X`, whose column labels are `keys`, with the columns `fitted_keys` in that order."""
    keys_by_name = {str(key): key for key in keys}
    missing = [str(key) for key in fitted_keys if str(key) not in keys_by_name]
    if not missing:
        return X[[keys_by_name[str(key)] for key in fitted_keys]]
    # `validate_data` reports on string labels, and pandas' default labels are positions.
    has_positions = list(range(len(keys))) in (keys, fitted_keys)
    if has_positions or all(isinstance(key, str) for key in (*keys, *fitted_keys)):
        return X
    raise GramgpError(f"X lacks columns that `fit` was given: {', '.join(missing)}")


def _check_features(X: Any) -> Any:
    """Return a frame unchanged, and anything else as a validated 2-D array: of objects if it holds text."""
    if hasattr(X, "columns"):
        return X
    is_mixed = isinstance(X, list | tuple) or (isinstance(X, np.ndarray) and X.dtype.kind in "OU")
    has_text = is_mixed and any(isinstance(value, str) for value in np.asarray(X, dtype=object).flat)
    dtype = object if has_text else np.float64
    return check_array(X, dtype=dtype, ensure_all_finite="allow-nan", input_name="X")
