"""Refits the constants of the recommended formula to all rows, and gives them standard errors."""

import math
from contextlib import suppress

from attrs import evolve

from gramgp.compiler.ir.tree_conversion import encode_derivation
from gramgp.dsl.objectives import LOSS_OBJECTIVE, has_custom_objectives
from gramgp.runtime.ensemble.ensemble import Ensemble
from gramgp.runtime.execution.run import AbstractRun, FinalizedPrograms, Run, RunSpec
from gramgp.runtime.model.program import Program
from gramgp.runtime.postprocessing.constant_rounding import measure_tree
from gramgp.support.errors import GramgpError
lazy from gramgp.runtime.postprocessing.final_refit import refit_constants
lazy from gramgp.runtime.uncertainty.estimation import UncertaintyEstimator
lazy from gramgp.runtime.uncertainty.linearization import LinearizedFit


def create_uncertainty_estimator(spec: RunSpec, loss: str, is_sampled: bool) -> UncertaintyEstimator | None:
    """Return the estimator for the programs of `spec`, or None unless they are formulas fitted by `loss`."""
    train = spec.train
    if not train or train.class_count or has_custom_objectives(spec.objectives):
        return None
    if not train.target.type.is_native or spec.settings.pool == "boosting":
        return None
    is_relative = isinstance(spec.problem.sigma, float) or (loss, spec.settings.loss) == (
        "relative_mse",
        "auto",
    )
    return UncertaintyEstimator(spec.problem, train, loss, is_sampled, is_relative)


def add_uncertainty(run: AbstractRun, programs: FinalizedPrograms) -> FinalizedPrograms:
    """Return `programs` of `run` with the uncertainty of their model, if that is one formula."""
    spec, model, is_interrupted = run.spec, programs.ensemble, run.budget.is_interrupted
    estimator = create_uncertainty_estimator(spec, model.loss, is_sampled=is_interrupted)
    if programs.vote or not (estimator and isinstance(run, Run) and isinstance(model, Ensemble)):
        return programs

    def linearize_if_allowed(program: Program, previous: LinearizedFit) -> LinearizedFit | None:
        """Apply the grammar's bounds, the pole check and the constraints to `program` first."""
        with suppress(GramgpError):
            if derivation := estimator.finder.parser.parse(program.expression):
                tree = encode_derivation(derivation, run.context.grammar)
                if measure_tree(tree, run.context.evaluator) < math.inf:
                    return estimator.linearize(program, previous)
        return None

    # An evaluator fits a tree's `param`s itself, so it cannot show that other values meet the requirements.
    has_unchecked_params = spec.problem.requirements and spec.problem.constants
    may_refit = (
        spec.settings.simplify
        and spec.settings.tuning
        and not (is_interrupted or programs.is_solved or has_unchecked_params)
    )
    if (fit := estimator.linearize(programs.best)) and may_refit and not estimator.is_exact(fit):
        fit = refit_constants(fit, linearize_if_allowed)
        if fit.program is not programs.best:
            programs = _replace_best(programs, evolve(model, experts=(fit.program,)), spec)
    uncertainty = estimator.estimate(programs.best, fit)
    return programs._replace(ensemble=evolve(model, experts=(programs.best,), uncertainty=uncertainty))


def _replace_best(programs: FinalizedPrograms, model: Ensemble, spec: RunSpec) -> FinalizedPrograms:
    """Return `programs` with the refitted formula of `model` as `best`, and a front that contains it."""
    assert spec.train is not None
    [best], loss = model.experts, model.compute_loss(spec.train)
    objectives = tuple(loss if objective == LOSS_OBJECTIVE else best.size for objective in spec.objectives)
    test_loss = model.compute_loss(spec.test) if spec.test else None
    best = evolve(best, train_loss=loss, test_loss=test_loss, objectives=objectives)
    front = (best if program is programs.best else program for program in programs.front)
    kept = (
        item
        for item in front
        if item is best or (item.size - best.size) * ((item.train_loss or 0) - loss) < 0
    )
    return programs._replace(best=best, front=tuple(kept))
