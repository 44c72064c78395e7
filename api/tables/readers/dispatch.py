"""Selection of the reader for a table's source, by its Python type or its file suffix."""

import io
from os import PathLike
from pathlib import Path
from typing import BinaryIO

lazy import chardet
lazy import polars as pl

from gramgp.grammars import list_bundled_tables
from gramgp.support.encodings import normalize_encoding
from gramgp.support.errors import GramgpError
from gramgp.support.messages import suggest_name
from gramgp.tables.readers.in_memory import read_columns, read_object
from gramgp.tables.table import Table
lazy from gramgp.tables.readers.csv_reader import read_delimited
lazy from gramgp.tables.readers.excel import read_workbook

DETECTION_BYTES = 1 << 24
# Legacy code pages cannot be distinguished on the few non-ASCII bytes of a table, so only one is a candidate.
_DETECTED_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def read_table(source: object, encoding: str | None = None) -> Table:
    """Return the table in a file, a pandas or Polars frame, an array, or a mapping of names to columns.

    A path that is not a file may be the name of a bundled table. `encoding` is that of a text file, and is
    detected by default. Summary rows are excluded. A `Table` is returned unchanged. Raises GramgpError if
    `source` cannot be read as a table.
    """
    if isinstance(source, Table):
        return source
    if not isinstance(source, str | PathLike):
        return read_object(source)
    path, encoding = Path(source).expanduser(), None if encoding is None else normalize_encoding(encoding)
    name, examples = str(path), list_bundled_tables()
    if name in examples and not path.is_file():
        path = examples[name]
    try:
        table = _read_file(path, name, encoding)
    except FileNotFoundError:
        siblings = [sibling.name for sibling in path.parent.glob("*")]
        suggestion = suggest_name(path.name, [*siblings, *examples] if name == path.name else siblings)
        hint = f"; did you mean {path.with_name(suggestion)}?" if suggestion else ""
        raise GramgpError(f"there is no file {path}{hint}") from None
    except OSError as error:
        raise GramgpError(f"cannot read {path}: {error.strerror or error}") from None
    table.path, table.encoding = path.resolve(), encoding
    return table


def _read_file(path: Path, name: str, encoding: str | None) -> Table:
    """Return the table at `path`: Parquet or a workbook according to its suffix, or else delimited text."""
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".gz", ".zip"):
        raise GramgpError(f"cannot read {path}: a table is plain text such as CSV, or .parquet or .xlsx")
    # Polars is given an open file, because it would interpret a path as a glob pattern or a URL.
    if suffix in (".parquet", ".pq", ".xlsx", ".xlsm"):
        with path.open("rb") as file:
            return read_workbook(file, name) if suffix.startswith(".xls") else _read_parquet(file, name)
    with io.BufferedReader(io.FileIO(path), DETECTION_BYTES) as file:
        codec = encoding or _detect_encoding(file.peek())
        try:
            table = read_delimited(io.TextIOWrapper(file, codec), name)
        except UnicodeError:
            raise GramgpError(f"{name} is not {codec} text; give its encoding with --encoding") from None
    if encoding is None and not codec.startswith("utf-8"):
        table.notes = (f"read {name} as {codec}; --encoding overrides that", *table.notes)
    return table


def _detect_encoding(content: bytes) -> str:
    """Return the codec of `content`: UTF-8 if it is ASCII, or is binary, which the text reader rejects."""
    detected = chardet.detect(
        content, max_bytes=DETECTION_BYTES, include_encodings=_DETECTED_ENCODINGS, compat_names=False
    )
    return (detected["encoding"] or "ascii").replace("ascii", "utf-8")


def _read_parquet(file: BinaryIO, name: str) -> Table:
    """Return the table in a Parquet `file`, without the columns in which pandas stores its index."""
    try:
        frame = pl.read_parquet(file)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        raise GramgpError(f"cannot read {name} as Parquet: {cause}") from None
    columns = [column for column in frame if not column.name.startswith("__index_level_")]
    return read_columns(name, [column.name for column in columns], columns)
