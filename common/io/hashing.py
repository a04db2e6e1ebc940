"""Hashes that name things by their content."""

import hashlib


def short_hash(content: bytes) -> str:
    """Return the first 128 bits of the content's SHA-256, in hexadecimal."""
    return hashlib.sha256(content).hexdigest()[:32]


def full_hash(content: bytes) -> str:
    """Return the content's SHA-256, in hexadecimal."""
    return hashlib.sha256(content).hexdigest()
