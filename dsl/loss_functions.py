"""The losses that a `fn` defines: the built-in ones, and the lookup of one by the setting `loss`."""

from functools import cache

from attrs import frozen

from gramgp.dsl.analysis.reachability import is_native, restrict_to_expressions
from gramgp.dsl.ast.expressions import Call, Expression, Literal
from gramgp.dsl.ast.problem import Function, Problem, Source
from gramgp.dsl.config.settings import BUILTIN_FUNCTION_LOSSES, KERNEL_LOSSES
from gramgp.dsl.prelude import read_functions
from gramgp.dsl.types import Type
from gramgp.support.errors import GramgpError
from gramgp.support.messages import suggest_name

TARGET_PARAMETER, PREDICTION_PARAMETER = "y", "p"
PARAMETER_SETTINGS = {"huber": "huber_delta", "quantile": "quantile"}  # by built-in loss
_ZERO = Literal(0.0)
SLOPE_SUFFIX = "_slope"  # names a built-in loss's derivative, which is shorter than the automatic one
_BUILTIN_SOURCE = """
fn poisson(y: real, p: real) -> real = if(p == y, 0.0, 2 * (p - y - y * log(p / if(y == 0, 1.0, y))))
fn poisson_slope(y: real, p: real) -> real = 2 * (p - y) / p

fn quantile(y: real, p: real, level: real) -> real = (p - y) * quantile_slope(y, p, level)
fn quantile_slope(y: real, p: real, level: real) -> real = if(y < p, 1 - level, -level)

fn huber(y: real, p: real, d: real) -> real = huber_slope(y, p, d) * (p - y - 0.5 * huber_slope(y, p, d))
fn huber_slope(y: real, p: real, d: real) -> real = max(min(p - y, d), -d)
"""


@frozen
class LossDefinition:
    """A loss whose value on a row is the `fn` called `name`, of the target and the prediction.

    `functions` holds that `fn` and those that it calls. A built-in one may take `parameter` as a third
    argument, which is None until its setting has been read.
    """

    name: str
    functions: tuple[Function, ...]
    is_builtin: bool = False
    parameter: float | None = None

    @property
    def parameter_setting(self) -> str | None:
        """The name of the setting that gives `parameter`, or None if the loss has none."""
        return PARAMETER_SETTINGS.get(self.name) if self.is_builtin else None

    def build_call(self, target: Expression = _ZERO, prediction: Expression = _ZERO) -> Call:
        """Return a call of the `fn`. The default arguments suffice to find the definitions that it needs."""
        arguments = target, prediction
        return Call(self.name, arguments if self.parameter is None else (*arguments, Literal(self.parameter)))


@cache
def _load_builtin_functions() -> tuple[Function, ...]:
    return tuple(read_functions(Source(_BUILTIN_SOURCE)).values())


def has_loss_signature(function: Function) -> bool:
    """Return whether `function` maps two `real` values to a `real`."""
    return [*(item.type for item in function.parameters), function.return_type] == [Type.REAL] * 3


def find_loss_definition(name: str, problem: Problem) -> LossDefinition | None:
    """Return the definition of the loss `name`, or None if it is `auto` or one of `KERNEL_LOSSES`.

    A `fn` of `problem` with the signature of a loss shadows `poisson`, `huber` and `quantile`.
    Raises GramgpError if there is no such loss, or if the `fn` cannot be one.
    """
    if name in ("auto", *KERNEL_LOSSES):
        return None
    function = next((function for function in problem.functions if function.name == name), None)
    if function and has_loss_signature(function):
        restricted = restrict_to_expressions(problem, [LossDefinition(name, ()).build_call()])
        if not is_native(restricted):
            raise GramgpError(f"the loss `{name}` is compiled, so it cannot call Python or build text")
        return LossDefinition(name, restricted.functions)
    if name.lower() in BUILTIN_FUNCTION_LOSSES:
        return LossDefinition(name.lower(), _load_builtin_functions(), is_builtin=True)
    if function:
        parameters = ", ".join(f"{item.name}: {item.type}" for item in function.parameters)
        raise GramgpError(
            f"a loss must be `fn {name}(y: real, p: real) -> real`, of the target and the prediction, "
            f"not `fn {name}({parameters}) -> {function.return_type}`"
        )
    builtin_names = ("auto", *KERNEL_LOSSES, *BUILTIN_FUNCTION_LOSSES)
    suggestion = suggest_name(name, [*builtin_names, *(function.name for function in problem.functions)])
    options = f"use one of {', '.join(builtin_names)}, or define `fn NAME(y: real, p: real) -> real`"
    raise GramgpError(
        f"there is no loss or `fn` named `{name}`; "
        + (f"did you mean `{suggestion}`?" if suggestion else options)
    )
