"""Checks that a run can fit the `param`s of its problem."""

from gramgp.dsl.analysis.params import list_params
from gramgp.dsl.analysis.reachability import is_native
from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.config.problem_kind import ProblemKind
from gramgp.dsl.config.settings import Settings, is_regression_loss
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.data.levels import sort_groupings
from gramgp.support.errors import GramgpError

MAX_CROSSED_VALUES = 300  # they are solved for together, in cubic time


def reject_boosted_params(problem: Problem) -> None:
    """Raise GramgpError if `problem`, which is to be boosted, has a `param`."""
    for param in list_params(problem):
        raise GramgpError(
            f"`pool = boosting` adds up many programs, so the `param` `{param.name}` would have no one "
            "value; use `const()` in its place, or let `experts` vote without boosting"
        )


def check_group_params(
    problem: Problem, train: Dataset | None, settings: Settings, kind: ProblemKind
) -> None:
    """Raise GramgpError if a `per` param of `problem` cannot be fitted with `settings` on `train`."""
    if not (params := [param for param in list_params(problem) if param.group is not None]):
        return
    for reason, applies in {
        "custom objectives have no residuals to fit each level to": kind is ProblemKind.CUSTOM,
        "a grammar with Python functions or text has no derivatives": not is_native(problem),
        f"`loss = {settings.loss}` has no derivative": not is_regression_loss(settings.loss),
        "`track_vote` votes in each generation, before the levels have values": settings.track_vote,
    }.items():
        if applies:
            raise GramgpError(f"`param {params[0].name} per {params[0].group}` cannot be fitted: {reason}")
    assert train is not None
    (first, _), *others = sort_groupings(params, train).items()
    count = sum(len(levels.names) for group, levels in others for param in params if param.group == group)
    if count > MAX_CROSSED_VALUES:
        raise GramgpError(
            f"the `param`s that are `per` another column than `{first}` have {count:,} values, and the limit "
            f"is {MAX_CROSSED_VALUES}; only the column with the most levels has none"
        )
