"""Fixtures of the table reader tests."""

import pytest

from gramgp.tables import read_table
from gramgp.tables.readers import column_builder


@pytest.fixture(params=["dictionary-encoded", "packed as floats"])
def read_text(request, tmp_path, monkeypatch):
    """A function that saves text or bytes and reads the file, with each way of storing numeric columns."""
    if request.param == "packed as floats":
        monkeypatch.setattr(column_builder, "MAX_LABELS", 0)

    def save_and_read(content, name="t.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(tmp_path / name)

    return save_and_read
