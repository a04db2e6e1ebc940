"""Finding the photos that are copies of one picture: renamed, saved again, resized, mirrored or turned."""

import hashlib
from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from ...class_names import class_numbers, distinct_classes
from .catalogue import THUMBNAIL, Photo

# Two thumbnails show one picture if they differ by less than both of these, as a root mean square.
MOST_LEVELS = 4
MOST_OF_CONTRAST = 0.15


def picture_hashes(photos: Sequence[Photo]) -> np.ndarray:
    """Return for each photo a hash in [0, 1) that its copies share. It depends on the picture alone."""
    if not photos:
        return np.empty(0)
    distinct = sorted({photo.thumbnail for photo in photos})
    thumbnails = np.frombuffer(b"".join(distinct), np.uint8).reshape(-1, THUMBNAIL, THUMBNAIL, 3)
    pictures = _pictures(thumbnails)
    hash_by_picture: dict[int, float] = {}
    for picture, thumbnail in zip(pictures, distinct, strict=True):
        hash_by_picture.setdefault(picture, unit_hash(thumbnail))
    hash_by_thumbnail = {
        thumbnail: hash_by_picture[picture] for picture, thumbnail in zip(pictures, distinct, strict=True)
    }
    return np.array([hash_by_thumbnail[photo.thumbnail] for photo in photos])


def without_copies_of(others: Sequence[Photo], photos: Sequence[Photo]) -> list[Photo]:
    """Return the `photos` whose pictures are not among the `others`, under whatever class."""
    pictures = picture_hashes([*photos, *others])
    is_copy = np.isin(pictures[: len(photos)], pictures[len(photos) :])
    return [photos[row] for row in np.flatnonzero(~is_copy).tolist()]


def unit_hash(content: bytes) -> float:
    """Hash bytes to a number that is uniform in [0, 1)."""
    return int.from_bytes(hashlib.sha256(content).digest()[:6]) / 2**48


def is_disputed(photos: Sequence[Photo], pictures: np.ndarray) -> np.ndarray:
    """Return whether each photo's picture is also filed under another class.

    Args:
        photos: The labelled photos.
        pictures: Their `picture_hashes`.
    """
    labels = [photo.label for photo in photos]
    filings = np.unique(np.array([pictures, class_numbers(labels, distinct_classes(labels))]), axis=1)[0]
    return np.isin(pictures, filings[1:][filings[1:] == filings[:-1]])


def _pictures(thumbnails: np.ndarray) -> list[int]:
    """Number the thumbnails so that copies, and copies of copies, have the same number."""
    count = len(thumbnails)
    contrast = np.array([np.sqrt(thumbnail.var(axis=(0, 1)).mean()) for thumbnail in thumbnails])
    radius = np.minimum(MOST_LEVELS, MOST_OF_CONTRAST * contrast) * np.sqrt(thumbnails[0].size)
    invariants = _invariants(thumbnails)
    tree = KDTree(invariants)
    firsts = []
    seconds = []
    for first in range(count):
        near = np.array(tree.query_ball_point(invariants[first], radius[first]), dtype=int)
        if len(near := near[near > first]):
            differences = thumbnails[near, None] - _orientations(thumbnails[first].astype(np.float32))
            distances = np.sqrt(np.square(differences).sum(axis=(2, 3, 4)).min(axis=1))
            copies = near[distances <= np.minimum(radius[first], radius[near])].tolist()
            firsts += [first] * len(copies)
            seconds += copies
    links = coo_array((np.ones(len(firsts)), (firsts, seconds)), shape=(count, count))
    return connected_components(links, directed=False)[1].tolist()


def _invariants(thumbnails: np.ndarray) -> np.ndarray:
    """Reduce each thumbnail to a few numbers that no flip or turn changes.

    Two of these are never further apart than their thumbnails, so a k-d tree over them misses no copy.
    """
    side = 2
    blocks = THUMBNAIL // side
    from_edge = np.minimum(np.arange(blocks), np.arange(blocks)[::-1]).repeat(side)
    zones = np.minimum.outer(from_edge, from_edge) * blocks + np.maximum.outer(from_edge, from_edge)
    masks = [zones == zone for zone in np.unique(zones)]
    return np.concatenate([thumbnails[:, mask].sum(axis=1) / np.sqrt(mask.sum()) for mask in masks], axis=1)


def _orientations(image: np.ndarray) -> np.ndarray:
    """Return the image's eight flips and quarter turns."""
    return np.stack([np.rot90(side, turns) for side in (image, image[::-1]) for turns in range(4)])
