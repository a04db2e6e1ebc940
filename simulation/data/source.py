"""A simulation's data before and after it is partitioned, for photos and tables alike."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...client.task import Task
from ...common.class_names import Layout
from ...common.config.plan import Plan
from ...common.testset import TestSet


@dataclass(frozen=True)
class Source:
    """The data that a simulation is given, and how to partition it among virtual farms."""

    data: Path
    test: Path | None = None
    alpha: float = 1
    """The concentration of a Dirichlet partition."""
    by: str | None = None
    """The column that names each example's farm, in place of a Dirichlet partition."""
    layout: Layout | None = None
    pooled: bool = False
    """Whether the farms' examples are put together again as one farm's, with their corruptions."""
    alone: str | None = None
    """If given, only this farm takes part."""

    def participants[Example](self, partition: dict[str, list[Example]]) -> dict[str, list[Example]]:
        """Return the examples of the farms that take part: all of them, one alone, or one that pools them all."""
        if self.pooled:
            return {"all-farms": [example for examples in partition.values() for example in examples]}
        return {self.alone: partition[self.alone]} if self.alone else partition


@dataclass(frozen=True)
class PartitionedData:
    """A dataset as partitioned among virtual farms, ready for a run."""

    plan: Plan
    """The plan with what the source settles, such as a column that names the farms and so is no input."""
    key: str
    """A hash that tells this partition of this data from any other."""
    examples_by_farm: Mapping[str, Sequence[object]]
    """Each farm's files or row numbers."""
    tasks: Callable[[Path], dict[str, Task]]
    """Builds each farm's task, given a folder for the files that corruptions make."""
    classes: tuple[str, ...]
    test: TestSet | None
