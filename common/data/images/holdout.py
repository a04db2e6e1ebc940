"""Choosing held-out photos, so that copies, groups and outings are not split between training and scoring."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ...class_names import class_numbers, distinct_classes
from .catalogue import Photo
from .copies import is_disputed, unit_hash

# Holding out a larger group would leave too little to learn from.
LARGEST_GROUP = 0.35
# Holding out an outing with more of a class would leave too little of that class.
MOST_OF_A_CLASS = 0.75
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

    Without groups it follows from the photo's outing, or failing that from its picture, so a photo is held out or not
    whichever farm has it; and one filed under two classes gets `NEVER`, since it has no right answer. A group is held
    out with all that it has.

    Args:
        photos: The photos, with or without groups.
        pictures: Their `picture_hashes`.
    """
    if not any(photo.group for photo in photos):
        order = np.full(len(photos), NEVER)
        rows = np.flatnonzero(~is_disputed(photos, pictures))
        order[rows] = _order_by_outing([photos[row] for row in rows.tolist()], pictures[rows])
        return order
    # There may be few groups, and left to chance none would be held out.
    _, unit, sizes = np.unique(unit_hashes(photos, pictures), return_inverse=True, return_counts=True)
    shares = np.where(sizes <= LARGEST_GROUP * len(photos), sizes / len(photos), 0)
    return np.where(shares > 0, shares.cumsum() - shares, NEVER)[unit]


def cross_fit_units(photos: Sequence[Photo], pictures: np.ndarray) -> np.ndarray:
    """Return for each photo a number that it shares with those to leave out with it: its group, outing or copies."""
    has_outings = any(photo.taken for photo in photos) and not any(photo.group for photo in photos)
    return held_out_order(photos, pictures) if has_outings else unit_hashes(photos, pictures)


def outing_of(photo: Photo) -> str:
    """Name a photo's outing, which is the hour of the clock in which it was taken, or return "" if it has no time."""
    return photo.taken.isoformat(timespec="hours") if photo.taken else ""


def _order_by_outing(photos: Sequence[Photo], pictures: np.ndarray) -> np.ndarray:
    """Return for each photo its outing's hash, or its picture's if it has no outing that can be held out whole."""
    first_outings: dict[float, str] = {}  # A copy may have lost its time, or have been given a later one.
    for outing, picture in sorted(zip(map(outing_of, photos), pictures.tolist(), strict=True)):
        if outing:
            first_outings.setdefault(picture, outing)
    if not first_outings:
        return pictures
    outings = np.array([first_outings.get(picture, "") for picture in pictures.tolist()])
    labels = [photo.label for photo in photos]
    classes = np.array(class_numbers(labels, distinct_classes(labels)))
    members = [np.flatnonzero(classes == number) for number in np.unique(classes)]

    is_whole = (outings != "") & (_shares(outings) <= LARGEST_GROUP)
    for rows in members:
        is_whole[rows] &= _shares(outings[rows]) <= MOST_OF_A_CLASS
    order = np.where(is_whole, [unit_hash(outing.encode()) for outing in outings], pictures)

    # There may be few outings, and left to chance none would be held out, or all of a class would.
    order[is_whole & (order == order.min())] = 0
    for rows in members:
        order[rows[is_whole[rows] & (order[rows] == order[rows].max())]] = NEVER
    return order


def _shares(values: np.ndarray) -> np.ndarray:
    """Return for each value the share of all the values that equal it."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[places] / len(values)
