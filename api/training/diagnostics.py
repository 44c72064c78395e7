"""Adds to a run's result the models of its front, and the diagnostics that a report shows."""

from collections.abc import Sequence

from attrs import evolve

from gramgp.dsl.analysis.reachability import is_native
from gramgp.dsl.objectives import LOSS_OBJECTIVE, has_custom_objectives
from gramgp.metrics.fit_diagnostics import compute_fit_diagnostics, sample_inputs
from gramgp.metrics.front_models import FrontModels, FrontPoint, PointDiagnostics
from gramgp.metrics.vote_explanation import explain_vote
from gramgp.result import Result
from gramgp.runtime.boosting.additive_model import AdditiveModel
from gramgp.runtime.ensemble.ensemble import Ensemble, make_single_model
from gramgp.runtime.ensemble.predictor import Predictions, Predictor
from gramgp.runtime.ensemble.training import create_output_model, fit_single_model
from gramgp.runtime.execution.final_fit import create_uncertainty_estimator
from gramgp.runtime.execution.run import RunSpec
from gramgp.runtime.model.program import Program
from gramgp.support.errors import GramgpError


def add_diagnostics(result: Result, spec: RunSpec, model_predictions: Sequence[Predictions]) -> Result:
    """Return `result` with a model for each size on its front, and with the diagnostics of every model.

    There are no diagnostics unless the target has a built-in type. With custom objectives only the search
    may call the user's functions, so a grammar with any gets none either. `model_predictions` are any that
    finalizing has computed for the run's model.
    """
    model, train, target = result.model.ensemble, spec.train, spec.problem.target
    programs = {program.size: program for program in reversed([result.best, *result.front])}
    models = {size: _fit_model(program, result, spec) for size, program in programs.items()}
    if estimator := create_uncertainty_estimator(spec, model.loss, is_sampled=True):
        for size, ensemble in models.items():
            if ensemble is not model and isinstance(ensemble, Ensemble):
                uncertainty = estimator.estimate(programs[size], estimator.linearize(programs[size]))
                models[size] = evolve(ensemble, uncertainty=uncertainty)
    calls_user_code = has_custom_objectives(spec.objectives) and not is_native(spec.problem)
    if calls_user_code or not (train and target and target.type.is_native):
        points = {size: FrontPoint(ensemble) for size, ensemble in models.items()}
        return evolve(result, front_models=FrontModels(points))

    run_diagnostics, points = compute_fit_diagnostics(model, train, spec.test, model_predictions), {}
    for size, ensemble in models.items():
        is_model = ensemble is model
        fit, metrics = run_diagnostics if is_model else compute_fit_diagnostics(ensemble, train, spec.test)
        predictions = tuple(sample.predicted for sample in fit.scatters)
        points[size] = FrontPoint(
            ensemble, PointDiagnostics(predictions, fit.confusions, metrics, fit.curves)
        )
    inputs = () if model.labels else sample_inputs([model, *models.values()], train, spec.test)
    fit, metrics = run_diagnostics
    if result.vote and spec.objectives[0] == LOSS_OBJECTIVE:
        result = evolve(result, explanation=explain_vote(result.vote, result.best, train, spec.test, metrics))
    return evolve(result, front_models=FrontModels(points, inputs), fit=fit, class_metrics=metrics)


def _fit_model(program: Program, result: Result, spec: RunSpec) -> Predictor:
    """Return `program` as a model, fitted to the training rows as a recommended program is."""
    if program is result.best and result.vote is None:
        return result.model.ensemble
    if isinstance(result.model.ensemble, AdditiveModel):
        return result.model.ensemble.head_model
    if spec.train is None:
        return create_output_model(program)
    labels, loss = result.model.classes, result.model.ensemble.loss
    try:
        return fit_single_model(program, spec.train, loss)
    except GramgpError:  # under custom objectives, the search may never have called its code on these rows
        return evolve(make_single_model(program, labels, loss), has_probabilities=False)
