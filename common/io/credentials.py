"""The invitation code, and the key by which a server knows its own account."""

import base64
import binascii
import hashlib
import re
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from pydantic import BaseModel, Field

from ..errors import UserError
from .files import data_home, require_known_format
from .private_file import PrivateFile

CODE_VERSION = 1
PIN_BYTES, SECRET_BYTES, CHECK_BYTES = 20, 16, 3


class Invitation(BaseModel):
    pin: str
    """Of the server's public key."""
    secret: str = Field(repr=False)

    def code(self) -> str:
        body = bytes([CODE_VERSION]) + bytes.fromhex(self.pin + self.secret)
        return "-".join(re.findall(".{8}", base64.b32encode(body + _check(body)).decode().lower()))

    @classmethod
    def from_code(cls, code: str) -> Self:
        """Letter case, spaces and line breaks do not matter, since codes are sent by text message and read aloud."""
        try:
            content = base64.b32decode(re.sub(r"[\W_]", "", code), casefold=True, map01="L")
        except (binascii.Error, ValueError):
            content = b""
        body = content[:-CHECK_BYTES]
        if not body or content[-CHECK_BYTES:] != _check(body):
            raise UserError("The invitation code is mistyped or cut short. It has eight groups of eight characters.")
        require_known_format("The invitation", body[0], CODE_VERSION)
        return cls(pin=body[1 : 1 + PIN_BYTES].hex(), secret=body[1 + PIN_BYTES :].hex())


def _check(body: bytes) -> bytes:
    return hashlib.sha256(body).digest()[:CHECK_BYTES]


def pin_of(certificate: x509.Certificate) -> str:
    """Stays the same when a certificate is renewed with the same key."""
    key = certificate.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return hashlib.sha256(key).digest()[:PIN_BYTES].hex()


class LocalKey(PrivateFile):
    """Whoever can read this already owns the server, and needs no invitation."""

    invitation: Invitation


def server_home() -> Path:
    return data_home() / "server"


def local_key_file() -> Path:
    return server_home() / "local-key.json"


def checked_farm_name(name: str) -> str:
    name = name.strip()
    if not (0 < len(name) <= 64 and name.isprintable()):
        raise UserError(f"'{name}' cannot name a farm. Use 1 to 64 printable characters.")
    return name
