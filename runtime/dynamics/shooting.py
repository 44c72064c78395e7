"""Fits the constants and initial states of a system to the measurements, by multiple shooting.

Each segment starts from its own fitted states, so a chaotic system can be fitted with short segments.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from attrs import frozen

from gramgp.compiler.arrays import Array
from gramgp.runtime.dynamics.equations import Equation
from gramgp.runtime.dynamics.integrator import Integrator, SystemCode
from gramgp.runtime.dynamics.noise import MIN_RELATIVE_NOISE
from gramgp.runtime.dynamics.observations import Observations

FIXED = -1  # the group of a constant that is not fitted
DIFFERENCE_STEP = 1e-7
MAX_ITERATIONS, CONVERGED_NATS = 25, 0.03
GAIN_FACTORS = 5, 2  # a fit is assumed to gain at most this times its first, or a later, step's prediction
MIN_DAMPING, FIRST_DAMPING, MAX_DAMPING = 1e-13, 1e-5, 1e3
PRIOR_DEVIATION = 2.8  # of the logarithm of a constant's magnitude
MAX_MAGNITUDE = 1e100  # of a weighted residual or derivative, so that its square is finite


@frozen(eq=False)
class SystemFit:
    """Equations with fitted constants. Lengths are in nats, and comparable for equal noise variances."""

    equations: tuple[Equation, ...]
    groups: Array  # [constant]: FIXED, or the index of the factor that scales it and the others of its group
    states: Array  # [point, state]: the simulation
    residual_length: float  # the negative log-likelihood
    initial_length: float  # of the segments' initial states, to the precision of the fit
    constant_length: float  # of the digits of the constants, likewise
    covariance: Array  # [group, group]: of the relative errors
    amplification: float  # the largest growth of a change of an initial state, in standard deviations

    @property
    def constants(self) -> Array:
        return np.concatenate([equation.constants for equation in self.equations])


def replace_constants(equations: Sequence[Equation], constants: Array) -> tuple[Equation, ...]:
    """Return `equations` with `constants`, which has those of all equations end to end."""
    parts = np.split(constants, np.cumsum([len(equation.nodes) for equation in equations[:-1]], dtype=int))
    return tuple(map(Equation.replace_constants, equations, parts, strict=True))


def group_params(equations: Sequence[Equation]) -> tuple[tuple[Equation, ...], Array]:
    """Return `equations` with one value for each `param`, and a group for each `param` or other constant."""
    names = [*equation.param_names for equation in equations]
    if not any(names):
        return tuple(equations), np.arange(len(names))
    sources = np.array([names.index(name) if name else index for index, name in enumerate(names)])
    constants = np.concatenate([equation.constants for equation in equations])
    return replace_constants(equations, constants[sources]), np.unique(sources, return_inverse=True)[1]


class _Linearization(NamedTuple):
    """A simulation and its derivatives. The columns are the residuals, the groups and the initial states."""

    constants: Array
    basis: Array  # [constant, group]: the change of the constants for a unit step of each group
    states: Array
    columns: Array  # [segment, point, state, column], divided by the noise's standard deviation
    residual_length: float


class ShootingProblem:
    """The least-squares problem of the segments `bounds`, for noise of `variances` times a fitted factor.

    `evidence` multiplies the log-likelihood of each state, to allow for correlated residuals.
    """

    def __init__(
        self,
        observations: Observations,
        integrator: Integrator,
        bounds: Array,
        variances: Array,
        evidence: Array,
    ) -> None:
        self._observations, self._integrator, self.bounds = observations, integrator, bounds
        self._point_counts, self._evidence = observations.observed_counts, evidence
        indices = bounds[:-1, None] + np.arange(np.diff(bounds).max())
        self._rows = np.minimum(indices, bounds[1:, None] - 1)  # [segment, point], padded with weight 0
        precisions = observations.counts / variances
        self._weights = (np.sqrt(precisions)[self._rows] * (indices == self._rows)[:, :, None])[..., None]
        self._min_variances = np.square(MIN_RELATIVE_NOISE * observations.scales) / variances.mean(axis=0)
        self.simulation_count = 0

    def fit_system(
        self, equations: Sequence[Equation], states: Array, groups: Array, max_length: float = np.inf
    ) -> SystemFit | None:
        """Fit by Levenberg-Marquardt steps from the constants of `equations` and the trajectory `states`.

        Return None if they cannot be simulated, or once `residual_length` is unlikely to reach `max_length`.
        """
        code = self._integrator.compile_system([equation.template for equation in equations])
        low, high = np.hstack([equation.bounds for equation in equations])
        membership = groups[:, None] == np.arange(groups.max(initial=FIXED) + 1)
        constants = np.concatenate([equation.constants for equation in equations])
        with np.errstate(all="ignore"):
            if not (point := self._linearize(code, constants, membership, states[self.bounds[:-1]])):
                return None
            gram, damping, is_new = self._compute_gram(point), MIN_DAMPING, True
            for iteration in range(MAX_ITERATIONS):
                steps, initial_steps = self._solve_step(point, gram, damping, low, high)
                if is_new:
                    gain = point.residual_length - self._predict_length(point, steps, initial_steps)
                    if point.residual_length - GAIN_FACTORS[iteration > 0] * gain > max_length:
                        return None
                    if gain < CONVERGED_NATS:
                        break
                constants = np.clip(point.constants + point.basis @ steps, low, high)
                initial = point.states[self.bounds[:-1]] + initial_steps * self._observations.scales
                trial = self._linearize(code, constants, membership, initial)
                if is_new := bool(trial and trial.residual_length < point.residual_length):
                    assert trial is not None
                    point, gram, damping = trial, self._compute_gram(trial), max(damping / 30, MIN_DAMPING)
                elif (damping := max(damping * 30, FIRST_DAMPING)) > MAX_DAMPING:
                    break
            return self._build_fit(equations, groups, point, gram)

    def _linearize(
        self, code: SystemCode, constants: Array, membership: Array, initial: Array
    ) -> _Linearization | None:
        observations, group_count = self._observations, membership.shape[1]
        basis = membership * np.where(constants == 0, 1, constants)[:, None]
        variants = np.repeat(constants[:, None], 1 + group_count + len(observations.scales), axis=1)
        variants[:, 1 : 1 + group_count] += DIFFERENCE_STEP * basis
        starts = np.repeat(initial[:, :, None], variants.shape[1], axis=2)
        starts[:, :, 1 + group_count :] += np.diag(DIFFERENCE_STEP * observations.scales)
        self.simulation_count += 1
        if (outputs := self._integrator.simulate(code, variants, starts, self.bounds)) is None:
            return None
        columns = (outputs - outputs[:, :, :1]) / DIFFERENCE_STEP
        columns[:, :, 0] = observations.values - outputs[:, :, 0]
        columns = columns[self._rows] * self._weights
        columns[~(np.abs(columns) < MAX_MAGNITUDE)] = 0
        length = self._measure_residuals(columns[..., 0])
        return _Linearization(constants, basis, outputs[:, :, 0].copy(), columns, length)

    def _estimate_variances(self, residuals: Array) -> Array:
        return np.asarray(np.square(residuals).sum(axis=(0, 1)) / self._point_counts + self._min_variances)

    def _measure_residuals(self, residuals: Array) -> float:
        return float(self._evidence * self._point_counts @ np.log(self._estimate_variances(residuals)) / 2)

    def _compute_gram(self, point: _Linearization) -> Array:
        """Return the products of the columns as [segment, column, column], for the fitted noise level."""
        factors = np.sqrt(self._evidence / self._estimate_variances(point.columns[..., 0]))
        columns = (point.columns * factors[:, None]).reshape(len(self._rows), -1, point.columns.shape[-1])
        return np.asarray(columns.mT @ columns)

    def _eliminate_initial_states(self, gram: Array, damping: float) -> tuple[Array, Array, Array]:
        """Return the Schur complement of the initial states' blocks, their solutions, and the blocks."""
        count = len(identity := np.eye(len(self._point_counts)))
        blocks, coupling = (
            gram[:, -count:, -count:] * (1 + damping * identity) + identity,
            gram[:, -count:, :-count],
        )
        solutions = np.linalg.solve(blocks, coupling)
        return (gram[:, :-count, :-count] - coupling.mT @ solutions).sum(axis=0), solutions, blocks

    def _solve_step(
        self, point: _Linearization, gram: Array, damping: float, low: Array, high: Array
    ) -> tuple[Array, Array]:
        """Return the steps of the groups, and those of the initial states as [segment, state]."""
        reduced, solutions, _ = self._eliminate_initial_states(gram, damping)
        gradient, diagonal = reduced[1:, 0], gram.sum(axis=0).diagonal()[1 : len(reduced)]
        direction = point.basis @ gradient
        is_blocked = np.where(direction < 0, point.constants <= low, point.constants >= high)
        dampings = np.where(is_blocked @ (point.basis != 0), 1e12, damping)
        steps = np.linalg.solve(reduced[1:, 1:] + np.diag(dampings * diagonal + 1e-9), gradient)
        return steps, solutions[:, :, 0] - solutions[:, :, 1:] @ steps

    def _predict_length(self, point: _Linearization, steps: Array, initial_steps: Array) -> float:
        weights = np.hstack((np.tile(np.append(1, -steps), (len(initial_steps), 1)), -initial_steps))
        return self._measure_residuals((point.columns @ weights[:, None, :, None])[..., 0])

    def _build_fit(
        self, equations: Sequence[Equation], groups: Array, point: _Linearization, gram: Array
    ) -> SystemFit:
        reduced, _, blocks = self._eliminate_initial_states(gram, MIN_DAMPING)
        eigenvalues, eigenvectors = np.linalg.eigh(reduced[1:, 1:])
        ratios = 1 + PRIOR_DEVIATION**2 * np.maximum(eigenvalues, 0)  # of prior to posterior variance
        lengths = float(np.linalg.slogdet(blocks).logabsdet.sum()) / 2, float(np.log(ratios).sum()) / 2
        covariance = (eigenvectors * (PRIOR_DEVIATION**2 / ratios)) @ eigenvectors.T
        scales, weights = self._observations.scales, np.where(self._weights > 0, self._weights, np.inf)
        amplification = float(np.abs(point.columns[..., -len(scales) :] / weights / scales[:, None]).max())
        equations = replace_constants(equations, point.constants)
        return SystemFit(
            equations, groups, point.states, point.residual_length, *lengths, covariance, amplification
        )
