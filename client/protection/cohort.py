"""A farm's seat in a cohort, and the group secret that the cohort's farms share and the server lacks."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from ...common.errors import UserError
from ...common.io.hashing import short_hash
from ...common.io.private_file import PrivateFile, load_private_file
from ...common.secagg.blinding import Blinder
from ...common.secagg.crypto import TAG_BYTES, Cryptography, derive_key, keystream
from ...common.secagg.neighbourhood import Ring
from ...common.secagg.roster import Peer, Roster
from .ledger import Ledger


class StaleSessionError(Exception):
    """The farm cannot go on with this step as it was begun, so the server must begin it again."""


@dataclass(frozen=True)
class Cohort:
    """The farms of a sum, as one of them sees them."""

    roster: Roster
    seat: int
    secret: bytes

    @property
    def me(self) -> Peer:
        """This farm's entry in the roster."""
        return self.roster.peers[self.seat]

    def shared_bytes(self, purpose: str, size: int) -> bytes:
        """Draw bytes that every farm of the cohort draws alike, and that the server cannot know."""
        return keystream(derive_key(self.secret, f"{self.roster.digest} {purpose}"), size)

    def blinder(self, about: str) -> Blinder:
        """Return what makes the farm's parts of a blinded sum. Sums of different things need different `about`."""
        name = short_hash(about.encode())
        return Blinder(
            lambda purpose, size: self.shared_bytes(f"{name} {purpose}", size), self.seat, len(self.roster.peers)
        )

    def shared_uniforms(self, purpose: str, count: int) -> np.ndarray:
        """Do as `shared_bytes`, for numbers in [0, 1). A longer draw begins with the shorter one."""
        return np.frombuffer(self.shared_bytes(purpose, 4 * count), "<u4") / 2**32

    @cached_property
    def places(self) -> np.ndarray:
        """Each seat's place on the ring. They come from the group secret, so the server cannot choose neighbours."""
        return np.argsort(self.shared_uniforms("ring", len(self.roster.peers)), kind="stable")

    @cached_property
    def name(self) -> str:
        """What two farms have alike only if they have the same roster and the same group secret."""
        return self.shared_bytes("name", 16).hex()

    def ring(self, *, recoverable: bool) -> Ring:
        """Return the farms' ring, for sums that can be opened after dropouts or for those that cannot."""
        return Ring(self.places, recoverable=recoverable)


class _Seat(PrivateFile):
    roster: Roster
    secret: str


class CohortClient:
    """Seats a farm in the cohort that the server announces.

    Args:
        crypto: The cryptography to use.
        ledger: Has the farm's lasting secret.
        folder: Where the cohort is kept, so that it survives a restart, or None to keep it in memory.
    """

    def __init__(self, crypto: Cryptography, ledger: Ledger, folder: Path | None) -> None:
        self.ledger = ledger
        self._crypto = crypto
        self._path = folder and folder / "cohort.note"
        self._current: Cohort | None = None

    @property
    def key(self) -> str:
        """The farm's lasting public key."""
        return self._crypto.public_key(self.ledger.seed).hex()

    def group_secrets(self, roster: Roster) -> bytes:
        """Return a box for each seat, with the group secret that this farm deals to the cohort."""
        secret = derive_key(self.ledger.seed, f"group {roster.digest}")
        return b"".join(self._crypto.encrypt(self._shared_with(peer), roster.digest, secret) for peer in roster.peers)

    def join(self, roster: Roster, box: bytes) -> Cohort:
        """Take this farm's seat, with the group secret from the box that the first seat's farm has dealt."""
        if self.key not in roster.seats:
            raise StaleSessionError
        secret = self._crypto.decrypt(self._shared_with(roster.peers[0]), roster.digest, box)
        if self._path:
            _Seat(roster=roster, secret=secret.hex()).save(self._path)
        self._current = Cohort(roster, roster.seats[self.key], secret)
        return self._current

    def current(self) -> Cohort:
        """Return the cohort that the farm last joined. Raises `StaleSessionError` if it must be announced again."""
        if not self._current and self._path and self._path.exists():
            with suppress(UserError, KeyError):
                stored = load_private_file(_Seat, self._path)
                self._current = Cohort(stored.roster, stored.roster.seats[self.key], bytes.fromhex(stored.secret))
        if not self._current:
            raise StaleSessionError
        return self._current

    def tags_for(self, seats: np.ndarray, claim: str) -> bytes:
        """Return for each of these seats a tag, by which its farm knows that this one makes the claim."""
        me = self.current().seat
        return self._tags(seats, lambda _: f"{me} {claim}")

    def are_tagged(self, seats: np.ndarray, claim_of: Callable[[int], str], tags: bytes) -> np.ndarray:
        """Tell for each of these seats whether its tag shows that its farm makes the claim expected of it."""
        expected = self._tags(seats, lambda seat: f"{seat} {claim_of(seat)}")
        return (np.frombuffer(expected, np.uint8) == np.frombuffer(tags, np.uint8)).reshape(-1, TAG_BYTES).all(axis=1)

    def _tags(self, seats: np.ndarray, text_for: Callable[[int], str]) -> bytes:
        cohort = self.current()
        claims = ((cohort.roster.peers[seat].key, f"{cohort.name} {text_for(seat)}") for seat in map(int, seats))
        return self._crypto.tags(self.ledger.seed, len(seats), claims)

    def _shared_with(self, peer: Peer) -> bytes:
        return self._crypto.agree(self.ledger.seed, bytes.fromhex(peer.key))
