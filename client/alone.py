"""What a farm could have learnt by itself: the read-out on the run's first features, from its own examples."""

import numpy as np

from ..common.arrays import Arrays
from ..common.console import Report
from ..common.crossfit import MOST_ROWS
from ..common.model import reading
from ..common.model.file import Model
from ..common.plan import Plan
from .task import Split, Task

PARTS = 8


def answers_alone(task: Task, first: Model, plan: Plan, split: Split, report: Report) -> np.ndarray:
    """The class that it would give each held-out row, or -1."""
    training = split.training[:MOST_ROWS]
    if not (len(training) and len(split.held_out)):
        return np.full(len(split.held_out), -1)
    features, done = np.empty((len(training), len(first.weights["readout.mean"])), np.float32), 0
    for batch in task.features(first, plan, training):
        features[done : done + len(batch)] = batch
        done += len(batch)
        report(done / len(training))
    own = _readout(features, np.eye(len(first.card.classes), dtype=np.float32)[split.labels[training]], plan.penalty)
    return np.concatenate(
        [reading.logits(own, batch).argmax(axis=1) for batch in task.features(first, plan, split.held_out)]
    )


def _readout(features: np.ndarray, targets: np.ndarray, penalty: float) -> Arrays:
    """Ridge regression by the rows' kernel. All the terms at once would take three times the features' memory."""
    moments = {"readout.mean": features.mean(axis=0), "readout.scale": reading.scale_of(features.var(axis=0))}
    parts = np.array_split(np.arange(features.shape[1]), PARTS)

    def terms(part: np.ndarray) -> np.ndarray:
        return reading.terms({name: array[part] for name, array in moments.items()}, features[:, part], 2 * len(part))

    kernel = sum((some @ some.T for some in map(terms, parts)), penalty * np.eye(len(features), dtype=np.float32))
    duals = np.linalg.solve(kernel, targets - targets.mean(axis=0)).T
    weights = np.concatenate([(duals @ terms(part)).reshape(len(duals), 2, -1) for part in parts], axis=2)
    return moments | {"readout.weight": weights.reshape(len(duals), -1), "readout.bias": targets.mean(axis=0)}
