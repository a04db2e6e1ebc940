"""The server's two ways to ask: `sum` gives the total over farms, and `collect` each farm's own reply."""

import logging
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flwr.common import FitRes

from ...common.arrays import Arrays
from ...common.config.plan import ATTENDANCE_KEYS
from ...common.errors import DamagedError
from ...common.io.console import OnProgress, no_progress, say
from ...common.io.files import write_atomically
from ...common.io.hashing import short_hash
from ...common.io.tensor_file import decode_tensors, encode_tensors
from ...common.privacy import policy_of
from ...common.protocol.compression import pack
from ...common.protocol.request import OpenReply, Request, Scope, SumRequest
from ...common.protocol.specs import ArraySpecs
from ...common.secagg.masking import Masking
from ...common.secagg.quantization import OutOfRangeError, quantizer_for
from ..checkpoint import RunFolder
from ..state import RunState
from ..transport.client_manager import ClientManager
from .dispatch import Attempt, Dispatcher, Envelope, TooFewFarmsError
from .plain import OnPart, PlainAggregator
from .screening import require_sound
from .seating import Seating
from .secagg import MaskedSum, SecAggServer

log = logging.getLogger(__name__)


class BadSumError(Exception):
    """Some farm sent nonsense, and the masks hide which."""


@dataclass(frozen=True)
class Gathered[T]:
    """What came of asking some farms."""

    value: T
    farms: list[str]
    """Those that the value comes from."""
    failed: dict[str, Exception]
    """The others, each with the cause."""


class Federation:
    """Asks farms, under the plan's privacy policy. It knows a request only by what that says about itself.

    Each method takes a request for each farm, and these arguments:

    Args:
        need: Raise `TooFewFarmsError` unless this many farms give a sound reply. By default all must.
        patience: The seconds to wait for a silent farm, in place of the plan's.
        on_progress: Is told how far the farms are.
    """

    def __init__(self, clients: ClientManager, folder: RunFolder, state: RunState) -> None:
        self.dispatcher = Dispatcher(clients, folder.patches, state)
        self.seating = Seating(self.dispatcher, state.members)
        self._folder = folder
        self._state = state
        self._privacy = policy_of(state.plan)
        self._secagg = SecAggServer(self.dispatcher, clients.crypto)
        self._plain = PlainAggregator(self.dispatcher, state)

    def min_farms(self, farms: Collection[str]) -> int:
        """Return the fewest farms of a sum that all of these take part in."""
        return self._privacy.min_farms(all_trusting=all(self._state.members[farm].dataset.trusting for farm in farms))

    def collect(
        self,
        requests: Mapping[str, Request],
        check: Callable[[str, Any], None] | None = None,
        *,
        need: int | None = None,
        patience: float | None = None,
        on_progress: OnProgress = no_progress,
    ) -> Gathered[dict[str, Any]]:
        """Get each farm's open reply, as its request's `reply_type`. `check` raises ValueError to leave one out."""

        def read(farm: str, result: FitRes) -> OpenReply:
            reply = requests[farm].reply_type.from_metrics(result.metrics)
            if check:
                check(farm, reply)
            return reply

        attempt = Attempt(len(requests) if need is None else need, patience or self._state.plan.patience, on_progress)
        replies = dict(self.dispatcher.replies(_envelopes(requests), read, attempt))
        attempt.require(len(replies) >= attempt.need)
        return Gathered(replies, list(replies), attempt.failed)

    def collect_parts(
        self,
        requests: Mapping[str, SumRequest],
        *,
        need: int | None = None,
        patience: float | None = None,
        on_part: OnPart | None = None,
    ) -> Gathered[dict[str, Arrays]]:
        """Get each farm's own part of a sum, which it gives only to a trusted server. `on_part` is as in `sum`."""
        attempt = Attempt(len(requests) if need is None else need, patience or self._state.plan.patience)
        requests = self._seated(requests, attempt)
        specs = next(iter(requests.values())).reply_specs(self._scope(requests, {}))
        parts = dict(self._plain.parts(_envelopes(requests), specs, attempt, on_part))
        attempt.require(len(parts) >= attempt.need)
        self._credit(requests, parts)
        return Gathered(parts, list(parts), attempt.failed)

    def sum(
        self,
        requests: Mapping[str, SumRequest],
        attached: Arrays | None = None,
        *,
        need: int | None = None,
        patience: float | None = None,
        on_progress: OnProgress = no_progress,
        on_part: OnPart | None = None,
    ) -> Gathered[Arrays]:
        """Get the total of the farms' replies. Their requests must all describe the same reply.

        Without `need` the farms are fixed, and the total is saved, so that a restarted server can retrace a solve.

        Args:
            requests: By farm.
            attached: Arrays that go to every farm.
            on_part: Is shown each farm's own part, if the privacy policy lets the server see it.

        Raises:
            BadSumError: The masked total is not one of honest replies.
        """
        is_saved = need is None
        need = max(len(requests) if need is None else need, self.min_farms(requests))
        attempt = Attempt(need, patience or self._state.plan.patience, on_progress)
        attempt.require(bool(requests))
        request = next(iter(requests.values()))
        is_fixed = is_saved or (self._privacy.is_masked and not request.tolerates_dropouts)
        while True:
            requests = self._seated(requests, attempt)
            scope = self._scope(requests, attached or {})
            envelopes = _envelopes(requests, pack(scope.attached))
            saved = self._folder.sums / self._name_of(envelopes) if is_saved else None
            if saved and (known := _saved_total(saved)):
                log.debug("Reusing the saved sum of %s.", request.kind)
                total, farms = known, sorted(requests)
                break
            try:
                specs = request.reply_specs(scope)
                if self._privacy.is_masked:
                    total, farms = self._masked_sum(requests, envelopes, specs, attempt, is_fixed=is_fixed)
                else:
                    total, farms = self._plain.total(envelopes, specs, attempt, on_part)
            except TooFewFarmsError:
                # A fixed sum that has lost a farm is taken again, with the others as a new cohort.
                attempt.require(is_fixed and attempt.has_only_lost(requests))
            else:
                if saved:
                    write_atomically(saved, encode_tensors(total), secret=True)
                break
            finally:
                if attempt.failed:
                    self.seating.forget()
        self._credit(requests, farms)
        return Gathered(total, farms, attempt.failed)

    def _seated(self, requests: Mapping[str, SumRequest], attempt: Attempt) -> dict[str, SumRequest]:
        """Announce the cohort of those of these farms that have not dropped out, and return their requests."""
        while True:
            farms = [farm for farm in requests if farm not in attempt.failed]
            attempt.require(len(farms) >= max(attempt.need, 1))
            roster = self.seating.roster_of(farms)
            if self.seating.announce(roster, attempt):
                return {farm: requests[farm].model_copy(update={"cohort": roster.digest}) for farm in farms}
            attempt.require(attempt.has_only_lost(farms))

    def _masked_sum(
        self,
        requests: Mapping[str, SumRequest],
        envelopes: Mapping[str, Envelope],
        specs: ArraySpecs,
        attempt: Attempt,
        *,
        is_fixed: bool,
        is_widened: bool = False,
    ) -> tuple[Arrays, list[str]]:
        """Sum by secure aggregation. If a bound proves too low, widen it and sum once more."""
        seated = [requests[farm] for farm in sorted(requests)]
        farms = sorted(envelopes)
        masking = Masking(
            quantizers={name: quantizer_for(spec, len(farms)) for name, spec in specs.items()},
            is_widened=is_widened,
            weights=tuple(request.farm_weight for request in seated if request.farm_weight is not None),
            marks=tuple(request.farm_mark for request in seated if request.farm_mark),
        )
        rule = self._privacy.opening_rule(masking.weights, self.min_farms(farms))
        wanted = MaskedSum(self.seating.roster_of(requests), seated[0], envelopes, masking, rule)
        if is_fixed:
            message = self._secagg.sum_of_all(wanted, attempt)
        else:
            message, farms = self._secagg.sum_of_survivors(wanted, attempt)
        try:
            total = message.read(len(farms))
            require_sound(total, specs, self._examples(farms))
        except OutOfRangeError as error:
            # Noise that is drawn again would have to be paid for again.
            if is_widened or self._privacy.adds_noise:
                raise BadSumError(str(error)) from None
            log.debug("Summing again with wider bounds, since %s.", error)
            again = {farm: envelopes[farm] for farm in farms if farm not in attempt.failed}
            return self._masked_sum(requests, again, error.widened(specs), attempt, is_fixed=is_fixed, is_widened=True)
        except ValueError as error:
            raise BadSumError(str(error)) from None
        return total, farms

    def _scope(self, farms: Collection[str], attached: Arrays) -> Scope:
        return Scope(len(farms), self._examples(farms), attached, self._folder.patches.model)

    def _examples(self, farms: Collection[str]) -> int:
        return sum(self._state.members[farm].dataset.examples for farm in farms)

    def _credit(self, requests: Mapping[str, SumRequest], farms: Collection[str]) -> None:
        for farm in farms:
            self._state.members[farm].contributed |= requests[farm].contributes

    def _name_of(self, envelopes: Mapping[str, Envelope]) -> str:
        """Hash all that a total depends on. As JSON, a request is the same before and after a restart."""
        details = [
            (
                farm,
                self._state.members[farm].dataset.model_dump_json(),
                request.kind,
                request.model_dump_json(exclude={"plan": ATTENDANCE_KEYS}),
            )
            for farm, (request, *_) in sorted(envelopes.items())
        ]
        return short_hash(ascii(details).encode() + next(iter(envelopes.values())).payload)


def _saved_total(file: Path) -> Arrays | None:
    """Read a saved total, unless there is none or it is damaged."""
    try:
        return decode_tensors(file.read_bytes())[0]
    except FileNotFoundError:
        return None
    except DamagedError as error:
        say(f"{file} is damaged ({error}), so that sum is taken again.")
        return None


def _envelopes(requests: Mapping[str, Request], payload: bytes = b"") -> dict[str, Envelope]:
    return {farm: Envelope(request, payload) for farm, request in requests.items()}
