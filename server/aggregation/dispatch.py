"""Sending requests to farms: with the patches that they lack, counting bytes, and noting who drops out."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from typing import NamedTuple

from flwr.common import (
    FitIns,
    FitRes,
    Parameters,
    ReconnectIns,
    Scalar,
    ndarrays_to_parameters,
    parameters_to_ndarrays,
    serde,
)

from ...common.errors import BadMessageError, reason
from ...common.io.console import OnProgress, no_progress, say
from ...common.model.patches import PatchStore
from ...common.protocol.request import Request, from_flower_arrays, to_flower_arrays
from ...common.protocol.requests.control import PatchRequest
from ...common.secagg.masking import Masking
from ..state import RunState
from ..transport.client_manager import ClientManager, FarmLostError

METRICS_BYTES = 2**19
DROPOUTS_KEPT = 20

log = logging.getLogger(__name__)


class StartAgainError(FarmLostError):
    """The farm is there, but cannot go on with this step as it was begun."""


class TooFewFarmsError(Exception):
    """A step cannot end with the farms that are left. `failed` has the cause for each that dropped out."""

    def __init__(self, failed: Mapping[str, Exception]) -> None:
        self.failed = failed


class Envelope(NamedTuple):
    """A request, and all that travels with it."""

    request: Request
    payload: bytes = b""
    masking: Masking | None = None


@dataclass
class Attempt:
    """The conditions and the dropouts of one `sum` or `collect`, which may take several requests."""

    need: int
    """The fewest farms that must see it through."""
    patience: float
    on_progress: OnProgress = no_progress
    failed: dict[str, Exception] = field(default_factory=dict)

    def require(self, enough: bool) -> None:
        """Raise `TooFewFarmsError` unless there are enough farms."""
        if not enough:
            raise TooFewFarmsError(self.failed)

    def has_only_lost(self, farms: Collection[str]) -> bool:
        """Tell whether some of these farms have dropped out, and none of them merely needs a new start."""
        causes = [cause for farm, cause in self.failed.items() if farm in farms]
        return bool(causes) and not any(isinstance(cause, StartAgainError) for cause in causes)


def payload_of(reply: FitRes) -> bytes:
    """Return the bytes that a reply carries beside its metrics."""
    return from_flower_arrays(parameters_to_ndarrays(reply.parameters))


def sized(size: Callable[[str], int]) -> Callable[[str, FitRes], bytes]:
    """Make a reader that checks each farm's payload for its size, which is all that can be checked under a mask."""

    def read(farm: str, reply: FitRes) -> bytes:
        if len(payload := payload_of(reply)) != size(farm):
            raise BadMessageError(f"its reply has {len(payload):,} bytes where {size(farm):,} are expected")
        return payload

    return read


class Dispatcher:
    """Turns requests into calls of Flower's `fit`, on whichever transport reaches the farms."""

    def __init__(self, clients: ClientManager, patches: PatchStore, state: RunState) -> None:
        self._clients = clients
        self._patches = patches
        self._state = state
        self._members = state.members
        self._said: set[str] = set()
        # Farms fetch the same patch at the same time, and one copy of it serves them all.
        self._patch_lock = threading.Lock()
        self._patch_instructions = lru_cache(4)(
            lambda version: FitIns(_parameters(patches.patch(version)), _config(Envelope(PatchRequest()), 0))
        )

    def replies[T](
        self, envelopes: Mapping[str, Envelope], read: Callable[[str, FitRes], T], attempt: Attempt, limit: int = 0
    ) -> Iterator[tuple[str, T]]:
        """Send each farm its request, and yield the sound replies in the order of the farms' names.

        So nothing depends on which farm is fastest.

        Args:
            envelopes: By farm.
            read: Takes a farm and its reply to what is yielded, and raises ValueError for a bad reply.
            attempt: Gets the farms that drop out.
            limit: The most bytes that a reply's payload may have.
        """
        parameters = cache(_parameters)

        def exchange(farm: str) -> FitRes | Exception:
            envelope = envelopes[farm]
            try:
                config = _config(envelope, limit)
                if envelope.request.expects_same_data:
                    config["revision"] = self._members[farm].dataset.revision
                instructions = FitIns(parameters(envelope.payload), config)
                return self._exchange(farm, envelope.request, instructions, attempt.patience)
            except (FarmLostError, BadMessageError) as error:
                return error

        farms = sorted(envelopes)
        self._watch(farms, attempt.on_progress)
        for farm, reply in zip(farms, self._clients.each(exchange, farms), strict=True):
            try:
                if isinstance(reply, Exception):
                    raise reply
                value = read(farm, reply)
            except (FarmLostError, ValueError, EOFError, MemoryError) as error:
                self.leave_out(farm, error, attempt)
            else:
                yield farm, value

    def payloads(
        self, envelopes: Mapping[str, Envelope], size: Callable[[str], int], attempt: Attempt
    ) -> dict[str, bytes]:
        """Do as `replies`, for replies that are a few bytes. `size` gives their number for each farm."""
        return dict(self.replies(envelopes, sized(size), attempt))

    def leave_out(self, farm: str, error: Exception, attempt: Attempt) -> None:
        """Record that a farm has dropped out. It counts as away until its next handshake."""
        line = f"Leaving out {farm}: {reason(error)}."
        if farm in self._members:
            say(line)
        else:
            self.say_once(line)
        attempt.failed[farm] = error
        if member := self._members.get(farm):
            member.away = True
            member.dropouts = [*member.dropouts, f"{self._state.activity}: {reason(error)}"][-DROPOUTS_KEPT:]

    def say_once(self, line: str) -> None:
        """Say why a farm is not let in. One that runs as a service keeps trying, and must not flood the log."""
        if line not in self._said:
            self._said.add(line)
            say(line)

    def say_goodbye(self, farm: str) -> None:
        """Tell a farm that nothing more will be asked of it."""
        self._clients.proxy(farm).reconnect(ReconnectIns(seconds=None), None, None)

    def _watch(self, farms: list[str], on_progress: OnProgress) -> None:
        """Have the farms' progress reported as one fraction, in which each counts by its examples."""
        sizes = {farm: max(self._members[farm].dataset.examples, 1) if farm in self._members else 1 for farm in farms}
        total = sum(sizes.values())
        done = dict.fromkeys(farms, 0.0)
        overall = 0.0

        def watch(farm: str, fraction: float) -> None:
            nonlocal overall
            overall += (fraction - done[farm]) * sizes[farm] / total
            done[farm] = fraction
            on_progress(overall)

        self._clients.watchers = {farm: partial(watch, farm) for farm in farms}

    def _exchange(self, farm: str, request: Request, instructions: FitIns, patience: float) -> FitRes:
        """Get a farm's reply, after sending it any patches that it names as missing."""
        reply = self._call(farm, instructions, patience)
        unsent = self._patches.ancestry(request.needed_model) if "missing" in reply.metrics else []
        while (missing := reply.metrics.get("missing")) is not None:
            if missing not in unsent:
                raise BadMessageError("it asks for a patch that it was sent, or that the model does not have")
            unsent.remove(str(missing))
            with self._patch_lock:
                patch = self._patch_instructions(missing)
            self._call(farm, patch, patience)
            reply = self._call(farm, instructions, patience)
        if "declined" in reply.metrics:
            self.say_goodbye(farm)
            raise FarmLostError(f"it declined. {str(reply.metrics['declined'])[:300].rstrip('.')}")
        if "stale" in reply.metrics:
            raise StartAgainError("it needs new masks")
        if "changed" in reply.metrics:
            raise StartAgainError(f"its {self._state.plan.noun}s have changed")
        if isinstance(payload := reply.metrics.get(request.metric), bytes):
            return replace(reply, parameters=_parameters(payload))
        return reply

    def _call(self, farm: str, instructions: FitIns, patience: float) -> FitRes:
        # Tensors are measured apart, since serialising them for each farm would copy the model for each.
        nothing = Parameters([], instructions.parameters.tensor_type)
        down = serde.fit_ins_to_proto(replace(instructions, parameters=nothing)).ByteSize()
        down += sum(map(len, instructions.parameters.tensors))
        kind = instructions.config["kind"]
        log.debug("Sending %s to %s, in %d bytes.", kind, farm, down)
        started = time.monotonic()
        reply = self._clients.proxy(farm).fit(instructions, patience, None)
        up = serde.fit_res_to_proto(replace(reply, parameters=nothing)).ByteSize()
        up += sum(map(len, reply.parameters.tensors))
        log.debug("%s answered %s after %.2f s, in %d bytes.", farm, kind, time.monotonic() - started, up)
        if member := self._members.get(farm):
            member.bytes_down += down
            member.bytes_up += up
        return reply


def _parameters(payload: bytes) -> Parameters:
    return ndarrays_to_parameters(to_flower_arrays(payload))


def _config(envelope: Envelope, limit: int) -> dict[str, Scalar]:
    config: dict[str, Scalar] = {
        "kind": envelope.request.kind,
        "request": envelope.request.model_dump_json(),
        "reply_limit": limit + METRICS_BYTES,
    }
    if envelope.masking:
        config["masking"] = envelope.masking.model_dump_json()
    return config
