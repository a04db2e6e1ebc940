"""The server's two ways to ask: `sum` gives the total over farms, and `collect` each farm's own reply."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Generic, TypeVar

import numpy as np
import safetensors.numpy
from flwr.common import FitIns, FitRes, Parameters, Scalar, ndarrays_to_parameters, parameters_to_ndarrays, serde

from ..common.arrays import Arrays, Shapes, pack, require_shapes, size_limit, unpack
from ..common.console import Report, say, unreported
from ..common.errors import BadMessageError, reason
from ..common.files import write_whole
from ..common.link import name_of
from ..common.messages import MAX_EXAMPLES, AboutModel, Ask, Store, enclosed, enclosing
from .checkpoint import RunFolder, State
from .roster import FarmLostError, Roster

Value = TypeVar("Value")

METRICS_BYTES = 2**19
# Far above any honest value, and low enough that a sum can be squared in float32.
LARGEST_VALUE = 1e13
COUNTS = {"counts", "confusion", "rows", "distances"}


class ExamplesChangedError(FarmLostError):
    """The farm came back with other examples than it declared, and needs a new census."""


class TooFewFarmsError(Exception):
    def __init__(self, failed: Mapping[str, Exception]) -> None:
        self.failed = failed


@dataclass(frozen=True)
class Answer(Generic[Value]):
    value: Value
    farms: list[str]
    """Those that the value comes from."""
    failed: dict[str, Exception]


class Federation:
    """Both ways raise `TooFewFarmsError` unless `need` farms give a sound reply. By default that is all of them."""

    def __init__(self, roster: Roster, folder: RunFolder, state: State) -> None:
        self._roster = roster
        self._folder = folder
        self._state = state
        # Farms fetch the same patch at the same time, and one copy of it serves them all.
        self._patch_lock = threading.Lock()
        self._patch = lru_cache(4)(lambda version: _instructions(Store(), folder.lineage.patch(version), {}))

    def collect(
        self,
        ask: Ask,
        farms: Sequence[str],
        read: Callable[[str, FitRes], Value],
        *,
        need: int | None = None,
        patience: float | None = None,
        report: Report = unreported,
    ) -> Answer[dict[str, Value]]:
        """`read` raises ValueError for a bad reply."""
        failed: dict[str, Exception] = {}
        values = dict(self._replies(dict.fromkeys(farms, ask), b"", {}, read, failed, need, patience, report))
        return Answer(values, list(values), failed)

    def sum(
        self,
        asks: Mapping[str, Ask],
        shapes: Shapes,
        attached: Arrays | None = None,
        *,
        need: int | None = None,
        patience: float | None = None,
        report: Report = unreported,
    ) -> Answer[Arrays]:
        def read(farm: str, reply: FitRes) -> Arrays:
            arrays = unpack(enclosed(parameters_to_ndarrays(reply.parameters)), size_limit(shapes))
            require_shapes(arrays, shapes)
            if any(np.abs(values).max() > LARGEST_VALUE for values in arrays.values()):
                raise BadMessageError(f"it holds values beyond {LARGEST_VALUE:g}")
            for name in arrays.keys() & COUNTS:
                counts, most = arrays[name], self._state.members[farm].holdings.examples
                if counts.dtype != np.int64 or counts.min() < 0 or counts.max() > MAX_EXAMPLES or counts.sum() > most:
                    raise BadMessageError(f"its {name} are not counts of its {most} examples")
            return arrays

        payload = pack(attached or {})
        # A solve's sums are kept until the next checkpoint, so that a restarted server retraces it without the farms.
        kept = self._folder.sums / self._name(asks, payload) if need is None else None
        failed: dict[str, Exception] = {}
        if kept and kept.exists():
            total = safetensors.numpy.load(kept.read_bytes())
        else:
            total = {name: np.zeros(shape) for name, shape in shapes.items()}
            for _, arrays in self._replies(asks, payload, shapes, read, failed, need, patience, report):
                for name, values in arrays.items():
                    total[name] += values
            if kept:
                write_whole(kept, safetensors.numpy.save(total))
        farms = [farm for farm in sorted(asks) if farm not in failed]
        for farm in farms:
            self._state.members[farm].contributed = True
        return Answer(total, farms, failed)

    def _name(self, asks: Mapping[str, Ask], payload: bytes) -> str:
        members = self._state.members
        terms = [(farm, members[farm].holdings, asks[farm].model_dump_json()) for farm in sorted(asks)]
        return name_of(ascii(terms).encode() + payload)

    def _replies(
        self,
        asks: Mapping[str, Ask],
        payload: bytes,
        shapes: Shapes,
        read: Callable[[str, FitRes], Value],
        failed: dict[str, Exception],
        need: int | None,
        patience: float | None,
        report: Report,
    ) -> Iterator[tuple[str, Value]]:
        """In the order of the farms' names, so that sums do not depend on who is fastest."""
        farms, members = sorted(asks), self._state.members
        instructions = {
            key: _instructions(ask, payload, shapes) for key, ask in {id(a): a for a in asks.values()}.items()
        }
        sizes = {farm: members[farm].holdings.examples if farm in members else 1 for farm in farms}
        total, done = sum(sizes.values()), dict.fromkeys(farms, 0.0)

        def watch(farm: str, fraction: float) -> None:
            done[farm] = fraction * sizes[farm] / total
            report(sum(done.values()))

        def attempt(farm: str) -> FitRes | Exception:
            try:
                return self._ask(farm, asks[farm], instructions[id(asks[farm])], patience or self._state.plan.patience)
            except (FarmLostError, BadMessageError) as error:
                return error

        self._roster.watchers = {farm: partial(watch, farm) for farm in farms}
        for farm, reply in zip(farms, self._roster.each(attempt, farms), strict=True):
            try:
                if isinstance(reply, Exception):
                    raise reply
                value = read(farm, reply)
            except (FarmLostError, ValueError, EOFError, MemoryError) as error:
                say(f"Leaving out {farm}: {reason(error)}.")
                failed[farm] = error
                if farm in members:
                    members[farm].away = True
            else:
                yield farm, value
        if len(farms) - len(failed) < (len(farms) if need is None else need):
            raise TooFewFarmsError(failed)

    def _ask(self, farm: str, ask: Ask, instructions: FitIns, patience: float) -> FitRes:
        """Sends whatever patches of the model the farm lacks."""
        reply = self._call(farm, instructions, patience)
        if not isinstance(ask, AboutModel):
            return reply
        unsent = self._folder.lineage.ancestry(ask.model) if "missing" in reply.metrics else []
        while (missing := reply.metrics.get("missing")) is not None:
            if missing not in unsent:
                raise BadMessageError("it asks for a patch that it was sent, or that the model does not have")
            unsent.remove(str(missing))
            with self._patch_lock:
                patch = self._patch(missing)
            self._call(farm, patch, patience)
            reply = self._call(farm, instructions, patience)
        if ask.kind != "finish" and reply.metrics.get("examples") != self._state.members[farm].holdings.examples:
            raise ExamplesChangedError("its photos have changed, so it will be counted again")
        return reply

    def _call(self, farm: str, instructions: FitIns, patience: float) -> FitRes:
        reply = self._roster.proxy(farm).fit(instructions, patience, None)
        if member := self._state.members.get(farm):
            # Tensors are measured apart, since serialising them for each farm would copy the model for each.
            nothing = Parameters([], instructions.parameters.tensor_type)
            member.bytes_down += serde.fit_ins_to_proto(replace(instructions, parameters=nothing)).ByteSize()
            member.bytes_down += sum(map(len, instructions.parameters.tensors))
            member.bytes_up += serde.fit_res_to_proto(replace(reply, parameters=nothing)).ByteSize()
            member.bytes_up += sum(map(len, reply.parameters.tensors))
        return reply


def _instructions(ask: Ask, payload: bytes, shapes: Shapes) -> FitIns:
    config: dict[str, Scalar] = {"ask": ask.model_dump_json(), "reply_limit": size_limit(shapes) + METRICS_BYTES}
    return FitIns(ndarrays_to_parameters(enclosing(payload)), config)
