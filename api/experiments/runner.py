"""Executing the runs of an experiment, one after another or concurrently."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import takewhile

from attrs import evolve

from gramgp.dsl.config.settings import merge_settings
from gramgp.experiments.results import ExperimentResults
from gramgp.result import Result
from gramgp.training.bound_problem import BoundProblem
from gramgp.training.run_options import RunOptions
from gramgp.training.run_pool import RunPool
from gramgp.training.runner import connect_cluster, execute_run, generate_seed

MIN_CLUSTER_RUNS = 32  # concurrent runs on a cluster, which more workers may join later


class ExperimentRunner:
    """Runs every variant on `seed_count` seeds, and collects the runs in `results`.

    `settings` apply to all runs, and `variants` has the varied settings by label. All variants of one seed
    start before the next seed, so that an interrupted experiment has pairs to compare.
    """

    def __init__(
        self, settings: dict[str, object], variants: Mapping[str, dict[str, object]], seed_count: int
    ) -> None:
        self._overrides = {label: settings | variants[label] for label in variants}
        self._seed_count = seed_count
        self.run_count = seed_count * len(variants)
        self.results = ExperimentResults(variants)

    def run(self, bound: BoundProblem, first_seed: int | None, options: RunOptions) -> None:
        """Execute the runs of `bound`, on consecutive seeds from `first_seed`, which by default is drawn.

        Several runs are saved in subdirectories of `options.output`. Ctrl-C or a run's error interrupts the
        other runs and waits for them. Only the error is then raised.
        """
        first_seed = generate_seed() if first_seed is None else first_seed
        if self.run_count > 1:  # an invalid variant must fail before any thread starts to search
            for overrides in self._overrides.values():
                bound.create_run(first_seed, overrides).close()
        inherited = options.checkpoint.overrides if options.checkpoint else {}
        variants = [merge_settings(inherited, overrides) for overrides in self._overrides.values()]
        with connect_cluster(bound, variants, options) as cluster:
            pool = self._create_pool(bound, cluster.count_threads() if cluster else None, options)
            tasks = self._create_tasks(pool, bound, first_seed, evolve(options, client=cluster))
            if pool.thread_count > 1:
                pool.run_tasks(tasks)
                return
            with suppress(KeyboardInterrupt):
                for task in takewhile(lambda _: not pool.halt.is_set(), tasks):
                    task()

    def _create_pool(self, bound: BoundProblem, cluster_threads: int | None, options: RunOptions) -> RunPool:
        """Return the pool of the runs. On a cluster each has one job, and user code runs one at a time."""
        if cluster_threads is not None:
            jobs = min(self.run_count, max(cluster_threads, MIN_CLUSTER_RUNS))
            return RunPool(execute_run, self.run_count, jobs, uses_processes=False, has_equal_shares=True)
        settings = [merge_settings(bound.problem.settings, values) for values in self._overrides.values()]
        is_serial = bound.runs_user_code or any("jobs" in values for values in self.results.variants.values())
        jobs = 1 if is_serial else settings[0].get("jobs") or os.process_cpu_count() or 1
        is_timed = any(values.get("max_seconds") for values in settings)
        return RunPool(execute_run, self.run_count, jobs, not options.callback, has_equal_shares=is_timed)

    def _create_tasks(
        self, pool: RunPool, bound: BoundProblem, first_seed: int, options: RunOptions
    ) -> Iterator[Callable[[], Result]]:
        """Yield a function that executes each run in `pool`."""
        options = evolve(options, on_save=self.results.directories.add)

        def record_result(label: str, result: Result) -> None:
            self.results.add(label, result)
            if self.results.is_interrupted:
                pool.halt.set()
            options.on_result(result)

        seeds = range(first_seed, first_seed + self._seed_count)
        runs = ((seed, *variant) for seed in seeds for variant in self._overrides.items())
        for index, (seed, label, overrides) in enumerate(runs):
            output = options.output
            if output and self.run_count > 1:
                output = output.create_child(label, seed)
            run_options = evolve(options, output=output, on_result=partial(record_result, label))
            execute = partial(pool.execute_run, index) if pool.thread_count > 1 else execute_run
            yield partial(execute, bound, seed, overrides, run_options)
