"""A farm's half of a masked sum."""

import secrets
from pathlib import Path

from pydantic import Field

from ..common.arrays import Arrays, require_shapes
from ..common.errors import BadMessageError
from ..common.io.private_file import PrivateFile, load_private_file
from ..common.protocol.messages import Keys, Reveal, Share
from ..common.secagg.crypto import BOX_BYTES, SEED_BYTES, Cryptography
from ..common.secagg.neighbourhood import NEIGHBOURS, Masking, Neighbourhood, add_own_mask, add_pair_mask
from ..common.secagg.quantization import QuantizedMessage
from .consent import Consent, DeclinedError

TOO_FEW = "The server asked for a sum over too few farms, in which this farm's part would show."


class StaleSessionError(Exception):
    """Going on could use a mask twice, so the server must start a new session."""


def _seed() -> str:
    return secrets.token_hex(SEED_BYTES)


class _Session(PrivateFile):
    name: str
    masking: str = Field(default_factory=_seed)
    sealing: str = Field(default_factory=_seed)
    own: str = Field(default_factory=_seed)
    done: dict[str, str] = Field(default_factory=dict)
    """A hash of each thing that may happen only once. The same again is harmless, and follows a power cut."""
    fewest: int = 0
    """The farms that must be in the sum, for its noise to be enough."""

    def seed(self, which: str) -> bytes:
        return bytes.fromhex(getattr(self, which))


class SecAggClient:
    def __init__(self, crypto: Cryptography, folder: Path | None, consent: Consent) -> None:
        """With a `folder`, sessions survive a restart."""
        self._crypto = crypto
        self._folder = folder
        self._consent = consent
        self._sessions: dict[bool, _Session] = {}

    def answer(self, ask: Keys | Share | Reveal, payload: bytes) -> bytes:
        if isinstance(ask, Keys):
            return self._keys(ask)
        return self._shares(ask.neighbourhood) if isinstance(ask, Share) else self._revealed(ask, payload)

    def masked(self, arrays: Arrays, masking: Masking, fewest: int = 0) -> bytearray:
        """`fewest` is set under differential privacy."""
        neighbourhood, recoverable = masking.neighbourhood, masking.neighbourhood.threshold is not None
        session = self._session_of(neighbourhood)
        self._require_company(neighbourhood, masking.among)
        require_shapes(arrays, {name: grid.shape for name, grid in masking.quantizers.items()})
        if len(neighbourhood.keys) <= NEIGHBOURS and _needed(neighbourhood) < fewest:
            raise DeclinedError(TOO_FEW)
        words = QuantizedMessage(masking.quantizers)
        words.write(arrays, tell_excess=not fewest)
        session.fewest = max(session.fewest, fewest)
        # Shares open a session's masks, so such a session has one sum.
        self._once(session, neighbourhood, f"sum {0 if recoverable else masking.number}", masking, words.content)
        for other in set(masking.among) - {neighbourhood.me}:
            add_pair_mask(self._crypto, words, session.seed("masking"), neighbourhood, other, masking.number)
        if recoverable:
            add_own_mask(self._crypto, words, session.seed("own"), neighbourhood.session)
        return words.content

    def _keys(self, ask: Keys) -> bytes:
        session = self._load(ask.recoverable)
        if session is None or session.name != ask.session:
            self._save(session := _Session(name=ask.session), ask.recoverable)
        return self._public_keys(session)

    def _shares(self, neighbourhood: Neighbourhood) -> bytes:
        session, holders = self._session_of(neighbourhood), sorted(neighbourhood.keys)
        if neighbourhood.threshold is None:
            raise DeclinedError("The server asked for shares of masks that are never to be opened.")
        self._once(session, neighbourhood, "shares")
        seeds = (session.seed("masking"), session.seed("own"))
        of_key, of_own = (self._crypto.split(seed, neighbourhood.threshold, len(holders)) for seed in seeds)
        boxes = []
        for holder, *shares in zip(holders, of_key, of_own, strict=True):
            secret = self._crypto.agree(session.seed("sealing"), neighbourhood.sealing_key(holder))
            boxes.append(
                self._crypto.seal(secret, _box_name(neighbourhood, neighbourhood.me, holder), b"".join(shares))
            )
        return b"".join(boxes)

    def _revealed(self, ask: Reveal, boxes: bytes) -> bytes:
        neighbourhood, session = ask.neighbourhood, self._session_of(ask.neighbourhood)
        self._require_company(neighbourhood, ask.in_sum)
        if not set(ask.in_sum) <= set(ask.senders) <= neighbourhood.keys.keys() or len(boxes) != BOX_BYTES * len(
            ask.senders
        ):
            raise BadMessageError("the shares do not fit the circle")
        if ask.farms_in_sum < session.fewest:
            raise DeclinedError(TOO_FEW)
        # Both shares of one farm would lay its message bare.
        self._once(session, neighbourhood, "reveal", ask)
        shares = []
        for place, sender in enumerate(ask.senders):
            secret = self._crypto.agree(session.seed("sealing"), neighbourhood.sealing_key(sender))
            box = boxes[place * BOX_BYTES : (place + 1) * BOX_BYTES]
            both = self._crypto.unseal(secret, _box_name(neighbourhood, sender, neighbourhood.me), box)
            shares.append(both[SEED_BYTES:] if sender in ask.in_sum else both[:SEED_BYTES])
        return b"".join(shares)

    def _session_of(self, neighbourhood: Neighbourhood) -> _Session:
        session = self._load(neighbourhood.threshold is not None)
        if not (session and session.name == neighbourhood.session):
            raise StaleSessionError
        if neighbourhood.keys.get(neighbourhood.me) != self._public_keys(session).hex():
            raise StaleSessionError
        lowest = max(self._consent.fewest_farms, len(neighbourhood.keys) // 2 + 1)
        if len(set(neighbourhood.keys.values())) < len(neighbourhood.keys) or not lowest <= _needed(
            neighbourhood
        ) <= len(neighbourhood.keys):
            raise DeclinedError(TOO_FEW)
        return session

    def _require_company(self, neighbourhood: Neighbourhood, farms: tuple[int, ...]) -> None:
        if not {neighbourhood.me} <= set(farms) <= neighbourhood.keys.keys() or len(set(farms)) < _needed(
            neighbourhood
        ):
            raise DeclinedError(TOO_FEW)

    def _once(
        self,
        session: _Session,
        neighbourhood: Neighbourhood,
        what: str,
        about: object = None,
        content: bytes | bytearray = b"",
    ) -> None:
        fingerprint = self._crypto.fingerprint
        for key, digest in (("circle", fingerprint(neighbourhood)), (what, fingerprint(about, content))):
            if session.done.setdefault(key, digest) != digest:
                raise StaleSessionError
        self._save(session, neighbourhood.threshold is not None)

    def _public_keys(self, session: _Session) -> bytes:
        return b"".join(self._crypto.public_key(session.seed(which)) for which in ("masking", "sealing"))

    def _load(self, recoverable: bool) -> _Session | None:
        if recoverable not in self._sessions and (path := self._path(recoverable)) and path.exists():
            self._sessions[recoverable] = load_private_file(_Session, path)
        return self._sessions.get(recoverable)

    def _save(self, session: _Session, recoverable: bool) -> None:
        self._sessions[recoverable] = session
        if path := self._path(recoverable):
            session.save(path)

    def _path(self, recoverable: bool) -> Path | None:
        return self._folder and self._folder / f"masks-{'sum' if recoverable else 'solve'}.note"


def _needed(neighbourhood: Neighbourhood) -> int:
    return len(neighbourhood.keys) if neighbourhood.threshold is None else neighbourhood.threshold


def _box_name(neighbourhood: Neighbourhood, sender: int, holder: int) -> str:
    return f"box {neighbourhood.session} {sender} {holder}"
