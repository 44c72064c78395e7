"""Builds a run from its specification. Supervised and custom fitness are told apart only here."""

import os
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from weakref import WeakSet

import numpy as np
from attrs import evolve, frozen

from gramgp.compiler.ir.compiled_grammar import MAX_LEARNT_PRODUCTIONS, CompiledGrammar
from gramgp.compiler.ir.production_tables import Limits
from gramgp.compiler.ir.random_terminals import TerminalDomains
from gramgp.dsl.analysis.params import list_group_columns, list_params
from gramgp.dsl.analysis.reachability import is_native
from gramgp.dsl.config.settings import Settings
from gramgp.dsl.objectives import LOSS_OBJECTIVE, has_custom_objectives
from gramgp.runtime.data.dataset import Dataset
from gramgp.runtime.data.group_sampling import GroupSampler
from gramgp.runtime.data.memory_checks import require_search_memory
from gramgp.runtime.data.precision_checks import check_precision
from gramgp.runtime.data.sampling import Sampler, StratifiedSampler
from gramgp.runtime.ensemble.training import count_validation_rows
from gramgp.runtime.execution.island_executor import IslandWorker, ThreadIslandExecutor
from gramgp.runtime.execution.islands import IslandCoordinator, IslandExecutor
from gramgp.runtime.execution.run import Finalizer, Run, RunSpec
from gramgp.runtime.execution.settings_resolution import is_boolean_problem, split_error_models
from gramgp.runtime.execution.supervised_finalizer import FINAL_SAMPLE_FACTOR, SupervisedFinalizer
from gramgp.runtime.fitness.custom.evaluator import CustomEvaluator
from gramgp.runtime.fitness.custom.objective_runner import FitnessPool, FitnessSpec, ObjectiveRunner
from gramgp.runtime.fitness.evaluator import FitnessEvaluator
from gramgp.runtime.fitness.evaluator_factory import create_compiled_evaluator
from gramgp.runtime.search.bit_screening_strategy import create_bit_screening_strategies
from gramgp.runtime.search.context import SearchContext, TrainingData
from gramgp.runtime.search.exhaustion import create_exhaustion_strategies
from gramgp.runtime.search.generation_loop import GenerationLoop
from gramgp.runtime.search.pole_search import PoleDetectionStrategy
from gramgp.runtime.search.semantic_strategy import create_semantic_strategies
from gramgp.runtime.search.strategies import create_strategies
lazy from gramgp.runtime.constraints.requirements import RequirementConstraint
lazy from gramgp.runtime.execution.auto_loss_finalizer import AutoLossFinalizer
lazy from gramgp.runtime.execution.custom_finalizer import CustomFinalizer
lazy from gramgp.runtime.fitness.custom.process_pool import create_local_pool


@frozen
class ExecutionContext:
    """Where a run executes. Only `island` affects its results."""

    island: int | None = None  # the run's index, if it is an island of another run
    use_subprocess: bool = False  # whether the user's code must run outside this process
    create_pool: Callable[[ObjectiveRunner], FitnessPool] | None = None  # to call that code on a cluster
    island_executor: IslandExecutor | None = None  # by default, several islands run on threads
    is_halted: Callable[[], bool] = lambda: False  # lets another thread interrupt the run


def create_run(spec: RunSpec, execution: ExecutionContext = ExecutionContext()) -> Run:
    """Return a run that has not started. Raise GramgpError if the settings do not suit the problem."""
    if execution.island is None:
        require_search_memory(spec.settings, spec.train)
    with ExitStack() as resources:
        builder = resources.enter_context(closing(_RunBuilder(spec, execution)))
        is_supervised = spec.train and not has_custom_objectives(spec.objectives)
        finalizer = builder.build_supervised() if is_supervised else builder.build_custom()
        context, executor = finalizer.context, execution.island_executor
        if execution.island is None and (executor or spec.settings.islands > 1):
            run = Run(
                IslandCoordinator(context, spec.settings, executor or _create_thread_executor(spec)),
                finalizer,
            )
        else:
            restarts, *others = create_strategies(context)
            strategies = [
                *create_bit_screening_strategies(context),
                restarts,
                *create_exhaustion_strategies(context),
                *others,
                *create_semantic_strategies(context),
                PoleDetectionStrategy(context),
            ]
            for strategy in strategies:
                resources.callback(strategy.close)
            run = Run(GenerationLoop(context, strategies, spec.test), finalizer)
        run.push(resources.pop_all())
    return run


def create_island_run(
    spec: RunSpec, settings: Settings, island: int, *, jobs: int, use_subprocess: bool
) -> Run:
    """Return the island with index `island` of the run of `spec`. `settings` hold its share of the budget."""
    settings = evolve(settings, jobs=jobs)
    return create_run(evolve(spec, settings=settings), ExecutionContext(island, use_subprocess))


def _create_thread_executor(spec: RunSpec) -> ThreadIslandExecutor:
    """Return an executor that divides `jobs` among the islands. The user's code defaults to one job."""
    has_user_code = has_custom_objectives(spec.objectives) or not is_native(spec.problem)
    islands = spec.settings.islands
    jobs = spec.settings.jobs or (1 if has_user_code else os.process_cpu_count() or 1)
    create = partial(create_island_run, spec, jobs=max(jobs // islands, 1), use_subprocess=jobs > 1)
    worker = IslandWorker(lambda _, settings, island: create(settings, island), islands)
    return ThreadIslandExecutor(worker, min(jobs, islands))


class _RunBuilder:
    """Builds a grammar, evaluators, a context and a finalizer. It also builds the run's later evaluators."""

    def __init__(self, spec: RunSpec, execution: ExecutionContext) -> None:
        self._spec, self._seed, self._execution = spec, spec.seed, execution
        self._evaluators = WeakSet[FitnessEvaluator]()  # the context closes one that it replaces
        self._requirements: RequirementConstraint | None = None  # all evaluators share it
        if execution.island:  # only island 0 gets the `start` programs, or all would converge on them
            self._spec = evolve(spec, problem=evolve(spec.problem, starts=()))
            self._seed = int(np.random.SeedSequence([spec.seed, 4, execution.island]).generate_state(1)[0])

    def close(self) -> None:
        """End the threads and worker processes of every evaluator that is still in use."""
        for evaluator in self._evaluators:
            evaluator.close()

    def build_custom(self) -> Finalizer:
        """Return the finalizer, holding the context, of a run whose objectives call the user's code."""
        spec = self._spec
        domains = spec.train.find_terminal_domains(spec.problem) if spec.train else spec.terminal_domains
        assert domains is not None
        grammar = self._compile_grammar(domains, bit_parallel=False)
        fitness_spec = FitnessSpec(grammar, spec.objectives, spec.fitness, spec.train, spec.settings.loss)
        evaluator = self._create_custom_evaluator(fitness_spec)
        context = SearchContext(evaluator, None, self._seed, self._execution.is_halted)
        return CustomFinalizer(spec, context, evaluator)

    def build_supervised(self) -> Finalizer:
        """Return the finalizer, holding the context, of a run that minimizes a loss on the training rows."""
        spec, problem, train = self._spec, self._spec.problem, self._spec.train
        assert train is not None
        settings, relative_settings = split_error_models(spec.settings, train)
        check_precision(problem, train, settings)
        # Any prefix of the shuffled rows is a fair sample. The vote's validation rows come last.
        rng, sample_size = np.random.default_rng([spec.seed, 1]), settings.sample or len(train)
        row_count = min(FINAL_SAMPLE_FACTOR * sample_size, len(train))
        shuffled_indices = rng.choice(len(train), row_count, replace=False)
        shuffled, search_dataset = train.take(shuffled_indices), train
        search_count = row_count - count_validation_rows(row_count, settings)
        if len(validation_indices := shuffled_indices[search_count:]):
            search_dataset = train.take(np.delete(np.arange(len(train)), validation_indices))
        is_boolean = is_boolean_problem(problem, train, settings.loss)
        sampler: Sampler
        if list_group_columns(problem):
            sampler = GroupSampler(search_dataset, list_params(problem), spec.seed)
        elif settings.sampling == "uniform" or len(search_dataset) <= sample_size:
            sampler = Sampler(search_dataset, shuffled.take(slice(search_count)))
        else:
            sampler = StratifiedSampler(search_dataset, spec.seed, is_weighted=not is_boolean)
        sample = sampler.draw_sample(sample_size)
        grammar = self._compile_grammar(sample.find_terminal_domains(problem), is_boolean)
        if self._execution.island and settings.pool == "islands" and len(sample) < len(search_dataset):
            sampler = sampler.reseed(self._seed)  # together the experts then see more of the rows
            sample = sampler.draw_sample(sample_size)
        data = TrainingData(train, sampler, partial(self._create_loss_evaluator, grammar))
        create_evaluator = partial(data.create_evaluator, sample, settings.poles == "avoid")
        alternative = create_evaluator(relative_settings) if relative_settings else None
        context = SearchContext(
            create_evaluator(settings), data, self._seed, self._execution.is_halted, alternative
        )
        return (AutoLossFinalizer if alternative else SupervisedFinalizer)(spec, context, shuffled, rng)

    def _compile_grammar(self, domains: TerminalDomains, bit_parallel: bool) -> CompiledGrammar:
        """Compile the problem's grammar, with capacity for the productions that all its islands may learn."""
        problem, settings = self._spec.problem, self._spec.settings
        capacity = MAX_LEARNT_PRODUCTIONS * (settings.islands if self._execution.island is None else 1)
        limits = Limits(settings.max_depth, settings.max_size)
        grammar = CompiledGrammar(problem, limits, domains, bit_parallel, capacity, settings.refines_grammar)
        if problem.requirements:
            self._requirements = RequirementConstraint(grammar, self._spec.train)
        return grammar

    def _create_loss_evaluator(
        self, grammar: CompiledGrammar, rows: Dataset, avoids_poles: bool, settings: Settings
    ) -> FitnessEvaluator:
        """Return an evaluator of the loss on `rows`; a native one unless programs call the user's code."""
        domain = self._spec.train if avoids_poles else None
        if grammar.is_native:
            self._evaluators.add(evaluator := create_compiled_evaluator(grammar, rows, settings, domain))
            evaluator.add_requirements(self._requirements)
            return evaluator
        return self._create_custom_evaluator(
            FitnessSpec(grammar, (LOSS_OBJECTIVE,), None, rows, settings.loss)
        )

    def _create_custom_evaluator(self, fitness_spec: FitnessSpec) -> CustomEvaluator:
        """Return an evaluator that calls the user's code on a cluster, in subprocesses, or in process."""
        settings, execution, runner = self._spec.settings, self._execution, ObjectiveRunner(fitness_spec)
        if execution.create_pool:
            pool = execution.create_pool(runner)
        else:
            pool = create_local_pool(runner, settings, execution.use_subprocess)
        evaluator = CustomEvaluator(runner, pool, settings, self._seed, self._spec.initial_results)
        self._evaluators.add(evaluator)
        evaluator.add_requirements(self._requirements)
        return evaluator
