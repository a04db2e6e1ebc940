"""How long a run will take, from a few of its photos on this machine."""

import tempfile
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...client.task import Split
from ...common.config.plan import Plan
from ...common.io.cache import Cache
from ...common.io.console import no_progress
from ...common.model.model import Model
from ...common.model.trainable import trainable_arrays
from ...strategies.local import Correction

SAMPLE = 32
COSTLY_KEYS = {"backbone", "pretrained", "weights", "image_size", "views", "enhance", "layers", "batch_size"}
# Writing, rounding and adding up an update, and the solves and the export, as on a small server.
UPDATE_BYTES_A_SECOND, FIXED_SECONDS, SECONDS_A_FARM = 50e6, 5, 0.3


class Pace(NamedTuple):
    passing: float
    training: float
    """Seconds for each photo."""
    update_bytes: int


def seconds_for(plan: Plan, examples: int, farms: int) -> float:
    if plan.target:
        return 1 + plan.rounds * examples / 50_000
    pace = _pace(Plan(**{key: getattr(plan, key) for key in COSTLY_KEYS}).model_dump_json(), plan.weights)
    a_round = examples * plan.epochs * pace.training + farms * pace.update_bytes / UPDATE_BYTES_A_SECOND
    return FIXED_SECONDS + farms * SECONDS_A_FARM + examples * pace.passing + plan.rounds * plan.fraction * a_round


@cache
def _pace(costly: str, weights: Path | None) -> Pace:
    """The time depends on the photos' size alone, so drawn leaves serve."""
    from ...client.tasks.photos import PhotoTask
    from ...common.data.images.catalogue import list_photos, read_photos
    from ...common.model.network.pretrained import card_for, fresh_layers, pretrained_backbone
    from ..leaves import DISEASES, draw_folder

    plan = Plan.model_validate_json(costly).model_copy(update={"weights": weights})
    model = Model(card := card_for(plan, DISEASES), pretrained_backbone(plan) | fresh_layers(card))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        draw_folder(Path(folder, "leaves"), {DISEASES[0]: 2 * SAMPLE}, seed=0)
        task = PhotoTask(read_photos(list_photos(Path(folder, "leaves")), None), Cache(Path(folder, "cache")))
        # The first half warms the libraries up.
        for rows in np.arange(2 * SAMPLE).reshape(2, -1):
            started = time.perf_counter()
            list(task.features(model, plan, rows))
            learner, passed = task.learner(model, plan), time.perf_counter()
            learner.train(
                Split(np.zeros(2 * SAMPLE, int), rows, rows[:0]),
                1e-3,
                Correction(),
                np.random.default_rng(0),
                no_progress,
            )
            seconds = np.diff([started, passed, time.perf_counter()]) / SAMPLE
    return Pace(seconds[0], seconds[1], sum(array.nbytes for array in trainable_arrays(model, plan.layers).values()))  # pyright: ignore[reportPossiblyUnboundVariable]
