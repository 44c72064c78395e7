"""Rejects a stored file whose format is newer than this gramgp reads."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gramgp.support.errors import GramgpError
from gramgp.support.version import __version__


def reject_newer_version(content: Mapping[str, Any], max_version: int, path: Path) -> None:
    """Raise GramgpError if the `version` in the `content` of the file `path` is above `max_version`."""
    if isinstance(version := content.get("version"), int) and version > max_version:
        raise GramgpError(
            f"{path} has format version {version}, written by gramgp {content.get('written_by')}; "
            f"this gramgp ({__version__}) reads up to version {max_version}, so upgrade it"
        )
