"""The server's half of a job: Flower's `fit`, sent in pieces over whichever stream the farm has at the time.

`common.protocol.link` describes the exchange.
"""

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
from ...common.parallel import interruptibly
from ...common.protocol.link import LARGEST_PIECE, SMALLEST_PIECE, Greeting, JobStatus, Poll
from .client_manager import FarmLostError, FitProxy

# A piece should cross in a few seconds: then little is lost when the link breaks, and pings get through.
QUICK_SECONDS = 2
SLOW_SECONDS = 8
SECONDS_FOR_A_PIECE = 60
SECONDS_FOR_GOODBYE = 5
STALLED_AFTER_PATIENCES = 10
MAX_RESTARTS = 20


class Stream:
    """One gRPC stream to a farm. A farm that reconnects gets a new one."""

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
        """Send one poll and return the farm's answer, adapting `piece_bytes` to how long that took.

        Raises:
            GrpcBridgeClosed: The stream broke, or the farm did not answer in time.
            BadMessageError: The answer is malformed.
        """
        instructions = GetPropertiesIns(poll.model_dump())
        started = time.monotonic()
        try:
            with self._hang_up_after(SECONDS_FOR_A_PIECE):
                reply = interruptibly(lambda: self._proxy.get_properties(instructions, None, None))
            status = JobStatus.model_validate(reply.properties)
        except (ValueError, TypeError) as error:
            raise BadMessageError(reason(error)) from None
        seconds = time.monotonic() - started
        if seconds > SLOW_SECONDS:
            self.piece_bytes = max(self.piece_bytes // 2, SMALLEST_PIECE)
        elif seconds < QUICK_SECONDS and self.piece_bytes in (len(poll.piece), len(status.piece)):
            self.piece_bytes = min(self.piece_bytes * 2, LARGEST_PIECE)
        return status

    def say_goodbye(self, ins: ReconnectIns) -> None:
        """Tell the farm to disconnect, give it a few seconds to do so, and hang up."""
        with suppress(GrpcBridgeClosed), self._hang_up_after(SECONDS_FOR_GOODBYE):
            interruptibly(lambda: self._proxy.reconnect(ins, None, None))
        self.hang_up()

    def hang_up(self) -> None:
        """Close the stream at once, which also ends any exchange that is waiting on it."""
        self._close()
        self._context.cancel()

    def _close(self) -> None:
        self.is_up = False
        self.bridge.close()

    @contextmanager
    def _hang_up_after(self, seconds: float) -> Iterator[None]:
        timer = threading.Timer(seconds, self.hang_up)
        timer.start()
        try:
            yield
        except KeyboardInterrupt:  # A stream that is left in the middle of an exchange can carry no other.
            self.hang_up()
            raise
        finally:
            timer.cancel()


class RemoteFarm(FitProxy):
    """The proxy of a farm on the network, whose `fit` survives broken connections.

    Args:
        farm: The farm's name.
        wait_for_stream: Returns the farm's stream. It waits until the given monotonic time, and then raises
            `FarmLostError`.
        on_progress: Told what fraction of its job the farm has done.
    """

    def __init__(self, farm: str, wait_for_stream: Callable[[float], Stream], on_progress: OnProgress) -> None:
        super().__init__(farm)
        self._wait_for_stream = wait_for_stream
        self._on_progress = on_progress

    def fit(self, ins: FitIns, timeout: float | None, group_id: int | None) -> FitRes:
        """Have the farm run `ins` as a job, and return its reply.

        Args:
            ins: The instructions. Their config's `reply_limit` is the most bytes that the reply may have.
            timeout: The seconds for which the farm may be out of touch.
            group_id: Unused.

        Raises:
            FarmLostError: The farm is out of reach, makes no progress, or keeps starting again.
            BadMessageError: Its reply is too large or damaged.
        """
        with _copying:
            job, name = _serialised(tuple(ins.parameters.tensors), tuple(ins.config.items()))
        with SpooledTemporaryFile(LARGEST_PIECE) as result:
            checksum = self._poll_until_done(
                job, name, result, int(ins.config["reply_limit"]), timeout or SECONDS_FOR_A_PIECE
            )
            with _copying:
                result.seek(0)
                return _parsed(result.read(), checksum)

    def _poll_until_done(self, job: bytes, name: str, result: IO[bytes], limit: int, patience: float) -> str:
        """Poll until all of the farm's result is written to `result`, and return the hash that the farm gave for it."""
        status = JobStatus(received=0)
        furthest = (0, 0.0, 0)  # The job's bytes received, the work done, and the result's bytes fetched.
        last_heard = last_advanced = time.monotonic()
        restarts = 0
        while not (status.result and result.tell() >= status.size):
            stream = self._wait_for_stream(last_heard + patience)
            previous = status
            poll = Poll(
                job=name,
                size=len(job),
                offset=previous.received,
                piece=job[previous.received : previous.received + stream.piece_bytes],
                result_offset=result.tell(),
                wanted=stream.piece_bytes,
            )
            try:
                status = stream.exchange(poll)
            except GrpcBridgeClosed:
                if time.monotonic() > last_advanced + STALLED_AFTER_PATIENCES * patience:
                    raise FarmLostError("its link keeps breaking") from None
                continue
            last_heard = time.monotonic()
            if status.size > limit or status.received > len(job):
                raise BadMessageError(f"its reply of {status.size:,} bytes is too large")
            if result.tell() and status.result != previous.result:
                result.seek(0)
                result.truncate()
            elif status.result:
                result.write(status.piece)
            if (reached := (status.received, round(status.progress, 4), result.tell())) > furthest:
                furthest = reached
                last_advanced = last_heard
            elif reached < furthest:
                furthest = reached
                restarts = restarts + 1
                if restarts > MAX_RESTARTS:
                    raise FarmLostError("it keeps starting its work again")
            elif last_heard > last_advanced + STALLED_AFTER_PATIENCES * patience:
                raise FarmLostError(f"it has made no progress for {duration(last_heard - last_advanced)}")
            if status.progress < 1 or previous.progress:
                self._on_progress(status.progress)
        return status.result

    def reconnect(self, ins: ReconnectIns, timeout: float | None, group_id: int | None) -> DisconnectRes:
        """Say goodbye to the farm, if it is connected."""
        with suppress(FarmLostError):
            self._wait_for_stream(0).say_goodbye(ins)
        return DisconnectRes(reason="ACK")


# Whole messages are copied for one farm at a time, so that many farms do not multiply the memory.
_copying = threading.Lock()


@lru_cache(4)
def _serialised(tensors: tuple[bytes, ...], config: tuple[tuple[str, Scalar], ...]) -> tuple[bytes, str]:
    """Return a job's bytes and its name. Most jobs go to every farm, and the cache lets one copy serve them all."""
    message = serde.fit_ins_to_proto(FitIns(Parameters(list(tensors), "numpy.ndarray"), dict(config)))
    job = message.SerializeToString(deterministic=True)
    return job, short_hash(job)


def _parsed(result: bytes, name: str) -> FitRes:
    if short_hash(result) != name:
        raise BadMessageError("its reply does not match its own checksum")
    try:
        return serde.fit_res_from_proto(ClientMessage.FitRes.FromString(result))
    except DecodeError, TypeError:
        raise BadMessageError("its reply cannot be read") from None
