"""The problem that `fit` generates for a table: a grammar of formulas, rules, scorecards or ensembles."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from attrs import evolve

from gramgp.binding.columns import read_row_weights
from gramgp.dsl.ast.expressions import format_label
from gramgp.dsl.ast.unit import FREE_UNIT, UNITLESS, Unit
from gramgp.dsl.syntax.unit_parser import parse_unit
from gramgp.dsl.types import Type
from gramgp.loading import parse
from gramgp.runtime.data.dataset import Dataset
from gramgp.support.errors import GramgpError
from gramgp.support.messages import format_count, format_name_list, format_suggestion
from gramgp.tables import Table, TableProfile, is_class_target, read_table
from gramgp.tables.column_profiling import get_exclusion_reason
from gramgp.tables.value_parsing import normalize_text
from gramgp.training.bound_problem import Binder, Binding, BoundProblem, bind_data
from gramgp.training.default_grammars import (
    build_formula_grammar,
    build_rule_grammar,
    build_scorecard_grammar,
    has_data_statistics,
)
from gramgp.training.ensemble_grammar import build_ensemble_grammar
from gramgp.training.initial_programs import InitialPrograms
from gramgp.training.operator_selection import OperatorList, OperatorSelection, select_operators
from gramgp.training.prior_knowledge import NO_KNOWLEDGE, PriorKnowledge, read_column_name

# The task that each model needs, if any.
MODEL_TASKS = {
    "formula": "regression",
    "rules": "classification",
    "scorecard": "classification",
    "ensemble": None,
}
# For each symbol that is usually meant as something else: what it is to Pint, and what to write instead.
_MISLEADING_UNITS = {
    "C": "coulombs; for degrees Celsius, write `degC`",
    "F": "farads; for degrees Fahrenheit, write `degF`",
    "pH": "picohenries; give an acidity no unit",
}


def bind_default_problem(
    data: Any,
    target: str,
    ignore: Sequence[str] = (),
    weight: str | None = None,
    task: str | None = None,
    test: Any = None,
    start: InitialPrograms = (),
    operators: OperatorList = None,
    exclude_operators: OperatorList = None,
    model: str | None = None,
    knowledge: PriorKnowledge = NO_KNOWLEDGE,
) -> BoundProblem:
    """Generate a problem that predicts the column `target` of `data`, and bind it to the tables.

    The parameters are those of `fit`. Raises GramgpError if one is invalid, or no column can be an input.
    """
    if task not in (None, "regression", "classification"):
        raise GramgpError(f"the task must be `regression` or `classification`, not `{task}`")
    if model is not None and model not in tuple(MODEL_TASKS):
        raise GramgpError(f"the model must be {format_name_list(MODEL_TASKS, 'or')}, not `{model}`")
    for name in (target, *ignore, "" if weight is None else weight):
        read_column_name(name)
    selection = select_operators(operators, exclude_operators)
    table, target, weight = read_table(data), normalize_text(target), weight and normalize_text(weight)
    if weight == target:
        raise GramgpError(f"`{target}` is the target, so it cannot be the weight too")
    if (sigma := knowledge.sigma_column) is not None and sigma in (target, weight):
        raise GramgpError(
            f"`{sigma}` is the {'target' if sigma == target else 'weight'}, so it cannot be `sigma` too"
        )
    if sigma is not None and sigma not in table:
        hint = format_suggestion(sigma, table.column_names) or "give a column, or a percentage such as 2%"
        raise GramgpError(f"{table.name} has no column `{sigma}` for `sigma`; {hint}")
    if table.row_count < 2:
        raise GramgpError(f"a fit needs at least two rows, and {table.name} has {table.row_count}")
    non_inputs = (target, *ignore, *filter(None, [weight, sigma]))
    profile = table.survey(non_inputs)
    notes = list(profile.notes)
    notes += (f"`{name}` is missing in {format_count(rows, 'row')}" for name, rows in profile.gaps.items())
    if task is None:
        task, task_notes = _infer_task(table, target)
        needs_number = model == "formula" or (
            knowledge.sigma is not None and MODEL_TASKS.get(model or "") is None
        )
        is_overridden = needs_number and task == "classification" and not table.column(target).labels
        task, notes = ("regression", notes) if is_overridden else (task, notes + task_notes)
    if knowledge.sigma is not None and task == "classification":
        raise GramgpError(f"`sigma` needs a numeric target, and the task for `{target}` is classification")
    if model and MODEL_TASKS[model] not in (None, task):
        fix = "use --task classification if its values are classes, or" if task == "regression" else "use"
        raise GramgpError(
            f"the model `{model}` is for {MODEL_TASKS[model]}, and the task for `{target}` is {task}; "
            f"{fix} --model ensemble"
        )
    options = [("--task", task), ("--model", model)]
    model = model or ("formula" if task == "regression" else "rules")
    if model in ("rules", "scorecard") and (operators is not None or selection.excluded):
        raise GramgpError(
            f"operators can be chosen only for a formula, and the task for `{target}` is classification"
        )
    if knowledge.units and model != "formula":
        raise GramgpError(f"units apply only to a formula, and the model is `{model}`")
    if knowledge.requirements and model != "formula":
        hint = "; use --task regression if the target is a number" * (task == "classification")
        raise GramgpError(
            f"`increasing` and `decreasing` apply only to a formula, and the model is `{model}`{hint}"
        )
    units = _parse_units(knowledge.units, table)
    if sigma in units:
        _check_sigma_unit(sigma, units[sigma], units.get(target, UNITLESS))
    meanings = ((name, _MISLEADING_UNITS.get(unit.text)) for name, unit in units.items())
    notes += (f"`{name}` is in {meaning}" for name, meaning in meanings if meaning)
    generate = partial(
        _generate_problem,
        target=target,
        weight=weight,
        task=task,
        model=model,
        operators=selection,
        knowledge=knowledge,
        units=units,
        notes=notes,
    )
    binder = Binder(lambda rows: generate(rows, rows.survey(non_inputs)), tuple(ignore))
    options = [
        ("--target", target),
        *(("--ignore", name) for name in dict.fromkeys(ignore)),
        ("--weight", weight),
        *options,
        ("--operators", "" if operators is None else " ".join(sorted(selection.allowed))),
        ("--exclude-operators", " ".join(sorted(selection.excluded))),
        *knowledge.list_options(),
    ]
    bound = bind_data(generate(table, profile), table, test, start, binder=binder)
    return evolve(bound, fit_arguments=tuple([*(option, value) for option, value in options if value]))


def _generate_problem(
    table: Table,
    profile: TableProfile,
    target: str,
    weight: str | None,
    task: str,
    model: str,
    operators: OperatorSelection,
    knowledge: PriorKnowledge,
    units: Mapping[str, Unit],
    notes: list[str],
) -> Binding:
    """Return the default grammar of `model` for the rows of `table` and the usable columns in `profile`."""
    notes = [*(f"left out `{name}`: {reason}" for name, reason in profile.left_out.items()), *notes]
    knowledge.check_monotone_columns(table, profile)
    if not profile.types:
        raise GramgpError("; ".join([f"{table.name} has no column to predict `{target}` from", *notes]))
    columns = {name: table.column(name, column_type) for name, column_type in profile.types.items()}
    if model in ("rules", "scorecard"):
        text = (build_rule_grammar if model == "rules" else build_scorecard_grammar)(columns, target, weight)
        text += knowledge.format_statements()
        return Binding(parse(text), notes, text)
    weights = read_row_weights(table, weight) if weight else None
    if weights is not None and not weights.all():  # each run regenerates it without the zero-weight rows
        weights = None
    dataset = Dataset(
        columns, table.column(target, Type.REAL if task == "regression" else Type.CATEGORY), weights
    )
    if model == "formula":
        text = build_formula_grammar(dataset, target, weight, operators, units)
    else:
        text = build_ensemble_grammar(dataset, target, weight, operators)
    numbers = [target, *(name for name, column in columns.items() if not column.labels)]
    if units and (unitless := [name for name in numbers if name not in units]):
        notes.append(f"without a unit, and so dimensionless: {format_name_list(unitless)}")
    text += knowledge.format_statements()
    return Binding(parse(text), notes, text, has_data_statistics(columns))


def _parse_units(texts: Mapping[str, str], table: Table) -> dict[str, Unit]:
    """Return the unit of each column in `texts`. Raises GramgpError unless it is a unit of numbers."""
    units = {}
    for name, text in texts.items():
        if table.column(name).labels:
            raise GramgpError(f"the column `{name}` does not hold numbers, so it takes no unit")
        try:
            units[name] = parse_unit(text.strip().removeprefix("[").removesuffix("]"))
        except GramgpError as error:
            raise GramgpError(f"the unit of `{name}`: {error}") from None
        if units[name] is FREE_UNIT:
            raise GramgpError(f"the unit of `{name}` must be known, not `?`")
    return units


def _check_sigma_unit(column: str, unit: Unit, target_unit: Unit) -> None:
    """Raise GramgpError unless `unit`, that of the `sigma` column, measures differences of the target."""
    if (unit.dimension, unit.scale) != (target_unit.dimension, target_unit.scale):
        raise GramgpError(
            f"`{column}` is `sigma`, which is read in the target's unit and not in `{unit.text}`; "
            "convert the column to the target's unit"
        )


def _infer_task(table: Table, target: str) -> tuple[str, list[str]]:
    """Return "regression" or "classification" for the column `target`, and a note that lists any classes.

    Raises GramgpError if the column is empty, or holds text that is not class labels.
    """
    column = table.column(target)
    reason = get_exclusion_reason(target, column, is_unnamed=False)
    if reason == "empty":
        raise GramgpError(f"the target `{target}` has no value in any row")
    if column.type is Type.CATEGORY and reason not in (None, "constant"):
        raise GramgpError(f"the target `{target}` is neither numbers nor classes: it looks like {reason}")
    if not is_class_target(column) or (reason == "constant" and not column.labels):
        return "regression", []
    labels = list(map(format_label, table.column(target, Type.CATEGORY).labels))
    listing = ", ".join(labels[:10]) + ", ..." * (len(labels) > 10)
    hint = "" if column.labels else "; --task regression fits a formula"
    return "classification", [
        f"the target `{target}` has {format_count(len(labels), 'class')}: {listing}{hint}"
    ]
