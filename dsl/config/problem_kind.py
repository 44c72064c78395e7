"""Classifies problems into four kinds, and holds the default settings and size limits of each kind."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import Any

from gramgp.dsl.analysis.minimum_costs import compute_minimum_depths, compute_minimum_sizes
from gramgp.dsl.analysis.reachability import has_only_boolean_values, is_native
from gramgp.dsl.ast.problem import Objective, Problem
from gramgp.dsl.config.presets import PRESETS
from gramgp.dsl.config.settings import MAX_DEPTH, MAX_SIZE, Settings, merge_settings
from gramgp.dsl.objectives import get_objectives, has_custom_objectives
from gramgp.dsl.types import Type


class ProblemKind(Enum):
    """The classes of problem that have different default settings."""

    BOOLEAN = auto()  # a native grammar whose rows are packed into bits
    CLASSIFICATION = auto()
    REGRESSION = auto()
    CUSTOM = auto()  # no target, or custom objectives


_TABULAR_DEFAULTS = {"population": 100, "selection": "nsga2", "tournament_size": 2, "sample": 4096}
KIND_DEFAULTS: dict[ProblemKind, dict[str, Any]] = {
    ProblemKind.BOOLEAN: {"max_size": 400, "selection": "lexicase", "crossover": 1.0, "mutation": 0.1},
    ProblemKind.CLASSIFICATION: {**_TABULAR_DEFAULTS, "max_size": 200, "mutation": 0.5},
    ProblemKind.REGRESSION: {
        **_TABULAR_DEFAULTS,
        "max_size": 60,
        "tuning": 3,
        "crossover": 0.9,
        "mutation": 0.4,
        "point_mutation": 0.2,
        "nesting_mutation": 0.5,
        "mutation_depth": 2,
        "inlining": 1.0,
        "scouting": 0.5,
        "migration": 10,
    },
    ProblemKind.CUSTOM: {
        "max_size": 100,
        "population": 50,
        "selection": "auto",
        "tournament_size": 10,
        "elites": 3,
        "crossover": 0.8,
        "mutation": 0.9,
        "scouting": 0.7,
        "tuning": 5,
        "simplify": False,
        "stop_at": None,
    },
}
# With `survival = distinct`, these override the defaults of `ProblemKind.CUSTOM`.
DISTINCT_DEFAULTS = {
    "survival": "distinct",
    "surrogate": True,
    "tournament_size": 25,
    "elites": 0,
    "crossover": 0.5,
    "mutation": 0.65,
    "point_mutation": 0.3,
    "mutation_depth": 2,
    "scouting": 0.9,
}


def classify_problem(problem: Problem, objectives: Sequence[Objective], is_boolean: bool) -> ProblemKind:
    """Return the kind of `problem` when it is searched with `objectives`.

    `is_boolean` says that the loss counts unweighted errors and that every value is a non-missing `bool`.
    """
    if problem.target is None or has_custom_objectives(objectives):
        return ProblemKind.CUSTOM
    if problem.target.type.is_assignable_to(Type.REAL):
        return ProblemKind.REGRESSION
    return ProblemKind.BOOLEAN if is_boolean and is_native(problem) else ProblemKind.CLASSIFICATION


def compute_default_limits(problem: Problem, kind: ProblemKind) -> dict[str, Any]:
    """Return the default size and depth settings, adapted to the grammar's smallest and shallowest programs.

    `max_size` bounds the growth of programs, so `max_depth` has its maximum value.
    """
    start = problem.rules[0].name
    depth, size = compute_minimum_depths(problem)[start] - 1, compute_minimum_sizes(problem)[start]
    return {
        "max_depth": MAX_DEPTH,
        "max_size": min(max(KIND_DEFAULTS[kind]["max_size"], 2 * size), MAX_SIZE),
        "initial_depths": (min(depth + 1, MAX_DEPTH), min(depth + 4, MAX_DEPTH)),
        "newcomer_depths": (depth, min(depth + 2, MAX_DEPTH)),
    }


def resolve_size_limits(problem: Problem, overrides: Mapping[str, object] | None = None) -> Settings:
    """Return settings with the `max_depth`, `max_size` and `initial_depths` of a run on `problem`.

    No rows are read, so inputs are assumed to have no missing values. Other settings may differ from a run's.
    """
    counts_errors = not problem.weight and problem.settings.get("loss", "auto") in ("auto", "errors")
    is_boolean = counts_errors and has_only_boolean_values(problem)
    limits = compute_default_limits(problem, classify_problem(problem, get_objectives(problem), is_boolean))
    preset = PRESETS[str(problem.settings.get("preset", "default"))]
    return Settings(**merge_settings(limits, preset, problem.settings, overrides or {}))
