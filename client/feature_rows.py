"""A farm's features during a solve, which reads them dozens of times."""

import tempfile
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from ..common.io.console import OnProgress
from .task import Split

BYTES_IN_MEMORY = 8 * 2**20
ROWS_AT_ONCE = 64

RowBatches = Iterator[tuple[np.ndarray, np.ndarray]]
"""Features and their examples' row numbers. Each batch of features is overwritten by the next."""


class FeatureRows:
    """Features in a temporary file, read a few rows at a time, since 50,000 photos have 3 GB of them.

    Args:
        features: In batches: the training examples', and then the held-out ones'.
        split: Says which examples those are.
        folder: Where the file goes.
        on_progress: Is told of each batch.
    """

    def __init__(self, features: Iterable[np.ndarray], split: Split, folder: Path, on_progress: OnProgress) -> None:
        self.labels = split.labels
        """The class number of each of the farm's examples."""
        self._rows = np.concatenate([split.training, split.held_out])
        self._training = len(split.training)
        self._width = 0
        self._file = tempfile.SpooledTemporaryFile(BYTES_IN_MEMORY, dir=str(folder))  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        done = 0
        for batch in features:
            self._file.write(batch.tobytes())
            self._width = batch.shape[1]
            done += len(batch)
            on_progress(done / len(self._rows))

    def training(self) -> RowBatches:
        """Yield the training examples."""
        return self._batches(0, self._training)

    def held_out(self) -> RowBatches:
        """Yield the held-out examples."""
        return self._batches(self._training, len(self._rows))

    def all(self) -> RowBatches:
        """Yield the training examples and then the held-out ones."""
        return self._batches(0, len(self._rows))

    def _batches(self, start: int, stop: int) -> RowBatches:
        buffer = np.empty((ROWS_AT_ONCE, self._width), np.float32)
        self._file.seek(start * self._width * buffer.itemsize)
        for first in range(start, stop, ROWS_AT_ONCE):
            batch = buffer[: stop - first]
            self._file.readinto(batch.data.cast("B"))
            yield batch, self._rows[first : first + len(batch)]
