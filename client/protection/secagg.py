"""A farm's half of secure aggregation."""

import secrets
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from ...common.arrays import Arrays, require_shapes
from ...common.errors import BadMessageError, UserError
from ...common.io.private_file import PrivateFile, load_private_file
from ...common.protocol.requests.secagg import KeysRequest, SharesRequest, UnmaskRequest
from ...common.secagg.crypto import BOX_BYTES, SEED_BYTES, Cryptography
from ...common.secagg.neighbourhood import NEIGHBOURS, Masking, Neighbourhood, add_own_mask, add_pair_mask
from ...common.secagg.quantization import QuantizedMessage
from ..consent import Consent, DeclinedError
from .cohort import StaleSessionError

TOO_FEW = "The server asked for a sum over too few farms, in which this farm's part would show."


def _new_seed() -> str:
    return secrets.token_hex(SEED_BYTES)


class _Secrets(PrivateFile):
    """A farm's part of one session: the seeds of its two keys and of its own mask."""

    name: str
    masking: str = Field(default_factory=_new_seed)
    sealing: str = Field(default_factory=_new_seed)
    """Behind the key that encrypts shares."""
    own: str = Field(default_factory=_new_seed)
    done: dict[str, str] = Field(default_factory=dict)
    """A hash of each thing that may happen only once. The same again is harmless, and follows a power cut."""
    fewest: int = 0
    """The farms that must be in the sum, for its noise to be enough."""

    def seed(self, which: str) -> bytes:
        return bytes.fromhex(getattr(self, which))


class SecAggClient:
    """Masks a farm's replies, and answers the steps around that. It declines whatever would expose a reply.

    Args:
        crypto: The cryptography to use.
        folder: Where the secrets are kept, so that they survive a restart, or None to keep them in memory.
        consent: Says how few farms a sum may have.
    """

    def __init__(self, crypto: Cryptography, folder: Path | None, consent: Consent) -> None:
        self._crypto = crypto
        self._folder = folder
        self._consent = consent
        # One session that can recover from dropouts, and one that cannot, may be open at the same time.
        self._sessions: dict[bool, _Secrets] = {}

    def public_keys(self, request: KeysRequest) -> bytes:
        """Start a session, unless this one is already open, and return its two public keys."""
        session = self._load(request.recoverable)
        if session is None or session.name != request.session:
            session = _Secrets(name=request.session)
            self._save(session, request.recoverable)
        return self._public_keys(session)

    def encrypted_shares(self, request: SharesRequest) -> bytes:
        """Return a box for each neighbour, with its shares of this farm's masking key and own mask."""
        neighbourhood = request.neighbourhood
        session = self._session_of(neighbourhood)
        if neighbourhood.threshold is None:
            raise DeclinedError("The server asked for shares of masks that are never to be opened.")
        self._once(session, neighbourhood, "shares")
        holders = sorted(neighbourhood.keys)
        of_key = self._crypto.split(session.seed("masking"), neighbourhood.threshold, len(holders))
        of_own = self._crypto.split(session.seed("own"), neighbourhood.threshold, len(holders))
        boxes = []
        for holder, *shares in zip(holders, of_key, of_own, strict=True):
            secret = self._crypto.agree(session.seed("sealing"), neighbourhood.encryption_key(holder))
            purpose = _box_name(neighbourhood, neighbourhood.me, holder)
            boxes.append(self._crypto.encrypt(secret, purpose, b"".join(shares)))
        return b"".join(boxes)

    def masked(self, arrays: Arrays, masking: Masking, noise_quorum: int = 0) -> bytearray:
        """Quantize and mask a reply. Under differential privacy, its sum must have `noise_quorum` farms or more."""
        neighbourhood = masking.neighbourhood
        is_recoverable = neighbourhood.threshold is not None
        session = self._session_of(neighbourhood)
        self._require_company(neighbourhood, masking.among)
        require_shapes(arrays, {name: quantizer.shape for name, quantizer in masking.quantizers.items()})
        if len(neighbourhood.keys) <= NEIGHBOURS and _farms_needed(neighbourhood) < noise_quorum:
            raise DeclinedError(TOO_FEW)
        message = QuantizedMessage(masking.quantizers)
        message.write(arrays, tell_excess=not noise_quorum)
        session.fewest = max(session.fewest, noise_quorum)
        # Shares open a session's masks, so such a session has one sum.
        self._once(session, neighbourhood, f"sum {0 if is_recoverable else masking.number}", masking, message.content)
        for other in set(masking.among) - {neighbourhood.me}:
            add_pair_mask(self._crypto, message, session.seed("masking"), neighbourhood, other, masking.number)
        if is_recoverable:
            add_own_mask(self._crypto, message, session.seed("own"), neighbourhood.session)
        return message.content

    def unmasking_shares(self, request: UnmaskRequest, boxes: bytes) -> bytes:
        """Decrypt the neighbours' `boxes`, and return the one share from each that the request calls for."""
        neighbourhood = request.neighbourhood
        session = self._session_of(neighbourhood)
        self._require_company(neighbourhood, request.in_sum)
        are_nested = set(request.in_sum) <= set(request.senders) <= neighbourhood.keys.keys()
        if not are_nested or len(boxes) != BOX_BYTES * len(request.senders):
            raise BadMessageError("the shares do not fit the neighbourhood")
        if request.farms_in_sum < session.fewest:
            raise DeclinedError(TOO_FEW)
        # Both shares of one farm would lay its message bare.
        self._once(session, neighbourhood, "unmask", request)
        shares = []
        for place, sender in enumerate(request.senders):
            secret = self._crypto.agree(session.seed("sealing"), neighbourhood.encryption_key(sender))
            box = boxes[place * BOX_BYTES : (place + 1) * BOX_BYTES]
            both = self._crypto.decrypt(secret, _box_name(neighbourhood, sender, neighbourhood.me), box)
            shares.append(both[SEED_BYTES:] if sender in request.in_sum else both[:SEED_BYTES])
        return b"".join(shares)

    def _session_of(self, neighbourhood: Neighbourhood) -> _Secrets:
        """Return the secrets that belong to a neighbourhood, after checking its keys and its threshold."""
        session = self._load(neighbourhood.threshold is not None)
        if not (session and session.name == neighbourhood.session):
            raise StaleSessionError
        if neighbourhood.keys.get(neighbourhood.me) != self._public_keys(session).hex():
            raise StaleSessionError
        size = len(neighbourhood.keys)
        lowest = max(self._consent.trust.min_farms, size // 2 + 1)
        if len(set(neighbourhood.keys.values())) < size or not lowest <= _farms_needed(neighbourhood) <= size:
            raise DeclinedError(TOO_FEW)
        return session

    def _require_company(self, neighbourhood: Neighbourhood, farms: tuple[int, ...]) -> None:
        """Decline a sum unless it has this farm and enough of its neighbours."""
        are_neighbours = {neighbourhood.me} <= set(farms) <= neighbourhood.keys.keys()
        if not are_neighbours or len(set(farms)) < _farms_needed(neighbourhood):
            raise DeclinedError(TOO_FEW)

    def _once(
        self,
        session: _Secrets,
        neighbourhood: Neighbourhood,
        step: str,
        about: object = None,
        content: bytes | bytearray = b"",
    ) -> None:
        """Record a step of the session. Raises `StaleSessionError` if it was taken before with other details."""
        fingerprint = self._crypto.fingerprint
        for key, digest in (("neighbourhood", fingerprint(neighbourhood)), (step, fingerprint(about, content))):
            if session.done.setdefault(key, digest) != digest:
                raise StaleSessionError
        self._save(session, neighbourhood.threshold is not None)

    def _public_keys(self, session: _Secrets) -> bytes:
        return b"".join(self._crypto.public_key(session.seed(which)) for which in ("masking", "sealing"))

    def _load(self, recoverable: bool) -> _Secrets | None:
        if recoverable not in self._sessions and (path := self._path(recoverable)) and path.exists():
            # Damaged secrets are as good as none, and the server then starts a new session.
            with suppress(UserError):
                self._sessions[recoverable] = load_private_file(_Secrets, path)
        return self._sessions.get(recoverable)

    def _save(self, session: _Secrets, recoverable: bool) -> None:
        self._sessions[recoverable] = session
        if path := self._path(recoverable):
            session.save(path)

    def _path(self, recoverable: bool) -> Path | None:
        return self._folder and self._folder / f"secagg-{'sum' if recoverable else 'solve'}.note"


def _farms_needed(neighbourhood: Neighbourhood) -> int:
    return len(neighbourhood.keys) if neighbourhood.threshold is None else neighbourhood.threshold


def _box_name(neighbourhood: Neighbourhood, sender: int, holder: int) -> str:
    return f"box {neighbourhood.session} {sender} {holder}"
