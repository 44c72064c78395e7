"""The registry through which a `Program` is displayed in a notebook without importing the layers above it."""

from collections.abc import Callable
from typing import Any

# The function that renders a program in each format, "html" and "latex". `gramgp/__init__.py` fills it.
PROGRAM_RENDERERS: dict[str, Callable[[Any], str | None]] = {}
