"""The Jinja environment of the files in `templates/`, and the filters that they use."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from gramgp.dsl.config.settings import format_setting_value
from gramgp.dsl.printing.expression_printer import quote_if_unprintable
from gramgp.exports.param_tables import tabulate_params
from gramgp.metrics.class_metrics import count_classes, tabulate_recalls
from gramgp.report.boosted_text import describe_boosted_ensemble
from gramgp.report.constants_text import describe_chi_square, describe_constants, format_errors
from gramgp.report.cross_validation_text import describe_folds, tabulate_folds
from gramgp.report.input_table import build_input_table, describe_leading_share
from gramgp.report.mathml import remove_target, render_mathml
from gramgp.report.model_text import format_model
from gramgp.report.number_format import format_accuracy, format_class_scores, format_number
from gramgp.report.scorecard_text import tabulate_scorecard
from gramgp.report.unit_text import describe_conversions, print_column_unit
from gramgp.runtime.boosting.additive_model import AdditiveModel
from gramgp.runtime.boosting.boosted_ensemble import BoostedEnsemble
from gramgp.runtime.boosting.scorecard import Scorecard


def render_template(name: str, **variables: object) -> str:
    """Return the template `name` rendered with `variables`, whose text is HTML-escaped."""
    return _ENVIRONMENT.get_template(name).render(variables)


_LOADER = FileSystemLoader(Path(__file__).with_name("templates"))
_ENVIRONMENT = Environment(
    loader=_LOADER, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_ENVIRONMENT.filters |= {
    "build_input_table": build_input_table,
    "describe_boosted_ensemble": describe_boosted_ensemble,
    "describe_conversions": describe_conversions,
    "describe_chi_square": describe_chi_square,
    "describe_constants": describe_constants,
    "describe_leading_share": describe_leading_share,
    "count_classes": count_classes,
    "describe_folds": describe_folds,
    "format_class_scores": format_class_scores,
    "format_errors": format_errors,
    "format_model": format_model,
    "format_number": format_number,
    "format_percent": lambda fraction: format_accuracy(fraction, 1),
    "format_setting": lambda value: format_setting_value(tuple(value) if isinstance(value, list) else value),
    "print_column_unit": print_column_unit,
    "quote_if_unprintable": quote_if_unprintable,
    "remove_target": remove_target,
    "render_mathml": render_mathml,
    "tabulate_folds": tabulate_folds,
    "tabulate_params": tabulate_params,
    "tabulate_recalls": tabulate_recalls,
    "tabulate_scorecard": tabulate_scorecard,
}
_ENVIRONMENT.tests |= {
    "additive": lambda model: isinstance(model, AdditiveModel),
    "boosted": lambda model: isinstance(model, BoostedEnsemble),
    "scorecard": lambda model: isinstance(model, Scorecard),
}
