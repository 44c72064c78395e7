"""Derivative-free constant fitting by the (1 + λ) evolution strategy with covariance matrix adaptation."""

from typing import Annotated

import numpy as np
from attrs import frozen

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.compiled_grammar import CompiledGrammar
from gramgp.compiler.ir.flat_tree import LEVEL_UNIT, Population, Tree, build_population
from gramgp.compiler.ir.production_tables import REAL_VALUE
from gramgp.runtime.serialization import Key, ProgramsState, serialize_programs, validate_array_shape

TRIALS_PER_STEP = 4  # λ
JUMP_PROBABILITY = 0.5  # the probability that a step's last trial changes the magnitude of some constants
JUMP_DECADES = (0.3, 100.0)  # the range of a jump's log-uniform length
INITIAL_STEP_SIZE = 0.3
MAX_FAILED_STEPS = 6  # consecutive steps without an improvement, after which each halves the step size
TARGET_SUCCESS_RATE = 1 / (5 + TRIALS_PER_STEP**0.5 / 2)
SUCCESS_SMOOTHING = TARGET_SUCCESS_RATE * TRIALS_PER_STEP / (2 + TARGET_SUCCESS_RATE * TRIALS_PER_STEP)


@frozen(eq=False)
class CmaState:
    """The checkpoint state of a `CmaOptimizer`."""

    tree: ProgramsState
    losses: list[float]
    covariance: Array
    scales: Annotated[Array, Key("units")]
    step_size: Annotated[float, Key("spread")]
    success_rate: Annotated[float, Key("success")]
    path: Array


class CmaOptimizer:
    """Optimizes the real constants of one tree. Steps are scaled by each constant's initial magnitude.

    `tree` has the best constants so far. `losses` holds the initial loss and then the best loss after each
    recent step, so its last element is the loss of `tree`.
    """

    def __init__(self, tree: Tree, loss: float, grammar: CompiledGrammar) -> None:
        self.tree, self.losses = tree, [loss]
        productions = grammar.productions[tree.nodes % LEVEL_UNIT]
        self._indices = indices = np.flatnonzero(productions["value"] == REAL_VALUE)
        self._low, self._high = productions["low"][indices], productions["high"][indices]
        span = np.clip(self._high / 2 - self._low / 2, 1e-300, None)
        self._scales = np.minimum(np.maximum(abs(tree.values[indices]), np.minimum(span, 1) / 4), span)
        self._window = 12 + 4 * len(indices)  # steps over which progress is measured
        self._step_size, self._success_rate = INITIAL_STEP_SIZE, TARGET_SUCCESS_RATE
        self._path, self._covariance = np.zeros(len(indices)), np.eye(len(indices))
        # A target has units, so an unbounded constant may have any magnitude.
        self._can_jump = np.isinf(span) & (grammar.problem.target is not None)
        self._has_jumped = False

    def draw_trials(self, rng: np.random.Generator) -> Population:
        """Return `TRIALS_PER_STEP` copies of `tree` whose constants are perturbed within their bounds."""
        variances, axes = np.linalg.eigh(self._covariance)
        steps = rng.normal(size=(TRIALS_PER_STEP, len(axes))) * np.sqrt(abs(variances)) @ axes.T
        values = self.tree.values[self._indices] + self._step_size * self._scales * steps
        self._has_jumped = bool(self._can_jump.any()) and rng.random() < JUMP_PROBABILITY
        if self._has_jumped:
            values[-1] = self._draw_jump(rng)
        trials = build_population([self.tree] * TRIALS_PER_STEP)
        trials.values[trials.starts[:-1, None] + self._indices] = np.clip(values, self._low, self._high)
        return trials

    def _draw_jump(self, rng: np.random.Generator) -> Array:
        """Return the constants, with a random subset of the unbounded ones multiplied by one power of 10."""
        values = self.tree.values[self._indices]
        priorities = rng.random(len(values)) * self._can_jump
        decades = rng.choice([-1, 1]) * np.exp(rng.uniform(*np.log(JUMP_DECADES)))
        with np.errstate(over="ignore"):
            scaled = values * 10**decades
        return np.where((priorities >= rng.random() * priorities.max()) & np.isfinite(scaled), scaled, values)

    def _restart_from(self, tree: Tree, loss: float) -> None:
        """Adopt the result of a jump, and reset the distribution to the new magnitudes."""
        values = tree.values[self._indices]
        self._scales = np.where(self._can_jump & (values != 0), abs(values), self._scales)
        self.tree, self.losses, self._step_size = tree, [self.losses[-1], loss], INITIAL_STEP_SIZE
        self._path, self._covariance = np.zeros(len(values)), np.eye(len(values))

    def update_distribution(self, trials: Population) -> None:
        """Adopt the best of the evaluated `trials` if it improves; adapt the covariance and the step size."""
        count, best = len(self._indices), int(trials.losses.argmin())
        if self._has_jumped and best == TRIALS_PER_STEP - 1 and trials.losses[best] < self.losses[-1]:
            self._restart_from(trials.extract_tree(best), float(trials.losses[best]))
            return
        success_rate = np.mean(trials.losses < self.losses[-1])
        self._success_rate += SUCCESS_SMOOTHING * (success_rate - self._success_rate)
        if trials.losses[best] < self.losses[-1]:
            previous, self.tree = self.tree, trials.extract_tree(best)
            step = (self.tree.values - previous.values)[self._indices] / self._scales / self._step_size
            decay, rate = 2 / (count + 2), 2 / (count**2 + 6)
            self._path = (1 - decay) * self._path + np.sqrt(decay * (2 - decay)) * step
            self._covariance += rate * (np.outer(self._path, self._path) - self._covariance)
        self.losses.append(min(self.losses[-1], float(trials.losses[best])))
        del self.losses[1 : -self._window - 1]
        damping = (1 + count / (2 * TRIALS_PER_STEP)) * (1 - TARGET_SUCCESS_RATE)
        # Otherwise the step size is far too large, and would shrink too slowly to improve before a stall.
        has_improved = self.losses[-1] < self.losses[-MAX_FAILED_STEPS - 1 :][0]
        factor = np.exp((self._success_rate - TARGET_SUCCESS_RATE) / damping) if has_improved else 0.5
        self._step_size = np.clip(self._step_size * factor, 1e-17, 1e6)

    def adopt_tree(self, tree: Tree, loss: float) -> None:
        """Continue from `tree`, which has the same nodes and a lower `loss`; widen the step to reach it."""
        distance = np.abs((tree.values - self.tree.values)[self._indices] / self._scales).max()
        self.tree, self.losses = tree, [self.losses[-1], loss]
        self._step_size = min(max(self._step_size, distance), 1.0)

    def has_stalled(self, best_loss: float) -> bool:
        """Return whether the recent steps gained at most a fifth of the distance to `best_loss`."""
        window, loss = self._window, self.losses[-1]
        min_gain = 0.2 * max(loss - best_loss, 0) + 1e-9 * abs(loss)
        return len(self.losses) > window and self.losses[-window - 1] - loss <= min_gain

    def get_state(self, grammar: CompiledGrammar) -> CmaState:
        """Return a snapshot of the tree and the search distribution."""
        tree, scalars = serialize_programs([self.tree], grammar), (self._step_size, self._success_rate)
        return CmaState(tree, self.losses[:], self._covariance.copy(), self._scales, *scalars, self._path)

    def set_state(self, state: CmaState) -> None:
        """Restore all of `state` but the tree. Raise ValueError if its arrays do not match the constants."""
        count, self.losses = len(self._indices), state.losses[:]
        self._step_size, self._success_rate = state.step_size, state.success_rate
        self._scales = validate_array_shape("units", state.scales, count)
        self._path = validate_array_shape("path", state.path, count)
        self._covariance = validate_array_shape("covariance", state.covariance, count, count)
