"""The grammar of a system, and the ordinary problem that it gives for the derivative of each state."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from attrs import evolve, frozen

from gramgp.dsl.analysis.reachability import collect_leaves, find_used_inputs, is_native
from gramgp.dsl.ast.expressions import Label
from gramgp.dsl.ast.problem import Problem, Source, Target, Variable
from gramgp.dsl.ast.unit import Unit
from gramgp.dsl.config.settings import Settings, format_setting_value, merge_settings
from gramgp.dsl.derivation.expression_parser import find_derivation
from gramgp.dsl.diagnostics import ProblemError
from gramgp.dsl.frontend import read_problem, read_source
from gramgp.dsl.printing.expression_printer import print_name
from gramgp.dsl.printing.problem_printer import print_list_statements, print_problem
from gramgp.dsl.syntax.unit_parser import parse_unit
from gramgp.dsl.types import Type
from gramgp.loading import PathArgument, locate_problem
from gramgp.support.errors import GramgpError
from gramgp.training.default_grammars import choose_rule_names, join_alternatives

_DEFAULT_RULES = """
# The first rule derives the derivative of every state. To give the state `x` its own, add a rule `dx`.
# const() is fitted to the data, and <2> makes a choice twice as likely. Add what you know.
{Rate} -> {Sum} | const()
{Sum} -> <3> {Sum} + const() * {Term} | const() * {Term} | const() | <0.1> {Term}
    | {Sum} * {Term} | <0.5> {Sum} / {Term}
{Term} -> <10> {State} | <4> {Term} * {Term} | <2> {Term} / {Term} | {Sum}
    | <2> {Term} + const() | <2> {Term} + const() * {Term} | <0.5> {Term} + {Term} | <0.5> {Term} - {Term}
    | <2> {Term} ** 2 | <0.5> {State} ** 3 | <0.1> {State} ** 4 | <0.1> {State} ** 5
    | <0.3> {Linear} ** const() | sin({Linear}) | cos({Linear}) | exp({Linear}) | <0.3> tanh({Linear})
    | <0.5> log({Linear}) | <0.3> sqrt({Linear}) | <0.2> abs({Linear})
{Linear} -> <4> {State} | <2> const() * {State} | {Linear} + const() * {State} | {Linear} + const()
    | <0.5> {State} - {State}
{State} -> {states}

# The search never generates these. They let a result be simplified, as to `-x` from `-1.0 * x`.
{Sum} -> <0> -{Term}
{Linear} -> <0> -{State} | <0> const() + {Linear} | <0> const() - {Linear} | <0> {Linear} - const()
    | <0> {Linear} + {State} | <0> {Linear} - {State}
"""
# The settings that change the rows, the loss or the kind of model, with the values that do not.
_FIXED_SETTINGS = {
    "loss": ("auto", "mse"),
    "experts": (1,),
    "pool": ("best",),
    "track_vote": (False,),
    "holdout": (0,),
    "train_cases": (None,),
    "cases": (None,),
    "label_noise": (0,),
    "trained_on": (None,),
    "stop_at": (None,),
    "recommend": ("description",),
}


@frozen
class SystemGrammar:
    """A grammar without a target, whose inputs are the states, the time and the `forcing` columns."""

    problem: Problem
    source: Source
    time: str
    states: tuple[str, ...]
    forcing: tuple[str, ...]  # the inputs that programs can read, apart from the states

    @property
    def units(self) -> dict[str, Unit]:
        return {variable.name: variable.unit for variable in self.problem.inputs if variable.unit}

    def build_problem(self, state: str) -> Problem:
        """Return the problem whose target is the derivative of `state`, and whose rows have weights.

        Raises GramgpError if the grammar has no rule for it, or cannot give it the derivative's unit.
        """
        problem, target = self.problem, self._build_target(state)
        start = next((rule for rule in problem.rules if rule.name == f"d{state}"), problem.rules[0])
        if start.name != f"d{state}" and start.name in {f"d{name}" for name in self.states}:
            raise GramgpError(
                f"the first rule, `{start.name}`, is for another state, so `{state}` needs a rule `d{state}`"
            )
        groups = problem.inputs, problem.rules, problem.lets, problem.constants
        reserved = [item.name for group in groups for item in group]
        problem = evolve(
            problem,
            rules=(start, *(rule for rule in problem.rules if rule is not start)),
            target=target,
            weight=choose_rule_names(["weight"], [*reserved])["weight"],
        )
        problem = evolve(
            problem, starts=tuple(item for item in problem.starts if find_derivation(item, problem))
        )
        return read_problem(Source(print_problem(problem), f"{self.source.name} for {target.name}"), Path())

    def _build_target(self, state: str) -> Target:
        name, units = f"d{state}/d{self.time}", self.units
        if any(variable.name == name for variable in self.problem.inputs):
            raise GramgpError(f"`{name}` is the name of a derivative, so it cannot be an input")
        if not units:
            return Target(name, Type.REAL)
        if self.time not in units:
            raise GramgpError(
                f"a derivative's unit needs that of the time: add `input {print_name(self.time)}: real [s]`"
            )
        numerator, denominator = (
            units[column].text if column in units else "1" for column in (state, self.time)
        )
        text = f"{numerator}/{denominator if denominator.isidentifier() else f'({denominator})'}"
        return Target(name, Type.REAL, unit=parse_unit(text))


def read_system_grammar(
    grammar: Problem | PathArgument | None, time: str, states: Sequence[str]
) -> SystemGrammar:
    """Return `grammar`, or the default one for `states`. Raises GramgpError if it suits no system."""
    if grammar is None:
        source, directory = Source(_format_default_grammar(time, states), "the default grammar"), Path()
    elif isinstance(grammar, Problem):
        source, directory = Source(print_problem(grammar), "the grammar"), Path()
    else:
        source, directory = read_source(path := locate_problem(grammar)), path.parent
    problem = _read_without_target(source, directory)
    _check_statements(problem)
    used = find_used_inputs(problem)
    forcing = tuple(name for name in used if name not in states)
    declared = {} if problem.is_unbound else {variable.name: variable for variable in problem.inputs}
    inputs = tuple(
        declared.get(name, Variable(name, Type.REAL))
        for name in dict.fromkeys([*states, *forcing, *{time} & declared.keys()])
    )
    if variable := next((variable for variable in inputs if variable.type is not Type.REAL), None):
        raise GramgpError(
            f"the input `{variable.name}` of a differential equation must be `real`, not `{variable.type}`"
        )
    problem = evolve(problem, inputs=inputs, is_unbound=False, data=None, ignored=())
    return SystemGrammar(problem, source, time, tuple(states), forcing)


def check_settings(grammar: SystemGrammar, overrides: Mapping[str, object]) -> None:
    """Raise GramgpError if the grammar or the validated `overrides` have a setting that a system ignores."""
    explicit = merge_settings(grammar.problem.settings, overrides)
    for name, values in _FIXED_SETTINGS.items():
        if explicit.get(name, values[0]) not in values:
            raise GramgpError(
                f"`{name} = {format_setting_value(explicit[name])}` does not apply to differential "
                "equations, which are one formula for each state, fitted by least squares to all rows"
            )
    if Settings(**explicit).preset != "default":
        raise GramgpError(f"`preset = {explicit['preset']}` does not apply to differential equations")


def _format_default_grammar(time: str, states: Sequence[str]) -> str:
    names = choose_rule_names(("Rate", "Sum", "Term", "Linear", "State"), [time, *states])
    declarations = print_list_statements("input ", map(print_name, states), ": real")
    rules = _DEFAULT_RULES.format(**names, states=join_alternatives(list(map(print_name, states))))
    return "\n".join([*declarations, rules])


def _read_without_target(source: Source, directory: Path) -> Problem:
    """Return the problem in `source`. If that declares no input, its undefined names are columns."""
    try:
        return read_problem(source, directory)
    except ProblemError as error:
        try:
            problem = read_problem(
                evolve(source, text=f"{source.text}\ntarget `the derivative`: real\n"), directory
            )
        except ProblemError as second_error:
            raise min(error, second_error, key=lambda item: len(item.diagnostics)) from None
        return evolve(problem, target=None)


def _check_statements(problem: Problem) -> None:
    """Raise GramgpError for a part of the language that has no meaning for a system."""
    grouped = next((constant for constant in problem.constants if constant.group), None)
    conflicts = {
        "have a `target`: each state's derivative is the target in turn": problem.target,
        "have a `weight` or a `sigma`: the noise of each state is estimated": problem.weight
        or problem.sigma is not None,
        "have `minimize` or `maximize`: the simulation's error is the objective": problem.objectives,
        "use Python, text or `label()`: it is simulated in compiled code": not is_native(problem)
        or Label() in collect_leaves(problem),
        "have a `param` with `per`: use a column that differs among the runs instead": grouped,
    }
    for reason, is_present in conflicts.items():
        if is_present:
            raise GramgpError(f"the grammar of a differential equation cannot {reason}")
