"""Answers to a trusted server about how a farm's examples are spread over the classes."""

import numpy as np

from ...common.metrics.scores import jensen_shannon
from ...common.protocol.request import ModelRequest
from ...common.protocol.requests.classes import ClassCountsRequest, DivergenceReply, DivergenceRequest
from ..context import Context
from ..task import Handlers


def _counts(request: ModelRequest, context: Context) -> np.ndarray:
    model, split = context.model_and_split(request)
    return np.bincount(split.labels[split.labels >= 0], minlength=len(model.card.classes)).astype(np.int64)


def _divergence(request: DivergenceRequest, context: Context) -> DivergenceReply:
    return DivergenceReply(divergence=round(jensen_shannon(_counts(request, context), np.array(request.shares)), 3))


HANDLERS: Handlers = {
    ClassCountsRequest: lambda request, context: {"counts": _counts(request, context)},
    DivergenceRequest: _divergence,
}
