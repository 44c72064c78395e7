"""Worker processes, and the pickled messages that they exchange with their parent.

A worker is a new interpreter that leads its own process group, so Ctrl-C does not reach it, and its
subprocesses are killed with it. `multiprocessing` is unsuitable: it would run the user's script again.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, Any

READY, EXITED = "ready", "exited"
_BOOTSTRAP = """import pickle, sys
sys.path[:] = pickle.load(sys.stdin.buffer)
from {0.__module__} import {0.__name__}
{0.__name__}()"""


class WorkerProcess:
    """A process that calls `main`, and a thread that puts its messages in `inbox`, followed by `EXITED`.

    `main` is a function of a module, and creates a `ParentConnection`. Each item of `inbox` is a pair of the
    worker and a message.
    """

    def __init__(self, main: Callable[[], None], setup: bytes, inbox: queue.SimpleQueue[Any]) -> None:
        command, pipe = [sys.executable, "-P", "-c", _BOOTSTRAP.format(main)], subprocess.PIPE
        self._process: Any = subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True)
        self._outbox = queue.SimpleQueue[bytes | None]()  # None ends the thread that writes
        self.send(pickle.dumps(sys.path) + setup)
        threading.Thread(target=self._write_messages, daemon=True).start()
        threading.Thread(target=self._forward_messages, args=(inbox,), daemon=True).start()

    def _write_messages(self) -> None:
        # After an OSError the process has exited, which `_forward_messages` reports.
        with suppress(OSError), self._process.stdin as stream:
            for message in iter(self._outbox.get, None):
                stream.write(message)
                stream.flush()

    def _forward_messages(self, inbox: queue.SimpleQueue[Any]) -> None:
        try:
            with self._process.stdout as stream:
                for message in _read_messages(stream):
                    inbox.put((self, message))
        finally:
            inbox.put((self, EXITED))

    def send(self, message: bytes) -> None:
        """Queue the pickled `message`. This never blocks, even if the process hangs and its pipe is full."""
        self._outbox.put(message)

    def stop(self) -> str:
        """Kill the process and its subprocesses, wait for it, and return its signal or status as text."""
        if self._process.returncode is None:
            with suppress(OSError):
                _kill_process_group(self._process.pid)
        status = self._process.wait()
        self._outbox.put(None)
        return f"signal {-status}" if status < 0 else f"status {status}"


class ParentConnection:
    """The worker's end of a `WorkerProcess`. Once it exists, standard output goes to standard error."""

    def __init__(self) -> None:
        self._responses = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)
        sys.stdout = sys.stderr

    def read_setup(self) -> Any:
        """Return the unpickled `setup`. Standard input is empty afterwards."""
        setup = pickle.load(sys.stdin.buffer)
        self._requests = os.fdopen(os.dup(0), "rb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        return setup

    def accept_requests(self, receive: Callable[[Any], object]) -> None:
        """Send `READY`, and call `receive` on another thread with each message that the parent sends."""

        def forward_requests() -> None:
            try:
                for message in _read_messages(self._requests):
                    receive(message)
            finally:
                _kill_process_group(os.getpid())  # the parent has exited, or its message was invalid

        threading.Thread(target=forward_requests, daemon=True).start()
        self.send(pickle.dumps(READY))

    def send(self, message: bytes) -> None:
        """Write the pickled `message` to the parent."""
        self._responses.write(message)
        self._responses.flush()


def _read_messages(stream: IO[bytes]) -> Iterator[Any]:
    """Yield the objects pickled in `stream` until it ends or is truncated."""
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield pickle.load(stream)


def _kill_process_group(leader: int) -> None:
    os.killpg(leader, signal.SIGKILL) if hasattr(os, "killpg") else os.kill(leader, signal.SIGTERM)
