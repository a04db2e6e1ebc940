"""What a farm could have learnt by itself: the read-out on the run's first features, from its own examples."""

import numpy as np

from ...common.arrays import Arrays, stack_batches
from ...common.config.plan import Plan
from ...common.io.console import OnProgress
from ...common.model import readout
from ...common.model.model import Model
from ..crossfit import MOST_ROWS, DesignMatrix
from ..task import Split, Task


def answers_alone(task: Task, first: Model, plan: Plan, split: Split, on_progress: OnProgress) -> np.ndarray:
    """The class that it would give each held-out row, or -1."""
    training = split.training[:MOST_ROWS]
    if not (len(training) and len(split.held_out)):
        return np.full(len(split.held_out), -1)
    features = stack_batches(task.features(first, plan, training), len(training), on_progress)
    own = _readout(features, np.eye(len(first.card.classes), dtype=np.float32)[split.labels[training]], plan.penalty)
    return np.concatenate(
        [readout.logits(own, batch).argmax(axis=1) for batch in task.features(first, plan, split.held_out)]
    )


def _readout(features: np.ndarray, targets: np.ndarray, penalty: float) -> Arrays:
    terms, shares = DesignMatrix(features), targets.mean(axis=0)
    duals = np.linalg.solve(terms.kernel(penalty), targets - shares)
    return terms.moments | {"readout.weight": terms.weights(duals), "readout.bias": shares}
