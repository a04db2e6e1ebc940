"""Who may join, and whom a farm trusts."""

import stat
import threading
from contextlib import suppress

import pytest
from certificates import operator_files
from cryptography import x509
from processes import QUICK, free_address, until

from farmfed.client.transport.channel import LinkDownError, RefusedError, answer_polls, fetch_certificate
from farmfed.common.io.credentials import Invitation, pin_of
from farmfed.common.protocol.link import PROTOCOL, Greeting, JobStatus, parse_address


def greet(address, secret, answer=None, **changes):
    server = parse_address(address)
    greeting = Greeting(**{"protocol": PROTOCOL, "secret": secret, "name": "x", "installation": "a"} | changes)
    answer_polls(server, fetch_certificate(server), greeting, answer or (lambda poll: pytest.fail(f"was sent {poll}")))


def test_a_refused_farm_is_told_why_and_sent_nothing(machine):
    coop = machine()
    address = free_address()
    good, revoked = (Invitation.from_code(coop.invite(name)).secret for name in ("good", "bad"))
    coop.start("farm-server", "revoke", "bad").succeeds()
    coop.server(address).says("Listening")
    for secret, changes, why in [
        ("", {}, "not one that this server gave"),
        ("0" * 32, {}, "not one that this server gave"),
        (revoked, {}, "was revoked"),
        (good, {"protocol": PROTOCOL - 1}, "Upgrade farmfed on this farm"),
        (good, {"protocol": PROTOCOL + 1}, "Upgrade farmfed on the server"),
    ]:
        with pytest.raises(RefusedError, match=why):
            greet(address, secret, **changes)


def test_an_oversized_reply_is_refused_before_it_is_fetched(machine):
    coop = machine()
    address = free_address()
    secret = Invitation.from_code(coop.invite("hill")).secret
    server = coop.server(address).says("Listening")

    def boast():
        with suppress(LinkDownError):
            greet(address, secret, lambda poll: JobStatus(received=poll.size, result="x", size=10**9))

    threading.Thread(target=boast, daemon=True).start()
    server.says("Leaving out hill: its reply of 1,000,000,000 bytes is too large")


def test_an_invitation_is_given_once_and_works_until_revoked(machine, farms):
    coop = machine()
    farm = machine("farm")
    address = free_address()
    code = coop.invite("hill")
    data = farms["farm-1"]
    server = coop.server(address, "--farms", 2, *QUICK).says("Listening")
    first = farm.client(data, address, "--invite", code)
    server.says("hill joined")
    with pytest.raises(RefusedError, match="already connected"):
        greet(address, Invitation.from_code(code).secret)
    first.end()
    server.says("hill left")

    bare = farm.client(data, address.replace("127.0.0.1", "localhost")).says("Connected")
    until(lambda: "hill  connected" in coop.start("farm-server", "status").succeeds().output)
    coop.start("farm-server", "revoke", "hill").succeeds()
    bare.fails("Its invitation was revoked")
    assert "hill  revoked" in coop.start("farm-server", "status").succeeds().output

    secret = Invitation.from_code(code).secret
    assert not any(text in process.log for process in (server, first, bare) for text in (code, secret))
    assert not any(secret in path.read_text() for path in coop.folder.glob("home/data/**/*.json"))


def test_a_farm_trusts_only_the_server_that_invited_it(machine, farms):
    coop = machine()
    impostor = machine("impostor")
    farm = machine("farm")
    address = free_address()
    server = impostor.server(address).says("Listening")
    farm.client(farms["farm-1"], address).fails("has no invitation")
    farm.client(farms["farm-1"], address, "--invite", coop.invite("hill")).fails("not the server that invited")
    assert "joined" not in server.log

    secrets = [path for account in (coop, farm) for path in account.folder.glob("home/data/**/*.json")]
    assert len(secrets) == 5
    assert {stat.S_IMODE(path.stat().st_mode) for path in secrets} == {0o600}


def test_farms_on_the_servers_account_need_no_code(machine, farms):
    coop = machine()
    address = free_address()
    server = coop.server(address, "--farms", 2, "--min-examples", 2, *QUICK).says("Listening")
    (lone := coop.folder / "lone" / "rust").mkdir(parents=True)
    (lone / "a.jpg").write_bytes(next(farms["farm-1"].glob("*/*")).read_bytes())
    coop.client("lone", address).fails("It has 1 photo, and the plan asks for 2")
    for client in [coop.client(farms[name], address) for name in ("farm-1", "farm-2")]:
        client.succeeds()
    server.succeeds()
    assert coop.model("farm-model") == coop.model()


def test_an_operators_own_certificate(machine):
    coop = machine()
    address = free_address()
    certificate = x509.load_pem_x509_certificate(operator_files(coop.folder)[0].read_bytes())
    coop.invite("early")
    coop.server(address, "--cert", "cert.pem", "--key", "key.pem").says("Listening").says("new invitations: early")
    assert fetch_certificate(parse_address(address)) == certificate
    assert Invitation.from_code(coop.invite("hill")).pin == pin_of(certificate)
    with pytest.raises(RefusedError, match="not one that this server gave"):
        greet(address, "")
