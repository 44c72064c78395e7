"""Estimates memory use before allocating, so that an oversized run fails at once with a hint."""

lazy import psutil

from gramgp.dsl.config.settings import Settings
from gramgp.runtime.data.dataset import Dataset
from gramgp.support.errors import GramgpError

NODE_BYTES = 12
TYPICAL_PROGRAM_SIZE = 200  # the size that programs grow to if `max_size` allows
# Parents, offspring with excess capacity, and for NSGA-II their union; at 1.5 nodes for a unit of size.
POPULATION_COPIES = 6


def require_memory(byte_count: float, subject: str, hint: str) -> None:
    """Raise `GramgpError`, naming `subject` and `hint`, if fewer than `byte_count` bytes are available."""
    if byte_count > (available := psutil.virtual_memory().available):
        raise GramgpError(
            f"{subject} would need about {byte_count / 1e9:,.1f} GB of memory, "
            f"and {available / 1e9:,.1f} GB is free; {hint}"
        )


def count_affordable_copies(byte_count: float) -> int:
    """Return how many optional allocations of `byte_count` bytes fit in half of the available memory."""
    return int(psutil.virtual_memory().available / 2 / byte_count)


def require_search_memory(settings: Settings, dataset: Dataset | None) -> None:
    """Raise `GramgpError` if every island's populations and packed rows would not fit in memory."""
    row_count = min(len(dataset), 9 * (settings.sample or len(dataset))) if dataset else 0
    row_bytes = sum(column.values.itemsize for column in dataset.inputs.values()) if dataset else 0
    program_bytes = min(settings.max_size, TYPICAL_PROGRAM_SIZE) * NODE_BYTES * POPULATION_COPIES
    data_bytes, tree_bytes = 2 * row_count * row_bytes, settings.population * program_bytes
    hint = "lower `population`, `max_size` or" if tree_bytes > data_bytes else "set `sample`, or lower"
    require_memory(settings.islands * (tree_bytes + data_bytes), "this search", f"{hint} `islands`")
