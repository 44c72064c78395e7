"""Source code generation: models in other languages (see spec/exports.md), and grammars as Python modules."""

from gramgp.exports.options import EXPORT_TARGETS, PROBABILITY_TARGETS, SQL_DIALECTS, ExportOptions
from gramgp.support.errors import GramgpError
from gramgp.support.messages import format_name_list
lazy from gramgp.dsl.analysis.reachability import get_code_references, is_native, restrict_to_expressions
lazy from gramgp.exports.targets.c import CEmitter
lazy from gramgp.exports.targets.dot import DotEmitter
lazy from gramgp.exports.targets.latex import LatexEmitter
lazy from gramgp.exports.targets.python import PythonEmitter
lazy from gramgp.exports.targets.sql.dialects import EMITTERS_BY_DIALECT
lazy from gramgp.exports.targets.sympy import SympyEmitter
lazy from gramgp.runtime.ensemble.predictor import Predictor


def export_model(model: Predictor, to: str, options: ExportOptions) -> str:
    """Return the source code of `model` in the language `to`, one of `EXPORT_TARGETS`.

    Raise `GramgpError` if `to` is unknown, if `options` do not apply to it or to `model`, or if an expert
    calls Python or computes text or opaque values.
    """
    _check_options(to, options)
    if options.probabilities:
        model.check_probabilities()
    programs = (program.expression for program in model.distinct_programs)
    problem = restrict_to_expressions(model.problem, programs)
    if references := get_code_references(problem):
        raise GramgpError(f"the model calls {format_name_list(references)}, so it cannot be exported")
    if not is_native(problem):
        raise GramgpError("the model computes text or opaque values, so it cannot be exported")
    sql_emitter = EMITTERS_BY_DIALECT[options.dialect]
    emitters = PythonEmitter, CEmitter, sql_emitter, SympyEmitter, LatexEmitter, DotEmitter
    return next(emitter(model, options) for emitter in emitters if to == emitter.TARGET).emit_model()


def _check_options(to: str, options: ExportOptions) -> None:
    """Raise `GramgpError` unless `to` is an export target that supports `options`."""
    if to not in EXPORT_TARGETS:
        raise GramgpError(f"cannot export to `{to}`; choose one of {', '.join(EXPORT_TARGETS)}")
    if options.probabilities and to not in PROBABILITY_TARGETS:
        choices = ", ".join(PROBABILITY_TARGETS)
        raise GramgpError(f"cannot export probabilities to `{to}`; choose one of {choices}")
    if options.dialect is not None and to != "sql":
        raise GramgpError(f"the dialect `{options.dialect}` applies only to an export to `sql`, not `{to}`")
    if options.dialect not in (None, *SQL_DIALECTS):
        raise GramgpError(f"unknown SQL dialect `{options.dialect}`; choose one of {', '.join(SQL_DIALECTS)}")
