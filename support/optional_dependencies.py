"""Imports of the libraries that are installed only with an extra."""

from importlib import import_module
from types import ModuleType

from gramgp.support.errors import GramgpError


def import_optional(module: str, extra: str) -> ModuleType:
    """Import and return `module`. Raise `GramgpError` that names `extra` if it is not installed."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise GramgpError(
            f'this needs {error.name or module}: run `pip install "gramgp[{extra}]"` in its environment'
        ) from error
