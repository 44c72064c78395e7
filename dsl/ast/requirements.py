"""The properties that a `require` statement demands of every program."""

from attrs import frozen


@frozen
class Requirement:
    """A property that must hold for all inputs within their ranges."""


@frozen
class Monotonicity(Requirement):
    """`require increasing in input`, or `decreasing`. Neither is strict."""

    input: str
    is_increasing: bool


@frozen
class OutputBounds(Requirement):
    """`require output in low..high`, with inclusive bounds in the target's unit."""

    low: float
    high: float


@frozen
class InputUse(Requirement):
    """`require uses input`."""

    input: str
