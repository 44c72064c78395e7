"""The use of SQLGlot, which quotes users' text and translates templates. A model's text is never parsed."""

import re
from functools import cache

lazy import sqlglot

from gramgp.support.errors import GramgpError


def quote_text(text: str, dialect: str) -> str:
    """Return `text` as a string literal of `dialect`. Raise `GramgpError` if it contains NUL."""
    return sqlglot.exp.Literal.string(reject_nul(text)).sql(dialect)


def quote_name(name: str, dialect: str) -> str:
    """Return `name` as a quoted identifier of `dialect`. Raise `GramgpError` if it contains NUL."""
    return sqlglot.exp.to_identifier(reject_nul(name), quoted=True).sql(dialect)


def reject_nul(text: str) -> str:
    """Return `text`, or raise `GramgpError` if it contains NUL."""
    if "\0" in text:
        raise GramgpError(f"cannot export {text!r} to SQL: it contains a NUL character")
    return text


@cache
def transpile_template(template: str, dialect: str) -> str:
    """Return the PostgreSQL expression `template` in `dialect`, with its placeholders such as `$a` intact."""
    tree = sqlglot.parse_one(re.sub(r"\$(\w)", r"operand_\1", template), read="postgres")
    return tree.sql(dialect).replace("operand_", "$")
