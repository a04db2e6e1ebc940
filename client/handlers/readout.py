"""A farm's terms in the sums that fit and score the read-out and its home."""

import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from ...common.arrays import Arrays
from ...common.config.plan import Plan
from ...common.errors import BadMessageError
from ...common.io.console import OnProgress
from ...common.metrics.calibration import calibration_losses
from ...common.metrics.regression import error_sums
from ...common.metrics.scores import confusion_counts
from ...common.model import ood, readout, surrogate
from ...common.model.linear import gram_of, upper_triangle
from ...common.model.model import Model
from ..task import Split, Task

BYTES_IN_MEMORY = 8 * 2**20
ROWS_AT_ONCE = 64


class FeatureRows:
    """Features and labels, read from a temporary file a few rows at a time, since 50,000 photos have 3 GB of them."""

    def __init__(
        self, batches: Iterable[np.ndarray], labels: np.ndarray, folder: Path, on_progress: OnProgress
    ) -> None:
        self.labels = labels
        self.width = 0
        self._file = tempfile.SpooledTemporaryFile(BYTES_IN_MEMORY, dir=str(folder))  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        done = 0
        for batch in batches:
            self._file.write(batch.tobytes())
            self.width, done = batch.shape[1], done + len(batch)
            on_progress(done / len(labels))

    def chunks(self, start: int, stop: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each chunk of features is overwritten by the next."""
        buffer = np.empty((ROWS_AT_ONCE, self.width), np.float32)
        self._file.seek(start * self.width * buffer.itemsize)
        for first in range(start, stop, ROWS_AT_ONCE):
            chunk = buffer[: stop - first]
            self._file.readinto(chunk.data.cast("B"))
            yield chunk, self.labels[first : first + len(chunk)]


def moments(rows: FeatureRows, count: int, model: Model) -> Arrays:
    """Of the first `count` rows."""
    width = len(model.weights["readout.mean"])
    total, squares = np.zeros(width), np.zeros(width)
    for features, _ in rows.chunks(0, count):
        total += features.sum(axis=0, dtype=np.float64)
        squares += np.square(features, dtype=np.float64).sum(axis=0)
    counts = np.bincount(rows.labels[:count], minlength=len(model.card.classes)).astype(np.int64)
    return {"counts": counts, "sum": total, "squares": squares}


def product(rows: FeatureRows, count: int, model: Model, directions: np.ndarray, *, gradient: bool) -> np.ndarray:
    """See `messages.Product`."""
    classes, width = len(model.card.classes), len(model.weights["readout.mean"])
    if directions.shape[1:] not in ((width,), (2 * width,)) or (gradient and len(directions) != classes):
        raise BadMessageError(f"the solver's directions have the shape {directions.shape}")
    # This is `reading.terms` with its scale and shift moved onto the directions, which halves a solve's time.
    parts, scale = directions.reshape(len(directions), -1, width).swapaxes(0, 1), model.weights["readout.scale"]
    shifts = np.array([0, readout.USUAL_MAGNITUDE], np.float32)[: len(parts)]
    scaled, offset = np.ascontiguousarray((parts / scale).mT), shifts @ parts.sum(axis=2)
    total, score_sums = np.zeros(parts.shape, np.float32), np.zeros(len(directions), np.float32)
    buffer = np.empty((len(parts), min(count, ROWS_AT_ONCE), width), np.float32)
    for features, labels in rows.chunks(0, count):
        deviations = buffer[:, : len(labels)]
        np.subtract(features, model.weights["readout.mean"], out=deviations[0])
        np.abs(deviations[0], out=deviations[1:])
        scores = (deviations @ scaled).sum(axis=0) - offset
        if gradient:
            scores -= np.eye(classes)[labels] - model.weights["readout.bias"]
        total += scores.T @ deviations
        score_sums += scores.sum(axis=0)
    total /= scale
    total -= np.outer(shifts, score_sums)[..., None]
    return total.swapaxes(0, 1).reshape(directions.shape)


def spread(rows: FeatureRows, count: int, model: Model) -> Arrays:
    return ood.spread(readout.sketch(model.weights, features) for features, _ in rows.chunks(0, count))


def distances(rows: FeatureRows, start: int, model: Model) -> Arrays:
    """Of the rows from `start` on."""
    batches = (features for features, _ in rows.chunks(start, len(rows.labels)))
    return {"distances": ood.distance_counts(model.weights, batches)}


def statistics(task: Task, model: Model, plan: Plan, split: Split) -> Arrays:
    """See `messages.Statistics`."""
    grams, originals = [], task.originals()
    for part in (split.training, split.held_out):
        rows = np.intersect1d(part, originals)
        terms = [surrogate.terms(model, batch) for batch in task.features(model, plan, rows)]
        targets = surrogate.targets(model, (split.labels if split.targets is None else split.targets)[rows])
        grams.append(gram_of(np.concatenate([np.empty((0, surrogate.width(model))), *terms]), targets))
    return {"grams": upper_triangle(np.array(grams))}


def tally(logits_of: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, split: Split, model: Model) -> Arrays:
    if split.targets is not None:
        return error_sums(logits_of(rows)[:, 0] if len(rows) else np.empty(0), split.targets[rows])
    classes, truth = len(model.card.classes), split.labels[rows]
    # A wrecked model must score badly, and not make the farm's reply invalid.
    logits = np.nan_to_num(logits_of(rows)).clip(-1e4, 1e4) if len(rows) else np.empty((0, classes))
    confusion = confusion_counts(truth, logits.argmax(axis=1), classes)
    return {"confusion": confusion, "losses": calibration_losses(logits, truth)}
