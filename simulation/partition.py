"""Dealing one folder's examples out to virtual farms."""

from collections.abc import Sequence

import numpy as np

from ..common.class_names import class_numbers, distinct_classes
from ..common.config.plan import MAX_FARMS
from ..common.errors import UserError


def dirichlet_partition(
    labels: Sequence[str], groups: np.ndarray, farms: int, alpha: float, seed: int
) -> dict[str, list[int]]:
    """Each farm's rows. Every class is shared out by its own draw, a group stays whole, and no farm is left empty."""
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
    """A farm for each value, whichever way it is spelt."""
    names = distinct_classes(values)
    if len(names) > MAX_FARMS:
        raise UserError(f"That column has {len(names):,} values, and a run has at most {MAX_FARMS:,} farms.")
    owners = np.array(class_numbers(values, names))
    return {name: np.flatnonzero(owners == place).tolist() for place, name in enumerate(names)}


def farm_names(farms: int) -> list[str]:
    return [f"farm-{number:0{len(str(farms))}}" for number in range(1, farms + 1)]
