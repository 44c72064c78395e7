"""Descriptions of the language's built-in functions, types, settings, objectives and keywords."""

from collections.abc import Mapping
from functools import cache

from attrs import fields

from gramgp.dsl.config.settings import Settings
from gramgp.dsl.name_resolution import BUILTIN_FUNCTIONS, RANDOM_TERMINAL_USAGE
from gramgp.dsl.operators import OPERATORS
from gramgp.dsl.prelude import load_prelude
from gramgp.dsl.printing.problem_printer import print_function
from gramgp.dsl.syntax.ast_builder import BUILTIN_TYPES
from gramgp.lsp.token_classification import Role

_PI_DESCRIPTION = "`pi` is the `real` constant π, unless a column or a declaration has that name."
_KEYWORD_DESCRIPTIONS = {
    "param": "`param k [unit] in low..high per column` is a fitted constant, with one value in a program.",
    "per": "`per column` gives a `param` a value for each level of that column.",
    "sigma": "`sigma column` or `sigma 2%` gives the target's standard deviation, which weights the rows.",
    "require": "`require` states a property that every program must have over the ranges of the inputs.",
    "derived": "`derived E -> ...` gives weight to alternatives that the other rules already derive.",
    "increasing": "`require increasing in x`: the output never falls as `x` rises.",
    "decreasing": "`require decreasing in x`: the output never rises as `x` rises.",
    "output": "`require output in low..high`: the output is within these bounds, in the target's unit.",
    "uses": "`require uses x`: the program depends on the input `x`.",
}


@cache
def get_builtin_docs() -> Mapping[Role, Mapping[str, str]]:
    """Return the one-line Markdown description of each built-in name, by role and then by name."""
    functions = {name: _format_signatures(name) for name in sorted(BUILTIN_FUNCTIONS)}
    functions |= {name: f"`{print_function(function)}`" for name, function in load_prelude().items()}
    for name, usage in RANDOM_TERMINAL_USAGE.items():
        functions[name] = f"`{name}` is a random terminal. It takes {usage}."
    return {
        Role.FUNCTION: functions,
        **{role: {"pi": _PI_DESCRIPTION} for role in (Role.VARIABLE, Role.PARAMETER)},
        Role.TYPE: {name: f"`{name}` is a built-in type." for name in BUILTIN_TYPES},
        Role.SETTING: {
            field.name: "`{}`: {meaning}. It is {domain.description}.".format(field.name, **field.metadata)
            for field in fields(Settings)
        },
        Role.KEYWORD: _KEYWORD_DESCRIPTIONS,
        Role.OBJECTIVE: {
            "size": "The number of a program's operators and leaves.",
            "loss": "The loss of the program's predictions of the target.",
            "key": 'The direction of one key of the mapping that a fitness returns: `key "name"`.',
            "python": 'The value that a function returns for the program: `python "module.name"`.',
            "command": 'The output of a command that reads the program: `command "program arguments"`.',
        },
    }


def _format_signatures(name: str) -> str:
    """Return the overloads of the built-in function `name` as Markdown."""
    overloads = OPERATORS[name].signatures
    return " or ".join(f"`{name}({', '.join(form.parameters)}) -> {form.return_type}`" for form in overloads)
