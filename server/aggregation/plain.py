"""Sums under a trusted server, which sees each farm's part."""

from collections.abc import Iterator, Mapping

import numpy as np
from flwr.common import FitRes

from ...common.arrays import Arrays, require_shapes
from ...common.errors import BadMessageError
from ...common.protocol.compression import size_limit, unpack
from ...common.protocol.messages import Update
from ...common.secagg.quantization import ArraySpecs
from ..state import RunState
from .dispatch import Attempt, Dispatcher, Request, payload_of
from .screening import require_sound, suspects


class PlainAggregator:
    def __init__(self, exchange: Dispatcher, state: RunState) -> None:
        self._exchange = exchange
        self._state = state

    def parts(
        self, requests: Mapping[str, Request], terms: ArraySpecs, attempt: Attempt
    ) -> Iterator[tuple[str, Arrays]]:
        shapes = {name: term.shape for name, term in terms.items()}

        def read(farm: str, reply: FitRes) -> Arrays:
            arrays = unpack(payload_of(reply), size_limit(shapes))
            require_shapes(arrays, shapes)
            require_sound(arrays, self._state.members[farm].holdings.examples)
            if isinstance(requests[farm].ask, Update) and not any(one.any() for one in arrays.values() if one.size > 1):
                self._state.members[farm].idle_rounds += 1
            return arrays

        return self._exchange.replies(requests, read, attempt, size_limit(shapes))

    def total(
        self, requests: Mapping[str, Request], terms: ArraySpecs, attempt: Attempt, attached: Arrays
    ) -> tuple[Arrays, list[str]]:
        parts = self.parts(requests, terms, attempt)
        if self._state.plan.combine != "mean":
            held, members = dict(parts), self._state.members
            examples = {farm: members[farm].holdings.examples for farm in held}
            for farm, why in suspects(next(iter(requests.values())).ask, attached, held, examples).items():
                self._exchange.leave_out(farm, BadMessageError(why), attempt)
                members[farm].distrusted = why
            parts = ((farm, arrays) for farm, arrays in held.items() if farm not in attempt.failed)
        total, farms = {name: np.zeros(term.shape) for name, term in terms.items()}, []
        for farm, arrays in parts:
            farms.append(farm)
            for name, values in arrays.items():
                total[name] += values
        attempt.require(len(farms) >= attempt.need)
        return total, farms
