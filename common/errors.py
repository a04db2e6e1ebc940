"""Failures that are someone's to mend, as opposed to bugs."""

from pydantic import ValidationError


class UserError(Exception):
    """Its message gives the cause and the remedy, and is shown without a traceback."""


class BadMessageError(ValueError):
    """The other side sent something that breaks the protocol."""


def reason(error: Exception) -> str:
    """An error in one line."""
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc'])) or error.title}: {first['msg']}"
    return str(error)
