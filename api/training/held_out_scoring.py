"""The test fitness of a run: how it is named and saved, and how its scores reach the result."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from attrs import evolve

from gramgp.compiler.scalar.module_loader import get_module_loader
from gramgp.dsl.ast.problem import Objective, Problem
from gramgp.dsl.objectives import LOSS_OBJECTIVE, find_objective_error, read_objective
from gramgp.loading import has_code
from gramgp.result import Result
from gramgp.runtime.execution.run import AbstractRun, Run
from gramgp.runtime.fitness.custom.front_scoring import FrontScorer, TestFitness
from gramgp.runtime.fitness.custom.objective_runner import FitnessFunction
from gramgp.runtime.model.program import Program
from gramgp.runtime.search.budget import StopReason
from gramgp.support.errors import GramgpError
from gramgp.support.paths import split_command

type TestFitnessArgument = FitnessFunction | str | None


def read_test_fitness(
    argument: TestFitnessArgument, problem: Problem, directory: Path | None = None
) -> TestFitness | None:
    """Return the test fitness that a function or a SPEC of `--minimize` gives, or None for None.

    The code of a SPEC is looked up in `directory`, then in the problem's module directory, and otherwise
    in the working directory. Raises GramgpError if it is invalid or cannot be found.
    """
    if argument is None:
        return None
    if callable(argument):
        return TestFitness(Objective(False, "python"), argument)
    objective = None
    with suppress(GramgpError):  # its message would offer objectives that cannot be a test fitness
        objective = read_objective(argument, False) if isinstance(argument, str) else None
    if objective is None or not objective.is_custom:
        raise GramgpError(
            f"a test fitness is a function, `module.function` or `command:PROGRAM`, not {argument!r}"
        )
    if message := find_objective_error(objective, problem):
        raise GramgpError(f"the test fitness is invalid: {message}")
    candidates = filter(None, [directory, problem.module_directory])
    directory = next((path for path in candidates if has_code(path, objective)), Path.cwd()).resolve()
    _require_code(objective, directory)
    return TestFitness(objective, None, directory)


def _require_code(objective: Objective, directory: Path) -> None:
    """Raise GramgpError unless the function can be imported from `directory`, or the command run there."""
    if objective.kind == "python":
        get_module_loader(directory).load_function(objective.name)
        return
    executable = split_command(objective.name)[0]
    if not shutil.which(executable if Path(executable).name == executable else directory / executable):
        raise GramgpError(f"the test fitness cannot start `{executable}`: there is no such executable")


def prepare_test_scoring(fitness: TestFitness | None, run: AbstractRun) -> Callable[[Result], Result]:
    """Return the function that adds the scores of `fitness`, if there is one, to the result of `run`.

    Raises GramgpError if `fitness` cannot be used, so it is called before the search.
    """
    if fitness is None:
        return lambda result: result
    if not isinstance(run, Run):
        raise GramgpError(
            "a test fitness scores single programs, so it cannot be used with `pool = boosting`"
        )
    primary = run.spec.objectives[0]
    scorer = FrontScorer(fitness, run.context.grammar, run.spec.settings, primary.maximize)
    has_row_loss = primary == LOSS_OBJECTIVE and bool(run.spec.test)

    def add_test_scores(result: Result) -> Result:
        scores, notes, is_interrupted = scorer.score_programs([result.best, *result.front], result.seed)
        names = list(scores[result.best])
        name = None if has_row_loss else primary.key if primary.key in names else names[0]

        def add_scores(program: Program) -> Program:
            test_loss = scores[program][name] if name else program.test_loss
            return evolve(program, test_loss=test_loss, test_scores=scores[program])

        best = add_scores(result.best)
        return evolve(
            result,
            best=best,
            front=tuple(best if program is result.best else add_scores(program) for program in result.front),
            notes=(*result.notes, *notes),
            stop_reason=StopReason.INTERRUPTED if is_interrupted else result.stop_reason,
            test_fitness=fitness.spec,
            test_objective=name,
        )

    return add_test_scores
