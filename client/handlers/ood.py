"""A farm's parts of the sums that fit the out-of-distribution detector, and its check for drift."""

import numpy as np

from ...common.arrays import Arrays
from ...common.errors import BadMessageError
from ...common.model.model import Model
from ...common.model.ood import MOST_DIRECTIONS, Regions, drift_notice
from ...common.protocol.requests.ood import DistancesRequest, DriftRequest, SpreadRequest
from ..context import Context
from ..task import Handlers
from .readout import model_and_rows, photo_weights


def _spread(request: SpreadRequest, context: Context) -> Arrays:
    model, rows = model_and_rows(request, context)
    region = _new_region(model)
    directions = context.attached.get("directions", np.empty(0))
    if directions.shape[1:] != region.centre.shape[1:] or len(directions) > MOST_DIRECTIONS:
        raise BadMessageError(f"the detector's directions have the shape {directions.shape}")
    weights = photo_weights(request, context, rows)
    return {"spread": region.spread(directions, ((features, weights[batch]) for features, batch in rows.training()))}


def _distances(request: DistancesRequest, context: Context) -> Arrays:
    model, rows = model_and_rows(request, context)
    is_counted = context.blur(request).counted(rows.labels)
    counted = (features[is_counted[batch]] for features, batch in rows.held_out())
    return {"distances": model.classifier.distance_counts(_new_region(model), counted)}


def _check_drift(request: DriftRequest, context: Context) -> None:
    task = context.task
    model = context.patches.model(request.model)
    labels = task.split(model.card, request.plan).labels
    learnt = context.state.learnt()
    new = np.array([row for row, key in enumerate(task.keys) if labels[row] >= 0 and key not in learnt], int)
    novelty: list[float] = []
    with context.callbacks.working("Comparing new photos with last season's") as on_progress:
        for features in task.features(model, request.plan, new):
            novelty += model.novelty(features).tolist()
            on_progress(len(novelty) / len(new))
    if notice := drift_notice(np.array(novelty), "new photo" if learnt else "photo"):
        context.callbacks.on_drift(notice)


def _new_region(model: Model) -> Regions:
    """Return the region that is being fitted."""
    region = Regions.read(model.weights)
    if region.centre is None:
        raise BadMessageError("the model has no region to fit")
    return region


HANDLERS: Handlers = {
    SpreadRequest: _spread,
    DistancesRequest: _distances,
    DriftRequest: _check_drift,
}
