"""Which of an operator's certificates the server takes."""

import shutil
import subprocess
from datetime import timedelta

import pytest
from certificates import operator_files
from cryptography.hazmat.primitives.asymmetric import dsa, ec, ed448, ed25519, rsa

from farmfed.client.transport.channel import RefusedError, answer_polls, fetch_certificate
from farmfed.common.errors import UserError
from farmfed.common.io.credentials import server_folder
from farmfed.common.protocol.link import PROTOCOL, Address, Greeting
from farmfed.server.auth.identity import Identity, server_identity
from farmfed.server.transport.grpc_service import listening

CURVES = (ec.SECP224R1, ec.SECP256R1, ec.SECP384R1, ec.SECP521R1, ec.SECP256K1, ec.BrainpoolP256R1)
KEYS = {curve.name: lambda curve=curve: ec.generate_private_key(curve()) for curve in CURVES} | {
    "RSA-1024": lambda: rsa.generate_private_key(65537, 1024),
    "RSA-2048": lambda: rsa.generate_private_key(65537, 2048),
    "Ed25519": ed25519.Ed25519PrivateKey.generate,
    "Ed448": ed448.Ed448PrivateKey.generate,
    "DSA": lambda: dsa.generate_private_key(1024),
}
USABLE = ["secp256r1", "secp384r1", "RSA-1024", "RSA-2048"]


@pytest.mark.parametrize("kind", USABLE)
def test_a_farm_can_connect_with_every_key_that_is_taken(tmp_path, kind):
    greeting = Greeting(protocol=PROTOCOL, secret="", name="hill", installation="a")
    with (
        listening(Address("127.0.0.1", 0), server_identity(operator_files(tmp_path, KEYS[kind]()))) as (_, bound),
        pytest.raises(RefusedError, match="not one that this server gave"),
    ):
        answer_polls(bound, fetch_certificate(bound), greeting, pytest.fail)


@pytest.mark.parametrize("kind", [kind for kind in KEYS if kind not in USABLE])
def test_any_other_key_is_refused_by_name_before_it_is_stored(tmp_path, kind):
    with pytest.raises(UserError, match=f"{kind}.*P-256"):
        server_identity(operator_files(tmp_path, KEYS[kind]()))
    assert not server_folder().exists()


@pytest.mark.parametrize(("days", "why"), [(2, "not valid until"), (-9, "expired on")])
def test_so_is_a_certificate_that_is_out_of_date(tmp_path, days, why):
    with pytest.raises(UserError, match=why):
        server_identity(operator_files(tmp_path, starts_in=timedelta(days)))
    assert not server_folder().exists()


def test_an_unusable_key_that_is_already_stored_is_named_and_can_be_replaced(tmp_path):
    chain, key = (path.read_text() for path in operator_files(tmp_path, KEYS["Ed25519"]()))
    Identity(key=key, chain=chain, self_made=False).save(server_folder() / "identity.json")
    with pytest.raises(UserError, match=r"Ed25519.*identity\.json"):
        server_identity()
    assert server_identity(operator_files(tmp_path)) == server_identity()


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not on the PATH")
@pytest.mark.parametrize(
    ("key", "kind"),
    [
        ("rsa-pss", "RSA-PSS"),
        ("rsa:512", "RSA-512"),
        ("ec -pkeyopt ec_paramgen_curve:P-256 -pkeyopt ec_param_enc:explicit", "explicit"),
    ],
)
def test_unusable_forms_of_usable_keys_are_refused(tmp_path, key, kind):
    command = f"openssl req -x509 -newkey {key} -nodes -keyout k -out c -subj /CN=a -addext subjectAltName=DNS:a.test"
    subprocess.run(command.split(), check=True, capture_output=True)
    with pytest.raises(UserError, match=f"with the {kind}"):
        server_identity((tmp_path / "c", tmp_path / "k"))
