"""A farm's part in a round: train once, report F1, and send the weighed change."""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial

import numpy as np

from ...common.arrays import Arrays, add_prefix, select_prefix, split_statistics
from ...common.config.plan import ATTENDANCE_KEYS, Plan
from ...common.io.console import OnProgress
from ...common.io.hashing import short_hash
from ...common.metrics.scores import scores_from
from ...common.model.model import CONTROL, Model
from ...common.protocol import messages
from ...common.protocol.compression import quantize_int8, quantize_with_feedback, root_mean_square
from ...common.secagg.quantization import Quantizers
from ...strategies import FedAvgStrategy, strategy_of
from ..state import ClientState
from ..task import Split, Task
from .readout import tally

STAND_IN_ROWS = 8
# What is sent, the rounding error still owed, the strategy's memory, layers that stay here, and confusion counts.
MESSAGE, CARRY, OWN, LOCAL, SCORES = "message/", "carry/", "own/", "local/", "scores/"

Note = Callable[[str], Arrays]
"""Reads one of those parts."""


class Updates:
    def __init__(
        self, task: Task, notebook: ClientState, working: Callable[[str], AbstractContextManager[OnProgress]]
    ) -> None:
        self._task = task
        self._notebook = notebook
        self._working = working

    def per_class_f1(self, ask: messages.Train, model: Model, split: Split) -> str:
        confusion = self._trained(ask, model, split)(SCORES)["confusion"]
        f1 = scores_from(confusion, model.card.classes).per_class_f1
        held = [name for name, examples in zip(model.card.classes, confusion.sum(axis=1), strict=True) if examples]
        return json.dumps({name: f1[name] for name in held})

    def sizes(self, ask: messages.Sizes, model: Model, split: Split) -> Arrays:
        owed = [values for _, values in sorted(self._owed(ask, self._trained(ask, model, split)).items())]
        largest = [max(values.max(), -values.min()) for values in owed]
        return {"typical": np.array(list(map(root_mean_square, owed))), "largest": np.array(largest)}

    def update(self, ask: messages.Update, model: Model, split: Split, quantizers: Quantizers | None) -> Arrays:
        note = self._trained(ask, model, split)
        sent, carry, plan = self._owed(ask, note), {}, ask.plan
        if plan.uploads == "8-bit":
            sent = sent if quantizers else quantize_int8(sent)
        elif quantizers is None:
            sent, carry = quantize_with_feedback(sent, {}, plan.update_rounding)
        else:
            coarse = {name: np.float32(grid.step) for name, grid in quantizers.items() if grid.width < 4}
            rounded = {name: np.rint(sent[name] / step) * step for name, step in coarse.items()}
            sent, carry = sent | rounded, {name: sent[name] - values for name, values in rounded.items()}
        kept = add_prefix(OWN, note(OWN)) | add_prefix(LOCAL, note(LOCAL)) | add_prefix(CARRY, carry)
        # The old note stays until a later ask confirms that this round was kept.
        self._notebook.write("kept", _key(plan, ask.round), kept, also_keep=_key(plan, ask.last_kept))
        return sent

    def own_layers(self, plan: Plan, last_kept: int) -> Arrays:
        """Those that the plan keeps on the farm."""
        return self._kept(plan, last_kept)(LOCAL)

    def _kept(self, plan: Plan, last_kept: int) -> Note:
        return partial(self._notebook.read, "kept", _key(plan, last_kept))

    def _owed(self, ask: messages.Weighed, note: Note) -> Arrays:
        owed, carry = note(MESSAGE), self._kept(ask.plan, ask.last_kept)(CARRY)
        for name, values in owed.items():
            values *= np.float32(ask.weight)
            values += carry.get(name, 0)
        return owed

    def _trained(self, ask: messages.AboutRound, model: Model, split: Split) -> Note:
        """The message, what the farm keeps, and the trained network's confusion counts. Each round is trained once."""
        key = _key(ask.plan, ask.round, ask.learning_rate, ask.model, ask.last_kept, self._task.stamp, split.key)
        if not self._notebook.has("round", key):
            self._notebook.write("round", key, self._train(ask, model, split))
        return partial(self._notebook.read, "round", key)

    def _train(self, ask: messages.AboutRound, model: Model, split: Split) -> Arrays:
        plan, learner = ask.plan, self._task.learner(model, ask.plan)
        if ask.only_measures:
            strategy, own, control, title = FedAvgStrategy(), {}, {}, "Measuring batch norm"
        else:
            strategy, own = strategy_of(plan), self._kept(plan, ask.last_kept)(OWN)
            control, title = select_prefix(CONTROL, model.weights), f"Round {ask.round} of {plan.rounds}"
            learner.take(self.own_layers(plan, ask.last_kept))
        # Seeded by the examples and not by the farm's name, so that a simulation can repeat a real run.
        rng = np.random.default_rng([plan.seed, ask.round, int(self._task.stamp, 16)])
        with self._working(title) as on_progress:
            training = learner.train(split, ask.learning_rate, strategy.correction(control, own), rng, on_progress)
        statistics, change = split_statistics(training.change)
        message, own = strategy.message(replace(training, change={} if ask.only_measures else change), own)
        staying = {*strategy.kept_on_farm(training.change), *(statistics if plan.batch_norm == "local" else ())}
        local = {name: model.weights[name] + training.change[name] for name in staying}
        note = add_prefix(MESSAGE, statistics | message) | add_prefix(OWN, own) | add_prefix(LOCAL, local)
        tallied = tally(learner.logits, _rows_for_f1(split), split, model) if model.card.classes else {}
        return note | {SCORES + "confusion": tallied.get("confusion", np.zeros((0, 0), np.int64))}


def _rows_for_f1(split: Split) -> np.ndarray:
    """The held-out rows. For a class with none, a few training rows stand in."""
    training_labels = split.labels[split.training]
    lacking = np.setdiff1d(training_labels, split.labels[split.held_out])
    return np.concatenate([split.held_out, *(split.training[training_labels == c][:STAND_IN_ROWS] for c in lacking)])


def _key(plan: Plan, *details: object) -> str:
    return short_hash(ascii((plan.model_dump_json(exclude=ATTENDANCE_KEYS), details)).encode())
