"""What a farm has approved, as it is stored between runs."""

import math
from collections.abc import Collection
from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field, PrivateAttr

from ...common.config.plan import Plan
from ...common.dp.accounting import rho_for
from ...common.io.files import data_folder
from ...common.io.private_file import PrivateFile, load_private_file
from .accountant import SAMPLE


class Protection(BaseModel, frozen=True):
    """The keys of a plan that set its privacy level. The defaults are masks without noise."""

    is_masked: bool = True
    epsilon: float | None = None
    delta: float = 0

    @classmethod
    def of(cls, plan: Plan) -> Self:
        """Return a plan's level."""
        return cls(is_masked=plan.is_masked, epsilon=plan.epsilon, delta=plan.delta if plan.epsilon else 0)

    def is_weaker_than(self, other: Protection) -> bool:
        """Tell whether this level lacks the other's masks, or adds less noise."""
        return self.is_masked < other.is_masked or self._rho > other._rho

    @property
    def _rho(self) -> float:
        return rho_for(self.epsilon, self.delta) if self.epsilon else math.inf

    def __str__(self) -> str:
        if self.epsilon:
            return f"epsilon {self.epsilon:g} at delta {self.delta:g}"
        return "masks without epsilon" if self.is_masked else "no masks"


class Approval(PrivateFile):
    """One farm's approval. One that was not loaded by `load_approval` lasts only in memory."""

    columns: dict[str, bool] = Field(default={})
    """Whether each column that the farm has been shown may be used, by its `heading_key`."""
    level: Protection | None = None
    """The weakest level that a run may have."""
    unfinished: Protection | None = None
    """The level of the latest run, until that has finished."""
    plans: dict[str, int] = Field(default={})
    """The noise quorum of each unfinished run, by a hash of the keys of its plan that may not change."""
    sample: frozenset[str] = frozenset()
    """Some of the examples' keys, by which the approval is found again when the data moves."""
    _path: Path | None = PrivateAttr(default=None)

    def admit(self, level: Protection) -> None:
        """Approve runs at this level from now on, beside any that are approved already."""
        if not self.level or level.is_weaker_than(self.level):
            self.level = level

    def store(self) -> None:
        """Write any changes to the file that it was loaded for."""
        if self._path:
            self.save(self._path)


def own_approval(farm: str) -> Approval | None:
    """Return the approval that is stored under a farm's id, if there is one."""
    return load_private_file(Approval, path) if (path := _path_of(farm)).exists() else None


def load_approval(farm: str, keys: Collection[str]) -> Approval:
    """Return a farm's approval. A farm that has none takes over the latest that was for mostly the same examples.

    Args:
        farm: The farm's id, which changes when its data moves.
        keys: The hashes of its examples, or the lowest of them.
    """
    held = set(keys)
    path = _path_of(farm)
    latest_first = sorted(path.parent.glob("*.json"), key=lambda other: -other.stat().st_mtime)
    others = (load_private_file(Approval, other) for other in latest_first)
    alike = (other for other in others if 2 * len(other.sample & held) > len(other.sample))
    approval = own_approval(farm) or next(alike, Approval())
    approval.sample = frozenset(sorted(held)[:SAMPLE])
    approval._path = path
    return approval


def _path_of(farm: str) -> Path:
    return data_folder() / "approvals" / f"{farm}.json"
