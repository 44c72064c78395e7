"""Exclusive access to a run's directory, and replacing its files as one transaction."""

import re
import shutil
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

lazy from filelock import FileLock, Timeout

from gramgp.support.atomic_write import remove_temporary_files, report_write_errors, write_atomically
from gramgp.support.errors import GramgpError

CHECKPOINT_FILE, FRONT_FILE, REPORT_FILE = "checkpoint.zip", "front.json", "report.html"
RESULT_FILES = ("model.json", FRONT_FILE, "learnt.gpg", "problem.gpg", "history.csv", "run.json")
ODE_FILE = "ode.json"
RUN_FILES = (*RESULT_FILES, CHECKPOINT_FILE, ODE_FILE)
_LOCK_FILE, _STAGING_DIRECTORY, _COMMITTED_DIRECTORY = ".gramgp-lock", ".gramgp-staging", ".gramgp-committed"


class OutputDirectory(ExitStack):
    """A directory that is created and locked by the first call of `open`, and unlocked when the context ends.

    If `is_required` is false, a run opens it only for a periodic checkpoint or after an interruption.
    Opening it sets `is_required`. If `force` is false, it must not hold the files of an earlier run.
    """

    def __init__(self, get_path: Callable[[], Path], is_required: bool = True, force: bool = True) -> None:
        super().__init__()
        self.get_path, self.is_required, self._force = get_path, is_required, force
        self._thread_lock = threading.Lock()
        self.path: Path | None = None  # None until it is opened

    def open(self) -> Path:
        """Return the directory's path. The first call locks it, and raises as `lock_directory` does."""
        with self._thread_lock:
            self.path = self.path or self.enter_context(lock_directory(self.get_path(), self._force))
            self.is_required = True
            return self.path

    def create_child(self, variant: str, seed: int) -> OutputDirectory:
        """Return the unopened subdirectory of one of several runs. `variant` labels its varied settings."""
        name = "-".join(filter(None, [re.sub(r"[^\w.+-]", "-", variant), f"seed-{seed}"]))
        return OutputDirectory(lambda: self.open() / name, self.is_required)


def create_default_directory(name: str) -> Path:
    """Create and return `gramgp-out/NAME-N`, for the lowest N from 1 that does not exist."""
    for number in count(1):
        directory = Path("gramgp-out", f"{name}-{number}")
        with suppress(FileExistsError):
            directory.mkdir(parents=True)
            break
        if not directory.parent.is_dir():
            raise GramgpError("`gramgp-out` is not a directory; choose one with --out")
    return directory


def list_run_files(directory: Path) -> list[Path]:
    """Return the existing `RUN_FILES` in `directory`, and in the subdirectories of an experiment's runs."""
    directories = [directory, *sorted(directory.glob("*seed-[0-9]*"))]
    return [parent / name for parent in directories for name in RUN_FILES if (parent / name).exists()]


@contextmanager
def lock_directory(directory: Path, force: bool) -> Iterator[Path]:
    """Create and lock `directory`, and complete any transaction that a killed process left in it.

    Raises GramgpError if it is locked, is not writable, or holds a run's files and `force` is false.
    The operating system releases the lock of a killed process.
    """
    if directory.exists() and not directory.is_dir():
        raise GramgpError(f"{directory} is a file, and results need a directory")
    with ExitStack() as stack:
        with report_write_errors(directory):
            directory.mkdir(parents=True, exist_ok=True)
            lock_path = directory.resolve() / _LOCK_FILE
            try:
                stack.enter_context(FileLock(lock_path, blocking=False, thread_local=False))
            except Timeout:
                raise GramgpError(
                    f"another run is writing to {directory}; wait for it to end, or choose another directory"
                ) from None
            stack.callback(_remove_lock_file, lock_path)
            _apply_transaction(directory)
            remove_temporary_files(directory)
        if not force and (files := list_run_files(directory)):
            raise GramgpError(
                f"{files[0]} is from an earlier run; choose another directory, "
                "or overwrite it with --force (in Python, force=True)"
            )
        yield directory


def _remove_lock_file(path: Path) -> None:
    with suppress(OSError):  # Windows cannot unlink an open file
        path.unlink()


def replace_run_files(directory: Path, contents: Mapping[str, bytes | str], keep: Collection[str]) -> None:
    """Write `contents` by file name, and remove the other `RUN_FILES` that are not in `keep`.

    The directory, which must be locked, never holds files of two runs. A failure before all files are
    staged changes nothing; after that, the next `lock_directory` completes the replacement.
    """
    staging = directory / _STAGING_DIRECTORY
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    try:
        for name in RUN_FILES:
            if (directory / name).is_file():
                if name in contents:  # the new file inherits the permissions
                    (staging / name).touch((directory / name).stat().st_mode)
                if name not in keep:
                    (staging / f"{name}.remove").touch()
        for name, content in contents.items():
            write_atomically(staging / name, content)
        staging.rename(directory / _COMMITTED_DIRECTORY)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        _apply_transaction(directory)


def _apply_transaction(directory: Path) -> None:
    """Apply the committed removals, then move the committed files in. It can be repeated after a crash."""
    committed = directory / _COMMITTED_DIRECTORY
    if not committed.is_dir(follow_symlinks=False):
        return
    for name in RUN_FILES:
        if (marker := committed / f"{name}.remove").exists():
            (directory / name).unlink(missing_ok=True)
            marker.unlink()
    for name in RUN_FILES:
        if (committed / name).exists():
            (committed / name).replace(directory / name)
    committed.rmdir()
