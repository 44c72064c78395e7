"""The public functions that start or resume a run from Python."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from gramgp.dsl.ast.problem import Problem
from gramgp.loading import PathArgument, load, locate_problem
from gramgp.persistence.output_directory import OutputDirectory
from gramgp.result import Result
from gramgp.runtime.fitness.custom.objective_runner import FitnessFunction
from gramgp.training.bound_problem import bind_data
from gramgp.training.checkpointing import load_checkpointed_run, locate_saved_run
from gramgp.training.cross_validation import FoldPlan, create_fold_plan
from gramgp.training.held_out_scoring import TestFitnessArgument, read_test_fitness
from gramgp.training.initial_programs import InitialPrograms
from gramgp.training.operator_selection import OperatorList
from gramgp.training.run_options import Callback, RunOptions
from gramgp.training.runner import execute_run
lazy from gramgp.training.default_problem import bind_default_problem
lazy from gramgp.training.prior_knowledge import ColumnNames, PriorKnowledge


def evolve(
    problem: Problem | PathArgument,
    data: Any = None,
    *,
    test: Any = None,
    cv: int | None = None,
    cv_group: str | None = None,
    seed: int | None = None,
    start: InitialPrograms = (),
    fitness: FitnessFunction | None = None,
    maximize: bool | Iterable[str] | None = None,
    test_fitness: TestFitnessArgument = None,
    callback: Callback | None = None,
    out: PathArgument | None = None,
    force: bool = False,
    client: Any = None,
    **settings: object,
) -> Result:
    """Search the grammar of `problem` for the program that best fits its target or its objectives.

    Args:
        problem: A `Problem`, the path of a problem file, or the name of a bundled problem.
        data: The training table: a file, a data frame, an array, or a mapping of columns.
        test: A table on which the resulting programs are measured.
        cv: The number of folds of a cross-validation, which precedes the search and gives `result.cv`.
        cv_group: The column whose equal values must be in the same fold.
        seed: The random seed. By default one is drawn, and the result records it.
        start: Programs for the initial population.
        fitness: A function from a program to a number, to one number for each test case, or to a mapping
            of such values with a key for each objective. It replaces the problem's custom objectives, or the
            loss of its target.
        maximize: Whether a higher `fitness` is better, or the keys for which it is. By default it has the
            direction of what it replaces.
        test_fitness: A function like `fitness`, or its name as `--test-fitness` spells it, that scores each
            program of the front once, after the search.
        callback: A function that is given each generation's statistics, and stops the run by returning true.
        out: The directory in which checkpoints and results are saved.
        force: Whether to overwrite an earlier run in `out`.
        client: A Dask client on which the search runs.
        **settings: Settings that override those of the problem.

    Raises:
        GramgpError: The problem, a table or an argument is invalid.
    """
    folds = create_fold_plan(cv, cv_group)
    directory = None if isinstance(problem, Problem) else locate_problem(problem).parent
    problem = problem if isinstance(problem, Problem) else load(problem, data)
    held_out = read_test_fitness(test_fitness, problem, directory)
    bound = bind_data(problem, data, test, start, fitness=fitness, maximize=maximize, test_fitness=held_out)
    return execute_run(bound, seed, settings, _create_options(callback, out, force, client, folds))


def fit(
    data: Any,
    target: str,
    *,
    ignore: Iterable[str] | None = None,
    weight: str | None = None,
    task: str | None = None,
    model: str | None = None,
    operators: OperatorList = None,
    exclude_operators: OperatorList = None,
    units: Mapping[str, str] | None = None,
    sigma: str | None = None,
    increasing: ColumnNames = None,
    decreasing: ColumnNames = None,
    test: Any = None,
    cv: int | None = None,
    cv_group: str | None = None,
    seed: int | None = None,
    start: InitialPrograms = (),
    callback: Callback | None = None,
    out: PathArgument | None = None,
    force: bool = False,
    client: Any = None,
    **settings: object,
) -> Result:
    """Search for a model that predicts the column `target` of the table `data`.

    The grammar is generated from the table's columns, and is returned as `result.problem`. `ignore` names
    columns that must not be inputs, and `weight` the column of row weights. `task` is "regression" or
    "classification", and by default is inferred from the target. `model` is "formula", "rules", "scorecard"
    or "ensemble", and by default is one of the first two. `operators` replaces a formula's default operators,
    and `exclude_operators` removes some; each is a string, such as "+ * exp", or a list.

    `units` maps columns to their units, such as "km/h". `sigma` is the column of the target's standard
    deviations, or a percentage such as "2%". `increasing` and `decreasing` name the inputs in which the
    formula must be monotonic. The other parameters are those of `evolve`.
    """
    folds = create_fold_plan(cv, cv_group)
    ignored = [] if ignore is None else [ignore] if isinstance(ignore, str) else list(ignore)
    ignored += [cv_group] if cv_group else []
    knowledge = PriorKnowledge(units, sigma, increasing, decreasing)
    bound = bind_default_problem(
        data, target, ignored, weight, task, test, start, operators, exclude_operators, model, knowledge
    )
    return execute_run(bound, seed, settings, _create_options(callback, out, force, client, folds))


def resume(
    folder: PathArgument,
    data: Any = None,
    *,
    test: Any = None,
    fitness: FitnessFunction | None = None,
    test_fitness: TestFitnessArgument = None,
    trust: bool = False,
    callback: Callback | None = None,
    client: Any = None,
    **settings: object,
) -> Result:
    """Continue the run in the directory `folder` from its checkpoint, and save its results there.

    Tables and fitness functions that were Python objects must be given again. `trust` permits the code that
    the saved run names. A budget in `settings` counts from the start of the original run. The other
    parameters are those of `evolve`.
    """
    with locate_saved_run(Path(folder).expanduser()) as output:
        bound, checkpoint = load_checkpointed_run(
            output.open(), settings, data, test, fitness, trust, test_fitness
        )
        options = RunOptions(callback=callback, output=output, checkpoint=checkpoint, client=client)
        return execute_run(bound, checkpoint.seed, settings, options)


def _create_options(
    callback: Callback | None, out: PathArgument | None, force: bool, client: Any, folds: FoldPlan | None
) -> RunOptions:
    output = None if out is None else OutputDirectory(Path(out).expanduser, force=force)
    return RunOptions(callback=callback, output=output, client=client, folds=folds)
