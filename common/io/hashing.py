"""Names that are made from content."""

import hashlib


def short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def full_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
