"""Formats the numbers that summaries and reports show."""

import math

from gramgp.metrics.class_metrics import ClassMetrics


def format_accuracy(accuracy: float, min_decimals: int = 0) -> str:
    """Return `accuracy` as a percentage, with two significant digits of an error rate below 1%."""
    decimals = -math.floor(math.log10(1 - accuracy)) - 1 if 0.99 < accuracy < 1 - 1e-12 else 0
    return f"{accuracy:.{max(decimals, min_decimals)}%}"


def format_class_scores(metrics: ClassMetrics, loss: str, is_constant: bool = False) -> str:
    """Return the accuracy and any AUC of the model, or else of the constant, if `loss` is `log_loss`."""
    accuracy = metrics.constant_accuracy if is_constant else metrics.accuracy
    if loss != "log_loss" or accuracy is None:
        return ""
    auc = "" if is_constant or metrics.auc is None else f", AUC {metrics.auc:.4f}"
    return f"{format_accuracy(accuracy, 1)} correct{auc}"


def format_number(value: float | None) -> str:
    """Return `value` as a grouped integer from 1,000 to 1e9, else to 4 significant digits; None is a dash."""
    if value is None:
        return "–"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"
