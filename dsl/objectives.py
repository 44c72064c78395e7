"""Parses, validates and merges the objectives of `minimize` and `maximize` statements and options."""

import re
from collections.abc import Mapping, Sequence

from attrs import evolve

from gramgp.dsl.ast.problem import Objective, Problem
from gramgp.dsl.types import Type
from gramgp.support.errors import GramgpError
from gramgp.support.messages import format_name_list
from gramgp.support.paths import split_command

LOSS_OBJECTIVE = Objective(False, "loss")

type MappingKeys = Mapping[str, tuple[str, ...]]  # the keys of each returned mapping, by `Objective.source`


def make_objective(kind: str, reference: str | None, maximize: bool) -> Objective:
    """Return a validated objective. Raises GramgpError if `kind` or `reference` is invalid."""
    match kind, reference:
        case "size", None:
            return Objective(maximize, "size")
        case "loss", None if maximize:
            raise GramgpError("`loss` can only be minimized")
        case "loss", None:
            return LOSS_OBJECTIVE
        case "python", str(name):
            return Objective(maximize, "python", validate_python_reference(name))
        case "command", str(command):
            return Objective(maximize, "command", _validate_command(command))
        case "key", str(key):
            return Objective(maximize, "key", validate_key(key))
    raise GramgpError(
        'an objective is `size`, `loss`, `python "module.name"`, `command "program arguments"` '
        'or `key "name"`'
    )


def read_objective(spec: str, maximize: bool) -> Objective:
    """Parse the value of `--minimize` or `--maximize`. Raises GramgpError if it is invalid.

    `spec` is in statement syntax, or is `module.name`, `python:module.name`, `command:program arguments`
    or `key:name`.
    """
    spec = spec.strip()
    if not (match := re.fullmatch(r"(python|command|key)(?::\s*|\s+|(?=[\"']))(.*)", spec, re.DOTALL)):
        kind, reference = ("python", spec) if "." in spec else (spec, None)
        return make_objective(kind, reference, maximize)
    kind, text = match.groups()
    # After a colon, quotes belong to the command, as in command:"my program".
    is_quoted = re.fullmatch(r""""((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'""", text)
    if is_quoted and not spec.startswith("command:"):
        text = re.sub(r"\\([\\\"'])", r"\1", text[1:-1])
    return make_objective(kind, text, maximize)


def get_objectives(problem: Problem) -> tuple[Objective, ...]:
    """Return the objectives of `problem`, preceded by the target's loss if that is implicit.

    The loss is implicit if there is a target, and neither `loss` nor a custom objective is listed. The
    statements that set a key's direction are omitted.
    """
    objectives = tuple(item for item in problem.objectives if item.kind != "key")
    has_primary = any(item.is_custom or item == LOSS_OBJECTIVE for item in objectives)
    return (LOSS_OBJECTIVE, *objectives) if problem.target and not has_primary else objectives


def get_key_directions(problem: Problem) -> dict[str, bool]:
    """Return whether each key that `problem` names is maximized. The first statement about a key holds."""
    statements = (item for item in reversed(problem.objectives) if item.kind == "key")
    return {item.name: item.maximize for item in statements}


def expand_objectives(
    objectives: Sequence[Objective], keys: MappingKeys, directions: Mapping[str, bool]
) -> tuple[Objective, ...]:
    """Return `objectives` with each one that has `keys` replaced by an objective for each of them.

    A key that is not in `directions` has the direction of the objective that it replaces.
    """
    expanded: list[Objective] = []
    for objective in objectives:
        names = keys.get(objective.source, ()) if objective.is_custom else ()
        by_key = [
            evolve(objective, maximize=directions.get(key, objective.maximize), key=key) for key in names
        ]
        expanded += by_key or [objective]
    return tuple(expanded)


def collect_mapping_keys(objectives: Sequence[Objective]) -> dict[str, tuple[str, ...]]:
    """Return the `keys` from which `expand_objectives` derives `objectives`."""
    keys: dict[str, tuple[str, ...]] = {}
    for objective in objectives:
        if objective.key:
            keys[objective.source] = (*keys.get(objective.source, ()), objective.key)
    return keys


def validate_expanded_objectives(objectives: Sequence[Objective], directions: Mapping[str, bool]) -> None:
    """Raise GramgpError if a key has the name of another objective, or `directions` has an unknown key."""
    names, keys = [item.name for item in objectives], [item.key for item in objectives if item.key]
    if duplicate := next((key for key in keys if names.count(key) > 1), None):
        raise GramgpError(
            f"two objectives are named `{duplicate}`; rename the key, or give its function only once"
        )
    if unknown := next((key for key in directions if key not in keys), None):
        returned = f"only {format_name_list(keys)}" if keys else "no mapping"
        raise GramgpError(f"the key `{unknown}` has a direction, but the fitness returns {returned}")


def validate_key(key: object) -> str:
    """Return the mapping key `key` as a plain string. Raises GramgpError unless it can name an objective."""
    if not (isinstance(key, str) and key.strip() and key.isprintable()):
        raise GramgpError(f"the key {key!r} cannot name an objective: it must be a nonempty printable string")
    return "".join(key)


def has_custom_objectives(objectives: Sequence[Objective]) -> bool:
    """Return whether `objectives` differ from a supervised run's: the loss, then optionally minimum size."""
    return tuple(objectives) not in ((LOSS_OBJECTIVE,), (LOSS_OBJECTIVE, Objective(False, "size")))


def merge_objectives(problem: Problem, added: Sequence[Objective]) -> Problem:
    """Return `problem` with the `added` objectives before its existing ones, except that `size` goes last.

    An added custom objective replaces any existing custom ones, with the directions of their keys. Raises
    GramgpError if an objective is invalid here.
    """
    for objective in added:
        if message := find_objective_error(objective, problem):
            raise GramgpError(message)
    retained = list(problem.objectives)
    if any(item.is_custom for item in added) and any(item.is_custom for item in retained):
        retained = [item for item in retained if item.kind in ("size", "loss")]
    first = [objective for objective in added if objective.kind != "size"]
    return evolve(problem, objectives=tuple(dict.fromkeys([*first, *retained, *added])))


def find_objective_error(objective: Objective, problem: Problem) -> str | None:
    """Return a message that says why `problem` cannot have `objective`, or None if it can."""
    start = problem.rules[0]
    if objective.kind == "loss" and not problem.target:
        return "`loss` needs a `target`"
    if objective.kind == "command" and not start.type.is_assignable_to(Type.TEXT):
        return f"a command reads text, but the start rule `{start.name}` is `{start.type}`"
    return None


def validate_python_reference(reference: str) -> str:
    """Return `reference` unchanged. Raises GramgpError unless it has the form `module.name`."""
    *modules, name = reference.split(".")
    if not (modules and name.isidentifier() and all(re.fullmatch(r"\w[\w-]*", module) for module in modules)):
        raise GramgpError(f"`{reference}` is not a module and a name in it, such as `score.fitness`")
    return reference


def _validate_command(command: str) -> str:
    """Return `command` unchanged. Raises GramgpError unless it splits into a program and its arguments."""
    try:
        arguments = split_command(command)
    except ValueError as error:
        raise GramgpError(f"this command cannot be split into arguments: {str(error).lower()}") from None
    if not arguments or "\0" in command:
        raise GramgpError("this command names no program")
    return command
