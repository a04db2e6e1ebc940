"""What a farm remembers from run to run, so that no two sums give it or another farm away."""

import secrets
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel, Field

from ...common.errors import UserError
from ...common.io.console import say
from ...common.io.private_file import PrivateFile, load_private_file
from ...common.secagg.crypto import SEED_BYTES, derive_key

COHORTS_KEPT = 1000
TRAININGS_KEPT = 300


class _Training(BaseModel):
    """The latest training in one series of orders."""

    number: int
    """Which order of the series it has."""
    mark: str
    """It is empty once the training is given up."""
    terms: dict[str, str] = Field(default_factory=dict)
    """Of the sums that it has gone into."""


class _Record(PrivateFile):
    seed: str = Field(pattern=r"^[0-9a-f]{32}$")
    """Behind the farm's lasting key."""
    cohorts: dict[str, int] = Field(default_factory=dict)
    """The number of each of the latest cohorts, by its roster's digest."""
    next_number: int = 0
    trainings: dict[str, _Training] = Field(default_factory=dict)
    """The latest, by their series."""
    first_order: int = 0
    """Above the number of every forgotten training, so that forgetting one never brings its order back."""


class Ledger:
    """A farm's lasting secret, the cohorts that it has been in, and the sums that its trainings have gone into.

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

    def order_of(self, series: str, training: str) -> tuple[int, str]:
        """Return the number of the order in which to train, and the training's mark. No two trainings share an order.

        Args:
            series: Names what the order is drawn from, beside its number.
            training: Names all else that the result depends on.
        """
        record = self._record

        def mark(number: int) -> str:
            return self.secret_hash(f"{series} {number} {training}")

        last = record.trainings.get(series)
        if last and last.mark == mark(last.number):
            return last.number, last.mark
        number = last.number + 1 if last else record.first_order
        record.trainings.pop(series, None)
        record.trainings[series] = _Training(number=number, mark=mark(number))
        if len(record.trainings) > TRAININGS_KEPT:
            forgotten = record.trainings.pop(next(iter(record.trainings)))
            record.first_order = max(record.first_order, forgotten.number + 1)
        record.save(self._path)
        return number, mark(number)

    def may_sum(self, mark: str, terms: dict[str, str], *, is_final: bool) -> bool:
        """Tell whether a training may go into a sum on these terms. If it is held to others, it is given up.

        Args:
            mark: The training's.
            terms: A hash of each thing that makes the sum what it is.
            is_final: The sum may now be opened, so the training is held to these terms from now on.
        """
        record = self._record
        training = next((one for one in reversed(record.trainings.values()) if one.mark == mark), None)
        if training is None:
            return False
        news = {name: digest for name, digest in terms.items() if digest != training.terms.get(name, "")}
        if news.keys() & training.terms.keys():
            training.mark = ""
            record.save(self._path)
        elif news and is_final:
            training.terms |= news
            record.save(self._path)
        return bool(training.mark)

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
