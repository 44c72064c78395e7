"""The table of built-in operators. Every back end is keyed by the names in `OPERATORS`."""

from functools import cache

from attrs import frozen

from gramgp.dsl.types import Signature, Type


@frozen
class Operator:
    """A built-in operator or function. All of its `signatures` have one arity, and the narrowest is first."""

    name: str
    spelling: str  # the symbol or the function name in source text
    signatures: tuple[Signature, ...]
    is_reserved: bool = True  # if not, a problem's `fn` may take the name

    @property
    def arity(self) -> int:
        return len(self.signatures[0].parameters)

    def get_overloads(self, arguments: tuple[Type, ...]) -> tuple[Signature, ...]:
        """Return `signatures`, preceded by any overloads for the text or opaque types among `arguments`."""
        others = [type_ for type_ in arguments[-2:] if type_ is Type.TEXT or type_.is_opaque]
        if self.name == "if":
            return (*(Signature((Type.BOOL, type_, type_), type_) for type_ in others), *self.signatures)
        if self.name in ("equal", "unequal") and Type.TEXT in others:
            return (Signature((Type.TEXT, Type.TEXT), Type.BOOL), *self.signatures)
        return self.signatures

    def resolve_overload(self, arguments: tuple[Type, ...]) -> Signature | None:
        """Return the narrowest signature that accepts the types `arguments`, or None."""
        return _resolve_overload(self.name, arguments)


@cache
def _resolve_overload(name: str, arguments: tuple[Type, ...]) -> Signature | None:
    return next((item for item in OPERATORS[name].get_overloads(arguments) if item.accepts(arguments)), None)


def _parse_signatures(*texts: str) -> tuple[Signature, ...]:
    """Parse signatures of the form "real real -> bool"."""
    type_lists = [tuple(map(Type, text.replace("->", "").split())) for text in texts]
    return tuple(Signature(types[:-1], types[-1]) for types in type_lists)


_LOGICAL = _parse_signatures("bool bool -> bool")
_ORDERING = _parse_signatures("real real -> bool")
_EQUALITY = _LOGICAL + _ORDERING + _parse_signatures("category category -> bool")
_BINARY_REAL = _parse_signatures("real real -> real")
_BINARY_NUMERIC = _parse_signatures("int int -> int") + _BINARY_REAL
_UNARY_REAL = _parse_signatures("real -> real")
_UNARY_NUMERIC = _parse_signatures("int -> int") + _UNARY_REAL
_NATIVE_TYPES = [type_ for type_ in Type if type_.is_native]

OPERATORS = {
    operator.name: operator
    for operator in (
        Operator("or", "or", _LOGICAL),
        Operator("and", "and", _LOGICAL),
        Operator("not", "not", _parse_signatures("bool -> bool")),
        Operator("equal", "==", _EQUALITY),
        Operator("unequal", "!=", _EQUALITY),
        Operator("less", "<", _ORDERING),
        Operator("at_most", "<=", _ORDERING),
        Operator("greater", ">", _ORDERING),
        Operator("at_least", ">=", _ORDERING),
        Operator("add", "+", _BINARY_NUMERIC),
        Operator("subtract", "-", _BINARY_NUMERIC),
        Operator("multiply", "*", _BINARY_NUMERIC),
        Operator("divide", "/", _BINARY_REAL),
        Operator("floor_divide", "//", _BINARY_NUMERIC),
        Operator("modulo", "%", _BINARY_NUMERIC),
        Operator("negate", "-", _UNARY_NUMERIC),
        Operator("power", "**", _BINARY_REAL),
        Operator("if", "if", _parse_signatures(*(f"bool {t} {t} -> {t}" for t in _NATIVE_TYPES))),
        Operator("sin", "sin", _UNARY_REAL),
        Operator("cos", "cos", _UNARY_REAL),
        Operator("tan", "tan", _UNARY_REAL),
        Operator("tanh", "tanh", _UNARY_REAL),
        Operator("exp", "exp", _UNARY_REAL),
        Operator("log", "log", _UNARY_REAL),
        Operator("sqrt", "sqrt", _UNARY_REAL),
        *(
            Operator(name, name, _UNARY_REAL, is_reserved=False)
            for name in ("asin", "acos", "atan", "sinh", "cosh", "erf", "log10", "sigmoid")
        ),
        Operator("sign", "sign", _UNARY_NUMERIC, is_reserved=False),
        Operator("abs", "abs", _UNARY_NUMERIC),
        Operator("min", "min", _BINARY_NUMERIC),
        Operator("max", "max", _BINARY_NUMERIC),
        Operator("floor", "floor", _parse_signatures("real -> int")),
        Operator("missing", "missing", _parse_signatures(*(f"{t} -> bool" for t in _NATIVE_TYPES))),
        Operator("fill", "fill", _parse_signatures(*(f"{t} {t} -> {t}" for t in _NATIVE_TYPES))),
    )
}
