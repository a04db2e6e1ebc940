"""Create and keep the server's key, which invitations pin, and its TLS certificate."""

import secrets
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import NameOID, PublicKeyAlgorithmOID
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
# The keys with which gRPC completes a TLS handshake. A certificate must name its curve, by these bytes.
USABLE_CURVES = {"secp256r1": bytes.fromhex("06082a8648ce3d030107"), "secp384r1": bytes.fromhex("06052b81040022")}
USABLE_RSA_BITS = range(1024, 8192 + 1)


class Identity(PrivateFile):
    """The server's private key and TLS certificates, as they are stored."""

    key: str = Field(repr=False)
    """The private key, in PEM."""
    chain: str
    """Certificates in PEM, the server's own first."""
    self_made: bool
    """Whether the server signed its own certificate, and so can renew it."""

    @property
    def certificate(self) -> x509.Certificate:
        """The server's own certificate."""
        return x509.load_pem_x509_certificate(self.chain.encode())

    @property
    def pin(self) -> str:
        """The hash of the public key, by which a farm recognises this server."""
        return pin_of(self.certificate)


def server_identity(operator_files: tuple[Path, Path] | None = None) -> Identity:
    """Return the server's identity, which is created on first use.

    A self-signed certificate is renewed on each later use, with the same key. If the key changes, the old identity is
    kept beside the new one, and farms on this account get a new local key.

    Args:
        operator_files: The files of an operator's own certificate chain and key, to install instead.
    """
    given = _from_operator_files(*operator_files) if operator_files else None
    path = private_folder(server_folder()) / "identity.json"
    with FileLock(server_folder() / ".lock"):
        stored = load_private_file(Identity, path) if path.exists() else None
        identity = given or stored
        if identity is None:
            identity = _self_signed(ec.generate_private_key(ec.SECP256R1()))
        elif identity.self_made:
            key = serialization.load_pem_private_key(identity.key.encode(), None)
            assert isinstance(key, ec.EllipticCurvePrivateKey)
            identity = _self_signed(key)
        _require_usable_key(identity, path)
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
    except (ValueError, TypeError, UnsupportedAlgorithm, x509.ExtensionNotFound) as error:
        raise UserError(f"{chain_file} and {key_file} cannot be used: {error}. Give unencrypted PEM files.") from None
    identity = Identity(key=key, chain=chain, self_made=False)
    _require_usable_key(identity, key_file)
    require_in_date(identity)
    return identity


def _require_usable_key(identity: Identity, source: Path) -> None:
    """Raise `UserError` if no farm could connect to a server with this key, which came from the file `source`."""
    key = identity.certificate.public_key()
    if isinstance(key, ec.EllipticCurvePublicKey):
        kind, is_usable = key.curve.name, key.curve.name in USABLE_CURVES
        if is_usable and USABLE_CURVES[kind] not in identity.certificate.tbs_certificate_bytes:
            kind, is_usable = "explicit-curve (not named_curve)", False
    elif identity.certificate.public_key_algorithm_oid == PublicKeyAlgorithmOID.RSASSA_PSS:
        kind, is_usable = "RSA-PSS", False
    elif isinstance(key, rsa.RSAPublicKey):
        kind, is_usable = f"RSA-{key.key_size}", key.key_size in USABLE_RSA_BITS
    else:
        kind, is_usable = type(key).__name__.removesuffix("PublicKey"), False
    if not is_usable:
        raise UserError(
            f"No farm can connect with the {kind} key in {source}. "
            "Give --cert and --key with a key of type P-256, P-384, or RSA of 2048 to 8192 bits."
        )


def require_in_date(identity: Identity) -> None:
    """Raise `UserError` if the server's certificate has expired, or is not valid yet."""
    start, expiry = identity.certificate.not_valid_before_utc, identity.certificate.not_valid_after_utc
    if expiry < datetime.now(UTC):
        raise UserError(f"The server's certificate expired on {expiry:%Y-%m-%d}. Renew it, and give --cert and --key.")
    if start > datetime.now(UTC):
        raise UserError(f"The server's certificate is not valid until {start:%Y-%m-%d %H:%M} UTC. Check the clock.")
