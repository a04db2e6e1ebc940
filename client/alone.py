"""What a farm could have learnt by itself: the read-out on the run's first features, from its own examples."""

import numpy as np

from ..common.arrays import Arrays, joined
from ..common.console import Report
from ..common.crossfit import MOST_ROWS, Terms
from ..common.model import reading
from ..common.model.file import Model
from ..common.plan import Plan
from .task import Split, Task


def answers_alone(task: Task, first: Model, plan: Plan, split: Split, report: Report) -> np.ndarray:
    """The class that it would give each held-out row, or -1."""
    training = split.training[:MOST_ROWS]
    if not (len(training) and len(split.held_out)):
        return np.full(len(split.held_out), -1)
    features = joined(task.features(first, plan, training), len(training), report)
    own = _readout(features, np.eye(len(first.card.classes), dtype=np.float32)[split.labels[training]], plan.penalty)
    return np.concatenate(
        [reading.logits(own, batch).argmax(axis=1) for batch in task.features(first, plan, split.held_out)]
    )


def _readout(features: np.ndarray, targets: np.ndarray, penalty: float) -> Arrays:
    terms, shares = Terms(features), targets.mean(axis=0)
    duals = np.linalg.solve(terms.kernel(penalty), targets - shares)
    return terms.moments | {"readout.weight": terms.weights(duals), "readout.bias": shares}
