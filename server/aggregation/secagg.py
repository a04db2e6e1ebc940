"""The server's half of secure aggregation."""

import secrets
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from ...common.errors import BadMessageError
from ...common.protocol.request import SumRequest
from ...common.protocol.requests.secagg import ConfirmRequest, KeysRequest, SharesRequest, UnmaskRequest
from ...common.secagg.crypto import BOX_BYTES, SEED_BYTES, TAG_BYTES, Cryptography
from ...common.secagg.masking import PLACE_BYTES, PUBLIC_BYTES, Masking, add_own_mask, add_pair_masks, binding_of
from ...common.secagg.neighbourhood import Ring, neighbours_and_threshold
from ...common.secagg.opening import OpeningRule
from ...common.secagg.quantization import QuantizedMessage
from ...common.secagg.roster import Roster
from .dispatch import Attempt, Dispatcher, Envelope, sized


@dataclass(frozen=True)
class MaskedSum:
    """A sum that is to be taken."""

    roster: Roster
    request: SumRequest
    """Any one farm's."""
    envelopes: Mapping[str, Envelope]
    """For those of the roster's farms that are to be asked."""
    masking: Masking
    rule: OpeningRule


@dataclass
class _Session:
    """One set of keys, and the number of sums taken under it."""

    name: str
    cohort: str
    seats: dict[str, int]
    ring: Ring
    keys: bytes
    sums: int = 0

    def among(self, farms: Collection[str]) -> np.ndarray:
        """Return for each seat whether its farm is one of these."""
        return np.isin(range(len(self.seats)), [self.seats[farm] for farm in farms])

    def others(self, farms: Collection[str]) -> tuple[int, ...]:
        """Return the seats of all farms but these."""
        return tuple(np.flatnonzero(~self.among(farms)).tolist())


class SecAggServer:
    """Adds up masked replies. Sessions are never saved, so a server that resumes has every farm make new secrets."""

    def __init__(self, dispatcher: Dispatcher, crypto: Cryptography) -> None:
        self._dispatcher = dispatcher
        self._crypto = crypto
        self._lasting: _Session | None = None

    def sum_of_all(self, wanted: MaskedSum, attempt: Attempt) -> QuantizedMessage:
        """Sum over the whole roster, with pairwise masks alone. The keys last while the roster stays the same.

        No secret is shared, so a sum that lacks a farm stays masked for good.
        """
        session = self._lasting
        self._lasting = None  # A session in which a sum has failed is not used again.
        farms = list(wanted.envelopes)
        if session is None or session.cohort != wanted.roster.digest:
            session, ready = self._start(wanted, attempt, recoverable=False)
            farms = list(ready)
        total, farms, _ = self._add_up(session, wanted, farms, attempt)
        _require_enough(session, wanted, attempt, farms)
        self._lasting = session
        return total

    def sum_of_survivors(self, wanted: MaskedSum, attempt: Attempt) -> tuple[QuantizedMessage, list[str]]:
        """Sum over those of the farms that reply, by the double masks of Bonawitz et al., and return those too."""
        session, boxes = self._start(wanted, attempt, recoverable=True)
        total, farms, masking = self._add_up(session, wanted, list(boxes), attempt)
        _require_enough(session, wanted, attempt, farms)
        confirming = dict.fromkeys(farms, Envelope(ConfirmRequest(session=session.name, lost=session.others(farms))))
        tags = self._dispatcher.payloads(confirming, lambda _: TAG_BYTES * session.ring.farms, attempt)
        _require_enough(session, wanted, attempt, farms, confirmed=tags)

        in_sum = session.among(farms)
        binding = binding_of(self._crypto, wanted.request, wanted.envelopes[farms[0]].payload, masking, session.keys)
        for seat, seed in self._recover_seeds(session, boxes, tags, attempt).items():
            if in_sum[seat]:
                add_own_mask(self._crypto, total, seed, undo=True)
            else:
                # The masks that the lost farm would have added cancel those that its neighbours did.
                near = session.ring.neighbourhood(seat)
                add_pair_masks(self._crypto, total, seed, seat, near[in_sum[near]], session.keys, binding)
        return total, farms

    def _start(self, wanted: MaskedSum, attempt: Attempt, *, recoverable: bool) -> tuple[_Session, dict[str, bytes]]:
        """Have the farms exchange fresh keys. Return the session, and the boxes of each farm that is ready for it."""
        seats = {peer.name: seat for seat, peer in enumerate(wanted.roster.peers)}
        size = neighbours_and_threshold(len(seats), recoverable=recoverable)[0] + 1
        request = KeysRequest(session=secrets.token_hex(16), cohort=wanted.roster.digest, recoverable=recoverable)
        asking = dict.fromkeys(wanted.envelopes, Envelope(request))
        replies = self._dispatcher.payloads(asking, lambda _: PLACE_BYTES + PUBLIC_BYTES + TAG_BYTES * size, attempt)
        places = self._places({farm: int.from_bytes(r[:PLACE_BYTES]) for farm, r in replies.items()}, seats, attempt)
        replies = {farm: reply[PLACE_BYTES:] for farm, reply in replies.items() if farm not in attempt.failed}
        keys, tags = np.hsplit(_by_seat(seats, replies, PUBLIC_BYTES + TAG_BYTES * size), [PUBLIC_BYTES])
        ring = Ring(places, recoverable=recoverable)
        session = _Session(request.session, request.cohort, seats, ring, keys.tobytes())
        _require_enough(session, wanted, attempt, replies)

        tags = tags.reshape(len(seats), size, TAG_BYTES)
        sharing = SharesRequest(session=session.name, absent=session.others(replies))
        asking = {
            farm: Envelope(sharing, session.keys + ring.addressed_to(seats[farm], tags).tobytes()) for farm in replies
        }
        return session, self._dispatcher.payloads(asking, lambda _: BOX_BYTES * size * recoverable, attempt)

    def _places(self, told: dict[str, int], seats: dict[str, int], attempt: Attempt) -> np.ndarray:
        """Return each seat's place on the ring, from what the farms have `told`. The absent get those that are left."""
        claims = Counter(told.values())
        for farm, place in told.items():
            if claims[place] > 1 or place >= len(seats):
                self._dispatcher.leave_out(farm, BadMessageError("its place among the farms is in doubt"), attempt)
        told = {farm: place for farm, place in told.items() if farm not in attempt.failed}
        free = set(range(len(seats))) - set(told.values())
        return np.array([told[farm] if farm in told else free.pop() for farm in seats])

    def _add_up(
        self, session: _Session, wanted: MaskedSum, farms: list[str], attempt: Attempt
    ) -> tuple[QuantizedMessage, list[str], Masking]:
        """Ask for the masked replies. Return their total, the farms that gave one, and how they masked it."""
        _require_enough(session, wanted, attempt, farms)
        session.sums += 1
        masking = wanted.masking.model_copy(
            update={"session": session.name, "number": session.sums, "absent": session.others(farms)}
        )
        masked = {farm: wanted.envelopes[farm]._replace(masking=masking) for farm in farms}
        total = QuantizedMessage(masking.quantizers)
        arrived = []
        for farm, message in self._dispatcher.replies(masked, sized(lambda _: total.size), attempt, total.size):
            total.add(message)
            arrived.append(farm)
        return total, arrived, masking

    def _recover_seeds(
        self, session: _Session, boxes: dict[str, bytes], tags: dict[str, bytes], attempt: Attempt
    ) -> dict[int, bytes]:
        """Recover by seat the own mask's seed of each farm in the sum, and the key's of each that shared and left."""
        ring, seats = session.ring, session.seats
        dealt = _by_seat(seats, boxes, ring.size, BOX_BYTES)
        confirmed = _by_seat(seats, tags, ring.farms, TAG_BYTES)
        request = UnmaskRequest(session=session.name)
        asking = {
            farm: Envelope(
                request, confirmed[:, seats[farm]].tobytes() + ring.addressed_to(seats[farm], dealt).tobytes()
            )
            for farm in tags
        }
        replies = self._dispatcher.payloads(asking, lambda _: SEED_BYTES * ring.size, attempt)
        revealed = _by_seat(seats, replies, ring.size, SEED_BYTES)
        has_replied = session.among(replies)
        seeds = {}
        for seat in (seats[farm] for farm in boxes):
            holders = ring.neighbourhood(seat)
            shares = ring.addressed_to(seat, revealed)
            if has_replied[seat]:
                seeds[seat] = shares[holders == seat].tobytes()
            else:
                slots = np.flatnonzero(has_replied[holders])[: ring.threshold].tolist()
                attempt.require(len(slots) == ring.threshold)
                seeds[seat] = self._crypto.combine({slot: shares[slot].tobytes() for slot in slots})
        return seeds


def _require_enough(
    session: _Session,
    wanted: MaskedSum,
    attempt: Attempt,
    farms: Collection[str],
    confirmed: Collection[str] | None = None,
) -> None:
    """Give a sum up if it has too few farms left, before any farm would have to decline it."""
    vouching = session.among(farms if confirmed is None else confirmed)
    attempt.require(
        len(farms) >= attempt.need and not wanted.rule.objection(session.ring, session.among(farms), vouching)
    )


def _by_seat(seats: Mapping[str, int], replies: Mapping[str, bytes], *shape: int) -> np.ndarray:
    """Stack the farms' replies as bytes of one shape, with zeros for each seat that gave none."""
    stacked = np.zeros((len(seats), *shape), np.uint8)
    for farm, reply in replies.items():
        stacked[seats[farm]] = np.frombuffer(reply, np.uint8).reshape(shape)
    return stacked
