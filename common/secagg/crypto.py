"""All the cryptography that masks use, each piece from a library."""

import hashlib
import secrets

from Crypto.Protocol.SecretSharing import Shamir
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from ..errors import BadMessageError
from .quantization import QuantizedMessage

SEED_BYTES, KEY_BYTES, NONCE_BYTES = 16, 32, 12
BOX_BYTES = NONCE_BYTES + 2 * SEED_BYTES + 16


def derive_key(secret: bytes, purpose: str) -> bytes:
    return HKDF(SHA256(), KEY_BYTES, salt=None, info=f"farmfed {purpose}".encode()).derive(secret)


def keystream(key: bytes, size: int) -> bytes:
    """AES-256 in counter mode. Each key is for one stream, so the counter can start at zero."""
    return Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor().update(bytes(size))


class Cryptography:
    """A private key is made from a seed, since Shamir's scheme here shares 16 bytes."""

    def public_key(self, seed: bytes) -> bytes:
        return _private_key(seed).public_key().public_bytes_raw()

    def agree(self, seed: bytes, public_key: bytes) -> bytes:
        return _private_key(seed).exchange(X25519PublicKey.from_public_bytes(public_key))

    def seal(self, secret: bytes, purpose: str, content: bytes) -> bytes:
        nonce = secrets.token_bytes(NONCE_BYTES)
        return nonce + AESGCM(derive_key(secret, purpose)).encrypt(nonce, content, None)

    def unseal(self, secret: bytes, purpose: str, box: bytes) -> bytes:
        try:
            return AESGCM(derive_key(secret, purpose)).decrypt(box[:NONCE_BYTES], box[NONCE_BYTES:], None)
        except InvalidTag:
            raise BadMessageError("another farm's share was damaged on its way") from None

    def split(self, seed: bytes, threshold: int, holders: int) -> list[bytes]:
        return [share for _, share in Shamir.split(threshold, holders, seed, ssss=False)]

    def combine(self, shares: dict[int, bytes]) -> bytes:
        """By their places in what `split` gave."""
        return Shamir.combine([(place + 1, share) for place, share in shares.items()], ssss=False)

    def fingerprint(self, about: object, content: bytes | bytearray = b"") -> str:
        digest = hashlib.sha256(ascii(about).encode())
        digest.update(content)
        return digest.hexdigest()

    def mask(self, words: QuantizedMessage, secret: bytes, purpose: str, *, subtract: bool = False) -> None:
        words.add(keystream(derive_key(secret, purpose), words.size), subtract=subtract)


def _private_key(seed: bytes) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(derive_key(seed, "key"))
