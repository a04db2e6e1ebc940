"""What a farm remembers from run to run, so that no two sums give it or another farm away."""

import secrets
from functools import cached_property
from pathlib import Path

from pydantic import Field

from ...common.errors import UserError
from ...common.io.console import say
from ...common.io.private_file import PrivateFile, load_private_file
from ...common.secagg.crypto import SEED_BYTES, derive_key

COHORTS_KEPT = 1000


class _Record(PrivateFile):
    seed: str = Field(pattern=r"^[0-9a-f]{32}$")
    """Behind the farm's lasting key."""
    cohorts: dict[str, int] = Field(default_factory=dict)
    """The number of each of the latest cohorts, by its roster's digest."""
    next_number: int = 0


class Ledger:
    """A farm's lasting secret, and the cohorts that it has been in.

    Args:
        folder: The farm's own.
        is_veteran: The farm has been in sums that a new ledger knows nothing of.
        seed: The secret of a new ledger. By default it is drawn at random.
    """

    def __init__(self, folder: Path, *, is_veteran: bool = False, seed: bytes | None = None) -> None:
        self._path = folder / "ledger.json"
        self._is_veteran = is_veteran
        self._new_seed = seed or secrets.token_bytes(SEED_BYTES)

    @property
    def seed(self) -> bytes:
        """The secret behind the farm's lasting key."""
        return bytes.fromhex(self._record.seed)

    def secret_hash(self, text: str) -> str:
        """Hash a text so that no one else can test a guess at it."""
        return derive_key(self.seed, f"hash {text}").hex()[:16]

    def number_of(self, cohort: str) -> int:
        """Number a cohort by when the farm first met it. Only the farm's very first has the number 0."""
        record = self._record
        if cohort not in record.cohorts:
            record.cohorts = dict([*record.cohorts.items(), (cohort, record.next_number)][-COHORTS_KEPT:])
            record.next_number += 1
            record.save(self._path)
        return record.cohorts[cohort]

    @cached_property
    def _record(self) -> _Record:
        is_veteran = self._is_veteran
        if self._path.exists():
            try:
                return load_private_file(_Record, self._path)
            except UserError:
                say(f"{self._path} cannot be read, so this farm makes a new key.")
                is_veteran = True
        record = _Record(seed=self._new_seed.hex(), next_number=int(is_veteran))
        record.save(self._path)
        return record
