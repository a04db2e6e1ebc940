"""Exceptions for failures that a user or the other side must mend, as opposed to bugs."""

from pydantic import ValidationError


class UserError(Exception):
    """A failure that the user can mend. Its message gives the cause and the remedy, and is shown with no traceback."""


class BadMessageError(ValueError):
    """The other side sent something that breaks the protocol."""


class DamagedError(ValueError):
    """A stored file is not as it was written. The message says how that shows."""


def reason(error: Exception) -> str:
    """Return an error's message. For a pydantic error, that is its first problem alone, in one line."""
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc'])) or error.title}: {first['msg']}"
    return str(error)
