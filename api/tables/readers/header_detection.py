"""Detection of where a table starts in the first rows of a file or a sheet, and whether it has a header."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice, pairwise

from attrs import frozen

from gramgp.tables.value_parsing import is_missing_marker, is_number

type Row = Sequence[str]  # the text of each cell; "" for an empty one

HEAD_ROWS = 200
_MAX_INSPECTED_COLUMNS = 2000  # enough to distinguish a header from data


@frozen
class Layout:
    """The position and the column names of a table within the first rows of its source."""

    start: int  # the index of the table's first row; the rows above it are a title or comments
    headers: list[str]  # x0, x1, ... unless `has_header`
    has_header: bool

    @property
    def data_start(self) -> int:
        """The index of the first data row."""
        return self.start + self.has_header

    def format_notes(self, rows: Sequence[Row], location: str) -> list[str]:
        """Return notes on skipped `rows` and generated names. `location` describes the row at `start`."""
        notes = []
        if any(map(any, rows[: self.start])):
            notes.append(f"the table starts at {location}; the rows above it were skipped")
        if not self.has_header:
            names = " to ".join(dict.fromkeys(f"`{name}`" for name in (self.headers[0], self.headers[-1])))
            notes.append(f"{location} is data and not a header, so the columns are named {names}")
        return notes


def get_mode(values: Iterable[int]) -> int:
    """Return the most common of `values`: the largest one in a tie, and 0 if there are none."""
    return max(Counter(values).items(), key=lambda item: item[::-1], default=(0, 0))[0]


def get_extent(row: Row) -> int:
    """Return the length of `row` without its trailing empty cells."""
    return max((index + 1 for index, cell in enumerate(row) if cell), default=0)


def detect_layout(rows: Sequence[Row]) -> Layout:
    """Return the layout of the table in `rows`, of which at least one must not be blank."""
    non_blank = [index for index, row in enumerate(rows) if any(row)]
    width = get_mode(get_extent(rows[index]) for index in non_blank)
    start, *full_rows = (index for index in non_blank if get_extent(rows[index]) >= width)
    for index in full_rows:
        if _is_header_below_title(rows, start, index):
            start = index
        elif get_extent(rows[index]) == width and any(map(is_number, rows[index])):
            break
    if not _is_data_row(rows[start], rows[start + 1 :]):
        return Layout(start, list(rows[start]), has_header=True)
    # The first full row may be preceded by rows that end in missing values, and by a short header.
    for index in reversed(non_blank[: non_blank.index(start)]):
        if any(map(is_number, rows[index])) and _is_data_row(rows[index], rows[start:]):
            start = index
        elif _count_non_empty(rows[index]) > 1:
            return Layout(index, list(rows[index]), has_header=True)
    column_count = get_mode(len(rows[index]) for index in non_blank)
    return Layout(start, [f"x{index}" for index in range(column_count)], has_header=False)


def _count_non_empty(row: Row) -> int:
    return sum(map(bool, row))


def _is_header_below_title(rows: Sequence[Row], title_index: int, index: int) -> bool:
    """Return whether `rows[index]` is the header, and `rows[title_index]` a title as wide as the table."""
    title, row, below = rows[title_index], rows[index], list(filter(any, rows[index + 1 :]))
    follows_blank = not any(rows[index - 1]) and any(map(any, rows[index + 1 : index + 2]))
    is_ragged = get_extent(title) != get_extent(row) and len(row) == get_mode(map(len, below)) != len(title)
    is_comment = title[0].startswith("#") and title[0] != "#" and index == title_index + 1
    if not (follows_blank or is_ragged or is_comment or _count_non_empty(title) <= _count_non_empty(row) / 2):
        return False
    names = _get_cells_above_numbers(row, below)
    return bool(names) and not any(is_number(name) or is_missing_marker(name) for name in names)


def _get_cells_above_numbers(row: Row, rows_below: Sequence[Row]) -> list[str]:
    """Return the non-empty cells of `row` in the columns that are mainly numeric in the next 20 rows."""
    numeric_margin: Counter[int] = Counter()
    for row_below in islice(filter(any, rows_below), 20):
        for index, cell in enumerate(row_below[:_MAX_INSPECTED_COLUMNS]):
            if cell and not is_missing_marker(cell):
                numeric_margin[index] += 1 if is_number(cell) else -1
    return [cell for index, cell in enumerate(row) if cell and numeric_margin[index] > 0]


def _is_data_row(row: Row, rows_below: Sequence[Row]) -> bool:
    """Return whether `row` is data and not a header.

    It is if it has numbers above the numeric columns or, without such columns, if all its cells recur below.
    """
    if not any(map(any, rows_below)):
        return all(is_number(cell) for cell in row if cell)
    if cells := _get_cells_above_numbers(row, rows_below):
        are_values = all(is_number(cell) or is_missing_marker(cell) for cell in cells)
        return are_values and any(map(is_number, cells)) and not _are_numeric_names(cells)
    return all(
        sum(index < len(other) and other[index] == cell for other in rows_below) > 1
        for index, cell in enumerate(row)
    )


def _are_numeric_names(cells: list[str]) -> bool:
    """Return whether `cells` are 0, 1, 2, ..., as pandas names columns by default, or consecutive years."""
    if not all(cell.isdecimal() and len(cell) <= 4 for cell in cells):
        return False
    numbers = list(map(int, cells))
    has_valid_start = (numbers[0] == 0 and len(cells) > 2) or (1900 <= numbers[0] <= 2100 and len(cells) > 1)
    return has_valid_start and all(after == before + 1 for before, after in pairwise(numbers))
