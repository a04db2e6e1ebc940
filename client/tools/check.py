"""Finding what is wrong with a farm's photos, before anyone trains on them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...common.class_names import class_numbers, distinct_classes
from ...common.config.plan import IMAGE_SIZE
from ...common.data.images.catalogue import Photo, examine, pixels_of
from ...common.data.images.copies import is_disputed, picture_hashes
from ...common.data.images.listing import Listing
from ...common.io.cache import Cache
from ...common.io.console import progress
from ...common.model.model import Model
from ...common.model.ood import drift_notice
from ...common.parallel import in_parallel
from ...common.typos import look_alikes
from .quality import flaw_of


@dataclass(frozen=True)
class Findings:
    """What `check` found in a farm's photos. The result of a search that was not run is None."""

    classes: dict[str, int]
    """The number of readable photos in each class."""
    look_alikes: list[tuple[str, str]]
    unreadable: dict[Path, str]
    duplicates: list[list[Photo]]
    """Groups of copies of one picture within a class."""
    conflicts: list[list[Photo]]
    """Groups of copies of one picture that are filed under several classes."""
    blurred: list[Photo]
    dark: list[Photo]
    wrong_labels: list[tuple[Photo, str]] | None = None
    """Photos with the class that each looks like, the likeliest mistake first."""
    unfamiliar: list[Photo] | None = None
    """Photos that are out of distribution for the model, the strangest first."""
    drift: str | None = None

    def as_json(self) -> dict[str, Any]:
        """Return the findings ready for JSON, with each photo as its path."""

        def files(photos: Sequence[Photo]) -> list[str]:
            return [str(photo.path) for photo in photos]

        wrong_labels = None
        if self.wrong_labels is not None:
            wrong_labels = [
                {"file": str(photo.path), "label": photo.label, "looks_like": other}
                for photo, other in self.wrong_labels
            ]
        return {
            "classes": self.classes,
            "look_alikes": self.look_alikes,
            "unreadable": list(map(str, self.unreadable)),
            "duplicates": list(map(files, self.duplicates)),
            "conflicts": list(map(files, self.conflicts)),
            "blurred": files(self.blurred),
            "dark": files(self.dark),
            "wrong_labels": wrong_labels,
            "unfamiliar": None if self.unfamiliar is None else files(self.unfamiliar),
        }


def check(listing: Listing, cache: Cache, *, labels: bool = False, model: Model | None = None) -> Findings:
    """Look for unreadable, copied, blurred and dark photos, and for class names that look alike.

    Args:
        listing: The files to check.
        cache: Keeps thumbnails, pixels and features for later commands.
        labels: Also look for wrong labels, which takes a pass through a pretrained backbone.
        model: If given, also look for photos that are out of distribution for it.
    """
    photos, unreadable = examine(listing, cache)
    photos.sort(key=lambda photo: photo.path)
    classes = distinct_classes(file.label for file in listing.files)
    counts = Counter(class_numbers([photo.label for photo in photos], classes))
    pictures = picture_hashes(photos)
    flaws = _flaws(photos, cache)
    disputed = is_disputed(photos, pictures)
    findings = Findings(
        classes={name: counts[index] for index, name in enumerate(classes)},
        look_alikes=look_alikes(classes),
        unreadable=unreadable,
        duplicates=_copies(photos, pictures, ~disputed),
        conflicts=_copies(photos, pictures, disputed),
        blurred=flaws["blurred"],
        dark=flaws["dark"],
    )
    # The other searches import PyTorch, which takes seconds.
    if labels and photos:
        from .mislabelled import wrong_labels

        undisputed = np.flatnonzero(~disputed)
        findings = replace(
            findings, wrong_labels=wrong_labels([photos[r] for r in undisputed], pictures[undisputed], cache)
        )
    if model and photos:
        from ...common.data.images.features import FeatureExtractor

        novelty = FeatureExtractor(model, cache).each(photos, model.novelty)
        strangest_first = [photos[row] for row in np.argsort(-novelty) if novelty[row] > 1]
        findings = replace(findings, unfamiliar=strangest_first, drift=drift_notice(novelty))
    return findings


def _copies(photos: Sequence[Photo], pictures: np.ndarray, among: np.ndarray) -> list[list[Photo]]:
    """Return the groups of two or more copies of a picture, among the photos that the mask `among` selects."""
    groups = defaultdict(list)
    for row in np.flatnonzero(among).tolist():
        groups[pictures[row]].append(photos[row])
    return [group for group in groups.values() if len(group) > 1]


def _flaws(photos: Sequence[Photo], cache: Cache) -> dict[str | None, list[Photo]]:
    """Group the photos by their `flaw_of`."""
    flawed = defaultdict(list)
    with progress("Looking for blurred and dark photos") as on_progress:
        for row, flaw in enumerate(in_parallel(lambda photo: flaw_of(pixels_of(photo, IMAGE_SIZE, cache)), photos)):
            flawed[flaw].append(photos[row])
            on_progress(row / len(photos))
    return flawed
