"""Resolves the settings of a run from the overrides, the problem file, the preset and the defaults."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from attrs import evolve

from gramgp.compiler.analysis.language_size import count_programs
from gramgp.dsl.analysis import reachability
from gramgp.dsl.analysis.params import list_group_columns, list_params
from gramgp.dsl.ast.expressions import Const, Split, get_nonterminals
from gramgp.dsl.ast.problem import Objective, Problem, Target
from gramgp.dsl.config.presets import PRESETS
from gramgp.dsl.config.problem_kind import (
    DISTINCT_DEFAULTS,
    KIND_DEFAULTS,
    ProblemKind,
    classify_problem,
    compute_default_limits,
)
from gramgp.dsl.config.settings import (
    CLASSIFICATION_LOSSES,
    KERNEL_LOSSES,
    KERNEL_REGRESSION_LOSSES,
    Settings,
    is_regression_loss,
    merge_settings,
)
from gramgp.dsl.loss_functions import find_loss_definition
from gramgp.dsl.objectives import LOSS_OBJECTIVE, get_objectives
from gramgp.dsl.types import Type
from gramgp.dsl.units.declared_units import has_units
from gramgp.runtime.data.column import Column
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.execution.loss_resolution import compute_default_stop_at, resolve_loss
from gramgp.runtime.execution.param_settings import check_group_params, reject_boosted_params
from gramgp.runtime.fitness.losses import PROBABILISTIC_LOSSES, ROUNDING_ERROR, compute_exact_fit_loss
from gramgp.runtime.postprocessing.error_model_selection import is_relative_error_plausible
from gramgp.support.errors import GramgpError
from gramgp.support.rounding import round_to_digits

CUSTOM_EVALUATIONS = 50_000  # the default budget with custom objectives
MAX_SEMANTIC_ISLANDS = 16  # each has a bank of formulas, which takes about 0.1 s and up to 40 MB
LOSSES_WITHOUT_SIGMA = ("relative_mse", "log_mse", "poisson", "errors")  # each has its own error model
GROUP_SAMPLE_ROWS = 1024  # the default `sample` with a `per` param, whose fit takes more passes over the rows
EVALUATIONS_PER_FORM = 1000  # the most that a default budget spends on a grammar of one formula
DEFAULT_BUDGET_SECONDS = 5.0  # the estimated search time of every other default budget


def resolve_settings(
    problem: Problem,
    dataset: Dataset | None,
    overrides: Mapping[str, object],
    objectives: Sequence[Objective] | None = None,
) -> Settings:
    """Return a run's settings. By precedence: `overrides`, the file, the preset, the problem kind's defaults.

    `dataset` holds the training rows, or is None if there is no target. `overrides` has validated values.
    `objectives` defaults to the problem's. Raises GramgpError if the settings conflict with each other,
    with the objectives or with the target. `loss` is `auto` only if the run compares two error models.
    """
    objectives = objectives or get_objectives(problem)
    explicit = merge_settings(problem.settings, overrides)
    if problem.sigma is not None and explicit.get("loss") in LOSSES_WITHOUT_SIGMA:
        raise GramgpError(
            f"`sigma` states the size of the errors, and `loss = {explicit['loss']}` assumes another; "
            "remove one of them"
        )
    if explicit.get("pool") == "boosting":
        return _resolve_boosting_settings(problem, dataset, overrides, objectives)
    _check_without_boosting(problem, explicit)
    loss = explicit.get("loss", "auto")
    is_boolean = dataset is not None and is_boolean_problem(
        problem, dataset, "errors" if loss == "auto" else loss
    )
    kind = classify_problem(problem, objectives, is_boolean)
    defaults = KIND_DEFAULTS[kind] | compute_default_limits(problem, kind)
    is_compiled = kind is not ProblemKind.CUSTOM and reachability.is_native(problem)
    if loss == "auto":
        loss = "errors" if dataset and dataset.class_count else "mse"
    if dataset is None:
        find_loss_definition(loss, problem)  # rejects a misspelt name
    else:
        loss = resolve_loss(loss, problem, dataset, explicit, is_compiled)
        _check_loss(loss, dataset, is_compiled)
        if kind is not ProblemKind.CUSTOM:
            defaults |= _compute_supervised_defaults(problem, dataset, kind, loss, explicit)
    if kind is ProblemKind.CUSTOM and explicit.get("survival", _choose_survival(explicit)) == "distinct":
        defaults |= DISTINCT_DEFAULTS
    if len(objectives) > 1:
        defaults["selection"] = "nsga2"
        if kind is ProblemKind.CUSTOM:
            defaults["tournament_size"] = 2

    layers = PRESETS[explicit.get("preset", "default")], problem.settings, overrides, {"loss": loss}
    defaults = _get_ensemble_defaults(merge_settings(*layers)) | defaults
    provisional = Settings(**merge_settings(defaults, *layers))
    evaluations = _estimate_evaluation_budget(provisional, problem, dataset, kind)
    defaults["max_evaluations"] = max(evaluations, 10 * provisional.population * provisional.islands)
    settings = Settings(**merge_settings(defaults, *layers))
    _check_conflicts(settings, kind)
    check_group_params(problem, dataset, settings, kind)
    if dataset and is_compiled and _selects_error_model(settings, explicit, dataset):
        return evolve(settings, loss="auto")
    return settings


def _choose_survival(explicit: Mapping[str, Any]) -> str:
    """Return the default `survival` of custom objectives, given the `explicit` settings."""
    is_generational = explicit.get("preset", "default") != "default" or "elites" in explicit
    return "generational" if is_generational or explicit.get("noisy") else "distinct"


def _resolve_boosting_settings(
    problem: Problem,
    dataset: Dataset | None,
    overrides: Mapping[str, object],
    objectives: Sequence[Objective],
) -> Settings:
    """Return the settings of the search for one expert, with the loss and the vote of the whole run."""
    explicit = merge_settings(problem.settings, overrides)
    if dataset is None or problem.target is None or list(objectives) != [LOSS_OBJECTIVE]:
        raise GramgpError("`pool = boosting` needs a target's loss as the only objective")
    if has_units(problem):
        raise GramgpError(
            "units cannot be used with `pool = boosting`, which fits ensembles and scorecards, because its "
            "experts have no dimensions; remove the units, or fit a formula or rules"
        )
    if problem.requirements:
        raise GramgpError(
            "`require` cannot be proved for a sum of experts that correct each other, so it cannot be used "
            "with `pool = boosting`; a vote with `pool = islands` keeps it"
        )
    reject_boosted_params(problem)
    if explicit.get("track_vote"):
        raise GramgpError("`track_vote` follows one population, so it cannot be used with `pool = boosting`")
    if len(dataset) < 2:
        raise GramgpError(f"`pool = boosting` needs at least 2 training rows, and there is {len(dataset)}")
    if (loss := explicit.get("loss", "auto")) == "auto":
        loss = "log_loss" if dataset.class_count else "mse"
    options = ", ".join(CLASSIFICATION_LOSSES if dataset.class_count else KERNEL_REGRESSION_LOSSES)
    if find_loss_definition(loss, problem):
        raise GramgpError(
            f"`pool = boosting` (--model ensemble) cannot minimize `loss = {loss}`; use one of {options}, "
            "or let `experts` vote without boosting"
        )
    if loss == "errors" and not dataset.class_count:
        raise GramgpError(f"`loss = errors` cannot be boosted for a number; use one of {options}")
    _check_loss(loss, dataset, is_compiled=True)
    if dataset.class_count and loss != "log_loss" and explicit.get("stop_at") is not None:
        raise GramgpError(
            f"`pool = boosting` validates classes by `log_loss`, so `stop_at` cannot refer to `loss = {loss}`"
        )
    if loss == "mae" and (magnitude := np.abs(dataset.target.values).max()) > 1e290:
        raise GramgpError(
            f"the target reaches {magnitude:.3g}, so sums of it would overflow; divide it by a constant"
        )
    # The rows of an expert are weighted and, unless it returns a class, have a numeric target.
    rows, search_loss = evolve(dataset, weights=np.ones(len(dataset))), "errors"
    if problem.rules[0].type.is_assignable_to(Type.REAL):
        rows, search_loss = evolve(rows, target=Column(Type.REAL, np.ones(len(rows)))), "mse"
        problem = evolve(problem, target=Target(problem.target.name, Type.REAL))
    search = resolve_settings(problem, rows, {**overrides, "pool": "best", "experts": 1, "loss": search_loss})
    exact_loss = None if dataset.class_count else compute_exact_fit_loss(loss, dataset, search.precision)
    experts, stop_at = explicit.get("experts", "auto"), explicit.get("stop_at", exact_loss)
    return evolve(search, pool="boosting", experts=experts, loss=loss, stop_at=stop_at)


def _check_without_boosting(problem: Problem, explicit: Mapping[str, Any]) -> None:
    """Raise GramgpError if `problem` or one of the `explicit` settings needs `pool = boosting`."""
    if explicit.get("experts") == "auto":
        raise GramgpError("`experts = auto` needs `pool = boosting`")
    if problem.target and not (start := problem.rules[0]).type.is_assignable_to(problem.target.type):
        raise GramgpError(
            f"the start rule `{start.name}` is a score of the classes, so it needs `pool = boosting`"
        )


def _selects_error_model(settings: Settings, explicit: Mapping[str, Any], dataset: Dataset) -> bool:
    """Return whether a run keeps `loss = auto`, which in `settings` is replaced by the loss of its search."""
    default_loss = "auto" if settings.preset == "default" and explicit.get("stop_at") is None else "mse"
    is_requested = explicit.get("loss", default_loss) == "auto" and settings.loss == "mse"
    has_vote = settings.vote_size > 1 or settings.track_vote
    is_open = is_requested and not has_vote and dataset.sigmas is None
    return is_open and is_relative_error_plausible(dataset, settings.precision)


def split_error_models(settings: Settings, train: Dataset) -> tuple[Settings, Settings | None]:
    """Return the settings of a search's evaluator and, under `loss = auto`, of its alternative."""
    if settings.loss != "auto":
        return settings, None
    exact_loss = compute_exact_fit_loss("relative_mse", train, settings.precision, ROUNDING_ERROR)
    stop_at = None if settings.stop_at is None else exact_loss
    return evolve(settings, loss="mse"), evolve(settings, loss="relative_mse", stop_at=stop_at)


def is_boolean_problem(problem: Problem, dataset: Dataset, loss: str) -> bool:
    """Return whether rows can be packed into bits.

    They can if `loss` counts unweighted errors and every value is a `bool` that is not missing.
    """
    if loss != "errors" or dataset.weights is not None or not reachability.has_only_boolean_values(problem):
        return False
    columns = (dataset.inputs[name] for name in reachability.find_used_inputs(problem))
    return not any(np.isnan(column.values).any() for column in columns)


def _check_loss(loss: str, dataset: Dataset, is_compiled: bool) -> None:
    """Raise GramgpError if the target or the evaluator does not support `loss`."""
    valid_losses = CLASSIFICATION_LOSSES if dataset.class_count else (*KERNEL_REGRESSION_LOSSES, "errors")
    target = dataset.target
    if loss in PROBABILISTIC_LOSSES and not is_compiled:
        raise GramgpError(f"`loss = {loss}` cannot be used with Python functions or objectives; use `errors`")
    if loss in KERNEL_LOSSES and loss not in valid_losses:
        fix = f"use one of {', '.join(valid_losses)}"
        raise GramgpError(f"`loss = {loss}` does not suit a target of type `{target.type}`; {fix}")
    if (loss == "mse" or loss not in KERNEL_LOSSES) and 0 < np.abs(target.values).max() < 1e-140:
        fix = "multiply it by a constant"
        raise GramgpError(f"the target is so small that its squared errors would be 0; {fix}")
    if loss == "log_mse" and (minimum := target.values.min()) <= 0:
        raise GramgpError(f"`loss = log_mse` needs a target above 0, and it holds {minimum:g}")


def _compute_supervised_defaults(
    problem: Problem, dataset: Dataset, kind: ProblemKind, loss: str, explicit: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the defaults of a supervised run that depend on its rows, grammar or explicit settings."""
    stop_at = compute_default_stop_at(loss, dataset, explicit.get("precision", 64))
    defaults = {"stop_at": stop_at, "recommend": "description"}
    counts_errors = kind is ProblemKind.CLASSIFICATION and loss == "errors" and dataset.weights is None
    if dataset.class_count and loss not in PROBABILISTIC_LOSSES and _suits_bit_screening(problem):
        defaults["bias"] = "semantic"
    island_count = max(explicit.get("islands", 1), explicit.get("experts", 1))
    if is_regression_loss(loss) and reachability.is_native(problem) and island_count <= MAX_SEMANTIC_ISLANDS:
        defaults["bias"] = "semantic"
    if dataset.class_count and list_params(problem):  # bit screening would move each mention on its own
        defaults.pop("bias", None)
    if list_group_columns(problem):
        defaults["sample"] = GROUP_SAMPLE_ROWS
    if not reachability.is_native(problem):
        defaults |= {"sample": None, "scouting": 0.0, "tuning": KIND_DEFAULTS[ProblemKind.CUSTOM]["tuning"]}
    elif kind is ProblemKind.BOOLEAN:
        # Lexicase selection keeps a specialist for each subproblem, and subproblems multiply with the inputs.
        defaults["population"] = min(max(30 * len(reachability.find_used_inputs(problem)), 200), 1500)
        if _is_exact_specification(problem, dataset, explicit):
            defaults["recommend"] = "loss"
    elif counts_errors and explicit.get("experts", 1) > 1:
        defaults["selection"] = "lexicase"  # an ensemble needs diverse experts more than small ones
    return defaults


def _suits_bit_screening(problem: Problem) -> bool:
    """Return whether `problem` is compiled and builds no numbers from rules, which screening cannot edit."""
    numeric = (rule for rule in problem.rules if rule.type not in (Type.BOOL, Type.CATEGORY))
    bodies = (production.body for rule in numeric for production in rule.productions)
    return reachability.is_native(problem) and not any(map(get_nonterminals, bodies))


def _is_exact_specification(problem: Problem, dataset: Dataset, explicit: Mapping[str, Any]) -> bool:
    """Return whether a Boolean `dataset` defines a function to be matched exactly, without noise.

    It does if a formula generates it without `label_noise`, or if it is half or more of a
    consistent truth table.
    """
    if problem.target and problem.target.formula is not None:
        return not explicit.get("label_noise")
    names = reachability.find_used_inputs(problem)
    if 2 ** len(names) > 2 * len(dataset):
        return False
    row_codes = np.zeros(len(dataset), np.int64)
    for bit, name in enumerate(names):
        row_codes += dataset.inputs[name].values.astype(np.int64) << bit
    counts, true_counts = np.bincount(row_codes), np.bincount(row_codes, dataset.target.values)
    is_consistent = ((true_counts == 0) | (true_counts == counts)).all()
    return bool(is_consistent and 2 * np.count_nonzero(counts) >= 2 ** len(names))


def _get_ensemble_defaults(explicit: Mapping[str, Any]) -> dict[str, Any]:
    """Return defaults that evolve each expert on a separate island, or none if `explicit` prevents that.

    Islands without migration give experts whose errors are less correlated.
    """
    experts = explicit.get("experts", 1)
    has_islands = explicit.get("islands", experts) >= experts and not explicit.get("track_vote")
    if experts == 1 or explicit.get("pool", "islands" if has_islands else "best") == "best":
        return {}
    return {"pool": "islands", "islands": experts, "migration": None, "voting": "additive"}


def _estimate_evaluation_budget(
    settings: Settings, problem: Problem, dataset: Dataset | None, kind: ProblemKind
) -> int:
    """Return the number of evaluations that take about `DEFAULT_BUDGET_SECONDS`, to two significant digits.

    The estimate uses a cost model and no clock, so that a seeded run is reproducible.
    """
    if dataset is None or kind is ProblemKind.CUSTOM:
        return CUSTOM_EVALUATIONS
    row_count, size = min(len(dataset), settings.sample or len(dataset)), min(settings.max_size, 400)
    if kind is ProblemKind.BOOLEAN:
        nanoseconds = size * (4 + min(row_count, 2**15) / 2500)  # few programs are evaluated on more rows
    elif not reachability.is_native(problem):
        nanoseconds = size * (100 + 30 * row_count)
    elif settings.tuning and any(isinstance(leaf, Const) for leaf in reachability.collect_leaves(problem)):
        nanoseconds = size * (20 + row_count / 8) * (1 + settings.tuning)
    else:
        nanoseconds = size * (12 + row_count / 20)
    if settings.bias == "semantic" and dataset.class_count:  # most evaluations are then screened edits
        overhead, per_row = (1500, 2.5) if kind is ProblemKind.BOOLEAN else (10_000, 7)
        nanoseconds = max(nanoseconds, overhead + per_row * min(row_count, 4096))
    elif settings.bias == "semantic" and is_regression_loss(settings.loss):
        nanoseconds = max(nanoseconds, 55_000 + 55 * row_count)
    if list_group_columns(problem):
        nanoseconds = 40_000 + 200 * row_count
    evaluations = DEFAULT_BUDGET_SECONDS * 1e9 / nanoseconds
    if is_regression_loss(settings.loss) and _states_prior_knowledge(problem):
        evaluations = min(evaluations, _compute_small_language_budget(settings, problem))
    return int(round_to_digits(evaluations, 2))


def _states_prior_knowledge(problem: Problem) -> bool:
    """Return whether `problem` has a `param`, a `require`, a `sigma` or a unit."""
    return bool(problem.constants or problem.requirements or problem.sigma is not None or has_units(problem))


def _compute_small_language_budget(settings: Settings, problem: Problem) -> float:
    """Return the evaluations after which a search would only refit the formulas that it has seen.

    `count_programs` counts each `split()` as one program, so a grammar that has one gets no limit.
    """
    if any(isinstance(leaf, Split) for leaf in reachability.collect_leaves(problem)):
        return np.inf
    count, is_complete = count_programs(problem, settings)
    return EVALUATIONS_PER_FORM * settings.islands * count**0.5 + 10 * count if is_complete else np.inf


def _check_conflicts(settings: Settings, kind: ProblemKind) -> None:
    """Raise GramgpError if two settings conflict, or if one needs a supervised loss that `kind` lacks."""
    source = "islands" if settings.pool == "islands" else "population"
    if settings.vote_size > (count := getattr(settings, source)):
        raise GramgpError(f"`experts = {settings.experts}` is more than `{source} = {count}`")
    if settings.islands > 1 and settings.track_vote:
        raise GramgpError("`track_vote` follows one population, so it needs `islands = 1`")
    if settings.survival == "distinct" and kind is not ProblemKind.CUSTOM:
        raise GramgpError("`survival = distinct` needs custom objectives, not a target's loss")
    if settings.survival == "distinct" and settings.noisy:
        raise GramgpError("`survival = distinct` evaluates a program once, so it cannot have `noisy = true`")
    if settings.surrogate and settings.survival != "distinct":
        raise GramgpError("`surrogate = true` needs custom objectives and `survival = distinct`")
    for name, is_set in {
        "`experts` above 1": settings.vote_size > 1,
        "`track_vote`": settings.track_vote,
        "`simplify`": settings.simplify,
        "`recommend = description`": settings.recommend == "description",
        "`parsimony = occam`": settings.parsimony == "occam",
    }.items():
        if is_set and kind is ProblemKind.CUSTOM:
            raise GramgpError(f"{name} needs a target's loss as the objective, not custom objectives")
