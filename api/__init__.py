"""gramgp evolves programs that a grammar allows.

The public names are imported lazily, so that commands that run no kernel do not import Numba.
"""

from gramgp.support.notebook_display import PROGRAM_RENDERERS
from gramgp.support.version import __version__
lazy from gramgp.dsl.ast.problem import Problem
lazy from gramgp.learning import learn
lazy from gramgp.loading import load, parse
lazy from gramgp.model import Model, load_model
lazy from gramgp.ode.result import OdeResult, load_ode
lazy from gramgp.ode.runner import fit_ode
lazy from gramgp.programs import parse_program
lazy from gramgp.report import notebook
lazy from gramgp.result import Result, load_result
lazy from gramgp.runtime.model.program import Program
lazy from gramgp.support.errors import GramgpError
lazy from gramgp.training.entry_points import evolve, fit, resume

__all__ = [
    "GramgpError",
    "Model",
    "OdeResult",
    "Problem",
    "Program",
    "Result",
    "__version__",
    "evolve",
    "fit",
    "fit_ode",
    "learn",
    "load",
    "load_model",
    "load_ode",
    "load_result",
    "parse",
    "parse_program",
    "resume",
]

# The lambdas defer the import of `notebook` until a program is displayed.
PROGRAM_RENDERERS["html"] = lambda program: notebook.render_program_html(program)
PROGRAM_RENDERERS["latex"] = lambda program: notebook.render_program_latex(program)
