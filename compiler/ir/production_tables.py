"""The arrays through which kernels read a grammar, and the limits on its derivations."""

from typing import NamedTuple

import numpy as np

from gramgp.compiler.arrays import Array

# The kind of value that a production's node holds: none, a real or an integer in [low, high], an element of
# `choices[low:high]`, or a class code in [low, high].
NO_VALUE, REAL_VALUE, INTEGER_VALUE, LISTED_VALUE, CLASS_VALUE = range(5)
INFINITE_SIZE = 1 << 24  # the minimum size of a symbol that has no derivation

PRODUCTION_DTYPE = np.dtype(
    [
        *((name, np.uint32) for name in ("symbol", "first_slot", "end_slot", "first_step", "step_count")),
        ("size", np.int32),  # the number of operators and leaves in the body, excluding its slots
        ("nesting", np.int32),  # the depth of the body's expression tree
        ("shape", np.int32),  # equal for productions whose slots have the same symbols
        ("drawn", np.int32),  # 1 for a production of a random terminal, which adds no derivation depth
        ("value", np.int32),  # the kind of value
        *((name, np.float64) for name in ("low", "high", "weight")),
    ],
    align=True,
)


class ProductionTables(NamedTuple):
    """A grammar as arrays. The symbols are the non-terminals, followed by the distinct random terminals.

    A slot is an occurrence of a symbol in a production's body. Productions are only ever appended, so their
    indices stay valid while a grammar learns.
    """

    productions: Array  # [production] of PRODUCTION_DTYPE
    slots: Array  # [slot, 2]: the slot's symbol, and its depth in the body's expression tree
    alternatives: Array  # production indices, grouped by symbol
    first_alternative: Array  # [symbol + 1]: offsets into `alternatives`
    cumulative_weights: Array  # parallel to `alternatives`; each symbol's weights are normalized to sum to 1
    min_sizes: Array  # [symbol, level count]: the minimum size of a derivation with at most that many levels
    choices: Array  # the values of the LISTED_VALUE productions
    steps: Array  # [step, 5]: the integer fields of each `InstructionTemplate`
    literals: Array  # [step]: the `literal` field of each
    has_values: bool  # if False, kernels neither read nor copy `Tree.values`
    output_steps: tuple[int, int] = (0, 0)  # the range of `steps` that converts a program's output from SI


class Limits(NamedTuple):
    """The maximum derivation depth (0 for a single production) and the maximum program size."""

    depth: int
    size: int

    @property
    def max_node_count(self) -> int:
        """An upper bound on a tree's nodes: at most `size` leaves, each on a path of `depth + 2` nodes."""
        return self.size * (self.depth + 2)
