"""Finds the laws that a corpus contains, up to the names of their inputs and the values of their constants.

Formulas are compared in several spellings, so that `a * (b + c)` matches `a * b + 2 * a * c`. Signs are
ignored, and an exponent that is no multiple of 1/2 in the corpus matches every exponent.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import sympy

type Renaming = Mapping[str, str]


class Structure(NamedTuple):
    """A formula without its coefficients. `kind` is "input", "number", "sum", "product" or a function's name.

    `exponent` is that of a factor of a product, or None for any. `name` is that of an input.
    """

    kind: str
    operands: tuple[Structure, ...] = ()
    exponent: float | None = 1
    name: str = ""


class Formula(NamedTuple):
    """The number of a formula's inputs, and the structure of each of its spellings."""

    input_count: int
    structures: frozenset[Structure]


def parse_formula(text: str) -> Formula:
    """Return the formula of the Python expression `text`, in which each name but `pi` is a positive input."""
    names = set(re.findall(r"(?<![\w.])[A-Za-z_]\w*\b(?!\()", text)) - {"pi"}
    symbols = {name: sympy.Symbol(name, positive=True) for name in names}
    expression = sympy.parse_expr(re.sub(r"\blambda\b", "lambda_", text), symbols)
    spellings = (
        expression,
        sympy.factor_terms(expression),
        sympy.factor_terms(sympy.together(expression)),
        sympy.expand(expression, power_exp=False, multinomial=False, log=False),
    )
    return Formula(len(expression.free_symbols), frozenset(map(_build_structure, spellings)))


def _build_structure(expression: sympy.Expr) -> Structure:
    """Return the structure of `expression`, as a product. That of a number has no factors."""
    factors = []
    for factor in sympy.Mul.make_args(expression):
        base, exponent = factor.as_base_exp()
        if factor.is_number:
            continue
        if base.is_number:
            factors.append(Structure("exp", (_build_structure(exponent),)))
        elif not exponent.is_number:
            factors.append(Structure("power", (_build_structure(base), _build_structure(exponent))))
        else:
            kind = "input" if base.is_Symbol else "product" if base.is_Mul else type(base).__name__
            operands = _build_structure(base).operands if base.is_Mul else map(_build_structure, base.args)
            fixed_exponent = None if float(exponent) % 0.5 else float(exponent)
            factors.append(Structure(kind, tuple(operands), fixed_exponent, str(base) * base.is_Symbol))
    return Structure("product", tuple(factors))


def _match_structure(pattern: Structure, subject: Structure, renaming: Renaming) -> Iterator[Renaming]:
    """Yield each one-to-one extension of `renaming` under which `pattern` matches `subject`."""
    if pattern.kind != subject.kind or pattern.exponent not in (None, subject.exponent):
        return
    if pattern.kind == "input":
        if renaming.get(pattern.name) == subject.name:
            yield renaming
        elif pattern.name not in renaming and subject.name not in renaming.values():
            yield {**renaming, pattern.name: subject.name}
    elif len(pattern.operands) == len(subject.operands):
        yield from _match_operands(pattern.operands, subject.operands, renaming)


def _match_operands(
    patterns: Sequence[Structure], subjects: Sequence[Structure], renaming: Renaming
) -> Iterator[Renaming]:
    """Yield each extension of `renaming` under which `patterns` match `subjects` in some order."""
    if not patterns:
        yield renaming
    for index, subject in enumerate(subjects):
        for extended in _match_structure(patterns[0], subject, renaming):
            yield from _match_operands(patterns[1:], [*subjects[:index], *subjects[index + 1 :]], extended)


def find_overlap(law: Formula, corpus: Mapping[str, Formula]) -> str | None:
    """Return the name of the first formula of `corpus` that has the structure of `law`, if there is one."""
    for name, formula in corpus.items():
        for pattern in formula.structures if formula.input_count == law.input_count else ():
            if any(any(_match_structure(pattern, subject, {})) for subject in law.structures):
                return name
    return None
