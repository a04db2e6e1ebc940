"""A farm's review of a photo model, beside the read-out that it could have fitted alone."""

from dataclasses import replace

import numpy as np

from ...common.arrays import Arrays, stack_batches
from ...common.config.plan import Plan
from ...common.io.console import OnProgress
from ...common.metrics.gain import Gain
from ...common.metrics.review import review_counts
from ...common.model.model import Model
from ...common.model.readout import ReadOut
from ...common.protocol.requests.scoring import ReviewRequest
from ..context import Context
from ..crossfit import MOST_ROWS, DesignMatrix
from ..task import Handlers, Split, Task
from .scoring import model_logits


def _review(request: ReviewRequest, context: Context) -> Arrays:
    model, split = context.model_and_sample(request)
    logits = model_logits(context.task, model, request.plan, split.held_out)
    initial = context.patches.model(request.initial_model)
    with context.callbacks.working("Fitting a model to this farm alone") as on_progress:
        alone = _answers_alone(context.task, initial, request.plan, split, on_progress)
    counts = review_counts(logits / request.temperature, alone, split.labels[split.held_out])
    context.callbacks.on_gain(Gain.from_counts(counts["outcomes"]))
    return counts


def _answers_alone(task: Task, initial: Model, plan: Plan, split: Split, on_progress: OnProgress) -> np.ndarray:
    """Return the class that the farm's own read-out gives each held-out photo, or -1 if it cannot fit one."""
    training = split.training[:MOST_ROWS]
    if not (len(training) and len(split.held_out)):
        return np.full(len(split.held_out), -1)
    features = stack_batches(task.features(initial, plan, training), len(training), on_progress)
    targets = np.eye(len(initial.card.classes), dtype=np.float32)[split.labels[training]]
    readout = _fitted(DesignMatrix(features), targets, plan.penalty)
    batches = task.features(initial, plan, split.held_out)
    return np.concatenate([readout.scores(batch).argmax(axis=1) for batch in batches])


def _fitted(design: DesignMatrix, targets: np.ndarray, penalty: float) -> ReadOut:
    shares = targets.mean(axis=0)
    duals = np.linalg.solve(design.kernel(penalty), targets - shares)
    return replace(design.readout, weight=design.weights(duals), bias=shares)


HANDLERS: Handlers = {ReviewRequest: _review}
