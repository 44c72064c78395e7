"""The constants of a fitted formula, in the units in which the user reads them, and a model's χ²."""

import math
from collections.abc import Mapping

from attrs import frozen

from gramgp.dsl.ast.expressions import ParamValue, walk
from gramgp.dsl.ast.unit import UNITLESS
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.ensemble.ensemble import Ensemble
from gramgp.runtime.ensemble.predictor import Predictor
from gramgp.runtime.uncertainty.records import ChiSquare, Uncertainty, compute_chi_square


@frozen
class Constant:
    """A fitted constant. For a `param` with `per`, `value` and `standard_error` are mappings by level.

    The standard error is conditional on the formula. It is infinite if the data do not determine the value,
    and None if it was not estimated.
    """

    value: float | Mapping[str, float]
    standard_error: float | Mapping[str, float] | None
    unit: str | None = None


def get_uncertainty(model: Predictor) -> Uncertainty | None:
    """Return the uncertainty that `model` stores, which only a single formula can."""
    return model.uncertainty if isinstance(model, Ensemble) else None


def get_chi_square(model: Predictor) -> ChiSquare | None:
    """Return the χ² that `model` stores with its uncertainty, or None."""
    return uncertainty.chi_square if (uncertainty := get_uncertainty(model)) else None


def collect_constants(model: Predictor) -> dict[str, Constant]:
    """Return the constants of `model` by name, in printed order. There are none without its uncertainty."""
    if (uncertainty := get_uncertainty(model)) is None:
        return {}
    program, constants = model.experts[0], {}
    nodes, params = list(walk(program.expression)), program.params
    for fitted in uncertainty.constants:
        leaf = nodes[fitted.nodes[0]]
        unit = leaf.param.unit if isinstance(leaf, ParamValue) else None
        value = params[leaf.name] if isinstance(leaf, ParamValue) else fitted.value
        errors = [
            math.inf if error is None else error / (unit or UNITLESS).scale
            for error in fitted.standard_errors
        ]
        by_level = isinstance(value, dict) and dict(zip(value, errors, strict=False))
        constants[fitted.name] = Constant(
            value, by_level or next(iter(errors), None), unit.text if unit else fitted.unit
        )
    return constants


def measure_chi_square(model: Predictor, train: Dataset | None) -> ChiSquare | None:
    """Return χ² of `model` on `train`, or None without `sigma`. Only a single formula's constants count."""
    if train is None or train.sigmas is None:
        return None
    if chi_square := get_chi_square(model):
        return chi_square
    values = (constant.value for constant in collect_constants(model).values())
    count = sum(len(value) if isinstance(value, Mapping) else 1 for value in values)
    return compute_chi_square(model.compute_outputs(train.inputs, len(train)), train, count)
