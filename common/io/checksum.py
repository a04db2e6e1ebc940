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
    if (place := content.find(_MARK)) < 0:
        return
    start = place + len(_MARK)
    end = start + len(_BLANK_DIGITS)
    digest = hashlib.sha256()
    for part in (memoryview(content)[:start], _BLANK_DIGITS, memoryview(content)[end:]):
        digest.update(part)
    if content[start:end] != digest.hexdigest().encode():
        raise DamagedError("it does not match its checksum")
