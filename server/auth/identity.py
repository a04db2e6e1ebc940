"""Create and keep the server's key, which invitations pin, and its TLS certificate."""

import secrets
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID
from filelock import FileLock
from pydantic import Field

from ...common.errors import UserError
from ...common.io.credentials import SECRET_BYTES, Invitation, LocalKey, local_key_file, pin_of, server_folder
from ...common.io.files import private_folder
from ...common.io.private_file import PrivateFile, load_private_file

SERVER_NAME = "farmfed-server"
PEM = serialization.Encoding.PEM
# Trust rests on the pinned key and not on dates, and a farm's clock may be years off after a power cut.
VALID_FROM = datetime(1970, 1, 1, tzinfo=UTC)
VALID_FOR = timedelta(days=20 * 365)


class Identity(PrivateFile):
    """The server's private key and TLS certificates, as they are stored."""

    key: str = Field(repr=False)
    """The private key, in PEM."""
    chain: str
    """Certificates in PEM, the server's own first."""
    self_made: bool
    """Whether the server signed its own certificate, and so can renew it."""

    @property
    def pin(self) -> str:
        """The hash of the public key, by which a farm recognises this server."""
        return pin_of(x509.load_pem_x509_certificate(self.chain.encode()))


def server_identity(operator_files: tuple[Path, Path] | None = None) -> Identity:
    """Return the server's identity, which is created on first use.

    A self-signed certificate is renewed on each later use, with the same key. If the key changes, the old identity is
    kept beside the new one, and farms on this account get a new local key.

    Args:
        operator_files: The files of an operator's own certificate chain and key, to install instead.
    """
    path = private_folder(server_folder()) / "identity.json"
    with FileLock(server_folder() / ".lock"):
        stored = load_private_file(Identity, path) if path.exists() else None
        identity = _from_operator_files(*operator_files) if operator_files else stored
        if identity is None:
            identity = _self_signed(ec.generate_private_key(ec.SECP256R1()))
        elif identity.self_made:
            key = serialization.load_pem_private_key(identity.key.encode(), None)
            assert isinstance(key, ec.EllipticCurvePrivateKey)
            identity = _self_signed(key)
        if stored and stored.pin != identity.pin:
            stored.save(path.with_stem(f"identity-{stored.pin[:8]}"))
        identity.save(path)
        if not local_key_file().exists() or local_key().pin != identity.pin:
            LocalKey(invitation=Invitation(pin=identity.pin, secret=secrets.token_hex(SECRET_BYTES))).save(
                local_key_file()
            )
    return identity


def local_key() -> Invitation:
    """Return the invitation that lets in any farm on the server's own account."""
    return load_private_file(LocalKey, local_key_file()).invitation


def _self_signed(key: ec.EllipticCurvePrivateKey) -> Identity:
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, SERVER_NAME)])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(VALID_FROM)
        .not_valid_after(datetime.now(UTC) + VALID_FOR)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(SERVER_NAME)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    private = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return Identity(key=private.decode(), chain=certificate.public_bytes(PEM).decode(), self_made=True)


def _from_operator_files(chain_file: Path, key_file: Path) -> Identity:
    try:
        chain = chain_file.read_text("utf-8-sig")
        key = key_file.read_text("utf-8-sig")
        certificate = x509.load_pem_x509_certificate(chain.encode())
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        if serialization.load_pem_private_key(key.encode(), None).public_key() != certificate.public_key():
            raise ValueError("the key is not the certificate's")
        if not names.get_values_for_type(x509.DNSName):
            raise ValueError("the certificate has no DNS name")
    except (ValueError, TypeError, x509.ExtensionNotFound) as error:
        raise UserError(f"{chain_file} and {key_file} cannot be used: {error}. Give unencrypted PEM files.") from None
    return Identity(key=key, chain=chain, self_made=False)


def require_in_date(identity: Identity) -> None:
    """Raise `UserError` if the server's certificate has expired."""
    expiry = x509.load_pem_x509_certificate(identity.chain.encode()).not_valid_after_utc
    if expiry < datetime.now(UTC):
        raise UserError(f"The server's certificate expired on {expiry:%Y-%m-%d}. Renew it, and give --cert and --key.")
