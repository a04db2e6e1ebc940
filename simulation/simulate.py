"""A whole federation in one process."""

import json
import shutil
from pathlib import Path

from ..common.cache import Cache
from ..common.classes import class_numbers
from ..common.errors import UserError
from ..common.files import refuse_writing_inside, write_whole
from ..common.link import name_of
from ..common.photos.catalogue import read_photos
from ..common.photos.copies import picture_lots
from ..common.plan import Plan
from ..server.checkpoint import DEFAULT_RUNS, open_run
from ..server.course import conduct
from ..server.run import Run
from .partition import dirichlet_partition
from .transport import VirtualRoster

PARTITION_FILE = "partition.json"


def simulate(data: Path, plan: Plan, *, alpha: float = 1, test: Path | None = None, out: Path | None = None) -> Path:
    """Returns the run's folder."""
    for photo_folder in filter(None, (data, test)):
        refuse_writing_inside(photo_folder, out or DEFAULT_RUNS)
    cache = Cache()
    photos = read_photos(data, cache)
    labels = [photo.label for photo in photos]
    test_photos = read_photos(test, cache) if test else []
    if test and max(class_numbers([photo.label for photo in test_photos], labels)) < 0:
        raise UserError(f"{test} shares no class with {data}. Check that both are of the same crop.")
    partition = dirichlet_partition(labels, picture_lots(photos), plan.farms, alpha, plan.seed)
    shares = {farm: [photos[row] for row in rows] for farm, rows in partition.items()}
    source = name_of(ascii([[(photo.key, photo.label) for photo in share] for share in shares.values()]).encode())

    with open_run(out, plan, source) as (folder, state):
        # Importing PyTorch takes seconds, so mistakes are reported first.
        from ..client.photos import PhotoTask
        from ..field.evaluate import evaluate

        files = {farm: sorted(p.path.relative_to(data).as_posix() for p in share) for farm, share in shares.items()}
        write_whole(folder.path / PARTITION_FILE, json.dumps(files, indent=1).encode())
        tasks = {farm: PhotoTask(share, cache) for farm, share in shares.items()}
        notebooks = folder.path / "state" / "farms"
        run = Run(VirtualRoster(tasks, folder.lineage, notebooks), folder, state)
        conduct(run, (lambda model: evaluate(model, test_photos, cache)) if test else None)
        shutil.rmtree(notebooks, ignore_errors=True)
    return folder.path
