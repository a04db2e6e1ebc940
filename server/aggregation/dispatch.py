"""Putting asks to farms: sending the patches that they lack, counting bytes, and noting who is lost."""

import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from typing import NamedTuple, TypeVar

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
from ...common.protocol.messages import (
    AboutModel,
    Ask,
    Census,
    Finish,
    Planned,
    Store,
    from_flower_arrays,
    to_flower_arrays,
)
from ...common.secagg.neighbourhood import Masking
from ..state import RunState
from ..transport.client_manager import ClientManager, FarmLostError

Value = TypeVar("Value")

METRICS_BYTES = 2**19
LOSSES_KEPT = 20


class StartAgainError(FarmLostError):
    """The farm is there, but cannot go on with this step as it was begun."""


class TooFewFarmsError(Exception):
    def __init__(self, failed: Mapping[str, Exception]) -> None:
        self.failed = failed


class Request(NamedTuple):
    ask: Ask
    payload: bytes = b""
    masking: Masking | None = None


@dataclass
class Attempt:
    """One ask or one sum, which may take several exchanges."""

    need: int
    patience: float
    on_progress: OnProgress = no_progress
    failed: dict[str, Exception] = field(default_factory=dict)

    def require(self, enough: bool) -> None:
        if not enough:
            raise TooFewFarmsError(self.failed)


def payload_of(reply: FitRes) -> bytes:
    return from_flower_arrays(parameters_to_ndarrays(reply.parameters))


class Dispatcher:
    def __init__(self, clients: ClientManager, patches: PatchStore, state: RunState) -> None:
        self._clients = clients
        self._patches = patches
        self._state = state
        self._members = state.members
        # Farms fetch the same patch at the same time, and one copy of it serves them all.
        self._patch_lock = threading.Lock()
        self._patch = lru_cache(4)(
            lambda version: FitIns(
                ndarrays_to_parameters(to_flower_arrays(patches.patch(version))), _config(Request(Store()), 0)
            )
        )

    def replies(
        self, requests: Mapping[str, Request], read: Callable[[str, FitRes], Value], attempt: Attempt, limit: int = 0
    ) -> Iterator[tuple[str, Value]]:
        """In the order of the farms' names, so that nothing depends on who is fastest.

        `read` raises ValueError for a bad reply, and `limit` is the most bytes that a payload may have.
        """

        parameters = cache(lambda payload: ndarrays_to_parameters(to_flower_arrays(payload)))

        def ask(farm: str) -> FitRes | Exception:
            request = requests[farm]
            try:
                instructions = FitIns(parameters(request.payload), _config(request, limit))
                return self._ask(farm, request.ask, instructions, attempt.patience)
            except (FarmLostError, BadMessageError) as error:
                return error

        farms = sorted(requests)
        self._watch(farms, attempt.on_progress)
        for farm, reply in zip(farms, self._clients.each(ask, farms), strict=True):
            try:
                if isinstance(reply, Exception):
                    raise reply
                value = read(farm, reply)
            except (FarmLostError, ValueError, EOFError, MemoryError) as error:
                self.leave_out(farm, error, attempt)
            else:
                yield farm, value

    def leave_out(self, farm: str, error: Exception, attempt: Attempt) -> None:
        say(f"Leaving out {farm}: {reason(error)}.")
        attempt.failed[farm] = error
        if farm in self._members:
            self._members[farm].away = True
            self._members[farm].losses = [*self._members[farm].losses, f"{self._state.doing()}: {reason(error)}"][
                -LOSSES_KEPT:
            ]

    def say_goodbye(self, farm: str) -> None:
        self._clients.proxy(farm).reconnect(ReconnectIns(seconds=None), None, None)

    def _watch(self, farms: list[str], on_progress: OnProgress) -> None:
        sizes = {farm: max(self._members[farm].holdings.examples, 1) if farm in self._members else 1 for farm in farms}
        total, done, overall = sum(sizes.values()), dict.fromkeys(farms, 0.0), 0.0

        def watch(farm: str, fraction: float) -> None:
            nonlocal overall
            overall, done[farm] = overall + (fraction - done[farm]) * sizes[farm] / total, fraction
            on_progress(overall)

        self._clients.watchers = {farm: partial(watch, farm) for farm in farms}

    def _ask(self, farm: str, ask: Ask, instructions: FitIns, patience: float) -> FitRes:
        reply = self._call(farm, instructions, patience)
        unsent = self._patches.ancestry(ask.model) if isinstance(ask, AboutModel) and "missing" in reply.metrics else []
        while (missing := reply.metrics.get("missing")) is not None:
            if missing not in unsent:
                raise BadMessageError("it asks for a patch that it was sent, or that the model does not have")
            unsent.remove(str(missing))
            with self._patch_lock:
                patch = self._patch(missing)
            self._call(farm, patch, patience)
            reply = self._call(farm, instructions, patience)
        if "declined" in reply.metrics:
            self.say_goodbye(farm)
            raise FarmLostError(f"it declined. {str(reply.metrics['declined'])[:300].rstrip('.')}")
        if "stale" in reply.metrics:
            raise StartAgainError("it needs new masks")
        counted = isinstance(ask, Planned) and not isinstance(ask, Census | Finish)
        if counted and reply.metrics.get("examples") != self._members[farm].holdings.examples:
            raise StartAgainError(f"its {self._state.plan.noun}s have changed, so it will be counted again")
        return reply

    def _call(self, farm: str, instructions: FitIns, patience: float) -> FitRes:
        reply = self._clients.proxy(farm).fit(instructions, patience, None)
        if member := self._members.get(farm):
            # Tensors are measured apart, since serialising them for each farm would copy the model for each.
            nothing = Parameters([], instructions.parameters.tensor_type)
            member.bytes_down += serde.fit_ins_to_proto(replace(instructions, parameters=nothing)).ByteSize()
            member.bytes_down += sum(map(len, instructions.parameters.tensors))
            member.bytes_up += serde.fit_res_to_proto(replace(reply, parameters=nothing)).ByteSize()
            member.bytes_up += sum(map(len, reply.parameters.tensors))
        return reply


def _config(request: Request, limit: int) -> dict[str, Scalar]:
    config: dict[str, Scalar] = {"ask": request.ask.model_dump_json(), "reply_limit": limit + METRICS_BYTES}
    if request.masking:
        config["masking"] = request.masking.model_dump_json()
    return config
