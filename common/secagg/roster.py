"""The roster of a cohort: the farms of a sum, each with its lasting key and the revision of its data."""

from functools import cached_property
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator

from ..config.plan import MAX_FARMS
from ..io.hashing import short_hash
from ..limits import MAX_EXAMPLES
from .crypto import KEY_BYTES

LastingKey = Annotated[str, StringConstraints(pattern=rf"^[0-9a-f]{{{2 * KEY_BYTES}}}$")]
"""A farm's X25519 public key, which it keeps from run to run."""
Digest = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{0,32}$")]


class Peer(BaseModel):
    """One farm, as the others of its cohort see it."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str = Field(max_length=255)
    key: LastingKey
    revision: Digest
    examples: int = Field(ge=0, le=MAX_EXAMPLES)

    @property
    def fingerprint(self) -> str:
        """The start of its key, short enough for two farmers to compare by telephone."""
        return "-".join(self.key[start : start + 4] for start in range(0, 16, 4))


class Roster(BaseModel):
    """A cohort's farms. A farm's place in `peers` is its seat."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    peers: tuple[Peer, ...] = Field(min_length=1, max_length=MAX_FARMS)

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        if len(self.seats) < len(self.peers):
            raise ValueError("two farms have the same key")
        return self

    @cached_property
    def seats(self) -> dict[str, int]:
        """Each farm's seat, by its key."""
        return {peer.key: seat for seat, peer in enumerate(self.peers)}

    @cached_property
    def digest(self) -> str:
        """The cohort's name, which changes with any of its farms or their data."""
        return short_hash(self.model_dump_json().encode())

    @cached_property
    def examples(self) -> int:
        """The examples of all its farms together."""
        return sum(peer.examples for peer in self.peers)
