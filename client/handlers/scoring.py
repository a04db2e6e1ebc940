"""Answers on how a model fares on a farm's examples, and on what those are worth."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ...common.arrays import Arrays
from ...common.config.plan import Plan
from ...common.metrics.calibration import calibration_losses
from ...common.metrics.scores import confusion_counts
from ...common.model.linear import gram_of, upper_triangle
from ...common.model.model import Model
from ...common.model.surrogate import surrogate_of
from ...common.protocol.requests.scoring import ScoreRequest, SurrogateGramsRequest
from ..context import Context
from ..task import Handlers, Split, Task


def model_logits(task: Task, model: Model, plan: Plan, rows: np.ndarray) -> np.ndarray:
    """Return the model's outputs for these examples, with a number in place of any that is none."""
    batches = (model.logits(batch) for batch in task.features(model, plan, rows))
    return np.nan_to_num(np.concatenate([np.empty((0, model.card.outputs)), *batches]))


def classification_sums(
    logits_of: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, split: Split, classes: int
) -> Arrays:
    """Return the confusion counts and calibration losses of these examples. `logits_of` takes row numbers."""
    truth = split.labels[rows]
    # A wrecked model must score badly, and not make the farm's reply invalid.
    logits = np.nan_to_num(logits_of(rows)).clip(-1e4, 1e4) if len(rows) else np.empty((0, classes))
    confusion = confusion_counts(truth, logits.argmax(axis=1), classes)
    return {"confusion": confusion, "losses": calibration_losses(logits, truth)}


def _score(request: ScoreRequest, context: Context) -> Arrays:
    model, split = context.model_and_sample(request)

    def by_learner(rows: np.ndarray) -> np.ndarray:
        return context.task.learner(model, request.plan).logits(rows)

    logits_of = by_learner if request.approximate else partial(model_logits, context.task, model, request.plan)
    return classification_sums(logits_of, split.held_out, split, len(model.card.classes))


def _surrogate_grams(request: SurrogateGramsRequest, context: Context) -> Arrays:
    model, split = context.model_and_split(request)
    surrogate = surrogate_of(model)
    originals = context.task.originals()
    grams = []
    for part in (split.training, split.held_out):
        rows = np.intersect1d(part, originals)
        terms = map(surrogate.terms, context.task.features(model, request.plan, rows))
        targets = surrogate.targets((split.labels if split.targets is None else split.targets)[rows])
        grams.append(gram_of(np.concatenate([np.empty((0, surrogate.width)), *terms]), targets))
    return {"grams": upper_triangle(np.array(grams))}


HANDLERS: Handlers = {ScoreRequest: _score, SurrogateGramsRequest: _surrogate_grams}
