"""Restores a run from a checkpoint, validating each island and updating scores that are out of date."""

from collections.abc import Callable

from attrs import evolve

from gramgp.runtime.execution.run import AbstractRun
from gramgp.runtime.execution.run_factory import ExecutionContext, create_run
from gramgp.runtime.fitness.custom.evaluator import CustomEvaluator
from gramgp.runtime.fitness.custom.objective_runner import FitnessPool, ObjectiveRunner
from gramgp.runtime.search.context import SearchContext
from gramgp.runtime.search.state import RunState, SearchState


def restore_run(
    run: AbstractRun, state: RunState, create_pool: Callable[[ObjectiveRunner], FitnessPool] | None = None
) -> list[str]:
    """Make the new `run` continue from `state`, and return a note if the user's code has changed.

    Each island is loaded into a temporary run, which raises ValueError or IndexError if it is damaged. Its
    programs are evaluated again if the user's code returns other scores, or is noisy without seeds.
    """
    islands, has_changed = list(state.islands), False
    for index, island in enumerate(state.islands):
        if island.search:
            with create_run(run.spec, ExecutionContext(index, create_pool=create_pool)) as island_run:
                island_run.set_state(evolve(state, islands=[island]))
                context, evaluator = island_run.context, island_run.context.evaluator
                if isinstance(evaluator, CustomEvaluator) and not evaluator.verify_front():
                    has_changed |= evaluator.is_repeatable
                    search = _reevaluate_state(island.search, context, evaluator)
                    islands[index] = evolve(island, search=search)
                if island.migrants:
                    context.add_migrants(island.migrants)
    run.set_state(evolve(state, islands=islands))
    note = "your code returns other scores than at the checkpoint, so its programs were scored again"
    return [f"{note}; the earlier rows of the history keep their scores"] if has_changed else []


def _reevaluate_state(state: SearchState, context: SearchContext, evaluator: CustomEvaluator) -> SearchState:
    """Return `state`, which `context` holds, with its population and archives scored by the current code.

    What depends on the old scores is discarded: any restart population, the progress of CMA-ES, the
    surrogate and the visited programs.
    """
    best_trees = [*evaluator.front.list_trees(), *context.archive.list_trees()]
    evaluator.clear_results()
    deme = context.create_deme(context.grammar.limits)
    deme.reevaluate(evaluator, best_trees, context.main_deme.population.extract_trees())
    return evolve(
        state,
        archive=deme.archive.get_state(context.grammar),
        evaluator=evaluator.get_state(),
        main_deme=evolve(deme.get_state(), age=state.main_deme.age, immigrants=state.main_deme.immigrants),
        visited=None,
        restarts=state.restarts and evolve(state.restarts, recent_losses=[], current=None),
        cma_es=state.cma_es and evolve(state.cma_es, optimizers=[], current=None),
    )
