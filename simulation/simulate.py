"""A whole federation in one process."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

from ..common.cache import Cache
from ..common.classes import Layout, class_numbers, named_like, unaliased
from ..common.errors import UserError
from ..common.files import refuse_writing_inside, write_whole
from ..common.link import name_of
from ..common.photos.catalogue import list_photos, read_photos
from ..common.photos.copies import picture_lots
from ..common.photos.holdout import units_of
from ..common.plan import Plan, load_plan
from ..field.evaluate import evaluate_cached
from ..server.checkpoint import DEFAULT_RUNS, open_run
from ..server.course import conduct
from ..server.run import Run
from .partition import dirichlet_partition, partition_by
from .transport import VirtualRoster

PARTITION_FILE = "partition.json"


def simulate(
    data: Path,
    plan: Plan,
    *,
    alpha: float = 1,
    by: str | None = None,
    layout: Layout | None = None,
    test: Path | None = None,
    out: Path | None = None,
) -> Path:
    """Returns the run's folder."""
    for photo_folder in filter(None, (data, test)):
        refuse_writing_inside(photo_folder, out or DEFAULT_RUNS)
    listing, cache = list_photos(data, layout, by), Cache()
    learning = listing.for_learning()
    testing = list_photos(test, layout) if test else None if learning is listing else replace(listing, notes=[])
    photos = read_photos(learning, cache)
    test_photos = read_photos(testing.for_testing(), cache) if testing else []
    labels, test_labels = (unaliased([photo.label for photo in some], plan.aliases) for some in (photos, test_photos))
    if test_labels and max(class_numbers(named_like(test_labels, list(set(labels))), labels)) < 0:
        raise UserError(f"The test photos share no class with {data}. Check that both are of the same crop.")

    pictures = picture_lots(photos)
    if by:
        partition = partition_by([photo.farm for photo in photos])
        plan = load_plan(None, dict(plan) | {"farms": len(partition)})
    else:
        partition = dirichlet_partition(labels, units_of(photos, pictures), plan.farms, alpha, plan.seed)
    shares = {farm: [photos[row] for row in rows] for farm, rows in partition.items()}
    source = name_of(ascii([[(p.key, p.label, p.group) for p in share] for share in shares.values()]).encode())

    with open_run(out, plan, source) as (folder, state):
        # Importing PyTorch takes seconds, so mistakes are reported first.
        from ..client.photos import PhotoTask

        files = {farm: sorted(_shown(photo.path, data) for photo in share) for farm, share in shares.items()}
        write_whole(folder.path / PARTITION_FILE, json.dumps(files, indent=1).encode())
        tasks = {farm: PhotoTask(share, cache, pictures[partition[farm]]) for farm, share in shares.items()}
        notebooks = folder.path / "state" / "farms"
        run = Run(VirtualRoster(tasks, folder.lineage, notebooks), folder, state)
        conduct(run, (lambda model: evaluate_cached(model, test_photos, cache)) if test_photos else None)
        shutil.rmtree(notebooks, ignore_errors=True)
    return folder.path


def _shown(path: Path, data: Path) -> str:
    """A manifest may name files anywhere."""
    folder = data if data.is_dir() else data.parent
    return (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix()
