"""A farm as Flower's `NumPyClient`: the answer to each of the server's asks."""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

import numpy as np
from flwr.client import NumPyClient
from flwr.common import NDArrays, Scalar

from ..common import messages
from ..common.arrays import Arrays, pack, round_rows, round_with_carry, unpack
from ..common.classes import distinct_classes
from ..common.console import Report
from ..common.errors import BadMessageError
from ..common.link import name_of
from ..common.messages import ASK, AboutModel, Holdings, enclosed, enclosing
from ..common.metrics import calibration_losses, confusion_counts, scores_from
from ..common.model import home, reading
from ..common.model.file import Model
from ..common.model.lineage import MAX_MODEL_BYTES
from ..common.plan import ATTENDANCE_KEYS, Plan
from . import sums
from .notebook import Notebook
from .task import Split, Task, split_of

STAND_IN_ROWS = 8


class Patches(Protocol):
    def add(self, patch: bytes) -> str: ...
    def first_missing(self, version: str) -> str | None: ...
    def model(self, version: str) -> Model: ...


class Onlooker(Protocol):
    """Whoever runs the farm: a person at a terminal, or a simulation."""

    def working(self, title: str) -> AbstractContextManager[Report]: ...
    def asked(self, ask: AboutModel, model: Model, split: Split) -> None: ...
    def finished(self, model: Model, verdict: str) -> None: ...
    def drifted(self, notice: str) -> None: ...
    def dismissed(self, reason: str) -> None: ...


class FarmClient(NumPyClient):
    def __init__(self, task: Task, patches: Patches, notebook: Notebook, onlooker: Onlooker) -> None:
        self._task = task
        self._patches = patches
        self._notebook = notebook
        self._onlooker = onlooker
        self._rows: dict[object, sums.FeatureRows] = {}

    def fit(self, parameters: NDArrays, config: dict[str, Scalar]) -> tuple[NDArrays, int, dict[str, Scalar]]:
        ask, payload = ASK.validate_json(str(config.get("ask"))), enclosed(parameters)
        examples = len(self._task.labels)
        arrays: Arrays = {}
        metrics: dict[str, Scalar] = {"examples": examples}
        if isinstance(ask, messages.Census):
            holdings = Holdings(examples=examples, classes=distinct_classes(self._task.labels))
            metrics["holdings"] = holdings.model_dump_json()
        elif isinstance(ask, messages.Dismiss):
            self._onlooker.dismissed(ask.reason)
        elif isinstance(ask, messages.Store):
            self._patches.add(payload)
        elif missing := self._patches.first_missing(ask.model):
            metrics["missing"] = missing
        else:
            model = self._patches.model(ask.model)
            split = split_of(self._task, model.card, ask.plan.held_out)
            self._onlooker.asked(ask, model, split)
            if isinstance(ask, messages.Train):
                examples, metrics["per_class_f1"] = len(split.training), self._per_class_f1(ask, model, split)
            else:
                arrays = self._answer(ask, payload, model, split)
        return enclosing(pack(arrays)), examples, metrics

    def _answer(self, ask: AboutModel, payload: bytes, model: Model, split: Split) -> Arrays:
        match ask:
            case messages.Moments():
                return sums.moments(self._feature_rows(ask, model, split), _count(ask.rows, split), model)
            case messages.Product():
                directions = unpack(payload, MAX_MODEL_BYTES).get("directions", np.empty(0))
                rows = self._feature_rows(ask, model, split)
                product = sums.product(rows, _count(ask.rows, split), model, directions, gradient=ask.gradient)
                return round_rows("product", product) if ask.plan.rounding else {"product": product}
            case messages.Spread():
                return sums.spread(self._feature_rows(ask, model, split), len(split.training), model)
            case messages.Distances():
                return sums.distances(self._feature_rows(ask, model, split), len(split.training), model)
            case messages.Compare():
                self._compare(ask, model, split)
                return {}
            case messages.Update():
                return self._update(ask, model, split)
            case messages.Score():
                return self._score(ask, model, split)
            case messages.Finish():
                self._onlooker.finished(model, ask.verdict)
                self._notebook.keep_learnt(self._task.keys)
                self._notebook.clear()
                return {}
        raise BadMessageError(f"{type(ask).__name__} is no known ask")

    def _feature_rows(self, ask: AboutModel, model: Model, split: Split) -> sums.FeatureRows:
        """The training rows, then the held-out ones."""
        key = (model.features_key, split.labels.tobytes(), ask.plan.held_out)
        if key not in self._rows:
            self._rows.clear()
            order = np.concatenate([split.training, split.held_out])
            with self._onlooker.working("Passing photos through the model") as report:
                batches = self._task.features(model, ask.plan, order)
                self._rows[key] = sums.FeatureRows(batches, split.labels[order], self._notebook.folder, report)
        return self._rows[key]

    def _compare(self, ask: messages.Compare, model: Model, split: Split) -> None:
        learnt = self._notebook.learnt()
        new = np.array([row for row in np.flatnonzero(split.labels >= 0) if self._task.keys[row] not in learnt], int)
        novelty: list[float] = []
        with self._onlooker.working("Comparing new photos with last season's") as report:
            for features in self._task.features(model, ask.plan, new):
                novelty += reading.novelty(model.weights, features).tolist()
                report(len(novelty) / len(new))
        if notice := home.drift_notice(np.array(novelty), "new photo" if learnt else "photo"):
            self._onlooker.drifted(notice)

    def _per_class_f1(self, ask: messages.Train, model: Model, split: Split) -> str:
        confusion = self._trained(ask, model, split)["confusion"]
        f1 = scores_from(confusion, model.card.classes).per_class_f1
        held = [name for name, examples in zip(model.card.classes, confusion.sum(axis=1), strict=True) if examples]
        return json.dumps({name: f1[name] for name in held})

    def _trained(self, ask: messages.AboutRound, model: Model, split: Split) -> Arrays:
        """What the round changed, and the trained network's confusion counts. Each round is trained once."""
        plan, key = ask.plan, _note_key(ask.plan, ask.round, ask.learning_rate, ask.model, self._task.stamp)
        if (note := self._notebook.read("round", key)) is None:
            # Seeded by the photos and not by the farm's name, so that a simulation can repeat a real run.
            rng = np.random.default_rng([plan.seed, ask.round, int(self._task.stamp, 16)])
            learner = self._task.learner(model, plan)
            with self._onlooker.working(f"Round {ask.round} of {plan.rounds}") as report:
                trained = learner.train(split, ask.learning_rate, rng, report)
            note = {name: values - model.weights[name] for name, values in trained.items()}
            note["confusion"] = _tally(learner.logits, _rows_for_f1(split), split, model)["confusion"]
            self._notebook.write("round", key, note)
        return note

    def _update(self, ask: messages.Update, model: Model, split: Split) -> Arrays:
        note = self._trained(ask, model, split)
        weighed = {name: change * np.float32(ask.weight) for name, change in note.items() if name != "confusion"}
        owed = _note_key(ask.plan, ask.last_kept)
        sent, carry = round_with_carry(weighed, self._notebook.read("carry", owed) or {}, ask.plan.rounding)
        # The old carry stays until a later ask confirms that this round was kept.
        self._notebook.write("carry", _note_key(ask.plan, ask.round), carry, also_keep=owed)
        return sent

    def _score(self, ask: messages.Score, model: Model, split: Split) -> Arrays:
        def by_learner(rows: np.ndarray) -> np.ndarray:
            return self._task.learner(model, ask.plan).logits(rows)

        def by_model(rows: np.ndarray) -> np.ndarray:
            return np.concatenate([model.logits(batch) for batch in self._task.features(model, ask.plan, rows)])

        return _tally(by_learner if ask.hasty else by_model, split.held_out, split, model)


def _tally(logits_of: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, split: Split, model: Model) -> Arrays:
    classes, truth = len(model.card.classes), split.labels[rows]
    # A wrecked model must score badly, and not make the farm's reply invalid.
    logits = np.nan_to_num(logits_of(rows)).clip(-1e4, 1e4) if len(rows) else np.empty((0, classes))
    confusion = confusion_counts(truth, logits.argmax(axis=1), classes)
    return {"confusion": confusion, "losses": calibration_losses(logits, truth)}


def _rows_for_f1(split: Split) -> np.ndarray:
    """The held-out rows. For a class with none, a few training rows stand in."""
    training_labels = split.labels[split.training]
    lacking = np.setdiff1d(training_labels, split.labels[split.held_out])
    return np.concatenate([split.held_out, *(split.training[training_labels == c][:STAND_IN_ROWS] for c in lacking)])


def _count(rows: messages.Rows, split: Split) -> int:
    return len(split.training) + (len(split.held_out) if rows == "all" else 0)


def _note_key(plan: Plan, *details: object) -> str:
    return name_of(ascii((plan.model_dump_json(exclude=ATTENDANCE_KEYS), details)).encode())
