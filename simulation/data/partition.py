"""Partition one dataset's examples among virtual farms."""

from collections.abc import Sequence

import numpy as np

from ...common.class_names import class_numbers, distinct_classes
from ...common.config.plan import MAX_FARMS
from ...common.errors import UserError


def dirichlet_partition(
    labels: Sequence[str], groups: np.ndarray, farms: int, alpha: float, seed: int
) -> dict[str, list[int]]:
    """Partition examples with a Dirichlet label skew, and return each farm's rows.

    Every class is split by its own draw, and no farm is left empty.

    Args:
        labels: Each example's class.
        groups: Each example's group. A group stays on one farm, and counts as the class of its first example.
        farms: The number of farms.
        alpha: The concentration. The smaller it is, the more the farms' class shares differ.
        seed: Fixes the draws.
    """
    _, first_rows, group_of = np.unique(groups, return_index=True, return_inverse=True)
    if len(first_rows) < farms:
        raise UserError(
            f"{len(first_rows)} different pictures or groups cannot fill {farms} farms. Choose fewer with --farms."
        )
    classes = np.array(class_numbers(labels, distinct_classes(labels)))[first_rows]
    rng = np.random.default_rng(seed)
    owners = np.empty(len(first_rows), int)
    for number in np.unique(classes):
        members = rng.permutation(np.flatnonzero(classes == number))
        ends = np.cumsum(rng.dirichlet(np.full(farms, alpha)))[:-1] * len(members)
        owners[members] = np.searchsorted(ends, np.arange(len(members)) + 0.5)
    for empty in np.setdiff1d(np.arange(farms), owners):
        owners[rng.choice(np.flatnonzero(owners == np.bincount(owners).argmax()))] = empty
    owner_of_row = owners[group_of]
    return {name: np.flatnonzero(owner_of_row == place).tolist() for place, name in enumerate(farm_names(farms))}


def partition_by(values: Sequence[str]) -> dict[str, list[int]]:
    """Make a farm for each distinct value, whichever way it is spelt, and return each farm's rows."""
    names = distinct_classes(values)
    if len(names) > MAX_FARMS:
        raise UserError(f"That column has {len(names):,} values, and a run has at most {MAX_FARMS:,} farms.")
    owners = np.array(class_numbers(values, names))
    return {name: np.flatnonzero(owners == place).tolist() for place, name in enumerate(names)}


def farm_names(farms: int) -> list[str]:
    """Name that many virtual farms, with numbers padded so that the names sort in order."""
    return [f"farm-{number:0{len(str(farms))}}" for number in range(1, farms + 1)]
