"""Choosing held-out photos, so that copies and groups are never split between training and scoring."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from .catalogue import Photo
from .copies import is_disputed, unit_hash

# Holding out a larger group would leave too little to learn from.
LARGEST_GROUP = 0.35
NEVER = 1.0


def unit_hashes(photos: Sequence[Photo], pictures: np.ndarray) -> np.ndarray:
    """Return for each photo the hash, in [0, 1), of its unit: its copies, the rest of its group, and their copies.

    Args:
        photos: The photos, with or without groups.
        pictures: Their `picture_hashes`.
    """
    if not any(photo.group for photo in photos):
        return pictures
    groups = [
        unit_hash(ascii(photo.group).encode()) if photo.group else picture_hash
        for photo, picture_hash in zip(photos, pictures, strict=True)
    ]
    hashes, nodes = np.unique(np.array([pictures, groups]), return_inverse=True)
    picture, group = nodes.reshape(2, -1)
    links = coo_array((np.ones(len(photos)), (picture, group)), shape=(len(hashes), len(hashes)))
    unit = connected_components(links, directed=False)[1][group]
    lowest = np.ones(unit.max() + 1)
    np.minimum.at(lowest, unit, groups)
    return lowest[unit]


def held_out_order(photos: Sequence[Photo], pictures: np.ndarray) -> np.ndarray:
    """Return for each photo a number in [0, 1]. Those below any share make up about that share, in whole units.

    Without groups it depends on the picture alone, so a photo is held out or not whichever farm has it; and one filed
    under two classes gets `NEVER`, since it has no right answer. A group is held out with all that it has.

    Args:
        photos: The photos, with or without groups.
        pictures: Their `picture_hashes`.
    """
    if not any(photo.group for photo in photos):
        return np.where(is_disputed(photos, pictures), NEVER, pictures)
    # There may be few groups, and left to chance none would be held out.
    _, unit, sizes = np.unique(unit_hashes(photos, pictures), return_inverse=True, return_counts=True)
    shares = np.where(sizes <= LARGEST_GROUP * len(photos), sizes / len(photos), 0)
    return np.where(shares > 0, shares.cumsum() - shares, NEVER)[unit]
