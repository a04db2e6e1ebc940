"""The server's half of secure aggregation."""

import random
import secrets
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from ...common.protocol.requests.secagg import KeysRequest, SharesRequest, UnmaskRequest
from ...common.secagg.crypto import BOX_BYTES, KEY_BYTES, SEED_BYTES, Cryptography
from ...common.secagg.neighbourhood import (
    NEIGHBOURS,
    Masking,
    Neighbourhood,
    add_own_mask,
    add_pair_mask,
    neighbours_of,
)
from ...common.secagg.quantization import QuantizedMessage, Quantizers
from .dispatch import Attempt, Dispatcher, Envelope, sized

MayOpen = Callable[[list[str]], bool]
"""Is asked, just before a sum over these farms can become readable, whether it may."""


@dataclass
class _Session:
    """One set of keys, and the number of sums taken under it."""

    neighbourhoods: dict[str, Neighbourhood]
    sums: int = 0

    def among(self, farms: Collection[str]) -> dict[str, tuple[int, ...]]:
        """Return, for every farm, the places of those of `farms` that are in its neighbourhood."""
        places = {self.neighbourhoods[farm].me for farm in farms}
        return {farm: tuple(sorted(places.intersection(near.keys))) for farm, near in self.neighbourhoods.items()}

    def enough_for_each(self, farms: Collection[str]) -> bool:
        """Tell whether each of these farms has its threshold of neighbours among them."""
        among = self.among(farms)
        return all(len(among[farm]) >= (self.neighbourhoods[farm].threshold or 0) for farm in farms)


class SecAggServer:
    """Adds up masked replies. Sessions are never saved, so a server that resumes has every farm make new secrets."""

    def __init__(self, dispatcher: Dispatcher, crypto: Cryptography) -> None:
        self._dispatcher = dispatcher
        self._crypto = crypto
        self._lasting: _Session | None = None

    def sum_of_all(
        self, envelopes: Mapping[str, Envelope], quantizers: Quantizers, attempt: Attempt, may_open: MayOpen
    ) -> QuantizedMessage:
        """Sum over exactly these farms, with pairwise masks alone. The keys last while the farms stay the same.

        No secret is shared, so a sum that lacks a farm stays masked for good.
        """
        session = self._lasting
        self._lasting = None  # A session in which a sum has failed is not used again.
        if session is None or session.neighbourhoods.keys() != envelopes.keys():
            session = self._start(envelopes, attempt, min_threshold=None)
        attempt.require(may_open(list(envelopes)))
        total, farms = self._add_up(session, envelopes, list(envelopes), quantizers, attempt)
        attempt.require(len(farms) == len(envelopes))
        self._lasting = session
        return total

    def sum_of_survivors(
        self,
        envelopes: Mapping[str, Envelope],
        quantizers: Quantizers,
        attempt: Attempt,
        min_threshold: int,
        may_open: MayOpen,
    ) -> tuple[QuantizedMessage, list[str]]:
        """Sum over those of these farms that reply, by the double masks of Bonawitz et al., and return those too.

        `min_threshold` is the fewest shares for recovering a seed that the farms accept.
        """
        session = self._start(envelopes, attempt, min_threshold)
        neighbourhoods = session.neighbourhoods
        sharing = {farm: Envelope(SharesRequest(neighbourhood=near)) for farm, near in neighbourhoods.items()}
        boxes = self._dispatcher.payloads(sharing, lambda farm: BOX_BYTES * len(neighbourhoods[farm].keys), attempt)
        attempt.require(len(boxes) >= attempt.need and session.enough_for_each(boxes))
        total, farms = self._add_up(session, envelopes, list(boxes), quantizers, attempt)
        attempt.require(len(farms) >= attempt.need and session.enough_for_each(farms) and may_open(farms))

        in_sum = session.among(farms)
        for owner, seed in self._recover_seeds(session, boxes, farms, attempt).items():
            if owner in farms:
                add_own_mask(self._crypto, total, seed, neighbourhoods[owner].session, undo=True)
            else:
                # The masks that the lost farm would have added cancel those that its neighbours did.
                for neighbour in in_sum[owner]:
                    add_pair_mask(self._crypto, total, seed, neighbourhoods[owner], neighbour, session.sums)
        return total, farms

    def _start(self, farms: Collection[str], attempt: Attempt, min_threshold: int | None) -> _Session:
        """Get fresh public keys, and seat the farms on a ring. With no `min_threshold`, no secret will be shared."""
        name = secrets.token_hex(16)
        envelope = Envelope(KeysRequest(session=name, recoverable=min_threshold is not None))
        keys = self._dispatcher.payloads(dict.fromkeys(farms, envelope), lambda _: 2 * KEY_BYTES, attempt)
        attempt.require(len(keys) >= (attempt.need if min_threshold else len(farms)))
        seats = list(keys)
        if len(seats) > NEIGHBOURS + 1:
            random.SystemRandom().shuffle(seats)
        neighbourhoods = {}
        for place, farm in enumerate(seats):
            near = {other: keys[seats[other]].hex() for other in neighbours_of(place, len(seats))}
            threshold = min_threshold and max(len(near) // 2 + 1, min_threshold if len(near) <= NEIGHBOURS else 0)
            neighbourhoods[farm] = Neighbourhood(session=name, me=place, keys=near, threshold=threshold)
        return _Session(neighbourhoods)

    def _add_up(
        self,
        session: _Session,
        envelopes: Mapping[str, Envelope],
        farms: list[str],
        quantizers: Quantizers,
        attempt: Attempt,
    ) -> tuple[QuantizedMessage, list[str]]:
        """Ask for the masked replies, and return their total and the farms that gave one."""
        session.sums += 1
        among = session.among(farms)
        masked = {}
        for farm in farms:
            near = session.neighbourhoods[farm]
            masking = Masking(neighbourhood=near, among=among[farm], number=session.sums, quantizers=dict(quantizers))
            masked[farm] = envelopes[farm]._replace(masking=masking)
        total = QuantizedMessage(quantizers)
        arrived = []
        for farm, message in self._dispatcher.replies(masked, sized(lambda _: total.size), attempt, total.size):
            total.add(message)
            arrived.append(farm)
        return total, arrived

    def _recover_seeds(
        self, session: _Session, boxes: dict[str, bytes], farms: list[str], attempt: Attempt
    ) -> dict[str, bytes]:
        """Recover the own mask's seed for each farm in the sum, and the key's for each that shared and dropped out."""
        neighbourhoods = session.neighbourhoods
        farm_at = {near.me: farm for farm, near in neighbourhoods.items()}
        senders = session.among(boxes)
        in_sum = session.among(farms)

        def rank(holder: str, owner: int) -> int:
            """Return the place of a holder's share among those that the owner made."""
            return sorted(neighbourhoods[farm_at[owner]].keys).index(neighbourhoods[holder].me)

        envelopes = {}
        for farm in farms:
            held = b"".join(_piece(boxes[farm_at[owner]], rank(farm, owner), BOX_BYTES) for owner in senders[farm])
            request = UnmaskRequest(
                neighbourhood=neighbourhoods[farm], senders=senders[farm], in_sum=in_sum[farm], farms_in_sum=len(farms)
            )
            envelopes[farm] = Envelope(request, held)
        shares: dict[str, dict[int, bytes]] = {owner: {} for owner in boxes}
        for farm, revealed in self._dispatcher.payloads(
            envelopes, lambda farm: SEED_BYTES * len(senders[farm]), attempt
        ).items():
            for place, owner in enumerate(senders[farm]):
                if len(shares[farm_at[owner]]) < (neighbourhoods[farm_at[owner]].threshold or 0):
                    shares[farm_at[owner]][rank(farm, owner)] = _piece(revealed, place, SEED_BYTES)
        attempt.require(all(len(held) == neighbourhoods[owner].threshold for owner, held in shares.items()))
        return {owner: self._crypto.combine(held) for owner, held in shares.items()}


def _piece(content: bytes, place: int, size: int) -> bytes:
    return content[place * size : (place + 1) * size]
