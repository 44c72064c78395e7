"""Estimates the standard errors of a formula's constants, and the noise of its rows."""

import math
from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np
from attrs import evolve

from gramgp.compiler.arrays import Array
from gramgp.dsl.analysis.reachability import is_native, restrict_to_expressions
from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.units.conversion import convert_output
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.fitness.losses import SQUARED_LOSSES, compute_exact_fit_loss, compute_loss
from gramgp.runtime.model.batch_evaluator import BatchEvaluator
from gramgp.runtime.model.program import Program
from gramgp.runtime.uncertainty.constant_finder import ConstantFinder, assign_units
from gramgp.runtime.uncertainty.linearization import LinearizedFit, linearize_fit
from gramgp.runtime.uncertainty.normal_equations import Covariance
from gramgp.runtime.uncertainty.records import (
    FittedConstant,
    NoiseModel,
    Uncertainty,
    compute_chi_square,
    select_variables,
)
from gramgp.support.json_values import encode_float
from gramgp.support.messages import format_count, format_name_list

MAX_SAMPLE_ROWS = 20_000  # for the programs of a front, which were fitted to a sample too
HIGH_CORRELATION = 0.999
MAX_PREDICTION_RATIO = 2  # a prediction farther from its target is no estimate of the true value
MAX_SIGMA_BINS, MIN_BIN_ROWS = 16, 8


class UncertaintyEstimator:
    """Estimates the uncertainty of the numeric programs of `problem`, which minimize `loss` on `train`.

    With `is_sampled`, it uses at most `MAX_SAMPLE_ROWS` rows, unless a `param` has `per`. With `is_relative`,
    the noise is proportional to the true value, for which `train` and `loss` substitute the noisy target.
    """

    def __init__(
        self, problem: Problem, train: Dataset, loss: str, is_sampled: bool, is_relative: bool
    ) -> None:
        self.finder, self._rows, self._notes = ConstantFinder(problem), train, list[str]()
        self._loss, self._is_relative = loss, is_relative
        if is_sampled and len(train) > MAX_SAMPLE_ROWS and not any(item.group for item in problem.constants):
            self._rows = train.take(
                np.random.default_rng(0).choice(len(train), MAX_SAMPLE_ROWS, replace=False)
            )
            self._notes = [
                f"these errors are those of {MAX_SAMPLE_ROWS:,} of the {len(train):,} training rows"
            ]

    def linearize(self, program: Program, previous: LinearizedFit | None = None) -> LinearizedFit | None:
        """Return the linearized fit of `program`, or None if least squares does not give its errors.

        The rows have the weights of a `previous` fit, so that the residuals of both can be compared.
        """
        found = self.finder.find_constants(program.expression)
        if self._find_obstacle(program, [item.constant for item in found]):
            return None
        rows = previous.dataset if previous else self._reweight_rows(program)
        fit = linearize_fit(program, found, rows, self._loss)
        if not fit.equations.is_finite:
            return None
        return self._release_exact_constants(fit) if self.finder.is_recursive else fit

    def _reweight_rows(self, program: Program) -> Dataset:
        """Return the rows, with relative errors as fractions of the outputs of `program`, if it fits.

        A fraction of the target favours the rows that fell low, which shrinks a fit by twice the variance.
        """
        rows = self._rows
        if not self._is_relative:
            return rows
        evaluator = BatchEvaluator([convert_output(program.expression, program.problem)], program.problem)
        with np.errstate(all="ignore"):
            ratios = evaluator.evaluate(rows.inputs, len(rows))[0] / rows.target.values
        if not ((ratios > 1 / MAX_PREDICTION_RATIO) & (ratios < MAX_PREDICTION_RATIO)).all():
            return rows
        return evolve(rows, weights=rows.row_weights / np.square(ratios))

    def _find_obstacle(self, program: Program, constants: Sequence[FittedConstant]) -> str | None:
        """Return why `program` cannot be linearized, or None."""
        if self._loss not in SQUARED_LOSSES:
            return f"`loss = {self._loss}` is not a sum of squares"
        if not is_native(restrict_to_expressions(program.problem, [program.expression])):
            return "the formula calls Python code"
        if len({constant.per for constant in constants} - {None}) > 1:
            return "the `param`s have different `per` columns"
        return None

    def _release_exact_constants(self, fit: LinearizedFit) -> LinearizedFit:
        """Return `fit` without the redundant constants of exact spelling, like the 3 of `2 * x / 3`."""
        while redundant := [
            item
            for item, is_determined in zip(fit.shared, fit.is_determined, strict=False)
            if item.is_exact and not is_determined
        ]:
            is_kept = np.array([item is not redundant[-1] for item in fit.shared])
            found = self.finder.number_constants([item for item in fit.found if item is not redundant[-1]])
            fit = evolve(fit, found=found, equations=fit.equations.select_shared(is_kept))
        return fit

    def is_exact(self, fit: LinearizedFit) -> bool:
        """Return whether the residuals of `fit` are only rounding errors."""
        rows, loss = self._rows, self._loss
        return compute_loss(loss, fit.outputs, rows) <= compute_exact_fit_loss(loss, rows, 64)

    def estimate(self, program: Program, fit: LinearizedFit | None) -> Uncertainty:
        """Return the uncertainty of `program`, for which `linearize` has returned `fit`."""
        uncertainty = self._estimate_errors(program, fit)
        return evolve(uncertainty, constants=assign_units(uncertainty.constants, program))

    def _estimate_errors(self, program: Program, fit: LinearizedFit | None) -> Uncertainty:
        if fit is None:
            constants = tuple(item.constant for item in self.finder.find_constants(program.expression))
            return Uncertainty(
                constants, self._find_obstacle(program, constants) or "their sums are not finite"
            )
        if not math.isfinite(variance := fit.noise_variance):
            rows = format_count(len(self._rows), "row")
            return Uncertainty(
                tuple(fit.constants), f"{rows} leave no degree of freedom to estimate the noise"
            )
        unit_covariance, is_determined = fit.equations.invert(), fit.is_determined
        covariance = Covariance(
            unit_covariance.shared * variance, unit_covariance.slopes, unit_covariance.blocks * variance
        )
        errors = np.where(is_determined, np.sqrt(np.abs(covariance.variances)), np.inf)
        if not all(np.isfinite(array).all() for array in covariance):
            return Uncertainty(tuple(fit.constants), "their covariance is not finite")
        constants, is_exact = _assign_errors(fit, errors), self.is_exact(fit)
        notes = [
            *_describe_undetermined(constants),
            *_describe_correlations(fit, unit_covariance.shared, is_determined),
            *_describe_limits(fit),
            *(() if is_exact else _describe_offset(fit, errors)),
            *self._notes,
        ]
        return Uncertainty(
            constants,
            notes=tuple(notes),
            is_exact=is_exact and self._rows.sigmas is None,
            chi_square=compute_chi_square(fit.outputs, self._rows, fit.parameter_count),
            noise=_fit_noise_model(fit, self._rows),
            covariance=covariance.shared.tolist(),
            level_slopes=covariance.slopes.tolist(),
            level_covariances=covariance.blocks.tolist(),
        )


def _assign_errors(fit: LinearizedFit, errors: Array) -> tuple[FittedConstant, ...]:
    """Return the constants of `fit` with the `errors`, which are ordered like `Covariance.variances`."""
    shared, grouped = np.split(errors, [len(fit.shared)])
    columns = [*shared[:, None], *grouped.reshape(fit.equations.level_grams.shape[:2]).T]
    by_name = {}
    for constant, column in zip(select_variables(fit.constants), columns, strict=True):
        values = (column * constant.scale).tolist()
        by_name[constant.name] = tuple(map(encode_float, values))
    return tuple(evolve(item, standard_errors=by_name.get(item.name, ())) for item in fit.constants)


def _fit_noise_model(fit: LinearizedFit, rows: Dataset) -> NoiseModel:
    """Return the noise of the `rows` of `fit`. A column `sigma` is summarized in bins of the predictions."""
    degrees = len(rows) - fit.parameter_count if rows.sigmas is None else None
    noise = NoiseModel(fit.noise_variance, degrees, float(1 / np.mean(1 / rows.frequencies)))
    if rows.sigmas is None or not isinstance(fit.program.problem.sigma, str):
        return noise
    # Rows with equal predictions share a bin, so the bins' predictions increase.
    shares = np.linspace(0, 1, min(len(rows) // MIN_BIN_ROWS, MAX_SIGMA_BINS) + 1)[1:-1]
    bins = np.quantile(fit.outputs, shares).searchsorted(fit.outputs)
    counts = np.bincount(bins)
    predictions, variances = (
        np.bincount(bins, values)[counts > 0] / counts[counts > 0] for values in (fit.outputs, rows.sigmas**2)
    )
    return evolve(
        noise, bin_predictions=tuple(predictions.tolist()), bin_sigmas=tuple(np.sqrt(variances).tolist())
    )


def _describe_undetermined(constants: Sequence[FittedConstant]) -> Iterator[str]:
    """Yield a note on the `constants` that have an undetermined value."""
    undetermined = [constant for constant in constants if None in constant.standard_errors]
    if undetermined:
        names = format_name_list(constant.name for constant in undetermined)
        is_partial = all(any(constant.standard_errors) for constant in undetermined)
        scope = f" for some levels of `{undetermined[0].per}`" * is_partial
        problem = "cannot be told apart" if len(undetermined) > 1 else "is not determined by the data"
        yield f"{names} {problem}{scope}: other values fit equally well"


def _describe_correlations(fit: LinearizedFit, covariance: Array, is_determined: Array) -> Iterator[str]:
    """Yield a note on each connected set of shared constants with a correlation of `HIGH_CORRELATION`."""
    is_determined = is_determined[: len(covariance)]
    names = [item.constant.name for item in compress(fit.shared, is_determined)]
    covariance = covariance[np.ix_(is_determined, is_determined)]
    deviations = np.sqrt(covariance.diagonal())
    is_linked = np.abs(covariance / deviations / deviations[:, None]) >= HIGH_CORRELATION
    for row in dict.fromkeys(map(tuple, np.linalg.matrix_power(is_linked, len(names)).tolist())):
        if sum(row) > 1:
            group = format_name_list(compress(names, row))
            yield f"{group} can hardly be told apart: their correlation is beyond ±{HIGH_CORRELATION}"


def _describe_limits(fit: LinearizedFit) -> Iterator[str]:
    """Yield notes on the constants to which the linear approximation does not apply."""
    if names := [item.constant.name for item in fit.found if item.is_at_bound]:
        yield f"at a bound, so the error is one-sided: {format_name_list(names)}"
    if names := [constant.name for constant in fit.constants if not constant.is_differentiable]:
        yield f"without a derivative, and so taken as exact: {format_name_list(names)}"


def _describe_offset(fit: LinearizedFit, errors: Array) -> Iterator[str]:
    """Yield a note on the shared constant that is farthest from its optimum, if by over a standard error."""
    if fit.shared and errors.all() and not any(item.is_at_bound for item in fit.found):
        offsets = np.abs(fit.equations.solve() / errors)[: len(fit.shared)]
        if (offset := offsets.max()) > 1:
            name = fit.shared[offsets.argmax()].constant.name
            yield f"as printed, `{name}` is {offset:.1f} standard errors from its least-squares estimate"
