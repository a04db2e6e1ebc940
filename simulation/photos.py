"""One set of photos, dealt out to virtual farms."""

from dataclasses import replace
from pathlib import Path

from ..client.task import Task
from ..common.class_names import class_numbers, distinct_classes, named_like, unaliased
from ..common.config.plan import Plan
from ..common.data.images.catalogue import dataset_key, list_photos, read_photos
from ..common.data.images.copies import picture_hashes
from ..common.data.images.holdout import units_of
from ..common.errors import UserError
from ..common.io.cache import Cache
from ..common.io.files import shown_within
from ..field.evaluate import photo_test_set
from .corruptions import corrupt_photos
from .partition import dirichlet_partition, partition_by
from .source import PartitionedData, Source
from .troubles import Idle, idle_farms


def partition_photos(source: Source, plan: Plan) -> PartitionedData:
    listing, cache = list_photos(source.data, source.layout, source.by), Cache()
    learning = listing.for_learning()
    own_test = None if learning is listing else replace(listing, notes=[])
    testing = list_photos(source.test, source.layout) if source.test else own_test
    photos = read_photos(learning, cache)
    test_photos = read_photos(testing.for_testing(), cache) if testing else []
    labels, test_labels = (unaliased([photo.label for photo in some], plan.aliases) for some in (photos, test_photos))
    if test_labels and max(class_numbers(named_like(test_labels, list(set(labels))), labels)) < 0:
        raise UserError(f"The test photos share no class with {source.data}. Check that both are of the same crop.")

    pictures = picture_hashes(photos)
    if source.by:
        partition = partition_by([photo.farm for photo in photos])
    else:
        partition = dirichlet_partition(labels, units_of(photos, pictures), plan.farms, source.alpha, plan.seed)
    clean = {farm: [photos[row] for row in rows] for farm, rows in partition.items()}
    idle = idle_farms(plan, {farm: len(share) for farm, share in clean.items()})

    def tasks(scratch: Path) -> dict[str, Task]:
        from ..client.tasks.photos import PhotoTask  # Importing PyTorch takes seconds, so mistakes are reported first.

        class IdleTask(Idle, PhotoTask):
            pass

        shares = source.chosen(corrupt_photos(clean, plan, scratch))
        lots = {farm: pictures[partition[farm]] for farm, share in shares.items() if share is clean.get(farm)}
        return {
            farm: (IdleTask if farm in idle else PhotoTask)(share, cache, lots.get(farm))
            for farm, share in shares.items()
            if share
        }

    return PartitionedData(
        plan=plan,
        key=dataset_key(source.chosen(clean).values()),
        holdings={
            farm: sorted(shown_within(source.data, p.path) for p in share)
            for farm, share in source.chosen(clean).items()
        },
        tasks=tasks,
        classes=distinct_classes(labels),
        test=photo_test_set(test_photos, cache) if test_photos else None,
    )
