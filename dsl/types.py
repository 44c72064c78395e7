"""The types of the language, and the signatures of operators and functions."""

from enum import StrEnum

from attrs import frozen


class Type(StrEnum):
    """A built-in or an opaque type. Instances are unique, so they are compared with `is`.

    `Type("Action")` returns the opaque type of that name. Iteration yields only the built-in types.
    """

    BOOL = "bool"
    INT = "int"
    REAL = "real"
    CATEGORY = "category"
    TEXT = "text"
    UNKNOWN = "unknown"  # of an unread column or an ill-typed expression; compatible with every type

    @classmethod
    def _missing_(cls, value: object) -> Type:
        """Return the interned opaque type named `value`."""
        opaque = str.__new__(cls, value)
        opaque._name_ = opaque._value_ = str(value)
        return _OPAQUE_TYPES.setdefault(str(value), opaque)

    def __reduce_ex__(self, protocol: object) -> tuple[type[Type], tuple[str]]:
        return Type, (self.value,)

    @property
    def is_native(self) -> bool:
        """Whether the compiled evaluator supports values of this type."""
        return self in (Type.BOOL, Type.INT, Type.REAL, Type.CATEGORY)

    @property
    def is_opaque(self) -> bool:
        """Whether a `type` statement declares this type, so that only Python code can use its values."""
        return self in _OPAQUE_TYPES

    def is_assignable_to(self, other: Type) -> bool:
        """Return whether this type is accepted where `other` is expected. Only `int` widens, to `real`."""
        return self is other or Type.UNKNOWN in (self, other) or (self, other) == (Type.INT, Type.REAL)


_OPAQUE_TYPES: dict[str, Type] = {}


@frozen
class Signature:
    """The parameter types and the return type of a function, or of one overload of an operator."""

    parameters: tuple[Type, ...]
    return_type: Type

    def accepts(self, arguments: tuple[Type, ...]) -> bool:
        """Return whether there is one argument type for each parameter, and it is assignable to it."""
        has_arity = len(arguments) == len(self.parameters)
        return has_arity and all(map(Type.is_assignable_to, arguments, self.parameters, strict=True))
