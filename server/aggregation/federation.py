"""The server's two ways to ask: `sum` gives the total over farms, and `collect` each farm's own reply."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic

import safetensors.numpy
from flwr.common import FitRes

from ...common.arrays import Arrays
from ...common.config.plan import ATTENDANCE_KEYS
from ...common.io.console import OnProgress, no_progress
from ...common.io.files import write_atomically
from ...common.io.hashing import short_hash
from ...common.protocol.compression import pack
from ...common.protocol.messages import Ask, Count, InSolve, Levels, OfTable, Powers, Release, Sizes, SumAsk, Weighed
from ...common.secagg.neighbourhood import MAX_WEIGHT, MIN_FARMS
from ...common.secagg.quantization import ArraySpecs, OutOfRangeError, quantizer_for
from ..checkpoint import RunFolder
from ..state import RunState
from ..transport.client_manager import ClientManager
from .cohorts import Cohorts
from .dispatch import Attempt, Dispatcher, Request, Value
from .plain import PlainAggregator
from .screening import require_sound
from .secagg import SecAggServer


class BadSumError(Exception):
    """Some farm sent nonsense, and the masks hide which."""


@dataclass(frozen=True)
class Answer(Generic[Value]):
    value: Value
    farms: list[str]
    """Those that the value comes from."""
    failed: dict[str, Exception]


class Federation:
    """Each way raises `TooFewFarmsError` unless `need` farms give a sound reply. By default that is all of them."""

    def __init__(self, clients: ClientManager, folder: RunFolder, state: RunState) -> None:
        self.exchange = Dispatcher(clients, folder.patches, state)
        self._folder = folder
        self._state = state
        self._masked = SecAggServer(self.exchange, clients.crypto)
        self._plain = PlainAggregator(self.exchange, state)
        self._cohorts = Cohorts(folder.cohorts, state)

    def fewest(self, farms: Collection[str]) -> int:
        """The smallest sum that these farms take part in."""
        trusting = all(self._state.members[farm].holdings.trusting for farm in farms)
        return 1 if trusting or not self._state.plan.is_masked else MIN_FARMS

    def collect(
        self,
        ask: Ask | Callable[[str], Ask],
        farms: Sequence[str],
        read: Callable[[str, FitRes], Value],
        *,
        need: int | None = None,
        patience: float | None = None,
        on_progress: OnProgress = no_progress,
    ) -> Answer[dict[str, Value]]:
        """`ask` may be made for each farm. `read` raises ValueError for a bad reply."""
        attempt = Attempt(len(farms) if need is None else need, patience or self._state.plan.patience, on_progress)
        requests = {farm: Request(ask(farm) if callable(ask) else ask) for farm in farms}
        values = dict(self.exchange.replies(requests, read, attempt))
        attempt.require(len(values) >= attempt.need)
        return Answer(values, list(values), attempt.failed)

    def collect_arrays(
        self, asks: Mapping[str, SumAsk], terms: ArraySpecs, *, need: int, patience: float
    ) -> Answer[dict[str, Arrays]]:
        """Each farm's own part of a sum, which it gives only to a trusted server."""
        attempt = Attempt(need, patience)
        parts = dict(self._plain.parts({farm: Request(ask) for farm, ask in asks.items()}, terms, attempt))
        attempt.require(len(parts) >= need)
        return Answer(parts, list(parts), attempt.failed)

    def sum(
        self,
        asks: Mapping[str, SumAsk],
        terms: ArraySpecs,
        attached: Arrays | None = None,
        *,
        need: int | None = None,
        patience: float | None = None,
        on_progress: OnProgress = no_progress,
    ) -> Answer[Arrays]:
        """Without `need` the farms are fixed, and the total is kept so that a restarted server can retrace a solve."""
        plan, payload = self._state.plan, pack(attached or {})
        attempt = Attempt(
            len(asks) if need is None else max(need, self.fewest(asks)), patience or plan.patience, on_progress
        )
        attempt.require(len(asks) >= max(attempt.need, self.fewest(asks)))
        topic = self._topic(asks)
        retake = self._cohorts.retake(topic, asks) if topic else ""
        requests = {farm: Request(ask.model_copy(update={"retake": retake}), payload) for farm, ask in asks.items()}
        kept = self._folder.sums / self._name(requests, payload) if need is None else None

        def may_open(farms: list[str]) -> bool:
            # Sizes take their update's retake, but must not tie it to their own farms.
            is_free = not topic or isinstance(asks[farms[0]], Sizes)
            return _is_balanced([asks[f] for f in farms]) and (is_free or self._cohorts.open(topic, farms, retake))

        if kept and kept.exists():
            total, farms = safetensors.numpy.load(kept.read_bytes()), sorted(asks)
        elif plan.is_masked:
            total, farms = self._masked_sum(requests, terms, attempt, may_open, fixed=need is None)
        else:
            total, farms = self._plain.total(requests, terms, attempt, attached or {})
        if kept and not kept.exists():
            write_atomically(kept, safetensors.numpy.save(total))
        for farm in farms:
            self._state.members[farm].contributed |= not isinstance(asks[farm], Count)
        return Answer(total, farms, attempt.failed)

    def _masked_sum(
        self,
        requests: Mapping[str, Request],
        terms: ArraySpecs,
        attempt: Attempt,
        may_open: Callable[[list[str]], bool],
        *,
        fixed: bool,
        widened: bool = False,
    ) -> tuple[Arrays, list[str]]:
        plan, farms = self._state.plan, sorted(requests)
        quantizers = {name: quantizer_for(term, len(farms)) for name, term in terms.items()}
        if fixed:
            words = self._masked.of_all(requests, quantizers, attempt, may_open)
        else:
            fewest = max(self.fewest(farms), plan.noise_quorum if plan.epsilon else 1)
            words, farms = self._masked.of_survivors(requests, quantizers, attempt, fewest, may_open)
        try:
            total = words.read(len(farms))
            require_sound(total, sum(self._state.members[farm].holdings.examples for farm in farms))
        except OutOfRangeError as error:
            # Noise drawn again would have to be paid for again.
            if widened or plan.epsilon:
                raise BadSumError(str(error)) from None
            again = {farm: requests[farm] for farm in farms}
            return self._masked_sum(again, error.widened(terms), attempt, may_open, fixed=fixed, widened=True)
        except ValueError as error:
            raise BadSumError(str(error)) from None
        return total, farms

    def _topic(self, asks: Mapping[str, SumAsk]) -> str:
        """The same for sums that could be subtracted from each other. Empty where that would show nothing new."""
        ask = next(iter(asks.values()))
        if not ask.plan.is_masked or isinstance(ask, Release):
            return ""
        if isinstance(ask, Count | InSolve | Powers | Levels | OfTable):
            has_features = self._state.model and not ask.plan.target
            return f"solve {self._folder.patches.model(self._state.model).features_key if has_features else ''}"
        return f"round {ask.round}" if isinstance(ask, Weighed) else f"score {ask.model}"

    def _name(self, requests: Mapping[str, Request], payload: bytes) -> str:
        members, unsaid = self._state.members, {"plan": ATTENDANCE_KEYS}
        terms = [
            (farm, members[farm].holdings, requests[farm].ask.model_dump(exclude=unsaid)) for farm in sorted(requests)
        ]
        return short_hash(ascii(terms).encode() + payload)


def _is_balanced(asks: Sequence[SumAsk]) -> bool:
    """When farms are lost after the weighing, another may come to be most of the sum."""
    weights = [ask.weight for ask in asks if isinstance(ask, Weighed)]
    return len(weights) < 2 or max(weights) <= MAX_WEIGHT * sum(weights) + 1e-9
