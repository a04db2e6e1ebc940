"""All the cryptography of secure aggregation, each piece from a library."""

import hashlib
import hmac
import secrets
from collections.abc import Iterable

from Crypto.Protocol.SecretSharing import Shamir
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from pydantic_core import to_jsonable_python

from ..errors import BadMessageError
from .quantization import QuantizedMessage

SEED_BYTES = 16
KEY_BYTES = 32
NONCE_BYTES = 12
TAG_BYTES = 16
BOX_BYTES = NONCE_BYTES + 2 * SEED_BYTES + TAG_BYTES
"""The size of a box: two encrypted shares, with their nonce and tag."""


def derive_key(secret: bytes, purpose: str) -> bytes:
    """Derive a key from a secret, a different one for each purpose."""
    return HKDF(SHA256(), KEY_BYTES, salt=None, info=f"farmfed {purpose}".encode()).derive(secret)


def keystream(key: bytes, size: int) -> bytes:
    """Expand a key to `size` bytes by AES-256 in counter mode. Each key is for one stream, so it counts from zero."""
    return Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor().update(bytes(size))


class Cryptography:
    """Key agreement, encryption, secret sharing and masks. A simulation replaces them with ones that cost nothing.

    A private key is made from a seed, since this implementation of Shamir's scheme shares 16 bytes.
    """

    def public_key(self, seed: bytes) -> bytes:
        """Return the X25519 public key of a seed."""
        return _private_key(seed).public_key().public_bytes_raw()

    def agree(self, seed: bytes, public_key: bytes) -> bytes:
        """Return the secret that this seed shares with the owner of that public key."""
        return _private_key(seed).exchange(X25519PublicKey.from_public_bytes(public_key))

    def tags(self, seed: bytes, count: int, claims: Iterable[tuple[str, str]]) -> bytes:
        """Authenticate `count` claims by HMAC, each under the secret shared with the public key that comes with it."""
        own = _private_key(seed)
        shared = ((own.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(key))), claim) for key, claim in claims)
        return b"".join(
            hmac.digest(derive_key(secret, "tag"), claim.encode(), "sha256")[:TAG_BYTES] for secret, claim in shared
        )

    def encrypt(self, secret: bytes, purpose: str, content: bytes) -> bytes:
        """Encrypt and authenticate `content` with AES-GCM."""
        nonce = secrets.token_bytes(NONCE_BYTES)
        return nonce + AESGCM(derive_key(secret, purpose)).encrypt(nonce, content, None)

    def decrypt(self, secret: bytes, purpose: str, box: bytes) -> bytes:
        """Undo `encrypt`. Raises `BadMessageError` if the box was changed."""
        try:
            return AESGCM(derive_key(secret, purpose)).decrypt(box[:NONCE_BYTES], box[NONCE_BYTES:], None)
        except InvalidTag:
            raise BadMessageError("another farm's share was damaged on its way") from None

    def split(self, seed: bytes, threshold: int, holders: int) -> list[bytes]:
        """Split a seed into a Shamir share for each holder. Any `threshold` of them recover it."""
        return [share for _, share in Shamir.split(threshold, holders, seed, ssss=False)]

    def combine(self, shares: dict[int, bytes]) -> bytes:
        """Recover a seed from shares, which are keyed by their places in what `split` returned."""
        return Shamir.combine([(place + 1, share) for place, share in shares.items()], ssss=False)

    def fingerprint(self, about: object, content: bytes | bytearray = b"") -> str:
        """Hash a description and some bytes, to tell whether the same is asked again, or of another farm."""
        digest = hashlib.sha256(ascii(to_jsonable_python(about)).encode())
        digest.update(content)
        return digest.hexdigest()

    def mask(self, message: QuantizedMessage, secret: bytes, purpose: str, *, subtract: bool = False) -> None:
        """Add to a message, or subtract from it, the mask that this secret gives for this purpose."""
        message.add(keystream(derive_key(secret, purpose), message.size), subtract=subtract)


def _private_key(seed: bytes) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(derive_key(seed, "key"))
