"""Derivation trees, which record the productions and sampled values that generate a program."""

from attrs import frozen

from gramgp.dsl.ast.expressions import Expression


@frozen
class Derivation:
    """An application of the production at index `production` of the rule named `rule`.

    `children` has an item for each of `get_slots(body)`: a derivation for a nonterminal, and the sampled
    expression for a random terminal.
    """

    rule: str
    production: int
    children: tuple[Derivation | Expression, ...]


PatternMatch = tuple[int, tuple[Derivation | Expression, ...]]  # the depth, and a child for each slot
