"""Conversion of a table to plain lists, for comparison in tests."""

import numpy as np


def get_contents(table):
    """Return each column as a list of numbers or labels, with None for a missing value."""
    columns = {name: table.column(name) for name in table.column_names}
    return {
        name: [
            None if np.isnan(value) else column.labels[int(value)] if column.labels else value
            for value in column.values.tolist()
        ]
        for name, column in columns.items()
    }
