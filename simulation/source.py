"""What a simulation is given, and what it makes of it, whatever the kind of data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from ..client.task import Task
from ..common.class_names import Layout
from ..common.config.plan import Plan
from ..common.testset import TestSet

Example = TypeVar("Example")


@dataclass(frozen=True)
class Source:
    data: Path
    test: Path | None = None
    alpha: float = 1
    by: str | None = None
    layout: Layout | None = None
    pooled: bool = False
    """The farms' examples are put together again, troubles and all."""
    alone: str | None = None
    """Only this farm takes part."""

    def chosen(self, shares: dict[str, list[Example]]) -> dict[str, list[Example]]:
        if self.pooled:
            return {"all-farms": [example for share in shares.values() for example in share]}
        return {self.alone: shares[self.alone]} if self.alone else shares


@dataclass(frozen=True)
class PartitionedData:
    plan: Plan
    """With what the source settles, such as a column that names the farms and so is no input."""
    key: str
    """Tells this deal from any other."""
    holdings: Mapping[str, Sequence[object]]
    """Each farm's files or row numbers."""
    tasks: Callable[[Path], dict[str, Task]]
    """Takes a folder for its own files."""
    classes: tuple[str, ...]
    test: TestSet | None
