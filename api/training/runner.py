"""The one path of a run: bind, compile, search, finalize, save.

`evolve`, `fit`, `resume`, the command line and the estimators all call `execute_run`.
"""

import secrets
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from functools import partial
from pathlib import Path

from attrs import evolve

from gramgp.dsl.config.settings import merge_settings, read_settings
from gramgp.dsl.objectives import LOSS_OBJECTIVE, has_custom_objectives
from gramgp.metrics.constants import measure_chi_square
from gramgp.metrics.cross_validation import CrossValidation
from gramgp.model import Model
from gramgp.persistence.output_directory import OutputDirectory
from gramgp.result import Result, write_result
from gramgp.runtime.ensemble.ensemble import Ensemble
from gramgp.runtime.execution.final_fit import add_uncertainty
from gramgp.runtime.execution.run import AbstractRun, FinalizedPrograms, RunSpec
from gramgp.runtime.execution.run_factory import ExecutionContext, create_run
from gramgp.runtime.fitness.custom.key_discovery import InitialResults, KeysDiscoveredError
from gramgp.runtime.fitness.losses import compute_baseline_loss
from gramgp.runtime.search.budget import StopReason
from gramgp.training.bound_problem import BoundProblem
from gramgp.training.checkpointing import CheckpointScheduler, restore_cross_validation, validate_checkpoint
from gramgp.training.cross_validation import CrossValidator
from gramgp.training.diagnostics import add_diagnostics
from gramgp.training.held_out_scoring import prepare_test_scoring
from gramgp.training.run_options import RunOptions
lazy from gramgp.persistence.checkpoint import report_damage
lazy from gramgp.runtime.execution.boosting_run import BoostingRun
lazy from gramgp.runtime.execution.restoration import restore_run
lazy from gramgp.training.dask_backend import DaskCluster, DaskFitnessPool, DaskIslandExecutor
lazy from gramgp.training.run_pool import RunPool


def execute_run(
    bound: BoundProblem, seed: int | None, settings: Mapping[str, object], options: RunOptions
) -> Result:
    """Run one search of `bound` with the caller's `settings`, save it in `options.output`, and return it.

    A seed is drawn if `seed` is None. After Ctrl-C the result has the best programs so far. If the search
    raises and there is an output directory, the best programs and a checkpoint are saved before the error
    propagates.
    """
    seed = generate_seed() if seed is None else seed
    overrides, settings = _merge_overrides(settings, options)
    checkpoint, output, callback = options.checkpoint, options.output, options.callback
    initial_results: InitialResults = {}
    with output or nullcontext():
        cv, cv_notes = _cross_validate(bound, seed, settings, options)
        while True:  # repeated once if a fitness returns a mapping
            with ExitStack() as stack:
                # Bind: split the rows, derive the problem from the training rows, and resolve the settings.
                specialized = bound.specialize(seed, settings)
                spec, notes = specialized.create_spec(seed, settings)
                spec = evolve(spec, initial_results=initial_results)

                # Compile: build the production tables, the evaluator and the populations, or restore them.
                cluster = stack.enter_context(connect_cluster(bound, [overrides], options))
                create_pool = partial(DaskFitnessPool, cluster, spec) if cluster else None
                run = stack.enter_context(_create_run(spec, cluster, options))
                add_test_scores = prepare_test_scoring(bound.test_fitness, run)
                if output and output.is_required:
                    directory = output.open()
                    if checkpoint:
                        validate_checkpoint(checkpoint, directory, specialized, run)
                        with report_damage(directory):
                            notes += restore_run(run, checkpoint.state, create_pool)
                        if checkpoint.test_fitness and not bound.test_fitness:
                            notes.append(
                                "the test fitness was a Python function; give it again to get test scores"
                            )

                # Search, until a budget ends or the callback, Ctrl-C or an error stops it.
                scheduler = CheckpointScheduler(
                    run, specialized, overrides, output, checkpoint is not None, cv
                )
                stop_reason, error = None, None
                try:
                    with closing(run.iterate_generations()) as generations:
                        for generation in generations:
                            scheduler.update()
                            if not generation:
                                continue
                            options.on_progress(generation)
                            if callback and callback(generation):
                                stop_reason = StopReason.CALLBACK
                                break
                    scheduler.take_snapshot()
                except KeyboardInterrupt:
                    stop_reason = StopReason.INTERRUPTED
                except KeysDiscoveredError as discovery:  # the objectives and the defaults depend on the keys
                    if checkpoint:
                        raise
                    bound, initial_results = evolve(bound, mapping_keys=discovery.keys), discovery.results
                    continue
                except (Exception, SystemExit) as search_error:
                    if output is None:
                        raise
                    stop_reason, error = StopReason.INTERRUPTED, search_error
                finally:
                    run.end_search(stop_reason)
                if run.budget.is_interrupted and not run.has_result:
                    raise error or KeyboardInterrupt
                if _must_save(run, output):
                    scheduler.write()

                # Finalize: post-process the best programs, recommend one, and fit any vote's weights.
                programs = _finalize_programs(run, options, error)
                notes += [*run.list_notes(programs), *scheduler.notes, *cv_notes]
                break
        if error:
            notes.append("an error stopped the search, so this is the best program so far")
        result = evolve(_build_result(run, specialized, programs, overrides, notes, scheduler.path), cv=cv)
        if not error:
            result = add_test_scores(result)
            run.budget.stop_reason = result.stop_reason  # Ctrl-C may have interrupted the test fitness
        if options.needs_details or _must_save(run, output):
            result = add_diagnostics(result, spec, programs.predictions)
        options.on_result(result)

        # Save.
        if output and _must_save(run, output):
            write_result(result, directory := output.open(), specialized.format_problem(directory))
            options.on_save(directory)
    if error:
        raise error
    return result


def generate_seed() -> int:
    """Return a random seed that is short enough to type."""
    return secrets.randbelow(1_000_000)


def connect_cluster(
    bound: BoundProblem, variants: list[dict[str, object]], options: RunOptions
) -> AbstractContextManager[DaskCluster | None]:
    """Return a context in which `bound` is on the workers of `options.client`, for runs with `variants`.

    It yields None if there is no client, and leaves open a cluster that is already connected.
    """
    if options.client is None or isinstance(options.client, DaskCluster):
        return nullcontext(options.client)
    return DaskCluster(options.client, bound.select_used_columns(variants), options.on_warning)


def _merge_overrides(
    settings: Mapping[str, object], options: RunOptions
) -> tuple[dict[str, object], dict[str, object]]:
    """Validate `settings`, and return the overrides that the result records and those that the run applies.

    Both extend those of a resumed run. The second also has its resolved settings and `options.jobs`.
    """
    overrides = read_settings(settings)
    jobs = {"jobs": options.jobs} if options.jobs else {}
    if options.checkpoint is None:
        return overrides, merge_settings(overrides, jobs)
    recorded = merge_settings(options.checkpoint.overrides, overrides)
    return recorded, merge_settings(options.checkpoint.settings, overrides, jobs)


def _cross_validate(
    bound: BoundProblem, seed: int, settings: Mapping[str, object], options: RunOptions
) -> tuple[CrossValidation | None, list[str]]:
    """Return the scores of `options.folds` or of a resumed run's folds, if any, and notes on them."""
    if options.checkpoint:
        return restore_cross_validation(options.checkpoint, settings)
    if options.folds is None:
        return None, []
    validator = CrossValidator(bound, seed, settings, options.folds)
    if options.output and options.output.is_required:
        options.output.open()  # a directory that is refused must not cost a search
    client = (
        options.client.client
        if options.client and isinstance(options.client, DaskCluster)
        else options.client
    )
    fold_options = evolve(
        options, folds=None, output=None, client=client, needs_details=False, on_result=lambda _: None
    )

    # With a limit on the seconds, a fold that shares the cores would search less than the final model.
    is_serial = options.callback or client or bound.runs_user_code or validator.settings.max_seconds
    jobs = 1 if is_serial else validator.settings.thread_count
    pool = RunPool(
        execute_run, options.folds.fold_count, jobs, uses_processes=not options.jobs, copies_table=True
    )

    def run_fold(number: int, fold: BoundProblem) -> Result:
        options.on_fold(number)
        return pool.execute_run(number - 1, fold, seed, settings, fold_options)

    cv = validator.run(run_fold, options.on_warning, pool.run_tasks)
    if pool.is_interrupted:  # while the last folds were finalized, which they completed
        raise KeyboardInterrupt
    options.on_fold(None)
    return cv, validator.list_notes(cv)


def _create_run(spec: RunSpec, cluster: DaskCluster | None, options: RunOptions) -> AbstractRun:
    """Return the run of `spec`. Boosting runs in this process, so it warns about a cluster."""
    if spec.settings.pool != "boosting":
        return create_run(spec, _create_execution_context(spec, cluster, options))
    if cluster and not options.jobs:
        options.on_warning("`pool = boosting` does not use the cluster")
    return BoostingRun(spec, options.is_halted)


def _create_execution_context(
    spec: RunSpec, cluster: DaskCluster | None, options: RunOptions
) -> ExecutionContext:
    """Return the context of a run. On a cluster, a task is an island's epoch or a batch of fitness calls."""
    context = ExecutionContext(is_halted=options.is_halted)
    if cluster is None:
        return context
    if spec.settings.islands == 1 and has_custom_objectives(spec.objectives) and not options.jobs:
        return evolve(context, create_pool=partial(DaskFitnessPool, cluster, spec))
    return evolve(context, island_executor=DaskIslandExecutor(cluster, spec))


def _must_save(run: AbstractRun, output: OutputDirectory | None) -> bool:
    """Return whether `run` is saved. An optional output directory is used only after an interruption."""
    return output is not None and (output.is_required or run.budget.is_interrupted)


def _finalize_programs(
    run: AbstractRun, options: RunOptions, error: BaseException | None
) -> FinalizedPrograms:
    """Return the run's finalized programs. If that fails too, raise the `error` that ended its search."""
    try:
        return add_uncertainty(run, run.finalize(options.needs_details or _must_save(run, options.output)))
    except Exception:
        if error is None:
            raise
        raise error from error.__cause__  # finalizing may call the code that has just failed


def _build_result(
    run: AbstractRun,
    bound: BoundProblem,
    programs: FinalizedPrograms,
    overrides: Mapping[str, object],
    notes: list[str],
    checkpoint_path: Path | None,
) -> Result:
    """Return the result of a finished run, without its diagnostics and its front's models."""
    spec, budget = run.spec, run.budget
    assert budget.stop_reason is not None
    grammar, weight_changes = run.learn_grammar(programs, overrides)
    has_loss = spec.objectives[0] == LOSS_OBJECTIVE
    train_baseline, test_baseline = (
        compute_baseline_loss(programs.ensemble.loss, dataset) if dataset and has_loss else None
        for dataset in (spec.train, spec.test)
    )
    result = Result(
        best=programs.best,
        front=programs.front,
        vote=programs.vote,
        model=Model(programs.ensemble),
        objectives=spec.objectives,
        problem=bound.problem,
        grammar=grammar,
        weight_changes=tuple(weight_changes),
        history=tuple(run.history.rows),
        settings=spec.settings,
        overrides=overrides,
        notes=tuple(notes),
        proof=run.describe_proof(),
        baselines=(train_baseline, test_baseline),
        row_counts=(len(spec.train or ()), len(spec.test or ())),
        seed=spec.seed,
        solved=programs.is_solved,
        stop_reason=budget.stop_reason,
        generations=budget.generation,
        evaluations=budget.evaluations,
        seconds=programs.seconds,
        test_path=bound.test_path,
        checkpoint=checkpoint_path and checkpoint_path.resolve(),
        chi_square=measure_chi_square(programs.ensemble, spec.train),
    )
    return (
        _record_relative_error(result, spec)
        if spec.settings.loss == "auto" and result.loss != "mse"
        else result
    )


def _record_relative_error(result: Result, spec: RunSpec) -> Result:
    """Return `result`, for which `loss = auto` chose `relative_mse`, with its `mse_losses`.

    The learnt grammar keeps the choice, unless that would change the unit of its `stop_at`.
    """
    assert isinstance(result.model.ensemble, Ensemble)
    model, grammar = evolve(result.model.ensemble, loss="mse"), result.grammar
    train_loss, test_loss = (model.compute_loss(rows) if rows else None for rows in (spec.train, spec.test))
    if grammar.settings.get("stop_at") is None:
        grammar = evolve(grammar, settings={**grammar.settings, "loss": result.loss}, source=None)
    return evolve(result, grammar=grammar, mse_losses=(train_loss, test_loss))
