"""Answers about how a farm's examples are spread over the classes."""

import numpy as np

from ...common.arrays import Arrays
from ...common.class_names import class_numbers, resolve_aliases
from ...common.metrics.scores import jensen_shannon
from ...common.protocol.requests.classes import ClassCountsRequest, DivergenceReply, DivergenceRequest
from ..context import Context
from ..task import Handlers


def _class_counts(request: ClassCountsRequest, context: Context) -> Arrays:
    if request.alone_in:
        context.callbacks.on_notice(
            f"No other farm has {request.plan.noun}s of {', '.join(request.alone_in)}. "
            "The sums for such a class come from this farm alone, and masks cannot hide that."
        )
    numbers = np.array(class_numbers(resolve_aliases(context.task.labels, request.plan.aliases), list(request.places)))
    places = np.array(list(request.places.values()), int)[numbers[numbers >= 0]]
    return {"counts": np.bincount(places.clip(max=request.classes), minlength=request.classes).astype(np.int64)}


def _divergence(request: DivergenceRequest, context: Context) -> DivergenceReply:
    model, split = context.model_and_split(request)
    counts = np.bincount(split.labels[split.labels >= 0], minlength=len(model.card.classes))
    return DivergenceReply(divergence=round(jensen_shannon(counts, np.array(request.shares)), 3))


HANDLERS: Handlers = {ClassCountsRequest: _class_counts, DivergenceRequest: _divergence}
