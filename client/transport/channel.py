"""Speak Flower's gRPC protocol to the server, on a TLS channel that trusts only that server's key."""

import queue
import re
import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException
from urllib.parse import quote

import grpc
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from flwr.common import Code, GetPropertiesRes, Status, serde
from flwr.proto.transport_pb2 import ClientMessage
from flwr.proto.transport_pb2_grpc import FlowerServiceStub

from ...common.errors import UserError
from ...common.parallel import interruptibly
from ...common.protocol.link import GREETING_KEY, GRPC_OPTIONS, Address, Greeting, JobStatus, Poll, resolve
from .proxy import Proxy, proxy_for

CONNECT_SECONDS = 20


class LinkDownError(Exception):
    """The server cannot be reached, or the connection broke. It is worth trying again."""


class RefusedError(UserError):
    """The server does not let this farm in. The message gives its reason."""


class InvitationRefusedError(RefusedError):
    """The server refused the farm because its invitation is unknown or revoked."""


_REFUSALS = {grpc.StatusCode.UNAUTHENTICATED: InvitationRefusedError, grpc.StatusCode.FAILED_PRECONDITION: RefusedError}


def fetch_certificate(server: Address) -> x509.Certificate:
    """Return the certificate that `server` presents, or raise `LinkDownError`.

    It is not yet trusted: the caller compares its key with an invitation's pin.
    """
    return interruptibly(lambda: _presented_certificate(server, proxy_for(server)))


def answer_polls(
    server: Address, certificate: x509.Certificate, greeting: Greeting, answer: Callable[[Poll], JobStatus]
) -> None:
    """Open one stream to the server, and answer its polls until it says goodbye.

    Args:
        server: The server's address.
        certificate: The only certificate to trust, whose key the caller has checked.
        greeting: Says who this farm is, and holds its secret.
        answer: Gives the answer to each poll.

    Raises:
        RefusedError: The server does not let this farm in.
        LinkDownError: The stream ended without a goodbye.
    """
    replies: queue.SimpleQueue[ClientMessage | None] = queue.SimpleQueue()
    metadata = ((GREETING_KEY, greeting.model_dump_json().encode()),)
    with interruptibly(lambda: _channel(server, proxy_for(server), certificate)) as channel:
        try:
            for message in FlowerServiceStub(channel).Join(iter(replies.get, None), metadata=metadata):
                if message.HasField("reconnect_ins"):
                    return
                poll = Poll.model_validate(serde.get_properties_ins_from_proto(message.get_properties_ins).config)
                reply = GetPropertiesRes(Status(Code.OK, ""), answer(poll).model_dump(exclude_defaults=True))
                replies.put(ClientMessage(get_properties_res=serde.get_properties_res_to_proto(reply)))
        except grpc.RpcError as error:
            if refusal := _REFUSALS.get(error.code()):
                raise refusal(f"{server} refused this farm. {error.details()}") from None
            raise LinkDownError(_stream_failure(error.details() or "")) from None
        finally:
            replies.put(None)
    raise LinkDownError("it hung up")


def _presented_certificate(server: Address, proxy: Proxy | None) -> x509.Certificate:
    connection = HTTPConnection(*(proxy.address if proxy else server), timeout=CONNECT_SECONDS)
    if proxy:
        connection.set_tunnel(str(server).rpartition(":")[0], server.port, proxy.headers)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    with closing(connection):
        with _reaching(server, proxy):
            connection.connect()
        try:
            with context.wrap_socket(connection.sock, server_hostname=server.host) as tls:
                return x509.load_der_x509_certificate(tls.getpeercert(binary_form=True) or b"")
        except (OSError, ValueError) as error:
            raise LinkDownError("TLS failed, so what answers there is not a farm-server, or it hung up") from error


def _channel(server: Address, proxy: Proxy | None, certificate: x509.Certificate) -> grpc.Channel:
    options = [
        *GRPC_OPTIONS,
        # The pinned key is the server's identity, whichever name or address reaches it.
        ("grpc.ssl_target_name_override", _dns_name(certificate)),
        # gRPC reads the proxy variables by other rules, and could take another way than the certificate came.
        ("grpc.enable_http_proxy", 0),
        # Else a new channel inherits the back-off of the last one.
        ("grpc.use_local_subchannel_pool", 1),
    ]
    if proxy:
        options.append(("grpc.http_connect_server", str(server)))
        options += [("grpc.http_connect_headers", f"{name}:{value}") for name, value in proxy.headers.items()]
    with _reaching(server, proxy):
        numbers = resolve(proxy.address if proxy else server)
    # gRPC tries a list of one family, so IPv4 numbers are written in their IPv6 form.
    listed = ",".join(str(Address(host if ":" in host else f"::ffff:{host}", port)) for host, port in numbers)
    credentials = grpc.ssl_channel_credentials(certificate.public_bytes(Encoding.PEM))
    return grpc.secure_channel(f"ipv6:{quote(listed, safe=':,')}", credentials, options)


@contextmanager
def _reaching(server: Address, proxy: Proxy | None) -> Iterator[None]:
    """Turn a failure to reach the server, or its proxy, into a `LinkDownError` that names the cause."""
    try:
        yield
    except (OSError, HTTPException) as error:
        if isinstance(error, socket.gaierror):
            cause = f"the name {(proxy.address if proxy else server).host} cannot be looked up"
        else:
            cause = (getattr(error, "strerror", None) or str(error)).lower()
        raise LinkDownError(f"the proxy {proxy.address} failed ({cause})" if proxy else cause) from error


def _stream_failure(details: str) -> str:
    """Put gRPC's account of why a stream failed into plain words."""
    if dates := re.search("certificate (is not yet valid|has expired)", details):
        return f"TLS failed, since its {dates[0]} by this machine's clock"
    if re.search("(tls|ssl) handshake failed", details, re.IGNORECASE):
        return f"TLS failed ({details.rpartition('OPENSSL_internal:')[2]})"
    return "the link broke"


def _dns_name(certificate: x509.Certificate) -> str:
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return names.get_values_for_type(x509.DNSName)[0].replace("*", "any")
