"""Estimate how long a run will take, by timing a few drawn photos on this machine."""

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

SAMPLE_PHOTOS = 32
COSTLY_KEYS = {"backbone", "pretrained", "weights", "image_size", "views", "enhance", "layers", "batch_size"}
# Writing, quantizing and adding up an update, and the solves and the export, as on a small server.
UPDATE_BYTES_A_SECOND = 50e6
FIXED_SECONDS = 5
SECONDS_A_FARM = 0.3


class _MeasuredCosts(NamedTuple):
    feature_seconds: float
    """The seconds to extract one photo's features."""
    training_seconds: float
    """The seconds to train on one photo once."""
    update_bytes: int


def seconds_for(plan: Plan, examples: int, farms: int) -> float:
    """Estimate the seconds that a simulation of `plan` takes here, with that many examples and farms in all."""
    if plan.target:
        return 1 + plan.rounds * examples / 50_000
    costs = _measure_costs(Plan(**{key: getattr(plan, key) for key in COSTLY_KEYS}).model_dump_json(), plan.weights)
    round_seconds = examples * plan.epochs * costs.training_seconds + farms * costs.update_bytes / UPDATE_BYTES_A_SECOND
    return (
        FIXED_SECONDS
        + farms * SECONDS_A_FARM
        + examples * costs.feature_seconds
        + plan.rounds * plan.fraction * round_seconds
    )


@cache
def _measure_costs(plan_json: str, weights: Path | None) -> _MeasuredCosts:
    """Time the feature extraction and the training. That depends on the photos' size alone, so drawn leaves serve.

    The plan comes as JSON, with only its `COSTLY_KEYS` set, so that rows of equal cost share one measurement.
    """
    from ...client.tasks.photos import PhotoTask
    from ...common.data.images.catalogue import list_photos, read_photos
    from ...common.model.network.pretrained import card_for, fresh_layers, pretrained_backbone
    from ..data.leaves import DISEASES, draw_folder

    plan = Plan.model_validate_json(plan_json).model_copy(update={"weights": weights})
    model = Model(card := card_for(plan, DISEASES), pretrained_backbone(plan) | fresh_layers(card))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        draw_folder(Path(folder, "leaves"), {DISEASES[0]: 2 * SAMPLE_PHOTOS}, seed=0)
        task = PhotoTask(read_photos(list_photos(Path(folder, "leaves")), None), Cache(Path(folder, "cache")))
        # The first half warms the libraries up.
        for rows in np.arange(2 * SAMPLE_PHOTOS).reshape(2, -1):
            started = time.perf_counter()
            list(task.features(model, plan, rows))
            learner = task.learner(model, plan)
            extracted = time.perf_counter()
            learner.train(
                Split(np.zeros(2 * SAMPLE_PHOTOS, int), rows, rows[:0]),
                1e-3,
                Correction(),
                np.random.default_rng(0),
                no_progress,
            )
            seconds = np.diff([started, extracted, time.perf_counter()]) / SAMPLE_PHOTOS
    update_bytes = sum(array.nbytes for array in trainable_arrays(model, plan.layers).values())
    return _MeasuredCosts(seconds[0], seconds[1], update_bytes)  # pyright: ignore[reportPossiblyUnboundVariable]
