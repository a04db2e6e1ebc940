"""Admitting a farm's new examples in batches, so that no two runs differ by a single new one."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from ...common.class_names import class_numbers, distinct_classes
from ...common.config.plan import Plan
from ...common.errors import DamagedError
from ...common.io.console import counted
from ...common.io.files import write_atomically
from ...common.io.hashing import short_hash
from ...common.io.tensor_file import decode_tensors, encode_tensors
from ...common.limits import MIN_GROUP_SIZE
from ...common.privacy import policy_of
from ..task import Task

FORMAT_VERSION = 1


def waiting(is_new: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Mark the new examples of each class that has too few of them to make a batch."""
    return is_new & (np.bincount(classes, is_new)[classes] < MIN_GROUP_SIZE)


class Batches:
    """Remembers which examples a farm last contributed, and holds back new ones until there are enough.

    An example that is deleted or relabelled leaves at once, since its owner no longer stands behind it.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._admitted = ""
        """The content key of the task's examples, once those that wait are left out."""
        self._unrecorded: tuple[Path, np.ndarray] | None = None

    def admit(self, task: Task, plan: Plan, tell: Callable[[str], None]) -> None:
        """Leave out of a prepared task the examples that must wait, and `tell` the farm of them."""
        if task.content_key == self._admitted:
            return
        # A row is recognised by the cells that the plan reads.
        columns = short_hash(ascii((plan.target, sorted(task.columns.items()))).encode())
        path = self._folder / f"contributed-{columns}.v{FORMAT_VERSION}.safetensors"
        identities = _told_apart(task.identities())
        if policy_of(plan).guards_cohorts and len(before := _read(path)):
            classes = np.array(class_numbers(task.labels, distinct_classes(set(task.labels))))
            held_back = waiting(~np.isin(identities, before), classes)
            if held_back.any() and not held_back.all():
                task.keep_only(np.flatnonzero(~held_back))
                identities = identities[~held_back]
                tell(
                    f"Holding back {counted(int(held_back.sum()), f'new or changed {plan.noun}')} for a later run. "
                    f"They join {MIN_GROUP_SIZE} or more{' of a class' if classes.any() else ''} at a time, "
                    "so that comparing two runs shows none of them."
                )
        self._admitted = task.content_key
        self._unrecorded = path, identities

    def record(self) -> None:
        """Remember the admitted examples as contributed. Call this before a part of a sum leaves."""
        if self._unrecorded:
            path, identities = self._unrecorded
            write_atomically(path, encode_tensors({"identities": identities}), secret=True)
            self._unrecorded = None


def _told_apart(identities: np.ndarray) -> np.ndarray:
    """Add to each identity how many equal ones came before it, so that one more copy counts as new."""
    order = np.argsort(identities, kind="stable")
    ordered = identities[order]
    apart = np.empty_like(identities)
    apart[order] = ordered + (np.arange(len(order)) - np.searchsorted(ordered, ordered)).astype(np.uint64)
    return apart


def _read(path: Path) -> np.ndarray:
    """Return the identities that were last contributed. Without a record there are none, and all examples join."""
    with suppress(FileNotFoundError, DamagedError):
        return decode_tensors(path.read_bytes())[0]["identities"]
    return np.empty(0, np.uint64)
