"""Ridge and logistic regression from sums over rows. Weights have a row for each output, with the bias first."""

from collections.abc import Callable, Sequence

import numpy as np

from ..arrays import Arrays
from ..metrics.calibration import log_softmax

PENALTIES = np.geomspace(1e6, 1e-3, 37)
LOGISTIC_PENALTIES = np.geomspace(1e3, 1e-2, 11)
MOST_NEWTON_STEPS = 40
# Keeps a class that some fold lacks from driving its bias to infinity.
BIAS_PENALTY = 1e-7

SumLogistic = Callable[[np.ndarray], Arrays]
"""Sums `logistic_sums` over all rows."""


def table_outputs(weights: Arrays, terms: np.ndarray) -> np.ndarray:
    """Of a table's model: a standardised number, or the classes' logits."""
    linear = terms @ weights["head.weight"].T + weights["head.bias"]
    if "hidden.weight" not in weights:
        return linear
    return linear + np.maximum(terms @ weights["hidden.weight"].T + weights["hidden.bias"], 0) @ weights["top.weight"].T


def as_head(weights: np.ndarray) -> Arrays:
    return {"head.weight": np.ascontiguousarray(weights[:, 1:]), "head.bias": weights[:, 0].copy()}


def gram_of(terms: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The products of a column of ones, the terms and the targets."""
    both = np.column_stack([np.ones(len(terms)), terms, targets])
    return both.T @ both


def from_upper_triangle(upper: np.ndarray) -> np.ndarray:
    """Symmetric matrices from their upper triangles, which are along the last axis."""
    size = int(np.sqrt(2 * upper.shape[-1]))
    matrices, (rows, columns) = np.empty((*upper.shape[:-1], size, size)), np.triu_indices(size)
    matrices[..., rows, columns] = matrices[..., columns, rows] = upper
    return matrices


def upper_triangle(matrices: np.ndarray) -> np.ndarray:
    return matrices[..., *np.triu_indices(matrices.shape[-1])]


def centred(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The means, and the products about them."""
    means = gram[0, 1:] / max(gram[0, 0], 1e-9)
    return means, gram[1:, 1:] - gram[0, 0] * np.outer(means, means)


def ridge_path(gram: np.ndarray, penalties: Sequence[float] | np.ndarray, outputs: int = 1) -> np.ndarray:
    """Weights for each penalty, which spares the bias."""
    means, products = centred(gram)
    strengths, directions = np.linalg.eigh(products[:-outputs, :-outputs])
    shrunk = products[-outputs:, :-outputs] @ directions / (strengths.clip(0) + np.reshape(penalties, (-1, 1, 1)))
    slopes = shrunk @ directions.T
    return np.concatenate([(means[-outputs:] - slopes @ means[:-outputs])[..., None], slopes], axis=-1)


def squared_errors(gram: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Over the rows that made `gram`, for each output."""
    size = weights.shape[-1]
    return ((weights @ gram[:size, :size] - 2 * gram[size:, :size]) * weights).sum(axis=-1) + gram.diagonal()[size:]


def cross_validated_ridge(grams: np.ndarray, penalty: float) -> tuple[float, np.ndarray]:
    """From the folds' Gram matrices: the given or the best penalty, and the fits without each fold and with all."""
    penalties, total = [penalty] if penalty else PENALTIES, grams.sum(axis=0)
    paths = np.array([ridge_path(gram, penalties) for gram in (*(total - grams), total)])
    errors = sum(squared_errors(gram, path)[:, 0] for gram, path in zip(grams, paths, strict=False))
    best = int(np.argmin(errors)) if (grams[:, 0, 0] > 0.5).sum() > 1 else len(penalties) * 2 // 3
    return float(penalties[best]), paths[:, best]


def contrasts(classes: int) -> np.ndarray:
    """From free weights to logits. The penalty is then scikit-learn's, for two classes and for more."""
    return np.array([[-0.5], [0.5]]) if classes == 2 else np.linalg.eigh(np.eye(classes) - 1 / classes)[1][:, 1:]


def logistic_sums(terms: np.ndarray, labels: np.ndarray, folds: np.ndarray, free: np.ndarray) -> Arrays:
    """For each set of free weights, over the rows outside the fold of that number; and its loss on that fold."""
    fits, outputs, size = free.shape
    basis, x = contrasts(outputs + 1), np.column_stack([np.ones(len(terms)), terms])
    losses = np.zeros((fits, 2))
    gradients = np.zeros(free.shape)
    hessians = np.zeros((fits, outputs, size, outputs, size))
    for fold, weights in enumerate(free):
        log_odds, learns = log_softmax(x @ (basis @ weights).T), folds != fold
        losses[fold] = np.bincount(~learns, -log_odds[np.arange(len(x)), labels], minlength=2)
        chances = np.exp(log_odds) * learns[:, None]
        expected = chances @ basis
        gradients[fold] = (expected - basis[labels] * learns[:, None]).T @ x
        for one, other in zip(*np.triu_indices(outputs), strict=True):
            covariance = chances @ (basis[:, one] * basis[:, other]) - expected[:, one] * expected[:, other]
            hessians[fold, one, :, other] = hessians[fold, other, :, one] = (x * covariance[:, None]).T @ x
    return {
        "losses": losses,
        "gradients": gradients,
        "hessians": upper_triangle(hessians.reshape(fits, outputs * size, -1)),
    }


def cross_validated_logistic(
    curvature: SumLogistic, shape: tuple[int, int, int], penalty: float, *, rough: bool = False
) -> tuple[float, np.ndarray]:
    """As `cross_validated_ridge`. Penalties are tried from the strongest down, while the held-out loss falls."""
    free, found = np.zeros(shape), []
    sums = curvature(free)
    for one in [penalty] if penalty else LOGISTIC_PENALTIES:
        free, sums = _newton(curvature, free, sums, one, tolerance=1e-3)
        found.append((sums["losses"][:, 1].sum(), one, free, sums))
        if len(found) > 2 and found[-3][0] < min(found[-2][0], found[-1][0]) + 0.01:
            break
    _, best, free, sums = min(found, key=lambda fit: fit[0])
    free, _ = _newton(curvature, free, sums, best, tolerance=1e-3 if rough else 1e-11)
    return float(best), contrasts(shape[1] + 1) @ free


def _newton(
    curvature: SumLogistic, free: np.ndarray, sums: Arrays, penalty: float, tolerance: float
) -> tuple[np.ndarray, Arrays]:
    """All the fits step together, and one whose loss would rise takes half the step next time."""
    penalties = np.full(free.shape[1:], penalty)
    penalties[:, 0] = BIAS_PENALTY
    lengths = np.ones(len(free))

    def objective(weights: np.ndarray, at: Arrays) -> np.ndarray:
        return at["losses"][:, 0] + (penalties * weights**2).sum(axis=(1, 2)) / 2

    for _ in range(MOST_NEWTON_STEPS):
        gradients = (sums["gradients"] + penalties * free).reshape(len(free), -1, 1)
        steps = np.linalg.solve(from_upper_triangle(sums["hessians"]) + np.diag(penalties.ravel()), gradients)
        if (steps * gradients).sum(axis=(1, 2)).max() < tolerance:
            break
        tried = free - lengths[:, None, None] * steps.reshape(free.shape)
        there = curvature(tried)
        fell = objective(tried, there) <= objective(free, sums) * (1 + 1e-9) + 1e-9
        free, lengths = np.where(fell[:, None, None], tried, free), np.where(fell, 1, lengths / 2)
        sums = {name: np.where(fell.reshape(-1, *[1] * (old.ndim - 1)), there[name], old) for name, old in sums.items()}
    return free, sums
