"""Certificates such as an operator brings."""

from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


def operator_files(folder, key=None, starts_in=timedelta(-1)):
    """Write a certificate that an authority has signed for three days, and its key, and return both paths."""
    key = key or ec.generate_private_key(ec.SECP256R1())
    start = datetime.now(UTC) + starts_in
    issuer, subject = (x509.Name.from_rfc4514_string(f"CN={name}") for name in ("authority", "coop"))
    certificate = (
        x509.CertificateBuilder(issuer, subject, key.public_key(), 1, start, start + timedelta(3))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("*.example.org")]), critical=False)
        .sign(ec.generate_private_key(ec.SECP256R1()), hashes.SHA256())
    )
    (folder / "cert.pem").write_bytes(certificate.public_bytes(Encoding.PEM))
    (folder / "key.pem").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    return folder / "cert.pem", folder / "key.pem"
