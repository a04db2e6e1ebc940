"""Invitation codes, and the key by which a server knows the farms on its own account."""

import base64
import binascii
import hashlib
import re
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from pydantic import BaseModel, ConfigDict, Field

from ..errors import UserError
from .files import data_folder, require_known_format
from .private_file import PrivateFile

CODE_VERSION = 1
PIN_BYTES = 20
SECRET_BYTES = 16
CHECKSUM_BYTES = 3


class Invitation(BaseModel):
    """What a farm needs to join: a pin by which it knows the server, and a secret by which the server knows it."""

    model_config = ConfigDict(hide_input_in_errors=True)  # A traceback is logged, and must not show the secret.

    pin: str
    """The hash of the server's public key, as `pin_of` gives it."""
    secret: str = Field(repr=False)

    def code(self) -> str:
        """Return the code that is sent to the farm: eight groups of eight characters, which end in a checksum."""
        body = bytes([CODE_VERSION]) + bytes.fromhex(self.pin + self.secret)
        return "-".join(re.findall(".{8}", base64.b32encode(body + _checksum(body)).decode().lower()))

    @classmethod
    def from_code(cls, code: str) -> Self:
        """Read an invitation from its code, or raise a UserError if the code is mistyped.

        Letter case, spaces and line breaks do not matter, since codes are sent by text message and read aloud.
        """
        try:
            content = base64.b32decode(re.sub(r"[\W_]", "", code), casefold=True, map01="L")
        except binascii.Error, ValueError:
            content = b""
        body = content[:-CHECKSUM_BYTES]
        if not body or content[-CHECKSUM_BYTES:] != _checksum(body):
            raise UserError("The invitation code is mistyped or cut short. It has eight groups of eight characters.")
        require_known_format("The invitation", body[0], CODE_VERSION)
        return cls(pin=body[1 : 1 + PIN_BYTES].hex(), secret=body[1 + PIN_BYTES :].hex())


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).digest()[:CHECKSUM_BYTES]


def pin_of(certificate: x509.Certificate) -> str:
    """Return the hash of a certificate's public key, which survives a renewal with the same key."""
    key = certificate.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return hashlib.sha256(key).digest()[:PIN_BYTES].hex()


class LocalKey(PrivateFile):
    """The invitation that farms on the server's own account use.

    Whoever can read this file already owns the server, and so needs no code.
    """

    invitation: Invitation


def server_folder() -> Path:
    """Return the folder of the server's key, certificate and invitations."""
    return data_folder() / "server"


def local_key_file() -> Path:
    """Return the path of the server's `LocalKey`."""
    return server_folder() / "local-key.json"


def checked_farm_name(name: str) -> str:
    """Return a farm's name without the spaces around it, or raise a UserError if it cannot be a name."""
    name = name.strip()
    if not (0 < len(name) <= 64 and name.isprintable()):
        raise UserError(f"'{name}' cannot name a farm. Use 1 to 64 printable characters.")
    return name
