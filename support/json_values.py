"""Conversions for the JSON files, which hold only finite numbers."""

import math
lazy import json


def encode_float(value: float) -> float | None:
    """Return `value`, or None if it is infinite or NaN."""
    return value if math.isfinite(value) else None


def format_compact_json(content: object) -> str:
    """Return `content` as one line of JSON. Raises ValueError if it holds a number that is not finite."""
    return json.dumps(content, separators=(",", ":"), ensure_ascii=False, allow_nan=False) + "\n"
