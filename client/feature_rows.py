"""A farm's features during a solve, which reads them dozens of times."""

import tempfile
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from ..common.io.console import OnProgress

BYTES_IN_MEMORY = 8 * 2**20
ROWS_AT_ONCE = 64

Batches = Iterator[tuple[np.ndarray, np.ndarray]]
"""Features and their class numbers. Each batch of features is overwritten by the next."""


class FeatureRows:
    """Features in a temporary file, read a few rows at a time, since 50,000 photos have 3 GB of them.

    Args:
        features: In batches: the training examples', and then the held-out ones'.
        labels: The class number of each.
        training: How many are training examples.
        folder: Where the file goes.
        on_progress: Is told of each batch.
    """

    def __init__(
        self, features: Iterable[np.ndarray], labels: np.ndarray, training: int, folder: Path, on_progress: OnProgress
    ) -> None:
        self._labels = labels
        self._training = training
        self._width = 0
        self._file = tempfile.SpooledTemporaryFile(BYTES_IN_MEMORY, dir=str(folder))  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        done = 0
        for batch in features:
            self._file.write(batch.tobytes())
            self._width = batch.shape[1]
            done += len(batch)
            on_progress(done / len(labels))

    def training(self) -> Batches:
        """Yield the training examples."""
        return self._batches(0, self._training)

    def held_out(self) -> Batches:
        """Yield the held-out examples."""
        return self._batches(self._training, len(self._labels))

    def all(self) -> Batches:
        """Yield the training examples and then the held-out ones."""
        return self._batches(0, len(self._labels))

    def _batches(self, start: int, stop: int) -> Batches:
        buffer = np.empty((ROWS_AT_ONCE, self._width), np.float32)
        self._file.seek(start * self._width * buffer.itemsize)
        for first in range(start, stop, ROWS_AT_ONCE):
            batch = buffer[: stop - first]
            self._file.readinto(batch.data.cast("B"))
            yield batch, self._labels[first : first + len(batch)]
