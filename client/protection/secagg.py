"""A farm's half of secure aggregation."""

import secrets
from contextlib import suppress
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from ...common.arrays import Arrays, require_shapes
from ...common.config.plan import ATTENDANCE_KEYS
from ...common.errors import BadMessageError, UserError
from ...common.io.private_file import PrivateFile, load_private_file
from ...common.privacy import MISMATCH, policy_of
from ...common.protocol.request import SumRequest
from ...common.protocol.requests.secagg import ConfirmRequest, KeysRequest, SharesRequest, UnmaskRequest
from ...common.secagg.crypto import BOX_BYTES, SEED_BYTES, TAG_BYTES, Cryptography
from ...common.secagg.masking import (
    PLACE_BYTES,
    PUBLIC_BYTES,
    Masking,
    add_own_mask,
    add_pair_masks,
    all_but,
    binding_of,
    encryption_key,
)
from ...common.secagg.neighbourhood import Ring
from ...common.secagg.opening import TOO_FEW, OpeningRule
from ...common.secagg.quantization import QuantizedMessage
from ..consent import Consent, DeclinedError
from .cohort import Cohort, CohortClient, StaleSessionError

FORGED = "The server passed on keys that are not those of the other farms."


def _new_seed() -> str:
    return secrets.token_hex(SEED_BYTES)


class _Sum(BaseModel):
    """What a farm must remember of a masked reply until the sum is opened."""

    kind: str
    binding: str
    rule: OpeningRule
    absent: tuple[int, ...]
    mark: str
    terms: dict[str, str]
    """What the ledger holds the marked training to, once the sum can be opened."""
    lost: tuple[int, ...] | None = None
    """The farms that are not in the sum, once this one has confirmed that."""


class _Session(PrivateFile):
    """A farm's part of one session: the seeds of its two keys and of its own mask, and what it has been told."""

    model_config = ConfigDict(ser_json_bytes="hex", val_json_bytes="hex")

    format_version: int = 2
    name: str
    cohort: str
    recoverable: bool
    masking: str = Field(default_factory=_new_seed)
    sealing: str = Field(default_factory=_new_seed)
    """Behind the key that encrypts shares."""
    own: str = Field(default_factory=_new_seed)
    keys: bytes = b""
    """All seats' session keys, once the neighbours' are known to be theirs."""
    keyless: tuple[int, ...] = ()
    latest: _Sum | None = None
    done: dict[str, str] = Field(default_factory=dict)
    """A hash of each thing that may happen only once. The same again is harmless, and follows a power cut."""

    def seed(self, which: str) -> bytes:
        return bytes.fromhex(getattr(self, which))


class SecAggClient:
    """Masks a farm's replies, and answers the steps around that. It declines whatever would expose a reply.

    Args:
        crypto: The cryptography to use.
        folder: Where the secrets are kept, so that they survive a restart, or None to keep them in memory.
        consent: Says how few farms a sum may have.
        cohorts: Has the farm's seat and its lasting key.
    """

    def __init__(self, crypto: Cryptography, folder: Path | None, consent: Consent, cohorts: CohortClient) -> None:
        self._crypto = crypto
        self._folder = folder
        self._consent = consent
        self._cohorts = cohorts
        # One session that can recover from dropouts, and one that cannot, may be open at the same time.
        self._sessions: dict[bool, _Session] = {}

    def public_keys(self, request: KeysRequest) -> bytes:
        """Start a session, unless this one is open. Return the farm's place, its keys, and its neighbours' tags."""
        cohort = self._cohorts.current()
        if request.cohort != cohort.roster.digest:
            raise StaleSessionError
        session = self._load(request.recoverable)
        if session is None or (session.name, session.cohort) != (request.session, request.cohort):
            session = _Session(name=request.session, cohort=request.cohort, recoverable=request.recoverable)
            self._save(session)
        keys = self._public_keys(session)
        near = cohort.ring(recoverable=session.recoverable).neighbourhood(cohort.seat)
        tags = self._cohorts.tags_for(near, _claim_of_keys(session, keys))
        return int(cohort.places[cohort.seat]).to_bytes(PLACE_BYTES) + keys + tags

    def encrypted_shares(self, request: SharesRequest, payload: bytes) -> bytes:
        """Check the session's keys. If it is recoverable, return a box with shares of two seeds for each neighbour."""
        session, cohort, ring = self._open(request.session)
        keys, tags = _parted(payload, PUBLIC_BYTES * ring.farms, TAG_BYTES * ring.size)
        present = all_but(request.absent, ring.farms)
        near = ring.neighbourhood(cohort.seat)
        are_theirs = self._cohorts.are_tagged(
            near, lambda seat: _claim_of_keys(session, _piece(keys, seat, PUBLIC_BYTES)), tags
        )
        if _piece(keys, cohort.seat, PUBLIC_BYTES) != self._public_keys(session):
            raise StaleSessionError
        if not are_theirs[present[near]].all():
            raise DeclinedError(FORGED)
        self._once(session, "keys", request.absent, keys)
        session.keys, session.keyless = keys, request.absent
        self._save(session)
        if not session.recoverable:
            return b""
        of_key, of_own = (self._crypto.split(session.seed(s), ring.threshold, ring.size) for s in ("masking", "own"))
        sealing = session.seed("sealing")
        boxes = [bytes(BOX_BYTES)] * ring.size
        for slot, holder in _slots(near, present):
            secret = self._crypto.agree(sealing, encryption_key(keys, holder))
            boxes[slot] = self._crypto.encrypt(secret, f"box {cohort.seat} {holder}", of_key[slot] + of_own[slot])
        return b"".join(boxes)

    def masked(self, arrays: Arrays, request: SumRequest, attached: bytes, masking: Masking) -> bytearray:
        """Quantize and mask the reply to a request, which came with the `attached` bytes."""
        session, cohort, ring = self._open(masking.session)
        if not session.keys:
            raise StaleSessionError
        if (session.recoverable and not request.tolerates_dropouts) or not _is_listed(request, masking, cohort):
            raise DeclinedError(MISMATCH)
        rule = policy_of(request.plan).opening_rule(masking.weights, self._consent.trust.min_farms)
        among = _narrowed(session.keyless, masking.absent, cohort)
        _require(rule, ring, among)

        require_shapes(arrays, {name: quantizer.shape for name, quantizer in masking.quantizers.items()})
        message = QuantizedMessage(masking.quantizers)
        message.write(arrays, tell_excess=not rule.noise_quorum)
        binding = binding_of(self._crypto, request, attached, masking, session.keys)
        content = self._crypto.fingerprint(masking.quantizers, message.content)
        terms = self._terms(request, masking, content) if request.farm_mark else {}
        this = _Sum(
            kind=request.kind, binding=binding, rule=rule, absent=masking.absent, mark=request.farm_mark, terms=terms
        )
        # Shares open a session's masks, so such a session has one sum.
        self._once(session, f"sum {0 if session.recoverable else masking.number}", (binding, content))
        self._hold_to_terms(this, None if session.recoverable else ())
        if session.recoverable:
            session.latest = session.latest or this
            add_own_mask(self._crypto, message, session.seed("own"))
        self._save(session)
        near = ring.neighbourhood(cohort.seat)
        seed = session.seed("masking")
        add_pair_masks(self._crypto, message, seed, cohort.seat, near[among[near]], session.keys, binding)
        return message.content

    def confirmation(self, request: ConfirmRequest) -> bytes:
        """Agree to one set of survivors, and return a tag that tells so for each seat."""
        session, cohort, ring = self._open(request.session)
        if not (this := session.latest):
            raise StaleSessionError
        _require(this.rule, ring, _narrowed(this.absent, request.lost, cohort))
        # With two sets, the server could get both shares of one farm, which would lay its message bare.
        self._once(session, "survivors", request.lost)
        self._hold_to_terms(this, request.lost)
        this.lost = request.lost
        self._save(session)
        return self._cohorts.tags_for(np.arange(ring.farms), _claim_of_survivors(this))

    def unmasking_shares(self, request: UnmaskRequest, payload: bytes) -> bytes:
        """Check that enough farms have confirmed the same survivors, and return one share from each neighbour's box."""
        session, cohort, ring = self._open(request.session)
        if not (this := session.latest) or this.lost is None:
            raise StaleSessionError
        tags, boxes = _parted(payload, TAG_BYTES * ring.farms, BOX_BYTES * ring.size)
        in_sum = all_but(this.lost, ring.farms)
        claim = _claim_of_survivors(this)
        _require(
            this.rule, ring, in_sum, in_sum & self._cohorts.are_tagged(np.arange(ring.farms), lambda _: claim, tags)
        )
        sealing = session.seed("sealing")
        shares = [bytes(SEED_BYTES)] * ring.size
        for slot, sender in _slots(ring.neighbourhood(cohort.seat), all_but(this.absent, ring.farms)):
            secret = self._crypto.agree(sealing, encryption_key(session.keys, sender))
            both = self._crypto.decrypt(secret, f"box {sender} {cohort.seat}", _piece(boxes, slot, BOX_BYTES))
            share = both[SEED_BYTES:] if in_sum[sender] else both[:SEED_BYTES]
            # The others' shares give its own seed anyway, and combining them is slow.
            shares[slot] = session.seed("own") if sender == cohort.seat else share
        return b"".join(shares)

    def _terms(self, request: SumRequest, masking: Masking, content: str) -> dict[str, str]:
        """Hash what must be the same for a sum to count as the same in another session, or in another run."""
        shared = request.model_dump(exclude={"plan": ATTENDANCE_KEYS})
        return {
            request.kind: self._crypto.fingerprint((shared, masking.weights, masking.marks)),
            f"{request.kind} {'widened' if masking.is_widened else 'content'}": content,
        }

    def _hold_to_terms(self, this: _Sum, lost: tuple[int, ...] | None) -> None:
        """Keep a training out of a second sum. Once it is known who is `lost`, this sum is the training's one."""
        if not this.mark:
            return
        terms = this.terms | ({} if lost is None else {f"{this.kind} survivors": self._crypto.fingerprint(lost)})
        if not self._cohorts.ledger.may_sum(this.mark, terms, is_final=lost is not None):
            raise StaleSessionError

    def _open(self, name: str) -> tuple[_Session, Cohort, Ring]:
        """Return the session of that name. Raises `StaleSessionError` unless it is one of the present cohort."""
        cohort = self._cohorts.current()
        for session in map(self._load, (True, False)):
            if session and (session.name, session.cohort) == (name, cohort.roster.digest):
                return session, cohort, cohort.ring(recoverable=session.recoverable)
        raise StaleSessionError

    def _once(self, session: _Session, step: str, about: object, content: bytes = b"") -> None:
        """Record a step of the session. Raises `StaleSessionError` if it was taken before with other details."""
        digest = self._crypto.fingerprint(about, content)
        if session.done.setdefault(step, digest) != digest:
            raise StaleSessionError

    def _public_keys(self, session: _Session) -> bytes:
        return b"".join(self._crypto.public_key(session.seed(which)) for which in ("masking", "sealing"))

    def _load(self, recoverable: bool) -> _Session | None:
        if recoverable not in self._sessions and (path := self._path(recoverable)) and path.exists():
            # Damaged secrets are as good as none, and the server then starts a new session.
            with suppress(UserError):
                self._sessions[recoverable] = load_private_file(_Session, path)
        return self._sessions.get(recoverable)

    def _save(self, session: _Session) -> None:
        self._sessions[session.recoverable] = session
        if path := self._path(session.recoverable):
            session.save(path)

    def _path(self, recoverable: bool) -> Path | None:
        return self._folder and self._folder / f"secagg-{'sum' if recoverable else 'solve'}.note"


def _is_listed(request: SumRequest, masking: Masking, cohort: Cohort) -> bool:
    """Tell whether the other farms are shown the weight and the mark that this farm's request has."""
    pairs = ((masking.weights, request.farm_weight), (masking.marks, request.farm_mark or None))
    return all(
        not listed if own is None else len(listed) == len(cohort.roster.peers) and listed[cohort.seat] == own
        for listed, own in pairs
    )


def _narrowed(absent_before: tuple[int, ...], absent: tuple[int, ...], cohort: Cohort) -> np.ndarray:
    """Return the farms that are left at a step. They must include this one, and none that had dropped out."""
    if cohort.seat in absent or not set(absent_before) <= set(absent):
        raise DeclinedError(TOO_FEW)
    return all_but(absent, len(cohort.roster.peers))


def _require(rule: OpeningRule, ring: Ring, in_sum: np.ndarray, confirmed: np.ndarray | None = None) -> None:
    if objection := rule.objection(ring, in_sum, confirmed):
        raise DeclinedError(objection)


def _claim_of_keys(session: _Session, keys: bytes) -> str:
    return f"keys {session.name} {session.recoverable} {keys.hex()}"


def _claim_of_survivors(this: _Sum) -> str:
    """Return what a farm confirms. The binding covers every farm's fresh keys, so an old tag cannot be used again."""
    return f"survivors {this.binding} {this.lost}"


def _slots(neighbourhood: np.ndarray, present: np.ndarray) -> list[tuple[int, int]]:
    """List the position in a neighbourhood, and the seat, of each of its farms that is present."""
    slots = np.flatnonzero(present[neighbourhood])
    return list(zip(slots.tolist(), neighbourhood[slots].tolist(), strict=True))


def _parted(payload: bytes, first: int, second: int) -> tuple[bytes, bytes]:
    if len(payload) != first + second:
        raise BadMessageError("what the other farms sent does not fit the roster")
    return payload[:first], payload[first:]


def _piece(content: bytes, place: int, size: int) -> bytes:
    return content[place * size : (place + 1) * size]
