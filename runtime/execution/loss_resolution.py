"""Resolves the setting `loss` to a `FunctionLoss` if a `fn` defines it, and checks its parameters."""

from collections.abc import Mapping
from typing import Any

from attrs import evolve

from gramgp.dsl.ast.problem import Problem
from gramgp.dsl.config.settings import CLASSIFICATION_LOSSES, Settings
from gramgp.dsl.loss_functions import PARAMETER_SETTINGS, find_loss_definition
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.fitness.function_losses.loss import FunctionLoss, calibrate_loss
from gramgp.runtime.fitness.losses import ROUNDING_ERROR, compute_exact_fit_loss
from gramgp.support.errors import GramgpError


def resolve_loss(
    name: str, problem: Problem, train: Dataset, explicit: Mapping[str, Any], is_compiled: bool
) -> str:
    """Return the loss called `name`, calibrated on `train` if a `fn` defines it.

    Raises GramgpError if there is none, or if it does not suit the target or the `explicit` settings.
    """
    definition, defaults = find_loss_definition(name, problem), Settings()
    parameter_setting = definition and definition.parameter_setting
    for loss, setting in PARAMETER_SETTINGS.items():
        is_overridden = problem.settings.get("loss") == loss != name and setting in problem.settings
        default = getattr(defaults, setting)
        if setting != parameter_setting and explicit.get(setting, default) != default and not is_overridden:
            actual = f"the file's `fn {name}`" if name == loss else f"`{name}`"
            raise GramgpError(
                f"`{setting}` applies to the built-in `loss = {loss}`, and the loss is {actual}"
            )
    if definition is None:
        return name
    if train.class_count:
        raise GramgpError(
            f"`loss = {name}` does not suit a target of type `{train.target.type}`; use one of "
            f"{', '.join(CLASSIFICATION_LOSSES)}, or make the target a number (--task regression)"
        )
    if definition.is_builtin and definition.name == "poisson" and (low := train.target.values.min()) < 0:
        raise GramgpError(f"`loss = poisson` needs a target of at least 0, and it holds {low:g}")
    if parameter_setting:
        definition = evolve(
            definition, parameter=explicit.get(parameter_setting, getattr(defaults, parameter_setting))
        )
    loss = calibrate_loss(definition, train.target.values, is_compiled)
    if parameter_setting and definition.parameter is None:
        if not is_compiled:
            raise GramgpError("`loss = huber` needs `huber_delta` with Python functions or objectives")
        exact_loss = compute_exact_fit_loss(loss, train, explicit.get("precision", 64))
        if (explicit.get("stop_at") or 0) > exact_loss:
            raise GramgpError("`stop_at` needs `huber_delta`, as the value of `huber` depends on it")
    return loss


def compute_default_stop_at(loss: str, train: Dataset, precision: int) -> float | None:
    """Return the loss of an exact fit, or None if `loss` is not 0 exactly where a prediction is exact."""
    calibration = loss.calibration if isinstance(loss, FunctionLoss) else None
    if calibration and not (calibration.is_strict and calibration.minima.is_zero_at_target):
        return None
    return compute_exact_fit_loss(loss, train, precision, ROUNDING_ERROR)
