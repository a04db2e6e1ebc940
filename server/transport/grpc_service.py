"""The server's end of the link: Flower's gRPC service behind the gate, as a roster of farms."""

import threading
import time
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
from ...common.protocol.link import GREETING_KEY, GRPC_OPTIONS, Address
from ..auth.gate import RefusalError, farm_behind, read_greeting
from ..auth.identity import Identity, local_key
from ..auth.invitations import invited_farms, look_up
from .client_manager import ClientManager, FarmLostError, Result
from .jobs import RemoteFarm, Stream


class GrpcClientManager(ClientManager, FlowerServiceServicer):
    more_may_come = True

    def __init__(self) -> None:
        super().__init__()
        self._local_secret = local_key().secret
        self._lines: dict[str, Stream] = {}
        self._closed = False
        self._changed = threading.Condition()
        self._askers = ThreadPoolExecutor(MAX_FARMS)

    def present(self) -> list[str]:
        with self._changed:
            return sorted(farm for farm, line in self._lines.items() if line.is_up)

    def proxy(self, farm: str) -> RemoteFarm:
        return RemoteFarm(farm, lambda until: self._line(farm, until), lambda part: self.progressed(farm, part))

    def each(self, work: Callable[[str], Result], farms: Sequence[str]) -> Iterator[Result]:
        return self._askers.map(work, farms)

    def Join(  # pyright: ignore[reportIncompatibleMethodOverride]
        self, request_iterator: Iterator[ClientMessage], context: grpc.ServicerContext
    ) -> Iterator[ServerMessage]:
        """Flower's own servicer lets anyone in, and reads ahead without limit. This one reads only replies."""
        try:
            line = self._admit(context)
        except RefusalError as refusal:
            context.abort(refusal.code, str(refusal))
        with suppress(GrpcBridgeClosed, StopIteration, grpc.RpcError):
            for asked in line.bridge.ins_wrapper_iterator():
                yield asked.server_message
                line.bridge.set_res_wrapper(ResWrapper(next(request_iterator)))

    def enforce_revocations(self) -> None:
        revoked = {farm for farm, valid in invited_farms().items() if not valid}
        with self._changed:
            self.barred = revoked
            for farm, line in self._lines.items():
                if line.is_up and not self._is_welcome(line):
                    say(f"The invitation of {farm} was revoked.")
                    line.hang_up()
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            for line in self._lines.values():
                line.hang_up()
            self._changed.notify_all()
        self._askers.shutdown(cancel_futures=True)

    def _is_welcome(self, line: Stream) -> bool:
        issued = look_up(line.greeting.secret)
        return not (issued and issued.revoked)

    def _admit(self, context: grpc.ServicerContext) -> Stream:
        greeting = read_greeting(dict(context.invocation_metadata()).get(GREETING_KEY, b""))
        farm = farm_behind(greeting, self._local_secret)
        with self._changed:
            if (old := self._lines.get(farm)) and old.is_up:
                if old.greeting.installation != greeting.installation:
                    raise RefusalError(
                        f"{farm} is already connected from another folder or machine. "
                        "Each farm needs its own invitation or name. If that one has just stopped, wait a minute."
                    )
                old.hang_up()
            line = self._lines[farm] = Stream(farm, greeting, context)
            self.barred.discard(farm)
            self._changed.notify_all()
        return line

    def _line(self, farm: str, until: float) -> Stream:
        def settled() -> bool:
            return self._closed or farm in self.barred or (farm in self._lines and self._lines[farm].is_up)

        with self._changed:
            if not settled() and until > time.monotonic():
                say(f"Waiting up to {duration(until - time.monotonic())} for {farm} to come back.")
            if not self._changed.wait_for(settled, until - time.monotonic()) or self._closed:
                raise FarmLostError("it is out of reach")
            if farm in self.barred:
                raise FarmLostError("its invitation was revoked")
            return self._lines[farm]


@contextmanager
def listening(address: Address, identity: Identity) -> Iterator[tuple[GrpcClientManager, Address]]:
    options = [
        *GRPC_OPTIONS,
        ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
        # Else a second server would share the port, and farms would reach either at random.
        ("grpc.so_reuseport", 0),
        # Strangers may not keep connections open.
        ("grpc.server_handshake_timeout_ms", 30_000),
        ("grpc.max_connection_idle_ms", 30_000),
    ]
    calls = MAX_FARMS + 100
    server = grpc.server(ThreadPoolExecutor(calls), options=options, maximum_concurrent_rpcs=calls)
    clients = GrpcClientManager()
    add_FlowerServiceServicer_to_server(clients, server)
    credentials = grpc.ssl_server_credentials([(identity.key.encode(), identity.chain.encode())])
    try:
        port = server.add_secure_port(str(address), credentials)
    except RuntimeError:
        raise UserError(
            f"Cannot listen on {address}: the port is in use, or the address is not this machine's. "
            "Choose another with --listen."
        ) from None
    server.start()
    try:
        yield clients, Address(address.host, port)
    finally:
        clients.close()
        server.stop(grace=None).wait()
