"""A table's rows as they enter a sum: exact, or with weights and jitter."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...common.data.tables.examples import hash64, mix_bits
from ...common.data.tables.schema import FOLDS, JITTER, LASTING_JITTER, Schema
from ...common.model.linear import gram_of
from .blur import Blur, SecretBlur

CLASS_SPREAD = 1.2
"""A class's weight shifts a logistic model's intercept, so it stays near one."""
MOST_JITTERED = 2000
"""A farm with more rows in a sum puts all its jitter on this many, which gives the same noise in less time."""


@dataclass(frozen=True)
class TableRows:
    """Some of a farm's rows, as a model reads them. Each array has an entry for each row."""

    schema: Schema
    terms: np.ndarray
    labels: np.ndarray
    targets: np.ndarray
    """The standardised target as one column, or no column where the model predicts classes."""
    folds: np.ndarray
    keys: np.ndarray
    """A hash that tells the row from the farm's others, and is the same in every run."""
    weights: np.ndarray | None = None

    def gram(self, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        """Return the Gram matrix of these rows."""
        return gram_of(self.terms[rows], self.targets[rows], None if self.weights is None else self.weights[rows])

    def fold_grams(self) -> np.ndarray:
        """Return each fold's Gram matrix."""
        return np.array([self.gram(self.folds == fold) for fold in range(FOLDS)])

    def held_out_outputs(self, fits: np.ndarray) -> np.ndarray:
        """Return each row's outputs from the fit that left its fold out."""
        every = self.terms @ fits[:, :, 1:].reshape(-1, self.terms.shape[1]).T + fits[:, :, 0].ravel()
        return every.reshape(len(every), *fits.shape[:2])[np.arange(len(every)), self.folds]

    def blurred(self, blur: Blur, fold_sizes: Sequence[float] = ()) -> Self:
        """Weigh the rows, and jitter every term and target, so that a cohort's sum has the noise of `JITTER` rows.

        Fresh noise hides what changed between two runs, but averages out over many. So a share of the jitter lasts:
        it depends only on the row and the term.

        Args:
            blur: The sum's.
            fold_sizes: Each fold's rows on all farms, if each fold's sum is to have that much noise.
        """
        if not isinstance(blur, SecretBlur):
            return self
        all_rows, width = blur.cohort.roster.examples, self.schema.width
        chosen, shares = self._jittered_rows(all_rows, fold_sizes)
        names = [*self.schema.term_names(), ""][: width + self.targets.shape[1]]
        lasting = _lasting_noise(self.keys[chosen], [f"{len(fold_sizes)} folds {name}" for name in names])
        noise = blur.jittered(lasting * np.sqrt(LASTING_JITTER / all_rows), 1 - LASTING_JITTER)
        noise *= np.sqrt(JITTER * all_rows * shares)[:, None]
        terms, targets = self.terms.copy(order="K"), self.targets.copy()
        terms[chosen] += noise[:, :width]
        targets[chosen] += noise[:, width:]
        weights = blur.weights(self.labels, 1 if targets.shape[1] else CLASS_SPREAD)
        return replace(self, terms=terms, targets=targets, weights=weights)

    def _jittered_rows(self, all_rows: int, fold_sizes: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
        """Choose the rows that take jitter, and return each one's share of the noise of the sum that it is in."""
        order = np.argsort(self.keys)
        # However large the server says that a fold is, its rows take at least the shares of an average fold's.
        sizes = np.clip(fold_sizes, 1, max(all_rows / FOLDS, 1))
        sums = [(order[self.folds[order] == fold], size) for fold, size in enumerate(sizes)] or [(order, all_rows)]
        chosen = [rows[:MOST_JITTERED] for rows, _ in sums]
        shares = [max(len(rows) / MOST_JITTERED, 1) / size for rows, size in sums]
        return np.concatenate(chosen), np.repeat(shares, list(map(len, chosen)))


def even_weights(blur: Blur, rows: int) -> np.ndarray:
    """Return weights for a sum of means or scores. They add up to `rows`, so that the farm keeps its share."""
    weights = blur.weights(np.zeros(rows, int))
    return weights / weights.mean() if rows else weights


def _lasting_noise(keys: np.ndarray, names: list[str]) -> np.ndarray:
    """Return uniform noise of unit variance, with a row for each key and a column for each name."""
    bits = mix_bits(mix_bits(keys[:, None] + np.array(list(map(hash64, names)), np.uint64)))
    return bits.view(np.int64) * (np.sqrt(3) / 2**63)
