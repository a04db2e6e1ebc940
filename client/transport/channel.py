"""Speak Flower's gRPC protocol to the server, on a TLS channel that trusts only that server's key."""

import queue
import ssl
from collections.abc import Callable

import grpc
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from flwr.common import Code, GetPropertiesRes, Status, serde
from flwr.proto.transport_pb2 import ClientMessage
from flwr.proto.transport_pb2_grpc import FlowerServiceStub

from ...common.errors import UserError
from ...common.protocol.link import GREETING_KEY, GRPC_OPTIONS, Address, Greeting, JobStatus, Poll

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
    try:
        return x509.load_pem_x509_certificate(ssl.get_server_certificate(server, timeout=CONNECT_SECONDS).encode())
    except ssl.SSLError as error:
        raise LinkDownError("what answers there is not a farm-server, or it hung up") from error
    except (OSError, ValueError) as error:
        raise LinkDownError(getattr(error, "strerror", None) or str(error)) from error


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
    options = [
        *GRPC_OPTIONS,
        # The pinned key is the server's identity, whichever name or address reaches it.
        ("grpc.ssl_target_name_override", _dns_name(certificate)),
        ("grpc.enable_http_proxy", 0),
        # Else a new channel inherits the back-off of the last one.
        ("grpc.use_local_subchannel_pool", 1),
    ]
    credentials = grpc.ssl_channel_credentials(certificate.public_bytes(Encoding.PEM))
    replies: queue.SimpleQueue[ClientMessage | None] = queue.SimpleQueue()
    metadata = ((GREETING_KEY, greeting.model_dump_json().encode()),)
    with grpc.secure_channel(f"dns:///{server}", credentials, options) as channel:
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
        finally:
            replies.put(None)
    raise LinkDownError("the link broke")


def _dns_name(certificate: x509.Certificate) -> str:
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return names.get_values_for_type(x509.DNSName)[0].replace("*", "any")
