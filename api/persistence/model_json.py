"""Writes, reads and validates `model.json`, which spec/model.md defines."""

import json
import math
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, TypedDict, get_origin

from attrs import evolve, field, frozen
lazy import cattrs

from gramgp.dsl.analysis.params import list_param_values, replace_param_values
from gramgp.dsl.analysis.reachability import get_code_references, restrict_to_expressions
from gramgp.dsl.ast.expressions import Literal, UserLabel, format_label, get_slots
from gramgp.dsl.ast.problem import Problem, Production, Rule, Source, Target, Variable
from gramgp.dsl.config.settings import read_setting
from gramgp.dsl.frontend import read_expression, read_problem
from gramgp.dsl.loss_functions import find_loss_definition
from gramgp.dsl.printing.expression_printer import print_expression
from gramgp.dsl.printing.problem_printer import print_definitions
from gramgp.dsl.types import Type
from gramgp.metrics.constants import get_uncertainty
from gramgp.persistence.boosting_record import BoostingRecord, build_boosting_record, parse_boosting_record
from gramgp.persistence.format_version import reject_newer_version
from gramgp.persistence.output_directory import ODE_FILE
from gramgp.persistence.param_record import (
    ParamRecord,
    build_param_record,
    parse_declaration,
    parse_param_record,
)
from gramgp.persistence.scorecard_record import (
    ScorecardRecord,
    build_scorecard_record,
    parse_scorecard_record,
)
from gramgp.persistence.uncertainty_record import check_uncertainty
from gramgp.persistence.unit_record import UnitRecord, build_unit_record, parse_unit_record
from gramgp.runtime.boosting.boosted_ensemble import BoostedEnsemble
from gramgp.runtime.boosting.scorecard import Scorecard
from gramgp.runtime.ensemble.ensemble import Ensemble
from gramgp.runtime.ensemble.predictor import InputRange, Predictor, VotingParameters
from gramgp.runtime.ensemble.voting import COMBINERS, MAJORITY
from gramgp.runtime.fitness.function_losses.loss import FunctionLoss
from gramgp.runtime.model.leaf_probabilities import LeafStatistics, count_branches
from gramgp.runtime.model.program import Program
from gramgp.runtime.uncertainty.records import Uncertainty
from gramgp.support.errors import GramgpError
from gramgp.support.paths import format_relative_path
from gramgp.support.version import __version__

FORMAT, VERSION = "gramgp model", 3
_JSON_TYPES: dict[Any, Any] = {str: str, bool: bool, int: int, float: int | float, UserLabel: UserLabel}


@frozen
class _InputRecord:
    """An element of `inputs`."""

    name: str
    type: str
    unit: UnitRecord | None = field(default=None, kw_only=True)


@frozen
class _TargetRecord(_InputRecord):
    """The field `target`."""

    classes: tuple[UserLabel, ...]


@frozen
class _ExpertRecord:
    """An element of `experts`."""

    program: str
    weight: float
    params: tuple[ParamRecord, ...] = ()


@frozen
class _ModelRecord:
    """The schema of the current version, apart from the header `format`, `version` and `written_by`."""

    inputs: tuple[_InputRecord, ...]
    target: _TargetRecord
    weight: str | None
    loss: str
    definitions: tuple[str, ...]
    folder: str | None
    experts: tuple[_ExpertRecord, ...]
    voting: VotingParameters | None
    leaves: tuple[LeafStatistics, ...]
    input_ranges: tuple[InputRange, ...]
    has_probabilities: bool = True
    boosting: BoostingRecord | None = None
    scorecard: ScorecardRecord | None = None
    loss_parameter: float | None = None
    sigma: str | None = None
    sigma_percentage: float | None = None
    uncertainty: Uncertainty | None = None


class _Version1Leaf(TypedDict):
    """The fields of a version 1 leaf that determine its probabilities."""

    output: int
    weights: tuple[float, ...]


class _Version1Model(TypedDict):
    """The fields of version 1 that the migration reads."""

    voting: dict[str, Any] | None
    leaves: tuple[_Version1Leaf, ...]


def format_model_json(ensemble: Predictor, directory: Path) -> str:
    """Return `ensemble` as the text of a `model.json` in `directory`, to which its code path is relative."""
    content = unstructure_model(ensemble, directory)
    return (
        json.dumps(content, indent=None if content["boosting"] else 1, ensure_ascii=False, allow_nan=False)
        + "\n"
    )


def unstructure_model(ensemble: Predictor, directory: Path) -> dict[str, Any]:
    """Return `ensemble` as the JSON object of a file in `directory`."""
    expressions = [item.expression for item in ensemble.distinct_programs]
    definition = ensemble.loss.definition if isinstance(ensemble.loss, FunctionLoss) else None
    if definition and not definition.is_builtin:
        expressions.append(definition.build_call())
    problem = restrict_to_expressions(ensemble.problem, expressions)
    module_directory = problem.module_directory if get_code_references(problem) else None
    assert problem.target is not None
    record = _ModelRecord(
        inputs=tuple(
            _InputRecord(var.name, var.type, unit=build_unit_record(var.unit)) for var in problem.inputs
        ),
        target=_TargetRecord(
            problem.target.name,
            problem.target.type,
            ensemble.labels,
            unit=build_unit_record(problem.target.unit),
        ),
        weight=problem.weight,
        loss=str(ensemble.loss),
        loss_parameter=definition.parameter if definition else None,
        definitions=tuple(print_definitions(problem)),
        folder=format_relative_path(module_directory, directory) if module_directory else None,
        experts=(),
        voting=ensemble.voting,
        leaves=(),
        input_ranges=ensemble.input_ranges,
        sigma=problem.sigma if isinstance(problem.sigma, str) else None,
        sigma_percentage=None if isinstance(problem.sigma, str) else problem.sigma,
        uncertainty=get_uncertainty(ensemble),
    )
    match ensemble:
        case Ensemble():
            experts = tuple(map(_build_expert_record, ensemble.experts, ensemble.weights, strict=True))
            record = evolve(
                record, experts=experts, leaves=ensemble.leaves, has_probabilities=ensemble.has_probabilities
            )
        case BoostedEnsemble():
            record = evolve(record, boosting=build_boosting_record(ensemble))
        case Scorecard():
            record = evolve(record, scorecard=build_scorecard_record(ensemble))
    return {"format": FORMAT, "version": VERSION, "written_by": __version__} | dict(
        cattrs.unstructure(record)
    )


def _build_expert_record(expert: Program, weight: float) -> _ExpertRecord:
    params = tuple(map(build_param_record, list_param_values(expert.expression)))
    return _ExpertRecord(print_expression(expert.expression), weight, params)


def _parse_expert_record(record: _ExpertRecord, problem: Problem) -> Program:
    """Return the program of `record`. Raises ValueError if a `param` is invalid or has no value."""
    values = [parse_param_record(param, problem) for param in record.params]
    expression = replace_param_values(read_expression(record.program, problem), values)
    _check_field("params", [value.name for value in values], not get_slots(expression))
    return Program(expression, problem)


def resolve_model_path(path: str | PathLike[str]) -> Path:
    """Return `path` with `~` expanded or, if it is a directory, the path of the `model.json` in it."""
    expanded = Path(path).expanduser()
    return expanded / "model.json" if expanded.is_dir() else expanded


def read_model_json(path: str | PathLike[str]) -> Predictor:
    """Return the model in the file or run directory `path`. Raises GramgpError if it cannot be read."""
    file = resolve_model_path(path)
    try:
        text = file.read_bytes()
    except OSError as error:
        run_models = [] if file.exists() else sorted(file.parent.glob("*seed-[0-9]*/model.json"))
        hint = f"; each run has a model of its own, such as {run_models[0]}" if run_models else ""
        if (file.parent / ODE_FILE).is_file():
            hint = "; it holds differential equations, which `show`, `report`, `export` and `load_ode` read"
        raise GramgpError(f"cannot read {file}: {error.strerror}{hint}") from None
    return parse_model_json(text, file)


def parse_model_json(text: str | bytes, path: Path) -> Predictor:
    """Return the model in `text`, of any supported version, without importing the code that it names.

    `path` names the file in errors, and the model's code path is relative to its directory.
    Raises GramgpError, which names the first invalid field.
    """
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise GramgpError(f"{path} is damaged, or is not a model: it is not JSON ({error})") from None
    return structure_model(content, path)


def structure_model(content: object, path: Path) -> Predictor:
    """Return the model in the JSON value `content`. See `parse_model_json`."""
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise GramgpError(f"{path} is not a gramgp model")
    reject_newer_version(content, VERSION, path)
    version = content.get("version")
    try:
        _check_field("version", version, version in range(1, VERSION + 1))
        record = _structure_fields(_migrate_version_1(content) if version == 1 else content, _ModelRecord)
        return _build_model(record, _build_problem(record, path.parent))
    except (ValueError, TypeError, OverflowError) as error:
        raise GramgpError(f"{path} is damaged: {error}") from None


def _migrate_version_1(content: dict[str, Any]) -> dict[str, Any]:
    """Return `content` as the current version, with the same labels and probabilities."""
    fields, leaves = _structure_fields(content, _Version1Model), []
    for leaf in fields["leaves"]:
        _check_field("weights", leaf["weights"], min(leaf["weights"], default=0) >= 0)
        counts = [weight + 0.5 + 1e-9 * (i == leaf["output"]) for i, weight in enumerate(leaf["weights"])]
        leaves.append({**leaf, "expert": 0, "probabilities": [count / sum(counts) for count in counts]})
    voting = fields["voting"] and fields["voting"] | {"combiner": MAJORITY}
    return content | {"voting": voting, "leaves": leaves, "input_ranges": []}


def _build_problem(record: _ModelRecord, directory: Path) -> Problem:
    """Return a problem with the inputs, target and definitions of `record`, and a placeholder rule."""
    source = Source("\n".join([*record.definitions, "`the model` -> 0"]), "definitions")
    defined = read_problem(source, Path())
    for column in (*record.inputs, record.target):
        _check_field("name", column.name, column.name != "" or column is record.target)
        _check_field("type", column.type, column.type in {*Type, *defined.types} - {Type.UNKNOWN})
        _check_field("type", column.type, column.unit is None or column.type == Type.REAL)
    inputs = tuple(
        Variable(item.name, Type(item.type), unit=parse_unit_record(item.unit)) for item in record.inputs
    )
    target = Target(record.target.name, Type(record.target.type), unit=parse_unit_record(record.target.unit))
    rule = Rule("", target.type, (Production(Literal(0)),))
    modules = None if record.folder is None else (directory.resolve() / record.folder).resolve()
    problem = Problem((rule,), inputs, target, defined.functions, defined.lets, types=defined.types)
    percentage = record.sigma_percentage
    _check_field("sigma_percentage", percentage, percentage is None or percentage > 0)
    sigma = percentage or record.sigma
    constants = {param.name: parse_declaration(param) for expert in record.experts for param in expert.params}
    return evolve(
        problem,
        constants=tuple(constants.values()),
        weight=record.weight,
        sigma=sigma,
        module_directory=modules,
    )


def _build_model(record: _ModelRecord, problem: Problem) -> Predictor:
    """Return the model of `record`. Raises ValueError for a value that is out of range or inconsistent."""
    target_type, classes, voting = Type(record.target.type), record.target.classes, record.voting
    class_counts = {Type.BOOL: range(2, 3), Type.CATEGORY: range(1, 2**31)}.get(target_type, range(1))
    are_distinct = len(set(map(format_label, classes))) == len(classes)
    _check_field("classes", classes, len(classes) in class_counts and are_distinct)
    if voting:
        read_setting("voting", voting.rule)
        _check_field("gamma", voting.gamma, 0 < voting.gamma <= 1)
        _check_field("scale", voting.scale, voting.scale > 0)
        _check_field("combiner", voting.combiner, voting.combiner in COMBINERS)
    numeric_names = {variable.name for variable in problem.inputs if variable.type in (Type.INT, Type.REAL)}
    for bounds in record.input_ranges:
        _check_field("name", bounds.name, bounds.name in numeric_names)
        _check_field("maximum", bounds.maximum, bounds.minimum <= bounds.maximum)
    loss = _parse_loss(record, problem)
    if record.boosting:
        return parse_boosting_record(record.boosting, problem, classes, loss, record.input_ranges, voting)
    if record.scorecard:
        return parse_scorecard_record(record.scorecard, problem, classes, loss, record.input_ranges)
    return _build_ensemble(record, problem, loss)


def _parse_loss(record: _ModelRecord, problem: Problem) -> str:
    """Return the loss of `record`. One that a `fn` defines is built in, or is a function of `problem`."""
    name = str(read_setting("loss", record.loss))
    _check_field("loss", name, name != "auto")
    if (definition := find_loss_definition(name, problem)) is None:
        return name
    _check_field("loss", name, not (record.target.classes or record.boosting or record.scorecard))
    setting, parameter = definition.parameter_setting, record.loss_parameter
    _check_field("loss_parameter", parameter, (setting is None) == (parameter is None))
    if setting:
        read_setting(setting, parameter)
    return FunctionLoss(evolve(definition, parameter=parameter))


def _build_ensemble(record: _ModelRecord, problem: Problem, loss: str) -> Ensemble:
    """Return the program or the vote of `record`, after validating its experts and their leaves."""
    target_type, classes, voting = Type(record.target.type), record.target.classes, record.voting
    _check_field("experts", [], len(record.experts) > 0)
    experts = tuple(_parse_expert_record(expert, problem) for expert in record.experts)
    if not all(expert.type.is_assignable_to(target_type) for expert in experts):
        raise ValueError(f"a program does not return the target's type, `{target_type}`")
    weights = tuple(expert.weight for expert in record.experts)
    _check_field("weight", min(weights), min(weights) > 0)
    branch_counts = [count_branches(expert.expression) for expert in experts]
    for leaf in record.leaves:
        _check_field("expert", leaf.expert, 0 <= leaf.expert < len(experts))
        _check_field("branch", leaf.branch, 0 <= leaf.branch < branch_counts[leaf.expert])
        _check_field("output", leaf.output, 0 <= leaf.output <= len(classes))
        _check_field("rows", leaf.rows, leaf.rows >= 0)
        for name, values in (("weights", leaf.weights), ("probabilities", leaf.probabilities)):
            _check_field(name, values, len(values) == len(classes) and min(values, default=0) >= 0)
        _check_field("probabilities", leaf.probabilities, abs(sum(leaf.probabilities) - 1) < 1e-6)
    statistics = record.leaves, record.input_ranges, record.has_probabilities
    if record.uncertainty:
        _check_field("experts", len(experts), len(experts) == 1 and not classes)
        check_uncertainty(record.uncertainty, experts[0])
    return Ensemble(experts, weights, classes, loss, voting, *statistics, record.uncertainty)


def _check_field(name: str, value: object, is_valid: bool) -> None:
    """Raise ValueError, which quotes the field `name` and its `value`, unless `is_valid`."""
    if not is_valid:
        raise ValueError(f"`{name}` cannot be {json.dumps(value)[:60]}")


def _structure_fields[T](content: dict[str, Any], schema: type[T]) -> T:
    """Return `content` as `schema`. Raises ValueError with the path of a missing or wrongly typed field."""
    try:
        return _get_converter().structure(content, schema)
    except cattrs.BaseValidationError as error:
        raise ValueError(cattrs.transform_error(error)[0]) from None


@cache
def _get_converter() -> cattrs.Converter:
    """Return a converter that rejects a value of the wrong JSON type, which cattrs would otherwise coerce."""
    converter = cattrs.Converter()

    def structure_scalar(value: Any, expected: Any) -> Any:
        if not isinstance(value, _JSON_TYPES[expected]) or (expected is float and not math.isfinite(value)):
            raise TypeError(value)
        return float(value) if expected is float else value

    def is_array_type(expected: Any) -> bool:
        return get_origin(expected) is tuple

    def structure_array(value: Any, expected: Any) -> tuple[Any, ...]:
        if not isinstance(value, list | tuple):
            raise TypeError(value)
        return tuple(converter.structure(value, list[expected.__args__[0]]))

    for scalar_type in _JSON_TYPES:
        converter.register_structure_hook(scalar_type, structure_scalar)
    converter.register_structure_hook_func(is_array_type, structure_array)
    return converter
