"""Alternates between a search for each state's derivative and the selection of a system by simulation."""

import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial

import numpy as np
from attrs import evolve

from gramgp.compiler.jit.compile_timer import get_time
from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.config.settings import merge_settings
from gramgp.dsl.printing.problem_printer import print_requirement
from gramgp.dsl.units.conversion import get_output_unit
from gramgp.model import Model
from gramgp.runtime.dynamics.equations import EquationGrammar
from gramgp.runtime.dynamics.observations import Observations
from gramgp.runtime.dynamics.selection import SystemSelector
from gramgp.runtime.dynamics.shooting import SystemFit
from gramgp.runtime.dynamics.smoothing import Trajectory, smooth_observations
from gramgp.runtime.ensemble.training import fit_single_model
from gramgp.runtime.model.program import Program
from gramgp.runtime.search.budget import StopReason
from gramgp.runtime.search.history import GenerationStatistics
from gramgp.support.errors import GramgpError
from gramgp.training.bound_problem import BoundProblem, bind_data
from gramgp.training.run_options import RunOptions
from gramgp.training.runner import execute_run

ROUND_COUNT = 3
INITIAL_SELECTION_SHARE = 0.2  # of the budget, for sparse sums before the first search
SEARCH_SHARE = 0.5  # of a round's budget
EXTRA_SIZE = 4  # a search on an accurate simulation looks for programs at most this much larger than its own


class SystemSearch(ExitStack):
    """The fit of one system. `problems` has one for each state of `observations`, and each has the budget.

    `on_status` is given a description of each step. Leaving the context ends the evaluators' threads.
    """

    def __init__(
        self,
        observations: Observations,
        problems: list[Problem],
        seed: int,
        overrides: Mapping[str, object],
        on_status: Callable[[str], object],
    ) -> None:
        super().__init__()
        self._start_time, self._search_evaluations, self.is_interrupted = get_time(), 0, False
        self._observations, self._problems, self._seed, self._on_status = (
            observations,
            problems,
            seed,
            on_status,
        )
        self._overrides = merge_settings(overrides, {"loss": "mse", "stop_at": None})
        self.series = smooth_observations(observations)
        # These runs never start. Their evaluators decide which equations are allowed. An orbit may enclose
        # a pole, so by default only the searches avoid poles, and the simulation is the test.
        settings = {"poles": problems[0].settings.get("poles", "allow")} | self._overrides
        self._runs = [
            self.enter_context(self._bind_state(state, self.series.trajectory).create_run(seed, settings))
            for state in range(len(problems))
        ]
        self._settings = self._runs[0].spec.settings
        self._grammars = [EquationGrammar(run.context.evaluator) for run in self._runs]
        self.selector = SystemSelector(observations, self.series, self._grammars)

    @property
    def evaluations(self) -> int:
        """The programs that the searches evaluated, plus the equivalent of the selection's work."""
        return self._search_evaluations + self.selector.evaluations

    def run(self) -> tuple[SystemFit, list[Model]]:
        """Return the chosen system and the model of each equation, which after Ctrl-C are the best so far.

        Raises GramgpError if no system can be simulated.
        """
        try:
            self._select_system(INITIAL_SELECTION_SHARE, is_last=False)
            for index in range(ROUND_COUNT):
                spent = self._measure_spent_share()
                share = max(1 - spent, 0) / (ROUND_COUNT - index)
                self._search_states(index, SEARCH_SHARE * share)
                self._select_system(spent + share, is_last=index == ROUND_COUNT - 1)
                if self.selector.is_exact or (self.selector.best and self._measure_spent_share() >= 1):
                    break
        except KeyboardInterrupt:
            self.is_interrupted = True
            if not self.selector.best:
                raise
        if not self.selector.best:
            violations = "".join(
                f"violates `{print_requirement(item)}`, " for item in self._problems[0].requirements
            )
            raise GramgpError(
                f"no system of the equations found can be simulated over the data: each {violations}"
                "diverges, or is too stiff; allow other equations in the grammar, or raise the budget"
            )
        fit, models = self.selector.finalize(self._settings.simplify), []
        for equation, grammar, run in zip(fit.equations, self._grammars, self._runs, strict=True):
            assert run.spec.train is not None
            program = Program(grammar.simplify_equation(equation), evolve(run.spec.problem, weight=None))
            models.append(Model(fit_single_model(program, run.spec.train, "mse")))
        return fit, models

    def _measure_spent_share(self) -> float:
        """Return the fraction of the total budget that is used. `generations` limits only searches."""
        seconds = (get_time() - self._start_time) / (self._settings.max_seconds or math.inf)
        evaluations = self.evaluations / (self._settings.max_evaluations or math.inf)
        return max(seconds, evaluations) / len(self._problems)

    def _select_system(self, max_spent_share: float, is_last: bool) -> None:
        def has_budget() -> bool:
            self._on_status(f"simulating candidates, {self._measure_spent_share():.0%} of the budget used")
            return self._measure_spent_share() < max_spent_share

        self.selector.improve(has_budget, discounts_correlation=is_last)

    def _search_states(self, round_index: int, share: float) -> None:
        """Search for each derivative with `share` of one state's budget, and add the fronts as candidates.

        The first round fits the splines. A later one fits the best simulation if that is accurate, so its
        front holds the simpler programs that stay closest to that.
        """
        selector, settings = self.selector, self._settings
        simulated = selector.best if round_index and selector.is_accurate else None
        trajectory = selector.get_trajectory() if simulated else self.series.trajectory
        limits = {
            "max_seconds": settings.max_seconds and max(share * settings.max_seconds, 1e-3),
            "max_evaluations": settings.max_evaluations and max(int(share * settings.max_evaluations), 1),
            "generations": settings.generations and math.ceil(settings.generations / ROUND_COUNT),
        }
        for state, problem in enumerate(self._problems):
            assert problem.target is not None
            status = f"round {round_index + 1} of {ROUND_COUNT}: searching for {problem.target.name}"
            overrides = merge_settings(self._overrides, limits)
            if simulated:
                overrides["max_size"] = min(
                    settings.max_size, simulated.equations[state].tree.size + EXTRA_SIZE
                )
            bound = self._bind_state(state, trajectory, has_starts=not simulated)
            options = RunOptions(callback=partial(self._report_generation, status), needs_details=False)
            seed = int(np.random.SeedSequence([self._seed, round_index, state]).generate_state(1)[0])
            result = execute_run(bound, seed, overrides, options)
            self._search_evaluations += result.evaluations
            if result.stop_reason is StopReason.INTERRUPTED:
                raise KeyboardInterrupt
            selector.add_programs(state, [program.expression for program in result.front])

    def _report_generation(self, status: str, generation: GenerationStatistics) -> None:
        self._on_status(f"{status}, {generation.evaluations:,} programs")

    def _bind_state(self, state: int, trajectory: Trajectory, has_starts: bool = True) -> BoundProblem:
        """Return the problem of `state` on the rows of `trajectory`, converted to declared units."""
        problem, observations = self._problems[state], self._observations
        assert problem.target is not None and problem.weight is not None
        inputs = np.hstack((trajectory.states, observations.forcing)).T
        columns = dict(zip(observations.input_names, inputs, strict=True))
        units = problem.input_units
        table = {name: units[name].convert_from_si(values) for name, values in columns.items()}
        table[problem.target.name] = get_output_unit(problem).convert_from_si(trajectory.rates[:, state])
        table[problem.weight] = self.series.rate_weights[:, state]
        return bind_data(problem if has_starts else evolve(problem, starts=()), table)
