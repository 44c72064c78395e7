"""Decides which parts of an additive model need a guard against missing values."""

from collections.abc import Container

from gramgp.dsl.analysis.missing_values import TOTAL_TESTS
from gramgp.dsl.ast.expressions import Expression, Input, Literal, OperatorCall


def guard_test(test: Expression) -> Expression:
    """Return a test that equals `test`, but is false where that is missing."""
    return test if _is_total(test) else OperatorCall("equal", (test, Literal(True)))


def _is_total(test: Expression) -> bool:
    """Return whether the form of `test` shows that it is true or false on every row."""
    match test:
        case OperatorCall("and" | "or" | "not", operands):
            return all(map(_is_total, operands))
    return isinstance(test, OperatorCall) and test.operator in TOTAL_TESTS


def is_never_missing(term: Expression, filled_inputs: Container[str]) -> bool:
    """Return whether the form of `term` proves it finite, given that it is finite on the training rows.

    Each input is clipped to its training range, and those named in `filled_inputs` have a default.
    """
    match term:
        case OperatorCall("abs", (operand,)) | OperatorCall("power", (operand, Literal(2))):
            return is_never_missing(operand, filled_inputs)
    return _is_monotonic(term, filled_inputs)


def _is_monotonic(term: Expression, filled_inputs: Container[str]) -> bool:
    """Return whether `term` is a monotonic function of one value that is never missing."""
    match term:
        case Input(name):
            return name in filled_inputs
        case OperatorCall("fill", (Input(), Literal())):
            return True
        case OperatorCall("if", (test, Literal(), Literal())):
            return _is_total(test)
        case OperatorCall("add" | "subtract", (operand, Literal())) | OperatorCall("log", (operand,)):
            return _is_monotonic(operand, filled_inputs)
    return False
