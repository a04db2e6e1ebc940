"""A checksum inside the file that it covers, so that damage is noticed wherever the file is copied.

The writer puts `BLANK_CHECKSUM` into the file's metadata. The checksum is the SHA-256 of the whole file in that state.
"""

import hashlib

from ..errors import DamagedError

_MARK = b"farmfed-sha256:"
_BLANK_DIGITS = b"0" * 64

BLANK_CHECKSUM = {"checksum": f'"{(_MARK + _BLANK_DIGITS).decode()}"'}
"""The metadata entry to write. Its value is JSON, as are a model's other entries."""


def with_checksum(content: bytes) -> bytes:
    """Fill in the checksum of a file that holds `BLANK_CHECKSUM`."""
    return content.replace(_MARK + _BLANK_DIGITS, _MARK + hashlib.sha256(content).hexdigest().encode(), 1)


def require_intact(content: bytes) -> None:
    """Raise `DamagedError` if a file does not match its checksum. One that was written without any passes."""
    before, mark, rest = content.partition(_MARK)
    if mark:
        digest = hashlib.sha256(before)
        digest.update(mark + _BLANK_DIGITS)
        digest.update(memoryview(rest)[len(_BLANK_DIGITS) :])
        if not rest.startswith(digest.hexdigest().encode()):
            raise DamagedError("it does not match its checksum")
