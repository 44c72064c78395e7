"""A problem bound to its tables, from which the specification of each run is derived."""

import numbers
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from attrs import evolve, frozen

from gramgp.binding.columns import bind_columns
from gramgp.binding.dataset_splitter import SPLIT_VERSION, DatasetSplit, DatasetSplitter
from gramgp.binding.table_dataset import collect_terminal_domains
from gramgp.binding.table_views import RowSubset, select_columns
from gramgp.compiler.arrays import Array
from gramgp.dsl.analysis.reachability import find_used_inputs, is_native
from gramgp.dsl.ast.expressions import Expression
from gramgp.dsl.ast.problem import Objective, Problem, Source
from gramgp.dsl.config.settings import Settings, merge_settings
from gramgp.dsl.objectives import (
    MappingKeys,
    expand_objectives,
    get_key_directions,
    get_objectives,
    has_custom_objectives,
    make_objective,
    merge_objectives,
    validate_expanded_objectives,
    validate_key,
)
from gramgp.dsl.printing.expression_printer import print_expression
from gramgp.dsl.printing.problem_printer import print_data_statement
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.data.train_test_split import TrainingFingerprint
from gramgp.runtime.execution.run import Run, RunSpec
from gramgp.runtime.execution.run_factory import create_run
from gramgp.runtime.execution.settings_resolution import resolve_settings
from gramgp.runtime.fitness.custom.front_scoring import TestFitness
from gramgp.runtime.fitness.custom.objective_runner import FitnessFunction
from gramgp.support.errors import GramgpError
from gramgp.tables.value_parsing import normalize_text
from gramgp.training import initial_programs
from gramgp.training.initial_programs import InitialPrograms
lazy from gramgp.dsl.printing.formatter import format_problem, format_source
lazy from gramgp.tables import Table, read_table

_SPLIT_SETTINGS = ("cases", "train_cases", "label_noise", "holdout", "trained_on", "missing")


class Binding(NamedTuple):
    """A problem whose inputs or productions were derived from some rows of a table."""

    problem: Problem
    notes: list[str]
    text: str | None = None  # the source of a generated problem, without its `data` statement
    has_statistics: bool = False  # whether its productions hold medians, or levels selected by the target


class Binder(NamedTuple):
    """Derives a problem from a table. A run that trains on a subset of the rows calls `bind_rows` on it."""

    bind_rows: Callable[[Table], Binding]
    ignored: tuple[str, ...]  # the columns that `bind_rows` never reads


@frozen(kw_only=True, eq=False)
class BoundProblem:
    """A problem with its tables read, which can be run with any seed and settings. `bind_data` creates one.

    `problem` has typed inputs, the path of `table`, and the caller's initial programs among its `starts`.
    Copies and pickles omit the cached datasets.
    """

    problem: Problem
    objectives: tuple[Objective, ...]  # with one for each function, even if that returns a mapping
    fitness: FitnessFunction | None
    mapping_keys: MappingKeys = frozendict()  # known once a search has called the functions
    test_fitness: TestFitness | None = None
    table: Table | None
    test_table: Table | None
    notes: tuple[str, ...] = ()
    generated_text: str | None = None  # see `Binding.text`
    fit_arguments: tuple[str, ...] = ()  # the options of `gramgp fit` that generate the problem
    saved_text: str | None = None  # the `problem.gpg` of a resumed run, which is saved again unchanged
    split_version: int = SPLIT_VERSION
    transform_training_set: Callable[[Dataset], Dataset] | None = None  # applied after the split
    _binder: Binder | None  # None if the problem does not depend on which rows are trained on
    _start: InitialPrograms  # as the caller gave them
    _start_texts: Mapping[Expression, str] = frozendict()
    _shared_splitter: DatasetSplitter | None = None  # one that has already converted the columns

    @property
    def test_path(self) -> Path | None:
        """The path of the test table, if it is a file."""
        return self.test_table.path if self.test_table else None

    @property
    def runs_user_code(self) -> bool:
        """Whether programs are scored in Python, one call at a time unless `jobs` is set."""
        return (
            has_custom_objectives(self.objectives) or not is_native(self.problem) or bool(self.test_fitness)
        )

    def format_problem(self, directory: Path) -> str:
        """Return the text of `problem.gpg` for `directory`. A generated problem keeps its comments."""
        if self.generated_text is None:
            return self.saved_text or format_problem(self.problem, directory)
        lines = [print_data_statement(self.problem, directory)] if self.problem.data else []
        lines.append(self.generated_text.removesuffix("\n"))
        if fingerprint := self.problem.settings.get("trained_on"):
            lines.append(f"set trained_on = {fingerprint}")
        lines += (f"start {print_expression(program)}" for program in self.problem.starts)
        return format_source(Source("\n".join(lines)))

    def specialize(self, seed: int, overrides: Mapping[str, object]) -> BoundProblem:
        """Return the problem of one run, with inputs and productions derived from its training rows alone.

        Raises GramgpError if `seed` is not a non-negative integer.
        """
        validate_seed(seed)
        if not (self._binder and self.problem.target):
            return self
        settings = self._get_split_settings(overrides)
        key = settings.holdout and (seed, settings.holdout, settings.trained_on)
        return self._call_cached(key, self._bind_training_rows, seed, settings)

    def create_spec(self, seed: int, overrides: Mapping[str, object]) -> tuple[RunSpec, list[str]]:
        """Split the rows and resolve the settings of a run. Return its specification and notes on its data.

        The values in `overrides` must have been validated by `read_setting`.
        """
        if (specialized := self.specialize(seed, overrides)) is not self:
            return specialized.create_spec(seed, overrides)
        problem, seed, notes = self.problem, int(seed), list(self.notes)
        initial_programs.validate_initial_programs(self._start_texts, problem)
        train = test = fingerprint = None
        if problem.target:
            settings = self._get_split_settings(overrides)
            key = (seed, *(getattr(settings, name) for name in _SPLIT_SETTINGS))
            train, test, split_notes, fingerprint = self._call_cached(key, self._split_rows, seed, settings)
            problem, start_notes = initial_programs.filter_initial_programs(train, problem, self._start_texts)
            notes += split_notes + start_notes
        objectives = expand_objectives(self.objectives, self.mapping_keys, get_key_directions(problem))
        if self.mapping_keys or not any(objective.is_custom for objective in objectives):
            validate_expanded_objectives(objectives, get_key_directions(problem))
        settings = resolve_settings(problem, train, overrides, objectives)
        if fingerprint and settings.bias != "off":  # the learnt grammar and the programs inherit it
            problem = _record_fingerprint(problem, fingerprint)
        domains = collect_terminal_domains(problem, self.table) if train is None else None
        return RunSpec(problem, settings, seed, train, test, objectives, self.fitness, domains), notes

    def create_run(self, seed: int, overrides: Mapping[str, object]) -> Run:
        """Return a local run that has not started, for a caller that steps through it and closes it."""
        return create_run(self.create_spec(seed, overrides)[0])

    def select_cross_validation_rows(
        self, seed: int, overrides: Mapping[str, object]
    ) -> tuple[Dataset, Array]:
        """Return the rows of all folds, which exclude any `holdout`, and their indices in `table`."""
        return self._splitter.select_cross_validation_rows(seed, self._get_split_settings(overrides))

    def bind_fold(self, train_indices: Array, test_indices: Array) -> BoundProblem:
        """Return a copy whose tables are these rows of `table`, with a problem derived from the first."""
        assert self.table is not None
        train, test = RowSubset(self.table, train_indices), RowSubset(self.table, test_indices)
        bound = self._apply_binding(self._binder.bind_rows(train)) if self._binder else self
        return evolve(
            bound, table=train, test_table=test, test_fitness=None, binder=None, shared_splitter=None
        )

    def select_used_columns(self, variants: Iterable[Mapping[str, object]]) -> BoundProblem:
        """Return a copy for workers, whose tables hold only what searches with these overrides can read."""
        names = _list_used_columns(self.problem)
        if self._binder and self.table:
            for overrides in variants:
                if self._get_split_settings(overrides).holdout:  # the inputs then depend on the seed
                    names |= set(self.table.column_names) - set(map(normalize_text, self._binder.ignored))
                else:
                    names |= _list_used_columns(self.specialize(0, overrides).problem)
        table, test_table = (
            table and select_columns(table, names) for table in (self.table, self.test_table)
        )
        return evolve(self, table=table, test_table=test_table, test_fitness=None, shared_splitter=None)

    @cached_property
    def _splitter(self) -> DatasetSplitter:
        return self._shared_splitter or DatasetSplitter(self.problem, self.table, self.test_table)

    @cached_property
    def _last_calls(self) -> dict[str, tuple[object, Any]]:
        """The key and the result of the last call through `_call_cached`, by method name."""
        return {}

    def _call_cached[T](self, key: object, method: Callable[..., T], *arguments: object) -> T:
        """Return `method(*arguments)`, or the result of its last call if that had an equal `key`."""
        last: tuple[object, T] | None = self._last_calls.get(method.__name__)
        if last is None or last[0] != key:
            last = self._last_calls[method.__name__] = key, method(*arguments)
        return last[1]

    def _get_split_settings(self, overrides: Mapping[str, object]) -> Settings:
        """Return the settings that the file and the caller specify. A test table disables `holdout`."""
        no_holdout = {"holdout": 0.0} if self.test_table else {}
        return Settings(**merge_settings(self.problem.settings, overrides, no_holdout))

    def _split_rows(self, seed: int, settings: Settings) -> DatasetSplit:
        split = self._splitter.split(seed, settings, self.split_version)
        transform = self.transform_training_set
        return split._replace(train=transform(split.train)) if transform else split

    def _bind_training_rows(self, seed: int, settings: Settings) -> BoundProblem:
        """Return a copy that is bound to the training rows of `seed`, or `self` if those are all rows."""
        assert self._binder is not None and self.table is not None
        row_indices = self._splitter.find_training_rows(seed, settings)
        if len(row_indices) == self.table.row_count:
            return self
        binding = self._binder.bind_rows(RowSubset(self.table, row_indices))
        bound = self._apply_binding(binding)
        # A cluster's worker may have relocated the module directory.
        problem = evolve(bound.problem, module_directory=self.problem.module_directory)
        splitter = self._splitter
        if problem != self.problem:
            splitter = DatasetSplitter(problem, self.table, self.test_table)
        if binding.has_statistics and settings.holdout:  # the saved problem must keep this split
            problem = _record_fingerprint(problem, splitter.compute_fingerprint(seed, settings))
        return evolve(bound, problem=problem, binder=None, shared_splitter=splitter)

    def _apply_binding(self, binding: Binding) -> BoundProblem:
        """Return a copy whose problem is that of `binding`, plus the table's path and `start` programs."""
        table = self.table
        path, encoding = (table.path, table.encoding) if table else (None, binding.problem.encoding)
        problem = evolve(binding.problem, data=path, encoding=encoding)
        problem, texts = initial_programs.read_initial_programs(self._start, problem)
        notes = tuple(binding.notes)
        return evolve(self, problem=problem, start_texts=texts, notes=notes, generated_text=binding.text)


def bind_data(
    problem: Problem | Binding,
    data: Any = None,
    test: Any = None,
    start: InitialPrograms = (),
    *,
    fitness: FitnessFunction | None = None,
    maximize: bool | Iterable[str] | None = None,
    test_fitness: TestFitness | None = None,
    binder: Binder | None = None,
) -> BoundProblem:
    """Read the tables of `problem`, and give it the columns of `data` as inputs if it declares none.

    The other parameters are those of `evolve`. A generated problem is passed as a `Binding` to all rows of
    `data`, together with the `binder` that generated it. Raises GramgpError if an argument is invalid, or
    if the problem lacks a table or an objective.
    """
    binding, problem = (problem, problem.problem) if isinstance(problem, Binding) else (None, problem)
    if isinstance(maximize, Mapping):
        raise GramgpError("`maximize` must be a Boolean or a list of the keys to maximize, not a mapping")
    if isinstance(maximize, Iterable):
        problem, maximize = _replace_key_directions(problem, maximize), None if fitness is None else False
    objectives = _resolve_objectives(problem, fitness, maximize)
    if test is not None and problem.target is None:
        raise GramgpError("a test table needs a `target` to test")
    source = problem.data if data is None else data
    if source is None and problem.target and problem.target.formula is None:
        raise GramgpError(f"the target `{problem.target.name}` needs a table: give one with `data` or --data")
    if source is None and problem.sigma is not None:
        raise GramgpError(
            "`sigma` describes measurements, so it needs a table: give one with `data` or --data"
        )
    table = None if source is None else read_table(source, problem.encoding)
    test_table = None if test is None else read_table(test, table.encoding if table else problem.encoding)
    if table and problem.is_unbound and not binder:
        binder = Binder(partial(_bind_columns, problem), problem.ignored)
        binding = binder.bind_rows(table)
    return BoundProblem(
        problem=problem,
        objectives=objectives,
        fitness=fitness,
        test_fitness=test_fitness,
        table=table,
        test_table=test_table,
        binder=binder,
        start=start,
    )._apply_binding(binding or Binding(problem, list(table.notes) if table else []))


def validate_seed(seed: object) -> None:
    """Raise GramgpError unless `seed` is an integer of at least 0."""
    if isinstance(seed, bool) or not isinstance(seed, numbers.Integral) or int(seed) < 0:
        raise GramgpError(f"the seed must be an integer of at least 0, not {seed!r}")


def _replace_key_directions(problem: Problem, maximized_keys: Iterable[str]) -> Problem:
    """Return `problem` with a `maximize key` statement for each of `maximized_keys`, and for no other key."""
    keys = dict.fromkeys(
        [maximized_keys] if isinstance(maximized_keys, str) else map(validate_key, maximized_keys)
    )
    retained = [objective for objective in problem.objectives if objective.kind != "key"]
    return evolve(problem, objectives=(*retained, *(make_objective("key", key, True) for key in keys)))


def _resolve_objectives(
    problem: Problem, fitness: FitnessFunction | None, maximize: bool | None
) -> tuple[Objective, ...]:
    """Return the objectives of `problem`, with `fitness` replacing its custom objectives or its loss."""
    if fitness is not None:
        if not callable(fitness):
            raise GramgpError(f"`fitness` must be a function, not {fitness!r}")
        if maximize is None:
            custom = next((objective for objective in problem.objectives if objective.is_custom), None)
            maximize = custom is not None and custom.maximize
        problem = merge_objectives(problem, [Objective(maximize, "python")])
    elif maximize is not None:
        raise GramgpError("`maximize` requires `fitness`")
    if not problem.target and not any(objective.is_custom for objective in problem.objectives):
        raise GramgpError(
            'the problem has no objective: add a `target` or `minimize python "m.f"`, '
            "or give --minimize, --maximize or `fitness=`"
        )
    return get_objectives(problem)


def _list_used_columns(problem: Problem) -> set[str]:
    """Return the names of the table columns that a run of `problem` reads."""
    target = problem.target
    reads_all = target is None or target.formula is not None
    inputs = [variable.name for variable in problem.inputs] if reads_all else find_used_inputs(problem)
    names = [*inputs, target.name if target else None, *problem.weighting_columns]
    return set(map(normalize_text, filter(None, names)))


def _record_fingerprint(problem: Problem, fingerprint: TrainingFingerprint) -> Problem:
    """Return `problem` with the setting `trained_on`, which identifies the rows that it was derived from."""
    return evolve(problem, settings={**problem.settings, "trained_on": str(fingerprint)})


def _bind_columns(problem: Problem, table: Table) -> Binding:
    return Binding(*bind_columns(problem, table))
