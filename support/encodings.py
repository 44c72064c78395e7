"""Validation of the text encoding names that users give."""

import codecs

from gramgp.support.errors import GramgpError


def normalize_encoding(name: str) -> str:
    """Return Python's canonical name for the text encoding `name`. Raises GramgpError if there is none."""
    try:
        "".encode(name)  # unlike `lookup`, this rejects codecs that are not text encodings, such as base64
        return codecs.lookup(name).name
    except LookupError, TypeError, ValueError:
        raise GramgpError(
            f"unknown encoding {name!r}; use a name such as utf-8, cp1252 or shift_jis"
        ) from None
