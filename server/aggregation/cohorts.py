"""Guarding against the differencing of sums: the same sum over other farms would give away those that differ."""

import secrets
from collections.abc import Collection
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from ...common.io.console import say
from ...common.io.files import write_atomically
from ...common.io.hashing import short_hash
from ..state import RunState

_RECORDS = TypeAdapter(dict[str, tuple[str, int]])
ANY_TOPIC = ""
"""The key of a record that stands for all that were lost."""


class Cohorts:
    """Records, for each topic, the cohort of farms that its sums were last opened over.

    The record is written before a sum is opened, and apart from the checkpoint, so that a crash cannot undo it.
    """

    def __init__(self, path: Path, state: RunState) -> None:
        self._path = path
        self._members = state.members
        self._noun = state.plan.noun
        try:
            self._records = _RECORDS.validate_json(path.read_bytes()) if path.exists() else {}
        except ValidationError:
            say(f"{path} is damaged, so from now on every sum counts as one that was taken before over other farms.")
            self._records = {ANY_TOPIC: ("", secrets.randbits(48))}

    def retake(self, topic: str, farms: Collection[str]) -> str:
        """Return the `retake` for these farms' requests: nothing for the first cohort, and a new one for each other."""
        number = self._number(topic, farms)
        return f"{topic} {number}" if number else ""

    def open(self, topic: str, farms: Collection[str], retake: str) -> bool:
        """Record that a sum is opened over these farms. Refuse if their `retake` was meant for another cohort."""
        if self.retake(topic, farms) != retake:
            return False
        if self._records.get(topic) != (record := (self._cohort(farms), self._number(topic, farms))):
            if retake:
                say(f"The farms have changed, so each leaves a secret tenth of its {self._noun}s out of these sums.")
            self._records[topic] = record
            write_atomically(self._path, _RECORDS.dump_json(self._records))
        return True

    def _number(self, topic: str, farms: Collection[str]) -> int:
        cohort, number = self._records.get(topic) or self._records.get(ANY_TOPIC, (None, -1))
        return number + (cohort != self._cohort(farms))

    def _cohort(self, farms: Collection[str]) -> str:
        """Name a cohort. A farm whose data has changed counts as another farm."""
        members = [(farm, self._members[farm]) for farm in sorted(farms)]
        details = [(farm, member.dataset.examples, *member.earlier_revisions) for farm, member in members]
        return short_hash(ascii(details).encode())
