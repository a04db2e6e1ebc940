"""Fit ridge regressions from sums over rows, so that the rows can stay on their farms.

Weights have a row for each output, with the bias first. A Gram matrix is laid out as `gram_of` makes it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...arrays import Arrays
from ...metrics.leverage import leverages

PENALTIES = np.geomspace(1e6, 1e-3, 37)
MOST_LEVERAGE = 0.8
"""A fit with a higher mean leverage leaves too little of the rows to be judged by."""


def table_outputs(weights: Arrays, terms: np.ndarray) -> np.ndarray:
    """Return a table model's outputs for each row of `terms`: a standardised number, or the classes' logits."""
    linear = terms @ weights["head.weight"].T + weights["head.bias"]
    if "hidden.weight" not in weights:
        return linear
    return linear + np.maximum(terms @ weights["hidden.weight"].T + weights["hidden.bias"], 0) @ weights["top.weight"].T


def as_head(weights: np.ndarray) -> Arrays:
    """Split weights that have the bias first into the named arrays of a model's head."""
    return {"head.weight": np.ascontiguousarray(weights[:, 1:]), "head.bias": weights[:, 0].copy()}


def gram_of(terms: np.ndarray, targets: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the Gram matrix of a column of ones, the terms and the targets, in that order.

    So its first entry is the number of rows, and the rest of its first row holds the columns' sums.
    """
    columns = np.column_stack([np.ones(len(terms)), terms, targets])
    if weights is not None:
        columns *= np.sqrt(weights)[:, None]
    return columns.T @ columns


def from_upper_triangle(upper: np.ndarray) -> np.ndarray:
    """Rebuild symmetric matrices from their upper triangles, which are along the last axis."""
    size = int(np.sqrt(2 * upper.shape[-1]))
    matrices = np.empty((*upper.shape[:-1], size, size))
    rows, columns = np.triu_indices(size)
    matrices[..., rows, columns] = matrices[..., columns, rows] = upper
    return matrices


def upper_triangle(matrices: np.ndarray) -> np.ndarray:
    """Flatten the upper triangle of each matrix into the last axis, which nearly halves a symmetric one's size."""
    return matrices[..., *np.triu_indices(matrices.shape[-1])]


def centred(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the means of a Gram matrix's columns, and their products about those means, without the column of ones."""
    means = gram[0, 1:] / max(gram[0, 0], 1e-9)
    return means, gram[1:, 1:] - gram[0, 0] * np.outer(means, means)


def ridge_path(gram: np.ndarray, penalties: Sequence[float] | np.ndarray, outputs: int = 1) -> np.ndarray:
    """Return the ridge regression's weights for each penalty, along the first axis. The bias is not penalised.

    Args:
        gram: The Gram matrix of the rows to fit.
        penalties: The penalties on the squared weights.
        outputs: How many of the last columns of `gram` are targets.
    """
    means, products = centred(gram)
    eigenvalues, eigenvectors = np.linalg.eigh(products[:-outputs, :-outputs])
    shrunk = products[-outputs:, :-outputs] @ eigenvectors / (eigenvalues.clip(0) + np.reshape(penalties, (-1, 1, 1)))
    slopes = shrunk @ eigenvectors.T
    return np.concatenate([(means[-outputs:] - slopes @ means[:-outputs])[..., None], slopes], axis=-1)


def squared_errors(gram: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each output's summed squared error under `weights`, over the rows that made `gram`."""
    size = weights.shape[-1]
    return ((weights @ gram[:size, :size] - 2 * gram[size:, :size]) * weights).sum(axis=-1) + gram.diagonal()[size:]


class RidgeSolution(NamedTuple):
    """A ridge regression of one target."""

    penalty: float
    weights: np.ndarray
    leverage: float
    """The rows' mean leverage. A row's error, had it been held out, is about its residual over one less this."""


def ridge_fit(gram: np.ndarray, penalty: float) -> RidgeSolution:
    """Fit one target with this penalty, or for 0 with the one of `PENALTIES` that generalised cross-validation picks.

    Golub, Heath and Wahba 1979, doi:10.1080/00401706.1979.10489751.
    """
    penalties = np.array([penalty]) if penalty else PENALTIES
    path = ridge_path(gram, penalties)
    eigenvalues = np.linalg.eigvalsh(centred(gram)[1][:-1, :-1]).clip(0)
    freedom = 1 + (eigenvalues / (eigenvalues + penalties[:, None])).sum(axis=1)
    mean_leverages = np.minimum(freedom / gram[0, 0], MOST_LEVERAGE)
    errors = squared_errors(gram, path)[:, 0] / (1 - mean_leverages) ** 2
    best = int(np.argmin(np.where(mean_leverages < MOST_LEVERAGE, errors, np.inf)))
    return RidgeSolution(float(penalties[best]), path[best], float(mean_leverages[best]))


def leave_one_out(terms: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Predict each row's target by the `ridge_fit` of the other rows. A single row gets zero."""
    if len(targets) < 2:
        return np.zeros(len(targets))
    gram = gram_of(terms, targets)
    penalty, (weights,), _ = ridge_fit(gram, 0)
    eigenvalues, eigenvectors = np.linalg.eigh(gram[:-1, :-1] + penalty * np.diag(np.arange(len(weights)) > 0))
    residuals = targets - terms @ weights[1:] - weights[0]
    return targets - residuals / (1 - leverages(terms, eigenvectors / np.sqrt(eigenvalues)))


def cross_validated_ridge(
    grams: np.ndarray, penalty: float, *, lowest: float = 0, slack: float = 0
) -> tuple[float, np.ndarray]:
    """Fit a ridge regression of one target without each fold, with the penalty that cross-validates best.

    Args:
        grams: The Gram matrix of each fold.
        penalty: The penalty to use, or 0 to choose among `PENALTIES`.
        lowest: The lowest of those to consider.
        slack: Choose the lowest whose squared error is within this share of the best.

    Returns:
        The penalty, and the weights fitted without each fold in turn.
    """
    filled_folds = (grams[:, 0, 0] > 0.25).sum()  # A row weighs at least a half.
    can_choose = not penalty and filled_folds > 1
    penalties = PENALTIES[lowest <= PENALTIES] if can_choose else np.array([penalty or lowest or 1])
    paths = np.array([ridge_path(gram, penalties) for gram in grams.sum(axis=0) - grams])
    errors = np.sum([squared_errors(gram, path)[:, 0] for gram, path in zip(grams, paths, strict=True)], axis=0)
    best = np.flatnonzero(errors <= errors.min() + slack * abs(errors.min()))[-1]
    return float(penalties[best]), paths[:, best]
