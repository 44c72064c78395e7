"""Chooses an equation for each state: the combination whose simulation describes the data most briefly."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from attrs import evolve

from gramgp.compiler.arrays import Array
from gramgp.dsl.ast.expressions import Expression
from gramgp.runtime.dynamics.constant_restrictions import find_restrictions, shorten_constants
from gramgp.runtime.dynamics.description_length import SystemPrior
from gramgp.runtime.dynamics.equations import Equation, EquationGrammar
from gramgp.runtime.dynamics.integrator import Integrator
from gramgp.runtime.dynamics.noise import MIN_RELATIVE_NOISE, estimate_noise_variances
from gramgp.runtime.dynamics.observations import Observations
from gramgp.runtime.dynamics.proposals import EquationProposer
from gramgp.runtime.dynamics.shooting import FIXED, ShootingProblem, SystemFit, group_params
from gramgp.runtime.dynamics.smoothing import SmoothedSeries, Trajectory

MIN_SEGMENT_POINTS, MIN_FIRST_SEGMENTS = 10, 4
SEGMENT_PATH_LENGTH = 5  # in standard deviations: how far the states move within one of the first segments
CONTENDER_NATS, MAX_CONTENDERS = 8, 8  # of the systems that are refitted when the noise model changes
MAX_EXPANDED_CONTENDERS = 3
MAX_AMPLIFICATION = 100  # in a segment of an oscillating run; beyond it, the fits of other candidates fail
EQUIVALENT_DISTANCE = 1e-4  # the mean squared difference, in noise variances, between two spellings of a fit
SEED_COUNT = 8  # combinations of increasing size, from which the first system is chosen
ACCURATE_NOISE_RATIO = 1.3  # a simulation explains the data if its residuals are within this of the noise
TOLERANCE_RANGE, TOLERANCE_PER_NOISE = (1e-9, 1e-5), 1e-3
MIN_AUTOCORRELATION, MIN_EVIDENCE = 0.3, 0.1
# The work of selection in units of one evaluation of a search, so that a budget needs no clock.
EVALUATIONS_PER_SIMULATION, EVALUATIONS_PER_INSTRUCTION, EVALUATIONS_PER_CANDIDATE = 5, 0.001, 14

type SystemKey = tuple[Expression, ...]


class ScoredSystem(NamedTuple):
    """A fit, and the description length in nats of the system and the data."""

    length: float
    fit: SystemFit


class SystemSelector:
    """A local search over systems, which replaces one equation at a time and refits all constants.

    Segments start short, so that rough candidates stay near the data, and are merged while that shortens the
    description. The best simulation then replaces the spline as the trajectory of the integral form.
    """

    def __init__(
        self, observations: Observations, series: SmoothedSeries, grammars: Sequence[EquationGrammar]
    ) -> None:
        self._observations, self._series, self._grammars = observations, series, grammars
        self._proposers = [
            EquationProposer(observations, state, grammar, series.trajectory)
            for state, grammar in enumerate(grammars)
        ]
        noise = (np.sqrt(series.noise_variances.min(axis=0)) / observations.scales).min()
        operators = frozenset().union(*(grammar.compiled.operators for grammar in grammars))
        tolerance = float(np.clip(TOLERANCE_PER_NOISE * noise, *TOLERANCE_RANGE))
        self._integrator = Integrator(self._proposers[0].si_problem, operators, observations, tolerance)
        self._prior = SystemPrior(len(observations.input_names))
        self._variances, self._evidence = series.noise_variances, np.ones(len(grammars))
        self._first_counts = self._segment_counts = _count_first_segments(
            observations, series.trajectory.states
        )
        self._problem = self._create_problem(self._segment_counts)
        self._systems: dict[SystemKey, ScoredSystem] = {}  # those that are valid, scored on `_problem`
        self._visited: set[SystemKey] = set()
        self._best: ScoredSystem | None = None
        self._evaluations = 0.0

    @property
    def evaluations(self) -> int:
        """The work done so far, as the number of programs that a search evaluates in about that time."""
        return int(self._evaluations + EVALUATIONS_PER_INSTRUCTION * self._integrator.instruction_count)

    @property
    def best(self) -> SystemFit | None:
        """The system of shortest description, or None if no candidate could be simulated."""
        return self._best and self._best.fit

    @property
    def bounds(self) -> Array:
        """The bounds of the segments of the latest fit."""
        return self._problem.bounds

    @property
    def is_accurate(self) -> bool:
        """Whether the residuals of `best` are about as small as those of the splines."""
        return self._has_residuals_below(ACCURATE_NOISE_RATIO**2 * self._series.noise_variances.mean(axis=0))

    @property
    def is_exact(self) -> bool:
        """Whether the residuals of `best` are within the error of integration."""
        return self._has_residuals_below(np.square(MIN_RELATIVE_NOISE * self._observations.scales))

    def get_trajectory(self) -> Trajectory:
        """Return the simulation of `best` if that `is_accurate`, and otherwise the splines."""
        if not (self.best and self.is_accurate):
            return self._series.trajectory
        inputs = np.hstack((self.best.states, self._observations.forcing))
        expressions = [equation.expression for equation in self.best.equations]
        return Trajectory(self.best.states, self._proposers[0].evaluate_expressions(expressions, inputs))

    def add_programs(self, state: int, expressions: Sequence[Expression]) -> None:
        """Add candidates for the equation of `state`. Their terms become available to every state."""
        self._proposers[state].add_programs(expressions)
        for proposer in self._proposers:
            proposer.add_terms(expressions)

    def improve(self, has_budget: Callable[[], bool], discounts_correlation: bool = False) -> None:
        """Search until no neighbor of the best systems is better, or `has_budget` returns false.

        With `discounts_correlation`, autocorrelated residuals count as fewer, so that a systematic error
        that no candidate removes does not justify many terms.
        """
        self._seed_systems()
        expanded, calibrated = set[SystemKey](), None
        while self._best and has_budget():
            if calibrated != _get_key(self._best.fit.equations):
                self._calibrate(discounts_correlation)
                calibrated = _get_key(self._best.fit.equations)
                for proposer in self._proposers:
                    proposer.add_terms(equation.expression for equation in self._best.fit.equations)
                sums = self._propose_sums()
                self._try_leading_sums(sums, has_budget)
                continue
            contenders = self._list_contenders()[:MAX_EXPANDED_CONTENDERS]
            if not (
                base := next((fit for fit in contenders if _get_key(fit.equations) not in expanded), None)
            ):
                self._visited = set(self._systems)  # later programs may bring better initial constants
                return
            expanded.add(_get_key(base.equations))
            for state, proposer in enumerate(self._proposers):
                previous = self._best
                for equation in proposer.generate_alternatives(base.equations[state], sums[state]):
                    if not has_budget():
                        break
                    self._try_replacement(base, state, equation)
                base = base if self._best is previous else self._best.fit
        if self._best and calibrated != _get_key(self._best.fit.equations):
            self._calibrate(discounts_correlation)

    def finalize(self, shortens_constants: bool) -> SystemFit:
        """Return `best`, which must exist, with restricted and rounded constants if `shortens_constants`."""
        assert self.best is not None

        def refit(equations: Sequence[Equation], states: Array, groups: Array) -> SystemFit | None:
            fit = self._fit_system(self._problem, equations, states, groups)
            return fit if fit and self._is_valid(fit) else None

        if not shortens_constants:
            return self.best
        best, problem = self.best, self._problem
        if self._segment_counts.max() > 1:  # such segments are too sensitive for a refit after a rounding
            self._problem = self._create_problem(np.minimum(2 * self._segment_counts, self._first_counts))
            fit = refit(best.equations, best.states, best.groups)
            best, self._problem = (fit, self._problem) if fit else (best, problem)
        return shorten_constants(best, refit)

    def _propose_sums(self) -> list[list[list[Expression]]]:
        trajectory = self.get_trajectory()
        return [
            proposer.propose_sums(trajectory, self._variances, self.bounds) for proposer in self._proposers
        ]

    def _try_leading_sums(self, sums: list[list[list[Expression]]], has_budget: Callable[[], bool]) -> None:
        """Try each state's best sum of each size. A gain gives a better trajectory before any long sweep."""
        for state, (grammar, levels) in enumerate(zip(self._grammars, sums, strict=True)):
            for equation in filter(None, (grammar.derive_equation(level[0]) for level in levels)):
                if (base := self.best) and has_budget():
                    self._try_replacement(base, state, equation)

    def _try_replacement(self, base: SystemFit, state: int, equation: Equation) -> None:
        self._try_system((*base.equations[:state], equation, *base.equations[state + 1 :]), base.states)

    def _seed_systems(self) -> None:
        """Try combinations in which every state has a candidate of about the same rank in size."""
        if self.is_accurate:
            return
        sums = [
            list(filter(None, (grammar.derive_equation(level[0]) for level in levels)))
            for grammar, levels in zip(self._grammars, self._propose_sums(), strict=True)
        ]
        searched = [
            sorted(item.searched.values(), key=lambda equation: equation.tree.size)
            for item in self._proposers
        ]
        for pools in filter(all, (sums, searched)):
            for rank in range(SEED_COUNT):
                equations = [pool[round(rank * (len(pool) - 1) / (SEED_COUNT - 1))] for pool in pools]
                self._try_system(equations, self._series.trajectory.states)

    def _try_system(self, equations: Sequence[Equation], states: Array) -> None:
        """Fit `equations` from the trajectory `states`, unless they were tried, and record a contender."""
        self._evaluations += EVALUATIONS_PER_CANDIDATE
        if (key := _get_key(equations)) in self._visited:
            return
        self._visited.add(key)
        limit = max_residual_length = np.inf
        if self._best:
            limit = self._best.length + CONTENDER_NATS
            # The constants may be much cheaper than the best system's, but the initial states cost as much.
            max_residual_length = limit - self._prior.measure_system(key) - self._best.fit.initial_length
        fit = self._fit_system(self._problem, equations, states, max_length=max_residual_length)
        if fit and (system := self._score_fit(fit)).length < limit and self._is_valid(fit):
            self._systems[key] = system
            if not self._best or system.length < self._best.length:
                self._best = system
        elif fit and not self._best and not self._is_feasible(fit.equations):
            self._visited.remove(key)  # other initial constants may be feasible

    def _fit_system(
        self,
        problem: ShootingProblem,
        equations: Sequence[Equation],
        states: Array,
        groups: Array | None = None,
        max_length: float = np.inf,
    ) -> SystemFit | None:
        """Fit the `groups`, or else all constants. If that violates a `require`, feasible ones are held."""
        if groups is None:
            equations, groups = group_params(equations)
            fit = self._fit_system(problem, equations, states, groups, max_length)
            if fit and not self._is_feasible(fit.equations) and self._is_feasible(equations):
                held = self._fit_system(problem, equations, states, np.full_like(groups, FIXED), max_length)
                return held and evolve(held, constant_length=fit.constant_length)
            return fit
        count, fit = problem.simulation_count, None
        with suppress(np.linalg.LinAlgError):  # the derivatives of an unstable system swamp the damping
            fit = problem.fit_system(equations, states, groups, max_length)
        self._evaluations += EVALUATIONS_PER_SIMULATION * (problem.simulation_count - count)
        return fit

    def _score_fit(self, fit: SystemFit) -> ScoredSystem:
        length = fit.residual_length + fit.initial_length + fit.constant_length
        length += self._prior.measure_system(_get_key(fit.equations))
        return ScoredSystem(length - sum(restriction.saving for restriction in find_restrictions(fit)), fit)

    def _is_valid(self, fit: SystemFit) -> bool:
        return all(map(EquationGrammar.is_valid, self._grammars, fit.equations, strict=True))

    def _is_feasible(self, equations: Sequence[Equation]) -> bool:
        return all(map(EquationGrammar.satisfies_requirements, self._grammars, equations, strict=True))

    def _list_contenders(self) -> list[SystemFit]:
        """Return the fits whose descriptions are nearly the shortest, best first, in one spelling each."""
        systems, fits = sorted(self._systems.values(), key=lambda system: system.length), list[SystemFit]()
        for length, fit in systems:
            if length > systems[0].length + CONTENDER_NATS or len(fits) == MAX_CONTENDERS:
                break
            distances = (np.mean(np.square(fit.states - other.states) / self._variances) for other in fits)
            if min(distances, default=np.inf) > EQUIVALENT_DISTANCE:
                fits.append(fit)
        return fits

    def _calibrate(self, discounts_correlation: bool) -> None:
        """Merge segments while that shortens the description, and estimate the noise from the best fit."""
        assert self._best is not None
        best, segment_counts, observations = self._best, self._segment_counts, self._observations
        while segment_counts.max() > 1:
            problem = self._create_problem(merged_counts := (segment_counts + 1) // 2)
            fit = self._fit_system(problem, best.fit.equations, best.fit.states)
            if not (fit and (merged := self._score_fit(fit)).length < best.length and self._is_valid(fit)):
                break
            if fit.amplification > MAX_AMPLIFICATION and self._first_counts.max() > MIN_FIRST_SEGMENTS:
                break
            best, segment_counts = merged, merged_counts
        fits = [best.fit, *self._list_contenders()[1:]]
        self._best, residuals = best, self._compute_residuals(best.fit)
        if self.is_accurate:
            columns = map(
                estimate_noise_variances, residuals.T, best.fit.states.T, observations.scales, strict=True
            )
            self._variances = np.column_stack(list(columns))
        if discounts_correlation:
            self._evidence = _estimate_evidence(np.nan_to_num(residuals) / np.sqrt(self._variances))
        if segment_counts is not self._segment_counts or discounts_correlation:
            self._visited.clear()
        self._visited.difference_update(self._systems)
        self._segment_counts, self._problem = segment_counts, self._create_problem(segment_counts)
        self._best, self._systems = None, {}
        try:
            for fit in fits:
                self._try_system(fit.equations, fit.states)
        finally:
            if not self._best:  # a refit has violated a `require`, or Ctrl-C has stopped it
                self._best = self._systems[_get_key(best.fit.equations)] = best

    def _create_problem(self, segment_counts: Array) -> ShootingProblem:
        bounds = self._observations.split_runs(segment_counts)
        return ShootingProblem(self._observations, self._integrator, bounds, self._variances, self._evidence)

    def _compute_residuals(self, fit: SystemFit) -> Array:
        """Return the residuals as [point, state], on the scale of one measurement, and NaN without any."""
        counts = self._observations.counts
        return np.where(counts > 0, (self._observations.values - fit.states) * np.sqrt(counts), np.nan)

    def _has_residuals_below(self, variances: Array) -> bool:
        return bool(
            self.best and (np.nanmean(self._compute_residuals(self.best) ** 2, axis=0) <= variances).all()
        )


def _get_key(equations: Sequence[Equation]) -> SystemKey:
    return tuple(equation.template for equation in equations)


def _count_first_segments(observations: Observations, states: Array) -> Array:
    """Return the number of segments for each run, from the length of its path through the `states`."""
    steps = np.abs(np.diff(states, axis=0) / observations.scales).max(axis=1)
    path, bounds = np.append(0, steps.cumsum()), observations.run_bounds
    counts = np.ceil((path[bounds[1:] - 1] - path[bounds[:-1]]) / SEGMENT_PATH_LENGTH).astype(np.int64)
    max_counts = np.maximum(np.diff(bounds) // MIN_SEGMENT_POINTS, 1)
    return np.asarray(np.minimum(np.maximum(counts, MIN_FIRST_SEGMENTS), max_counts))


def _estimate_evidence(residuals: Array) -> Array:
    """Return the fraction of independent points in each column of `residuals`, as for AR(1) noise."""
    correlations = (residuals[1:] * residuals[:-1]).sum(axis=0) / (np.square(residuals).sum(axis=0) + 1e-300)
    fractions = np.maximum((1 - correlations) / (1 + correlations), MIN_EVIDENCE)
    return np.where(correlations > MIN_AUTOCORRELATION, fractions, 1.0)
