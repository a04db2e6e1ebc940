"""How a farm finds its server: by the system's names, through a proxy, and what it says when it cannot."""

import base64
import os
import socket
import socketserver
import threading
from contextlib import suppress
from datetime import timedelta

import pytest
from certificates import operator_files
from processes import free_address

from farmfed.client.transport.channel import LinkDownError, RefusedError, answer_polls, fetch_certificate
from farmfed.client.transport.proxy import proxy_for
from farmfed.common.errors import UserError
from farmfed.common.protocol.link import PROTOCOL, Address, Greeting, parse_address
from farmfed.server.auth.identity import Identity, server_identity
from farmfed.server.transport.grpc_service import listening

ANY_PORT = Address("127.0.0.1", 0)


@pytest.fixture(autouse=True)
def own_network(monkeypatch):
    """Clears the proxy variables, and answers all look-ups of names from a list."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    hosts = {"coop.local": ["::1", "127.0.0.1"], "localhost": ["127.0.0.1"], "proxy.local": ["127.0.0.1"]}
    real = socket.getaddrinfo

    def look_up(host, port, family=0, type=0):
        numbers = hosts.get(host, [host])
        return [found for number in numbers for found in real(number, port, family, type, 0, socket.AI_NUMERICHOST)]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)


@pytest.fixture
def server():
    with listening(ANY_PORT, server_identity()) as (_, bound):
        yield bound


@pytest.fixture
def proxy(server, monkeypatch):
    """A CONNECT proxy with a password, which leads every tunnel to the server and lists what it was asked for."""

    def pump(source, sink):
        with suppress(OSError):
            while chunk := source.recv(65536):
                sink.sendall(chunk)
            sink.shutdown(socket.SHUT_RDWR)

    class Tunnel(socketserver.StreamRequestHandler):
        def handle(self):
            head = list(iter(lambda: self.rfile.readline().strip(), b""))
            asked.append(head[0].split()[1].decode())
            if not any(line.endswith(base64.b64encode(b"hill:p@ss:word")) for line in head):
                self.wfile.write(b"HTTP/1.0 407 Proxy Authentication Required\r\n\r\n")
                return
            with socket.create_connection(server) as onward:
                self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
                threading.Thread(target=pump, args=(onward, self.connection), daemon=True).start()
                pump(self.connection, onward)

    asked = []
    with socketserver.ThreadingTCPServer(ANY_PORT, Tunnel) as listener:
        listener.daemon_threads = True
        threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("https_proxy", f"http://hill:p%40ss:word@proxy.local:{listener.server_address[1]}/")
        yield asked
        listener.shutdown()


def greet(address):
    greeting = Greeting(protocol=PROTOCOL, secret="", name="hill", installation="a")
    answer_polls(address, fetch_certificate(address), greeting, pytest.fail)


def reaches(address):
    with pytest.raises(RefusedError, match="not one that this server gave"):
        greet(address)


def test_the_certificate_and_the_stream_both_go_through_the_proxy(proxy, monkeypatch):
    monkeypatch.setenv("no_proxy", "op.test, 10.0.0.0/8")
    reaches(Address("coop.test", 8080))
    assert proxy == ["coop.test:8080"] * 2


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "coop.local"])
def test_loopback_never_goes_through_the_proxy(proxy, server, host):
    reaches(Address(host, server.port))
    assert proxy == []


@pytest.mark.parametrize(
    ("host", "no_proxy"),
    [("coop.test", "a, .test"), ("coop.test", "coop.test:8080"), ("coop.test", "*"), ("192.0.2.7", "a,192.0.2.0/24")],
)
def test_no_proxy_exempts_a_server(proxy, monkeypatch, host, no_proxy):
    assert proxy_for(Address(host, 8080))
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert proxy_for(Address(host, 8080)) is None


def test_a_proxy_that_refuses_or_is_absent_is_named_without_its_password(proxy, monkeypatch):
    for url, why in [
        (os.environ["https_proxy"].replace("word", "wrong"), r"proxy.local.*407 proxy authentication required"),
        (f"hill:wrong@{free_address()}", r"proxy 127.0.0.1.*connection refused"),
    ]:
        monkeypatch.setenv("https_proxy", url)
        with pytest.raises(LinkDownError, match=why) as raised:
            greet(Address("coop.test", 8080))
        assert "wrong" not in str(raised.value)


@pytest.mark.parametrize("url", ["socks5://a:secret@proxy.local:1", "https://proxy.local", "http://a:secret@b:c"])
def test_an_unusable_proxy_is_refused(monkeypatch, url):
    monkeypatch.setenv("https_proxy", url)
    with pytest.raises(UserError, match="https_proxy") as raised:
        greet(Address("coop.test", 8080))
    assert "secret" not in str(raised.value)


def test_both_sides_use_the_systems_names():
    with listening(Address("coop.local", 0), server_identity()) as (_, bound):
        reaches(bound)
        reaches(Address("127.0.0.1", bound.port))


def test_an_unknown_name_is_told_from_a_closed_port():
    with pytest.raises(LinkDownError, match=r"the name coop\.test cannot be looked up"):
        greet(Address("coop.test", 8080))
    with pytest.raises(LinkDownError, match="connection refused"):
        greet(parse_address(free_address()))


def test_a_standing_farm_says_why_it_waits(machine):
    farm = machine("farm")
    (farm.folder / "rows.csv").write_text("rain,crop\n" + "".join(f"{n},{n * n}\n" for n in range(50)))
    farm.client("rows.csv", free_address(), "--service").says("yet: connection refused")


@pytest.mark.parametrize(("days", "why"), [(2, "not yet valid"), (-9, "has expired")])
def test_a_certificate_that_is_out_of_date_by_the_farms_clock_is_named(tmp_path, days, why):
    chain, key = (path.read_text() for path in operator_files(tmp_path, starts_in=timedelta(days)))
    server_identity()
    with (
        listening(ANY_PORT, Identity(key=key, chain=chain, self_made=False)) as (_, bound),
        pytest.raises(LinkDownError, match=f"TLS.*{why}.*clock"),
    ):
        greet(bound)
