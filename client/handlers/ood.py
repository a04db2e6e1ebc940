"""A farm's parts of the sums that fit the out-of-distribution detector, and its check for drift."""

import numpy as np

from ...common.arrays import Arrays
from ...common.model.ood import drift_notice, sketch_moments
from ...common.protocol.requests.ood import DistancesRequest, DriftRequest, SketchMomentsRequest
from ..context import Context
from ..task import Handlers
from .readout import model_and_rows


def _sketch_moments(request: SketchMomentsRequest, context: Context) -> Arrays:
    model, rows = model_and_rows(request, context)
    return sketch_moments(model.readout.standardise(features) for features, _ in rows.training())


def _distances(request: DistancesRequest, context: Context) -> Arrays:
    model, rows = model_and_rows(request, context)
    is_counted = context.blur(request).counted(rows.labels)
    counted = (features[is_counted[batch]] for features, batch in rows.held_out())
    return {"distances": model.classifier.distance_counts(counted)}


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


HANDLERS: Handlers = {
    SketchMomentsRequest: _sketch_moments,
    DistancesRequest: _distances,
    DriftRequest: _check_drift,
}
