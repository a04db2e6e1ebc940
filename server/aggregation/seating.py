"""Announcing a cohort to its farms, and passing round the group secret that the server cannot read."""

from collections.abc import Collection, Mapping

from ...common.protocol.requests.secagg import GroupSecretRequest, RosterRequest
from ...common.secagg.crypto import BOX_BYTES
from ...common.secagg.roster import Peer, Roster
from ..state import Member
from .dispatch import Attempt, Dispatcher, Envelope


class Seating:
    """Makes sure that the farms of a sum have its roster."""

    def __init__(self, dispatcher: Dispatcher, members: Mapping[str, Member]) -> None:
        self._dispatcher = dispatcher
        self._members = members
        self._announced = ""

    def roster_of(self, farms: Collection[str]) -> Roster:
        """Return the roster of these farms, as they were at their last handshakes."""
        datasets = {farm: self._members[farm].dataset for farm in sorted(farms)}
        return Roster(
            peers=tuple(
                Peer(name=farm, key=dataset.key, revision=dataset.revision, examples=dataset.examples)
                for farm, dataset in datasets.items()
            )
        )

    def announce(self, roster: Roster, attempt: Attempt) -> bool:
        """Seat a roster's farms, unless they are seated already, and tell whether all of them are."""
        if roster.digest == self._announced:
            return True
        self.forget()
        farms = [peer.name for peer in roster.peers]
        dealing = {farms[0]: Envelope(GroupSecretRequest(roster=roster))}
        if not (dealt := self._dispatcher.payloads(dealing, lambda _: BOX_BYTES * len(farms), attempt)):
            return False
        request = RosterRequest(roster=roster)
        envelopes = {
            farm: Envelope(request, dealt[farms[0]][seat * BOX_BYTES : (seat + 1) * BOX_BYTES])
            for seat, farm in enumerate(farms)
        }
        if len(self._dispatcher.payloads(envelopes, lambda _: 0, attempt)) == len(farms):
            self._announced = roster.digest
        return bool(self._announced)

    def forget(self) -> None:
        """Have the next roster announced, since some farm may have lost the last."""
        self._announced = ""
