"""Serve Flower's gRPC protocol over TLS to the farms that authenticate, and manage their streams."""

import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import grpc
from flwr.proto.transport_pb2 import ClientMessage, ServerMessage
from flwr.proto.transport_pb2_grpc import FlowerServiceServicer, add_FlowerServiceServicer_to_server
from flwr.server.superlink.fleet.grpc_bidi.grpc_bridge import GrpcBridgeClosed, ResWrapper

from ...common.config.plan import MAX_FARMS
from ...common.errors import UserError
from ...common.io.console import duration, say
from ...common.parallel import interruptibly, result_of
from ...common.protocol.link import GREETING_KEY, GRPC_OPTIONS, Address, resolve
from ..auth.gate import RefusalError, authenticate, read_greeting
from ..auth.identity import Identity, local_key
from ..auth.invitations import invited_farms, look_up
from .client_manager import ClientManager, FarmLostError
from .jobs import RemoteFarm, Stream


class GrpcClientManager(ClientManager, FlowerServiceServicer):
    """The client manager of a real deployment, which is also the gRPC service that farms connect to."""

    more_may_come = True

    def __init__(self) -> None:
        super().__init__()
        self._local_secret = local_key().secret
        self._streams: dict[str, Stream] = {}
        self._closed = False
        self._changed = threading.Condition()
        self._workers = ThreadPoolExecutor(MAX_FARMS)

    def present(self) -> list[str]:
        with self._changed:
            return sorted(farm for farm, stream in self._streams.items() if stream.is_up)

    def proxy(self, farm: str) -> RemoteFarm:
        return RemoteFarm(
            farm,
            lambda until: interruptibly(lambda: self._wait_for_stream(farm, until)),
            lambda fraction: self.progressed(farm, fraction),
        )

    def each[ResultT](self, work: Callable[[str], ResultT], farms: Sequence[str]) -> Iterator[ResultT]:
        pending = deque(self._workers.submit(work, farm) for farm in farms)
        return (result_of(pending.popleft()) for _ in farms)

    def Join(  # pyright: ignore[reportIncompatibleMethodOverride]
        self, request_iterator: Iterator[ClientMessage], context: grpc.ServicerContext
    ) -> Iterator[ServerMessage]:
        """Admit a farm, and relay messages and replies on its stream until that closes.

        Flower's own servicer lets anyone in, and reads ahead without limit. This one reads only replies.
        """
        try:
            stream = self._admit(context)
        except RefusalError as refusal:
            context.abort(refusal.code, str(refusal))
        with suppress(GrpcBridgeClosed, StopIteration, grpc.RpcError):
            for instruction in stream.bridge.ins_wrapper_iterator():
                yield instruction.server_message
                stream.bridge.set_res_wrapper(ResWrapper(next(request_iterator)))

    def enforce_revocations(self) -> None:
        """Read the invitations again, hang up on farms whose own was revoked, and stop waiting for them."""
        revoked = {farm for farm, valid in invited_farms().items() if not valid}
        with self._changed:
            self.barred = revoked
            for farm, stream in self._streams.items():
                if stream.is_up and not self._is_welcome(stream):
                    say(f"The invitation of {farm} was revoked.")
                    stream.hang_up()
            self._changed.notify_all()

    def close(self) -> None:
        """Hang up on every farm, and end all waits for one."""
        with self._changed:
            self._closed = True
            for stream in self._streams.values():
                stream.hang_up()
            self._changed.notify_all()
        self._workers.shutdown(cancel_futures=True)

    def _is_welcome(self, stream: Stream) -> bool:
        issued = look_up(stream.greeting.secret)
        return not (issued and issued.revoked)

    def _admit(self, context: grpc.ServicerContext) -> Stream:
        """Authenticate a new stream, and let it replace any earlier one from the same installation."""
        greeting = read_greeting(dict(context.invocation_metadata()).get(GREETING_KEY, b""))
        farm = authenticate(greeting, self._local_secret)
        with self._changed:
            if (previous := self._streams.get(farm)) and previous.is_up:
                if previous.greeting.installation != greeting.installation:
                    raise RefusalError(
                        f"{farm} is already connected from another folder or machine. "
                        "Each farm needs its own invitation or name. If that one has just stopped, wait a minute."
                    )
                previous.hang_up()
            stream = self._streams[farm] = Stream(farm, greeting, context)
            self.barred.discard(farm)
            self._changed.notify_all()
        return stream

    def _wait_for_stream(self, farm: str, until: float) -> Stream:
        """Return the farm's stream once it is up, or raise `FarmLostError` at the monotonic time `until`."""

        def settled() -> bool:
            return self._closed or farm in self.barred or (farm in self._streams and self._streams[farm].is_up)

        with self._changed:
            if not settled() and until > time.monotonic():
                say(f"Waiting up to {duration(until - time.monotonic())} for {farm} to come back.")
            if not self._changed.wait_for(settled, until - time.monotonic()) or self._closed:
                raise FarmLostError("it is out of reach")
            if farm in self.barred:
                raise FarmLostError("its invitation was revoked")
            return self._streams[farm]


@contextmanager
def listening(address: Address, identity: Identity) -> Iterator[tuple[GrpcClientManager, Address]]:
    """Listen for farms within a `with` block, and yield the client manager and the address that was bound.

    Args:
        address: Where to listen. With port 0, the system chooses a free one.
        identity: The key and certificates for TLS.
    """
    options = [
        *GRPC_OPTIONS,
        ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
        # Else a second server would share the port, and farms would reach either at random.
        ("grpc.so_reuseport", 0),
        # Strangers may not keep connections open.
        ("grpc.server_handshake_timeout_ms", 30_000),
        ("grpc.max_connection_idle_ms", 30_000),
    ]
    max_calls = MAX_FARMS + 100
    server = grpc.server(ThreadPoolExecutor(max_calls), options=options, maximum_concurrent_rpcs=max_calls)
    clients = GrpcClientManager()
    add_FlowerServiceServicer_to_server(clients, server)
    credentials = grpc.ssl_server_credentials([(identity.key.encode(), identity.chain.encode())])
    port = _bind(server, address, credentials)
    server.start()
    try:
        yield clients, Address(address.host, port)
    finally:
        clients.close()
        server.stop(grace=None).wait()


def _bind(server: grpc.Server, address: Address, credentials: grpc.ServerCredentials) -> int:
    """Open one port on each of the host's numbers that this machine has, and return the port."""
    try:
        numbers = resolve(address)
    except socket.gaierror:
        raise UserError(f"The name {address.host} cannot be looked up. Choose another with --listen.") from None
    port = None
    for number in numbers:
        with suppress(RuntimeError):
            port = server.add_secure_port(str(Address(number.host, port or address.port)), credentials)
    if port is None:
        raise UserError(
            f"Cannot listen on {address}: the port is in use, or the address is not this machine's. "
            "Choose another with --listen."
        )
    return port
