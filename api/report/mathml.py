"""Conversion of programs to MathML, by way of the LaTeX export. Browsers typeset it without scripts."""

from collections.abc import Iterator
from itertools import pairwise
from xml.etree.ElementTree import Element, fromstring, tostring

from attrs import evolve
from latex2mathml.converter import convert
from markupsafe import Markup

from gramgp.dsl.analysis.reachability import is_native, restrict_to_expressions
from gramgp.dsl.ast.expressions import OperatorCall, walk
from gramgp.dsl.printing.expression_printer import quote_if_unprintable
from gramgp.dsl.types import Type
from gramgp.exports.targets.latex import FormulaEmitter
from gramgp.runtime.ensemble.ensemble import Ensemble, make_single_model
from gramgp.runtime.model.program import Program

MAX_FORMULA_SIZE = 120  # typesetting does not make a larger program more readable
_MINUS = "\N{MINUS SIGN}"
_LINE_BREAK_OPERATORS = {"+", _MINUS, "\N{LOGICAL OR}"}


class _PlaceholderEmitter(FormulaEmitter):
    """Emits a numbered placeholder for each name or string, and records the original in `texts`.

    latex2mathml neither escapes XML in text nor decodes LaTeX escapes, so user text must bypass it.
    """

    STRING_TEMPLATE = "“{}”"

    def __init__(self, ensemble: Ensemble) -> None:
        super().__init__(ensemble)
        self.texts: dict[str, str] = {}

    def format_text(self, text: str) -> str:
        self.texts[placeholder := str(len(self.texts))] = quote_if_unprintable(text)
        return super().format_text(placeholder)


def is_formula(program: Program) -> bool:
    """Return whether `program` is small, calls no Python, and is numeric, or boolean without an `if`."""
    expression = program.expression
    if program.size > MAX_FORMULA_SIZE:
        return False
    has_if = any(isinstance(node, OperatorCall) and node.operator == "if" for node in walk(expression))
    is_mathematical = program.type in (Type.REAL, Type.INT) or (program.type is Type.BOOL and not has_if)
    return is_mathematical and is_native(restrict_to_expressions(program.problem, [expression]))


def remove_target(program: Program) -> Program:
    """Return a copy of `program` whose problem has no target, so that it is typeset without `target =`."""
    return evolve(program, problem=evolve(program.problem, target=None))


def wrap_in_ensemble(program: Program) -> Ensemble:
    """Return an ensemble of `program` alone, without class labels, as the LaTeX emitter requires."""
    return make_single_model(program, (), "mse")


def render_mathml(program: Program) -> list[Markup]:
    """Return the MathML equations of `program` and of the functions that it calls; [] if it is no formula."""
    if not is_formula(program):
        return []
    emitter = _PlaceholderEmitter(wrap_in_ensemble(program))
    return [_convert_latex(" = ".join(sides), emitter.texts) for sides in emitter.emit_equations()]


def _convert_latex(latex: str, texts: dict[str, str]) -> Markup:
    """Return `latex` as MathML that can wrap between terms, with its placeholders replaced by `texts`."""
    [row] = fromstring(convert(latex, xmlns=""))
    for element in row.iter("mtext"):
        element.text = texts.get(element.text or "", element.text)
    for parent in row.iter():
        for previous, child in pairwise(parent):
            if previous.tag == child.tag == "mo" and child.text == _MINUS:
                child.set("form", "prefix")
    return Markup("<wbr>".join(tostring(term, "unicode", method="html") for term in _split_terms(row)))


def _split_terms(row: Element) -> Iterator[Element]:
    """Yield a `math` element for each top-level term of `row`, because browsers do not wrap inside one."""
    term = Element("math", displaystyle="true")
    for child in row:
        if child.tag == "mo" and child.text in _LINE_BREAK_OPERATORS and len(term) and term[-1].tag != "mo":
            yield term
            term = Element("math", displaystyle="true")
            child.set("form", "infix")
        term.append(child)
    yield term
