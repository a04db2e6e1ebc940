"""The server's half of a job: Flower's `fit`, carried in pieces over whichever connection the farm has now."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from tempfile import SpooledTemporaryFile
from typing import IO

import grpc
from flwr.common import DisconnectRes, FitIns, FitRes, GetPropertiesIns, Parameters, ReconnectIns, Scalar, serde
from flwr.proto.transport_pb2 import ClientMessage
from flwr.server.superlink.fleet.grpc_bidi.grpc_bridge import GrpcBridge, GrpcBridgeClosed
from flwr.server.superlink.fleet.grpc_bidi.grpc_client_proxy import GrpcClientProxy
from google.protobuf.message import DecodeError

from ...common.errors import BadMessageError, reason
from ...common.io.console import OnProgress, duration
from ...common.io.hashing import short_hash
from ...common.protocol.link import LARGEST_PIECE, SMALLEST_PIECE, Greeting, JobStatus, Poll
from .client_manager import FarmLostError, FitProxy

# A piece should cross in a few seconds: then little is lost when the link breaks, and pings get through.
QUICK_SECONDS, SLOW_SECONDS = 2, 8
SECONDS_FOR_A_PIECE = 60
SECONDS_FOR_GOODBYE = 5
STALLED_AFTER_PATIENCES = 10
MOST_RESTARTS = 20


class Stream:
    """One connection to a farm."""

    def __init__(self, farm: str, greeting: Greeting, context: grpc.ServicerContext) -> None:
        self.greeting = greeting
        self.bridge = GrpcBridge()
        self.piece_bytes = 4 * SMALLEST_PIECE
        self.is_up = True
        self._proxy = GrpcClientProxy(farm, self.bridge)
        self._context = context
        if not context.add_callback(self._close):
            self._close()

    def exchange(self, poll: Poll) -> JobStatus:
        """Raises `GrpcBridgeClosed` if the link breaks."""
        started = time.monotonic()
        try:
            with self._at_most(SECONDS_FOR_A_PIECE):
                reply = self._proxy.get_properties(GetPropertiesIns(poll.model_dump()), None, None)
            standing = JobStatus.model_validate(reply.properties)
        except (ValueError, TypeError) as error:
            raise BadMessageError(reason(error)) from None
        seconds = time.monotonic() - started
        if seconds > SLOW_SECONDS:
            self.piece_bytes = max(self.piece_bytes // 2, SMALLEST_PIECE)
        elif seconds < QUICK_SECONDS and self.piece_bytes in (len(poll.piece), len(standing.piece)):
            self.piece_bytes = min(self.piece_bytes * 2, LARGEST_PIECE)
        return standing

    def say_goodbye(self, ins: ReconnectIns) -> None:
        with suppress(GrpcBridgeClosed), self._at_most(SECONDS_FOR_GOODBYE):
            self._proxy.reconnect(ins, None, None)
        self.hang_up()

    def hang_up(self) -> None:
        self._close()
        self._context.cancel()

    def _close(self) -> None:
        self.is_up = False
        self.bridge.close()

    @contextmanager
    def _at_most(self, seconds: float) -> Iterator[None]:
        timer = threading.Timer(seconds, self.hang_up)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()


class RemoteFarm(FitProxy):
    def __init__(self, farm: str, line_by: Callable[[float], Stream], on_progress: OnProgress) -> None:
        """`line_by` waits for a connection until the given time, and then raises `FarmLostError`."""
        super().__init__(farm)
        self._line_by = line_by
        self._report = on_progress

    def fit(self, ins: FitIns, timeout: float | None, group_id: int | None) -> FitRes:
        with _copying:
            job, name = _serialised(tuple(ins.parameters.tensors), tuple(ins.config.items()))
        with SpooledTemporaryFile(LARGEST_PIECE) as result:
            checksum = self._carry(job, name, result, int(ins.config["reply_limit"]), timeout or SECONDS_FOR_A_PIECE)
            with _copying:
                result.seek(0)
                return _parsed(result.read(), checksum)

    def _carry(self, job: bytes, name: str, result: IO[bytes], limit: int, patience: float) -> str:
        """Polls until all of the farm's result is written, and returns the result's name."""
        standing, furthest = JobStatus(received=0), (0, 0.0, 0)
        heard = advanced = time.monotonic()
        restarts = 0
        while not (standing.result and result.tell() >= standing.size):
            line, before = self._line_by(heard + patience), standing
            poll = Poll(
                job=name,
                size=len(job),
                offset=before.received,
                piece=job[before.received : before.received + line.piece_bytes],
                result_offset=result.tell(),
                wanted=line.piece_bytes,
            )
            try:
                standing = line.exchange(poll)
            except GrpcBridgeClosed:
                if time.monotonic() > advanced + STALLED_AFTER_PATIENCES * patience:
                    raise FarmLostError("its link keeps breaking") from None
                continue
            heard = time.monotonic()
            if standing.size > limit or standing.received > len(job):
                raise BadMessageError(f"its reply of {standing.size:,} bytes is too large")
            if result.tell() and standing.result != before.result:
                result.seek(0)
                result.truncate()
            elif standing.result:
                result.write(standing.piece)
            if (reached := (standing.received, round(standing.progress, 4), result.tell())) > furthest:
                furthest, advanced = reached, heard
            elif reached < furthest:
                furthest, restarts = reached, restarts + 1
                if restarts > MOST_RESTARTS:
                    raise FarmLostError("it keeps starting its work again")
            elif heard > advanced + STALLED_AFTER_PATIENCES * patience:
                raise FarmLostError(f"it has made no progress for {duration(heard - advanced)}")
            if standing.progress < 1 or before.progress:
                self._report(standing.progress)
        return standing.result

    def reconnect(self, ins: ReconnectIns, timeout: float | None, group_id: int | None) -> DisconnectRes:
        with suppress(FarmLostError):
            self._line_by(0).say_goodbye(ins)
        return DisconnectRes(reason="ACK")


# Whole messages are copied for one farm at a time, so that many farms do not multiply the memory.
_copying = threading.Lock()


@lru_cache(4)
def _serialised(tensors: tuple[bytes, ...], config: tuple[tuple[str, Scalar], ...]) -> tuple[bytes, str]:
    """Most jobs go to every farm, and one copy serves them all."""
    message = serde.fit_ins_to_proto(FitIns(Parameters(list(tensors), "numpy.ndarray"), dict(config)))
    job = message.SerializeToString(deterministic=True)
    return job, short_hash(job)


def _parsed(result: bytes, name: str) -> FitRes:
    if short_hash(result) != name:
        raise BadMessageError("its reply does not match its own checksum")
    try:
        return serde.fit_res_from_proto(ClientMessage.FitRes.FromString(result))
    except (DecodeError, TypeError):
        raise BadMessageError("its reply cannot be read") from None
