"""The interface through which an evaluator rejects programs."""

from abc import ABC, abstractmethod

from gramgp.compiler.arrays import Array
from gramgp.compiler.ir.flat_tree import Population


class Constraint(ABC):
    """A property without which a program has an infinite loss. An instance is used by one thread."""

    precedes_evaluation = False  # whether it is also checked before a program runs

    @abstractmethod
    def find_violations(self, population: Population, indices: Array, records: Array | None = None) -> Array:
        """Return whether each program at `indices` lacks the property, with its current constants.

        `records[size]` is the loss to beat to reach a front. With it, a program may also be rejected to save
        a costly verification, and more readily if it does not beat that.
        """
