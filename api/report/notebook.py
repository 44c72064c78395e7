"""The HTML and LaTeX that a notebook displays for a program, a model or a result."""

from gramgp.exports.targets.latex import FormulaEmitter
from gramgp.persistence.run_json import RunRecord
from gramgp.report.mathml import is_formula, remove_target, wrap_in_ensemble
from gramgp.report.rendering import render_template
from gramgp.runtime.ensemble.ensemble import Ensemble
from gramgp.runtime.ensemble.predictor import Predictor
from gramgp.runtime.model.program import Program


def render_model_html(ensemble: Predictor, record: RunRecord | None = None) -> str:
    """Return an HTML fragment that shows `ensemble` and, given its run's `record`, the losses and front."""
    return render_template("notebook.html", ensemble=ensemble, record=record)


def render_model_latex(ensemble: Predictor) -> str | None:
    """Return `ensemble` as inline LaTeX, or None unless it is a formula or a vote of formulas."""
    if not (isinstance(ensemble, Ensemble) and all(map(is_formula, ensemble.experts))):
        return None
    return rf"$\displaystyle {FormulaEmitter(ensemble).emit_model().rstrip()}$"


def render_program_html(program: Program) -> str:
    """Return an HTML fragment that shows `program` without the name of its target."""
    return render_model_html(wrap_in_ensemble(remove_target(program)))


def render_program_latex(program: Program) -> str | None:
    """Return `program` as inline LaTeX without the name of its target, or None if it is not a formula."""
    return render_model_latex(wrap_in_ensemble(remove_target(program)))
