"""Partition one set of photos among virtual farms."""

from dataclasses import replace
from pathlib import Path

from ...client.task import Task
from ...common.class_names import class_numbers, distinct_classes, match_crop_prefix, resolve_aliases
from ...common.config.plan import Plan
from ...common.data.images.catalogue import Photo, dataset_key, list_photos, read_photos
from ...common.data.images.copies import picture_hashes, without_copies_of
from ...common.data.images.holdout import unit_hashes
from ...common.errors import UserError
from ...common.io.cache import Cache
from ...common.io.console import counted, say
from ...common.io.files import shown_within
from ...common.testset import TestSet
from ...field.evaluate import photo_test_set
from ..troubles import IdleMixin, idle_farms
from .corruptions import corrupt_photos
from .partition import dirichlet_partition, partition_by
from .source import PartitionedData, Source


def partition_photos(source: Source, plan: Plan) -> PartitionedData:
    """Read the source's photos, and partition them by its column `by` or else by Dirichlet draws.

    The plan's corruptions are applied later, when the farms' tasks are built.
    """
    listing = list_photos(source.data, source.layout, source.by)
    cache = Cache()
    learning = listing.for_learning()
    listed_test = None if learning is listing else replace(listing, notes=[])
    testing = list_photos(source.test, source.layout) if source.test else listed_test
    photos = read_photos(learning, cache)
    test_photos = read_photos(testing.for_testing(), cache) if testing else []
    labels = resolve_aliases([photo.label for photo in photos], plan.aliases)
    test_labels = resolve_aliases([photo.label for photo in test_photos], plan.aliases)
    if test_labels and max(class_numbers(match_crop_prefix(test_labels, list(set(labels))), labels)) < 0:
        raise UserError(f"The test photos share no class with {source.data}. Check that both are of the same crop.")

    pictures = picture_hashes(photos)
    if source.by:
        partition = partition_by([photo.farm for photo in photos])
    else:
        partition = dirichlet_partition(labels, unit_hashes(photos, pictures), plan.farms, source.alpha, plan.seed)
    clean = {farm: [photos[row] for row in rows] for farm, rows in partition.items()}
    idle = idle_farms(plan, {farm: len(farm_photos) for farm, farm_photos in clean.items()})

    def tasks(scratch: Path) -> dict[str, Task]:
        from ...client.tasks.photos import PhotoTask  # Importing PyTorch takes seconds, so mistakes are reported first.

        class IdleTask(IdleMixin, PhotoTask):
            pass

        photos_by_farm = source.participants(corrupt_photos(clean, plan, scratch))
        # The hashes that are known already still hold for a farm whose photos are unchanged.
        known_pictures = {
            farm: pictures[partition[farm]]
            for farm, farm_photos in photos_by_farm.items()
            if farm_photos is clean.get(farm)
        }
        return {
            farm: (IdleTask if farm in idle else PhotoTask)(farm_photos, cache, known_pictures.get(farm))
            for farm, farm_photos in photos_by_farm.items()
            if farm_photos
        }

    return PartitionedData(
        plan=plan,
        key=dataset_key(source.participants(clean).values()),
        examples_by_farm={
            farm: sorted(shown_within(source.data, photo.path) for photo in farm_photos)
            for farm, farm_photos in source.participants(clean).items()
        },
        tasks=tasks,
        classes=distinct_classes(labels),
        test=_unseen_test_set(test_photos, photos, cache) if test_photos else None,
    )


def _unseen_test_set(test_photos: list[Photo], farm_photos: list[Photo], cache: Cache) -> TestSet | None:
    """Return the test photos that are no copies of the farms' photos as a test set, or None if all are copies."""
    unseen = without_copies_of(farm_photos, test_photos)
    if not unseen:
        say("Every test photo is a copy of a training photo, so the score will be on held-out photos.")
        return None
    if copies := len(test_photos) - len(unseen):
        say(f"Leaving {counted(copies, 'test photo')} out of the score, since the training photos have copies.")
    return photo_test_set(unseen, cache, copies)
