"""How a model fares on a farm's examples."""

from functools import partial

import numpy as np

from ...common.arrays import Arrays
from ...common.config.plan import Plan
from ...common.metrics.gain import Gain
from ...common.metrics.review import review_counts
from ...common.model import ood
from ...common.model.model import Model
from ...common.protocol import messages
from ..callbacks import Callbacks
from ..state import ClientState
from ..task import Split, Task
from . import readout
from .local_baseline import answers_alone


class Scoring:
    def __init__(self, task: Task, notebook: ClientState, onlooker: Callbacks) -> None:
        self._task = task
        self._notebook = notebook
        self._onlooker = onlooker

    def compare(self, ask: messages.Compare, model: Model, split: Split) -> None:
        learnt = self._notebook.learnt()
        new = np.array(
            [row for row, key in enumerate(self._task.keys) if split.labels[row] >= 0 and key not in learnt], int
        )
        novelty: list[float] = []
        with self._onlooker.working("Comparing new photos with last season's") as on_progress:
            for features in self._task.features(model, ask.plan, new):
                novelty += model.novelty(features).tolist()
                on_progress(len(novelty) / len(new))
        if notice := ood.drift_notice(np.array(novelty), "new photo" if learnt else "photo"):
            self._onlooker.drifted(notice)

    def score(self, ask: messages.Score, model: Model, split: Split) -> Arrays:
        def by_learner(rows: np.ndarray) -> np.ndarray:
            return self._task.learner(model, ask.plan).logits(rows)

        logits_of = by_learner if ask.hasty and not ask.plan.target else partial(self._logits, model, ask.plan)
        return readout.tally(logits_of, split.held_out, split, model)

    def review(self, ask: messages.Review, model: Model, first: Model, split: Split) -> Arrays:
        truth, logits = split.labels[split.held_out], self._logits(model, ask.plan, split.held_out)
        with self._onlooker.working("Fitting a model to this farm alone") as on_progress:
            alone = answers_alone(self._task, first, ask.plan, split, on_progress)
        counts = review_counts(logits / ask.temperature, alone, truth)
        self._onlooker.compared(Gain.from_counts(counts["outcomes"]))
        return counts

    def _logits(self, model: Model, plan: Plan, rows: np.ndarray) -> np.ndarray:
        batches = (model.logits(batch) for batch in self._task.features(model, plan, rows))
        return np.nan_to_num(np.concatenate([np.empty((0, len(model.weights["head.bias"]))), *batches]))
