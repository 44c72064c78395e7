"""Executes runs in a worker process, and passes their events to the observers in this one."""

import pickle
import queue
import threading
import traceback
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

import cloudpickle

from gramgp.persistence.output_directory import OutputDirectory
from gramgp.result import Result
from gramgp.runtime.search.history import GenerationStatistics
from gramgp.support.errors import GramgpError
from gramgp.support.worker_process import EXITED, READY, ParentConnection, WorkerProcess
from gramgp.training.bound_problem import BoundProblem
from gramgp.training.run_options import RunOptions

type RunFunction = Callable[[BoundProblem, int, Mapping[str, object], RunOptions], Result]

POLL_SECONDS = 0.1  # between checks of `is_halted`, and at least between reports of progress
_HALT, _GET_PATH, _FINISHED = "halt", "get_path", "finished"
_OBSERVERS = ("on_warning", "on_fold", "on_result", "on_save")


class RunProcess:
    """A process that calls `execute` for one run at a time. A run may have no `callback` or `client`."""

    def __init__(self, execute: RunFunction) -> None:
        self._inbox = queue.SimpleQueue[tuple[WorkerProcess, Any]]()
        self._worker = WorkerProcess(serve_runs, cloudpickle.dumps(execute), self._inbox)
        self._bound: BoundProblem | None = None  # the problem that the process holds

    def is_ready(self) -> bool:
        """Return whether the process has started since the previous call. One that fails is never ready."""
        return not self._inbox.empty() and self._inbox.get()[1] == READY

    def close(self) -> None:
        self._worker.stop()

    def execute_run(
        self, bound: BoundProblem, seed: int, settings: Mapping[str, object], options: RunOptions
    ) -> Result:
        """Return the result of the run in the process. Raises its error, or GramgpError if it crashes."""
        output, results, is_halted = options.output, list[Result](), False
        fields = {"folds": options.folds, "jobs": options.jobs, "needs_details": options.needs_details}
        request = (
            None if bound is self._bound else bound,
            seed,
            settings,
            fields,
            output and output.is_required,
        )
        self._worker.send(cloudpickle.dumps(request))
        self._bound = bound
        while True:
            if not is_halted and (is_halted := options.is_halted()):
                self._worker.send(pickle.dumps(_HALT))
            try:
                _, message = self._inbox.get(timeout=POLL_SECONDS)
            except queue.Empty:
                continue
            if message == EXITED:
                raise GramgpError(
                    f"the process of the run with seed {seed} crashed with {self._worker.stop()}"
                )
            name, value = message
            if name == _FINISHED:
                if value:
                    raise value
                return results[0]
            if name == _GET_PATH and output:
                self._worker.send(pickle.dumps(_call_for_outcome(output.get_path)))
            else:
                results += [value] * (name == "on_result")
                getattr(options, name)(value)


def _call_for_outcome[T](function: Callable[[], T]) -> T | BaseException:
    """Return the result of `function`, or its error as an exception that can be pickled."""
    try:
        return function()
    except GramgpError as error:
        return GramgpError(str(error))
    except (KeyboardInterrupt, MemoryError, OSError) as error:
        return error
    except Exception:
        return RuntimeError(f"a run failed in a worker process:\n{traceback.format_exc()}")


class _RunServer:
    """The worker's side of a `RunProcess`."""

    def __init__(self) -> None:
        self._parent, self._requests = ParentConnection(), queue.SimpleQueue[Any]()
        self._execute: RunFunction = self._parent.read_setup()
        self._halt, self._next_progress = threading.Event(), 0.0
        self._parent.accept_requests(
            lambda item: self._halt.set() if item == _HALT else self._requests.put(item)
        )

    def serve_request(self) -> None:
        """Execute the next run, and send its events and then any error."""
        bound, seed, settings, fields, is_output_required = self._requests.get()
        self._bound: BoundProblem = bound or self._bound
        options = RunOptions(
            output=None
            if is_output_required is None
            else OutputDirectory(self._get_path, is_output_required),
            is_halted=self._halt.is_set,
            on_progress=self._send_progress,
            **fields | {name: partial(self._send_event, name) for name in _OBSERVERS},
        )
        outcome = _call_for_outcome(partial(self._execute, self._bound, seed, settings, options))
        self._send_event(_FINISHED, outcome if isinstance(outcome, BaseException) else None)

    def _send_event(self, name: str, value: object) -> None:
        self._parent.send(cloudpickle.dumps((name, value)))

    def _send_progress(self, row: GenerationStatistics) -> None:
        if monotonic() >= self._next_progress:
            self._next_progress = monotonic() + POLL_SECONDS
            self._send_event("on_progress", row)

    def _get_path(self) -> Path:
        """Return the path of the run's directory, for which the parent may have to create its own."""
        self._send_event(_GET_PATH, None)
        if isinstance(outcome := self._requests.get(), BaseException):
            raise outcome
        return Path(outcome)


def serve_runs() -> None:
    """Serve the requests of a `RunProcess` until it closes."""
    server = _RunServer()
    while True:
        server.serve_request()
