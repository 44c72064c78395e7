"""Executes independent runs concurrently: on threads, and in worker processes if the work lasts."""

import queue
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from contextvars import copy_context

from attrs import evolve
lazy import psutil

from gramgp.compiler.jit.compile_timer import get_time
from gramgp.result import Result
from gramgp.runtime.data.memory_checks import count_affordable_copies
from gramgp.training.bound_problem import BoundProblem
from gramgp.training.run_options import RunOptions
from gramgp.training.run_process import RunFunction, RunProcess

SIGNAL_POLL_SECONDS = 0.1
MIN_REMAINING_SECONDS = 2.0  # for each thread; a process takes about this long to import and load the kernels


def _count_affordable_runs() -> int:
    """Return how many more runs fit in memory, if each takes as much as this process does."""
    return count_affordable_copies(psutil.Process().memory_info().rss)


class RunPool:
    """Divides `jobs` among `task_count` tasks, each of which calls `execute_run` at most once.

    The last tasks may be fewer than the threads, and then get more jobs each unless `has_equal_shares`.
    If each task `copies_table`, the free memory also limits the threads.

    Threads start at once, but share the GIL. So if `uses_processes` and enough work remains, all but one of
    them get a process, to which they pass their runs once it is ready.
    """

    def __init__(
        self,
        execute: RunFunction,
        task_count: int,
        jobs: int,
        uses_processes: bool,
        has_equal_shares: bool = False,
        copies_table: bool = False,
    ) -> None:
        self._execute, self._task_count, self._jobs = execute, task_count, jobs
        max_thread_count = max(_count_affordable_runs(), 1) if copies_table else jobs
        self.thread_count, self._uses_processes = min(jobs, task_count, max_thread_count), uses_processes
        self.is_interrupted = False  # whether Ctrl-C reached the thread that waits for the others
        self.halt = threading.Event()  # interrupts the runs, and skips the remaining tasks
        self._started_count, self._has_equal_shares = 0, has_equal_shares
        self._idle_processes = queue.SimpleQueue[RunProcess]()

    def execute_run(
        self, index: int, bound: BoundProblem, seed: int, settings: Mapping[str, object], options: RunOptions
    ) -> Result:
        """Execute the run of task `index` with its share of the jobs, in a process if one is idle."""
        if self.thread_count == 1:
            return self._execute(bound, seed, settings, options)
        remaining_count = self._task_count - index + index % self.thread_count
        concurrent_count = (
            self.thread_count if self._has_equal_shares else min(remaining_count, self.thread_count)
        )
        is_halted = options.is_halted
        options = evolve(
            options, jobs=self._jobs // concurrent_count, is_halted=lambda: self.halt.is_set() or is_halted()
        )
        try:
            process = self._idle_processes.get_nowait()
        except queue.Empty:
            return self._execute(bound, seed, settings, options)
        # A run that is not saved needs no other column, and those of a data frame may not be picklable.
        bound = bound if options.output else bound.select_used_columns([settings])
        result = process.execute_run(bound, seed, settings, options)
        self._idle_processes.put(process)
        return result

    def run_tasks(self, tasks: Iterator[Callable[[], object]]) -> None:
        """Call `tasks`. Ctrl-C or an error sets `halt`, and the running tasks are awaited.

        The error of the earliest task that has failed is then raised, unless it is a KeyboardInterrupt.
        """
        errors, numbered_tasks = dict[int, BaseException](), threading.serialize_iterator(enumerate(tasks))

        def call_tasks() -> None:
            for index, task in numbered_tasks:
                if self.halt.is_set():
                    return
                self._started_count = index + 1
                try:
                    task()
                except KeyboardInterrupt:
                    self.halt.set()
                except BaseException as error:
                    errors[index] = error
                    self.halt.set()

        if self.thread_count == 1:
            with suppress(KeyboardInterrupt):
                call_tasks()
        else:
            self._run_on_threads(call_tasks)
        if errors:
            raise errors[min(errors)]

    def _run_on_threads(self, function: Callable[[], None]) -> None:
        """Call `function` on each thread, and start the processes when they are worth it."""
        start_time, starting = get_time(), list[RunProcess]()
        with ExitStack() as processes, ThreadPoolExecutor(self.thread_count) as threads:
            try:
                futures = [threads.submit(copy_context().run, function) for _ in range(self.thread_count)]
                # Polars installs a SIGINT handler that restarts a wait, so only a timeout lets it raise.
                while wait(futures, SIGNAL_POLL_SECONDS).not_done:
                    if self._uses_processes and self._has_enough_work(get_time() - start_time):
                        starting, self._uses_processes = self._start_processes(processes), False
                    for process in [process for process in starting if process.is_ready()]:
                        starting.remove(process)
                        self._idle_processes.put(process)
                for future in futures:
                    future.result()
            except KeyboardInterrupt:
                self.is_interrupted = True
            finally:
                self.halt.set()

    def _has_enough_work(self, seconds: float) -> bool:
        """Return whether the tasks that have not started after `seconds` are worth starting processes."""
        started_count = max(self._started_count, self.thread_count)
        return seconds * (self._task_count - started_count) / started_count >= MIN_REMAINING_SECONDS

    def _start_processes(self, stack: ExitStack) -> list[RunProcess]:
        """Return new processes, which `stack` closes."""
        count = min(self.thread_count - 1, self._task_count - self._started_count, _count_affordable_runs())
        processes = []
        with suppress(OSError):  # the threads need no process
            for _ in range(count):
                processes.append(stack.enter_context(closing(RunProcess(self._execute))))
        return processes
