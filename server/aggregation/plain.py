"""Sums under a trusted server, which sees each farm's part."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
from flwr.common import FitRes

from ...common.arrays import Arrays, require_shapes
from ...common.errors import BadMessageError
from ...common.protocol.compression import size_limit, unpack
from ...common.protocol.specs import ArraySpecs, shapes_of
from ..state import RunState
from .dispatch import Attempt, Dispatcher, Envelope, payload_of
from .screening import require_sound, suspects

OnPart = Callable[[str, Arrays], None]
"""Takes a farm and its own, sound part of a sum."""


class PlainAggregator:
    """Checks each farm's part against the request's description, and adds the parts up."""

    def __init__(self, dispatcher: Dispatcher, state: RunState) -> None:
        self._dispatcher = dispatcher
        self._state = state

    def parts(
        self, envelopes: Mapping[str, Envelope], specs: ArraySpecs, attempt: Attempt, on_part: OnPart | None
    ) -> Iterator[tuple[str, Arrays]]:
        """Yield each farm whose part fits `specs`, with that part. The others are left out."""
        shapes = shapes_of(specs)

        def read(farm: str, reply: FitRes) -> Arrays:
            arrays = unpack(payload_of(reply), size_limit(shapes))
            require_shapes(arrays, shapes)
            require_sound(arrays, specs, self._state.members[farm].dataset.examples)
            if on_part:
                on_part(farm, arrays)
            return arrays

        return self._dispatcher.replies(envelopes, read, attempt, size_limit(shapes))

    def total(
        self, envelopes: Mapping[str, Envelope], specs: ArraySpecs, attempt: Attempt, on_part: OnPart | None
    ) -> tuple[Arrays, list[str]]:
        """Return the total of the `parts`, and the farms that are in it."""
        parts = self.parts(envelopes, specs, attempt, on_part)
        if self._state.plan.combine != "mean":
            parts = self._screened(dict(parts), specs, attempt)
        total = {name: np.zeros(spec.shape) for name, spec in specs.items()}
        farms = []
        for farm, arrays in parts:
            farms.append(farm)
            for name, values in arrays.items():
                total[name] += values
        attempt.require(len(farms) >= attempt.need)
        return total, farms

    def _screened(self, parts: dict[str, Arrays], specs: ArraySpecs, attempt: Attempt) -> Iterator[tuple[str, Arrays]]:
        """Shut the suspects out of the run, and return the other farms' parts."""
        members = self._state.members
        for farm, why in suspects(parts, specs, {farm: members[farm].dataset.examples for farm in parts}).items():
            self._dispatcher.leave_out(farm, BadMessageError(why), attempt)
            members[farm].distrusted = why
        return ((farm, arrays) for farm, arrays in parts.items() if farm not in attempt.failed)
