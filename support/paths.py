"""Paths in saved files and in command objectives, and that of the cache, on POSIX and on Windows."""

import os
import re
import shlex
from pathlib import Path

lazy import platformdirs

# In the order of matching: a UNC prefix, an escaped backslash, and a path separator.
_BACKSLASHES = re.compile(r"""(?<![^\s"'=])\\\\(?=[\w.-]+\\[^\\])|(?P<escape>\\\\)|\\(?=[\w.-])""")
_QUOTED_ARGUMENT = re.compile(r"""(\\?["'])(.*?)\1""")
_PATH_PREFIX = re.compile(r"(?:[A-Za-z]:|\.\.?|\\\\[\w.-]+)\\")


def format_relative_path(path: Path, directory: Path) -> str:
    """Return the absolute `path` relative to `directory`, with forward slashes.

    A path on another Windows drive has no relative form, and stays absolute.
    """
    directory = directory.resolve()
    return (Path(os.path.relpath(path, directory)) if path.drive == directory.drive else path).as_posix()


def split_command(command: str) -> list[str]:
    """Split `command` into arguments as a POSIX shell does, but keep the backslashes of Windows paths.

    Raises ValueError if a quote is not closed.
    """
    # No argument can contain NUL, so it stands for a literal backslash while `shlex` runs.
    masked = _BACKSLASHES.sub(lambda match: match["escape"] or "\0" * len(match[0]), command)
    return [argument.replace("\0", "\\") for argument in shlex.split(masked)]


def has_unescaped_path(literal: str) -> bool:
    """Return whether a command's string literal, without its quotes, has a path with single backslashes.

    A quoted argument counts only if it starts like a path, as an inline script may contain `\\n`.
    """
    paths = _QUOTED_ARGUMENT.sub(lambda match: match[2] if _PATH_PREFIX.match(match[2]) else "", literal)
    return re.search(r"\\(?!u[0-9a-fA-F]{4})[\w.]", paths.replace("\\\\", "")) is not None


def get_cache_directory() -> Path:
    """Return `GRAMGP_CACHE_DIR`, or else the platform's cache directory for this user."""
    return Path(os.environ.get("GRAMGP_CACHE_DIR") or platformdirs.user_cache_dir("gramgp"))
