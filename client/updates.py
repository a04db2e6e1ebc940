"""A farm's part in a round: train once, report F1, and send the weighed change."""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np

from ..common import messages
from ..common.arrays import Arrays, round_with_carry
from ..common.console import Report
from ..common.link import name_of
from ..common.masks.grid import Grids, rounded
from ..common.metrics import scores_from
from ..common.model.file import Model
from ..common.plan import ATTENDANCE_KEYS, Plan
from .notebook import Notebook
from .sums import tally
from .task import Split, Task

STAND_IN_ROWS = 8


class Updates:
    def __init__(
        self, task: Task, notebook: Notebook, working: Callable[[str], AbstractContextManager[Report]]
    ) -> None:
        self._task = task
        self._notebook = notebook
        self._working = working

    def per_class_f1(self, ask: messages.Train, model: Model, split: Split) -> str:
        confusion = self._trained(ask, model, split)["confusion"]
        f1 = scores_from(confusion, model.card.classes).per_class_f1
        held = [name for name, examples in zip(model.card.classes, confusion.sum(axis=1), strict=True) if examples]
        return json.dumps({name: f1[name] for name in held})

    def sizes(self, ask: messages.Sizes, model: Model, split: Split) -> Arrays:
        owed = [values for _, values in sorted(self._owed(ask, model, split).items())]
        typical = [np.sqrt(np.mean(np.square(values), dtype=np.float64)) for values in owed]
        return {"typical": np.array(typical), "largest": np.array([np.abs(values).max() for values in owed])}

    def update(self, ask: messages.Update, model: Model, split: Split, grids: Grids | None) -> Arrays:
        sent = self._owed(ask, model, split)
        if grids is None:
            sent, carry = round_with_carry(sent, {}, ask.plan.update_rounding)
        else:
            rounding = {name: rounded(sent[name], grid) * grid.step for name, grid in grids.items() if grid.width < 4}
            carry = {name: (sent[name] - values).astype(np.float32) for name, values in rounding.items()}
        # The old carry stays until a later ask confirms that this round was kept.
        self._notebook.write("carry", _key(ask.plan, ask.round), carry, also_keep=_key(ask.plan, ask.last_kept))
        return sent

    def _owed(self, ask: messages.Weighed, model: Model, split: Split) -> Arrays:
        note, weight = self._trained(ask, model, split), np.float32(ask.weight)
        carry = self._notebook.read("carry", _key(ask.plan, ask.last_kept)) or {}
        return {name: change * weight + carry.get(name, 0) for name, change in note.items() if name != "confusion"}

    def _trained(self, ask: messages.AboutRound, model: Model, split: Split) -> Arrays:
        """What the round changed, and the trained network's confusion counts. Each round is trained once."""
        plan = ask.plan
        key = _key(plan, ask.round, ask.learning_rate, ask.model, self._task.stamp, split.key)
        if (note := self._notebook.read("round", key)) is None:
            # Seeded by the photos and not by the farm's name, so that a simulation can repeat a real run.
            rng = np.random.default_rng([plan.seed, ask.round, int(self._task.stamp, 16)])
            learner = self._task.learner(model, plan)
            with self._working(f"Round {ask.round} of {plan.rounds}") as report:
                trained = learner.train(split, ask.learning_rate, rng, report)
            note = {name: values - model.weights[name] for name, values in trained.items()}
            note["confusion"] = tally(learner.logits, _rows_for_f1(split), split, model)["confusion"]
            self._notebook.write("round", key, note)
        return note


def _rows_for_f1(split: Split) -> np.ndarray:
    """The held-out rows. For a class with none, a few training rows stand in."""
    training_labels = split.labels[split.training]
    lacking = np.setdiff1d(training_labels, split.labels[split.held_out])
    return np.concatenate([split.held_out, *(split.training[training_labels == c][:STAND_IN_ROWS] for c in lacking)])


def _key(plan: Plan, *details: object) -> str:
    return name_of(ascii((plan.model_dump_json(exclude=ATTENDANCE_KEYS), details)).encode())
