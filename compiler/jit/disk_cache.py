"""A disk cache of machine code that replaces Numba's.

Numba's cache misses edits to helpers in other files, and fails on a corrupt or read-only directory. Here an
entry is one file, named by a hash of everything that its code depends on, verified by a digest and written
atomically. Processes therefore need no lock, and an unreadable entry only costs a compilation.
"""

import hashlib
import marshal
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.registry import cpu_target

from gramgp.support.atomic_write import write_atomically
from gramgp.support.paths import get_cache_directory

_KERNEL_PACKAGES = ("gramgp.compiler", "gramgp.dsl", "gramgp.runtime")


def hash_sources(directories: Iterable[Path]) -> str:
    """Return a digest of the relative paths and contents of all Python files under `directories`."""
    digest = hashlib.sha256()
    for directory in directories:
        for path in sorted(directory.rglob("*.py")):
            if path.is_file():  # an editor's lock file is a dangling link
                digest.update(path.relative_to(directory).as_posix().encode() + b"\0" + path.read_bytes())
    return digest.hexdigest()


@cache
def _hash_toolchain() -> str:
    """Return a digest of the interpreter, the libraries, the CPU and all source that kernels can import."""
    cpu = cpu_target.target_context.codegen().magic_tuple(), numba.config.OPT
    versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
    sources = hash_sources(Path(import_module(name).__path__[0]) for name in _KERNEL_PACKAGES)
    return hashlib.sha256(repr((versions, cpu, sources)).encode()).hexdigest()[:16]


class DiskCache:
    """The cache entries of one function. A generated function's module name holds a hash of its source."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.name = f"{function.__module__}.{function.__qualname__}"

    def _get_path(self, signature: object) -> Path:
        variant = hashlib.sha256(repr(signature).encode()).hexdigest()[:16]
        return get_cache_directory() / _hash_toolchain() / f"{self.name}-{variant}"

    def load(self, signature: object) -> dict[str, bytes] | None:
        """Return the cached object code for `signature`, or None if it is absent or corrupt."""
        with suppress(OSError):
            content = self._get_path(signature).read_bytes()
            digest, payload = content[:32], content[32:]
            if hashlib.sha256(payload).digest() == digest:
                return dict(marshal.loads(payload))
        return None

    def save(self, signature: object, objects: dict[str, bytes]) -> None:
        """Store `objects` under `signature`. A failure to write is ignored."""
        payload = marshal.dumps(objects)
        with suppress(OSError):
            get_cache_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
            path = self._get_path(signature)
            path.parent.mkdir(exist_ok=True)
            write_atomically(path, hashlib.sha256(payload).digest() + payload)
