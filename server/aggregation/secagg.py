"""The server's half of a masked sum."""

import random
import secrets
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from flwr.common import FitRes

from ...common.errors import BadMessageError
from ...common.protocol.messages import Keys, Reveal, Share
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
from .dispatch import Attempt, Dispatcher, Request, payload_of


@dataclass
class _Session:
    neighbourhoods: dict[str, Neighbourhood]
    sums: int = 0

    def among(self, farms: Collection[str]) -> dict[str, tuple[int, ...]]:
        """For every farm, the places of those of `farms` that are in its circle."""
        places = {self.neighbourhoods[farm].me for farm in farms}
        return {
            farm: tuple(sorted(places.intersection(neighbourhood.keys)))
            for farm, neighbourhood in self.neighbourhoods.items()
        }

    def enough_for_each(self, farms: Collection[str]) -> bool:
        among = self.among(farms)
        return all(len(among[farm]) >= (self.neighbourhoods[farm].threshold or 0) for farm in farms)


class SecAggServer:
    """Sessions are never saved, so a server that resumes has every farm make new secrets."""

    def __init__(self, exchange: Dispatcher, crypto: Cryptography) -> None:
        self._exchange = exchange
        self._crypto = crypto
        self._solve: _Session | None = None

    def of_all(
        self,
        requests: Mapping[str, Request],
        quantizers: Quantizers,
        attempt: Attempt,
        may_open: Callable[[list[str]], bool],
    ) -> QuantizedMessage:
        """With no shares, so a sum that lacks a farm stays masked for good. Keys last while the farms stay the same."""
        session, self._solve = self._solve, None
        if session is None or session.neighbourhoods.keys() != requests.keys():
            session = self._start(requests, attempt, fewest=None)
        # A late reply would still open the sum, so it counts as open from the moment that it is asked for.
        attempt.require(may_open(list(requests)))
        total, farms = self._add_up(session, requests, list(requests), quantizers, attempt)
        attempt.require(len(farms) == len(requests))
        self._solve = session
        return total

    def of_survivors(
        self,
        requests: Mapping[str, Request],
        quantizers: Quantizers,
        attempt: Attempt,
        fewest: int,
        may_open: Callable[[list[str]], bool],
    ) -> tuple[QuantizedMessage, list[str]]:
        """`fewest` is the lowest threshold that the farms accept."""
        session = self._start(requests, attempt, fewest)
        shares = {
            farm: Request(Share(neighbourhood=neighbourhood)) for farm, neighbourhood in session.neighbourhoods.items()
        }
        sealed = self._gather(shares, lambda farm: BOX_BYTES * len(session.neighbourhoods[farm].keys), attempt)
        attempt.require(len(sealed) >= attempt.need and session.enough_for_each(sealed))
        total, farms = self._add_up(session, requests, list(sealed), quantizers, attempt)
        attempt.require(len(farms) >= attempt.need and session.enough_for_each(farms) and may_open(farms))

        in_sum = session.among(farms)
        for owner, seed in self._seeds(session, sealed, farms, attempt).items():
            neighbourhood = session.neighbourhoods[owner]
            if owner in farms:
                add_own_mask(self._crypto, total, seed, neighbourhood.session, undo=True)
            else:
                # The masks that the lost farm would have added cancel those that its neighbours did.
                for neighbour in in_sum[owner]:
                    add_pair_mask(self._crypto, total, seed, neighbourhood, neighbour, session.sums)
        return total, farms

    def _start(self, farms: Collection[str], attempt: Attempt, fewest: int | None) -> _Session:
        name = secrets.token_hex(16)
        ask = Request(Keys(session=name, recoverable=fewest is not None))
        keys = self._gather(dict.fromkeys(farms, ask), lambda _: 2 * KEY_BYTES, attempt)
        attempt.require(len(keys) >= attempt.need)
        seats = list(keys)
        if len(seats) > NEIGHBOURS + 1:
            random.SystemRandom().shuffle(seats)
        neighbourhoods = {}
        for place, farm in enumerate(seats):
            near = {other: keys[seats[other]].hex() for other in neighbours_of(place, len(seats))}
            threshold = fewest and max(len(near) // 2 + 1, fewest if len(near) <= NEIGHBOURS else 0)
            neighbourhoods[farm] = Neighbourhood(session=name, me=place, keys=near, threshold=threshold)
        return _Session(neighbourhoods)

    def _add_up(
        self,
        session: _Session,
        requests: Mapping[str, Request],
        farms: list[str],
        quantizers: Quantizers,
        attempt: Attempt,
    ) -> tuple[QuantizedMessage, list[str]]:
        session.sums += 1
        total, masked, arrived, among = QuantizedMessage(quantizers), {}, [], session.among(farms)
        for farm in farms:
            masking = Masking(
                neighbourhood=session.neighbourhoods[farm],
                among=among[farm],
                number=session.sums,
                quantizers=dict(quantizers),
            )
            masked[farm] = requests[farm]._replace(masking=masking)
        for farm, message in self._exchange.replies(masked, _sized(lambda _: total.size), attempt, total.size):
            total.add(message)
            arrived.append(farm)
        return total, arrived

    def _seeds(
        self, session: _Session, sealed: dict[str, bytes], farms: list[str], attempt: Attempt
    ) -> dict[str, bytes]:
        """Of the own mask for each farm in the sum, and of the key for each that shared and then was lost."""
        neighbourhoods, named = (
            session.neighbourhoods,
            {neighbourhood.me: farm for farm, neighbourhood in session.neighbourhoods.items()},
        )
        senders, in_sum = session.among(sealed), session.among(farms)

        def rank(holder: str, owner: int) -> int:
            return sorted(neighbourhoods[named[owner]].keys).index(neighbourhoods[holder].me)

        requests = {}
        for farm in farms:
            boxes = b"".join(_piece(sealed[named[owner]], rank(farm, owner), BOX_BYTES) for owner in senders[farm])
            ask = Reveal(
                neighbourhood=neighbourhoods[farm], senders=senders[farm], in_sum=in_sum[farm], farms_in_sum=len(farms)
            )
            requests[farm] = Request(ask, boxes)
        shares: dict[str, dict[int, bytes]] = {owner: {} for owner in sealed}
        for farm, revealed in self._gather(requests, lambda farm: SEED_BYTES * len(senders[farm]), attempt).items():
            for place, owner in enumerate(senders[farm]):
                if len(shares[named[owner]]) < (neighbourhoods[named[owner]].threshold or 0):
                    shares[named[owner]][rank(farm, owner)] = _piece(revealed, place, SEED_BYTES)
        attempt.require(all(len(found) == neighbourhoods[owner].threshold for owner, found in shares.items()))
        return {owner: self._crypto.combine(found) for owner, found in shares.items()}

    def _gather(
        self, requests: Mapping[str, Request], size: Callable[[str], int], attempt: Attempt
    ) -> dict[str, bytes]:
        return dict(self._exchange.replies(requests, _sized(size), attempt))


def _sized(size: Callable[[str], int]) -> Callable[[str, FitRes], bytes]:
    """Its size is all that can be checked of a masked reply."""

    def read(farm: str, reply: FitRes) -> bytes:
        if len(payload := payload_of(reply)) != size(farm):
            raise BadMessageError(f"its reply has {len(payload):,} bytes where {size(farm):,} are expected")
        return payload

    return read


def _piece(content: bytes, place: int, size: int) -> bytes:
    return content[place * size : (place + 1) * size]
