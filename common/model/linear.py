"""Fit ridge and logistic regressions from sums over rows, so that the rows can stay on their farms.

Weights have a row for each output, with the bias first. A Gram matrix is laid out as `gram_of` makes it.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ..arrays import Arrays
from ..metrics.calibration import log_softmax

PENALTIES = np.geomspace(1e6, 1e-3, 37)
LOGISTIC_PENALTIES = np.geomspace(1e3, 1e-2, 11)
MAX_NEWTON_STEPS = 40
# Keeps a class that some fold lacks from driving its bias to infinity.
BIAS_PENALTY = 1e-7

SumLogistic = Callable[[np.ndarray], Arrays]
"""Given the free weights of every fit, returns `logistic_sums` added up over all rows."""


def table_outputs(weights: Arrays, terms: np.ndarray) -> np.ndarray:
    """Return a table model's outputs for each row of `terms`: a standardised number, or the classes' logits."""
    linear = terms @ weights["head.weight"].T + weights["head.bias"]
    if "hidden.weight" not in weights:
        return linear
    return linear + np.maximum(terms @ weights["hidden.weight"].T + weights["hidden.bias"], 0) @ weights["top.weight"].T


def as_head(weights: np.ndarray) -> Arrays:
    """Split weights that have the bias first into the named arrays of a model's head."""
    return {"head.weight": np.ascontiguousarray(weights[:, 1:]), "head.bias": weights[:, 0].copy()}


def gram_of(terms: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the Gram matrix of a column of ones, the terms and the targets, in that order.

    So its first entry is the number of rows, and the rest of its first row holds the columns' sums.
    """
    columns = np.column_stack([np.ones(len(terms)), terms, targets])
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


def cross_validated_ridge(grams: np.ndarray, penalty: float) -> tuple[float, np.ndarray]:
    """Fit a ridge regression of one target, with the penalty that cross-validates best.

    Args:
        grams: The Gram matrix of each fold.
        penalty: The penalty to use, or 0 to choose among `PENALTIES`.

    Returns:
        The penalty, and the weights fitted without each fold in turn and lastly with all.
    """
    penalties = [penalty] if penalty else PENALTIES
    total = grams.sum(axis=0)
    paths = np.array([ridge_path(gram, penalties) for gram in (*(total - grams), total)])
    errors = sum(squared_errors(gram, path)[:, 0] for gram, path in zip(grams, paths, strict=False))
    best = int(np.argmin(errors)) if (grams[:, 0, 0] > 0.5).sum() > 1 else len(penalties) * 2 // 3
    return float(penalties[best]), paths[:, best]


def contrasts(classes: int) -> np.ndarray:
    """Return the matrix that maps the outputs of free weights, one fewer than the classes, to logits.

    With it, the penalty on the free weights is scikit-learn's, for two classes and for more.
    """
    return np.array([[-0.5], [0.5]]) if classes == 2 else np.linalg.eigh(np.eye(classes) - 1 / classes)[1][:, 1:]


def logistic_sums(terms: np.ndarray, labels: np.ndarray, folds: np.ndarray, free: np.ndarray) -> Arrays:
    """Return the sums over these rows that a Newton step of each cross-validation fit needs.

    Args:
        terms: A row for each example.
        labels: Each example's class number.
        folds: Each example's fold. The fit of that number holds the example out.
        free: Each fit's free weights (see `contrasts`), as fits x (classes - 1) x (1 + terms).

    Returns:
        For each fit, the `losses` on its training rows and on its held-out ones, and over its training rows the
        `gradients` and the upper triangle of the `hessians`.
    """
    fits, outputs, size = free.shape
    basis = contrasts(outputs + 1)
    design = np.column_stack([np.ones(len(terms)), terms])
    losses = np.zeros((fits, 2))
    gradients = np.zeros(free.shape)
    hessians = np.zeros((fits, outputs, size, outputs, size))
    for fold, weights in enumerate(free):
        log_probabilities = log_softmax(design @ (basis @ weights).T)
        is_training = folds != fold
        losses[fold] = np.bincount(~is_training, -log_probabilities[np.arange(len(design)), labels], minlength=2)
        probabilities = np.exp(log_probabilities) * is_training[:, None]
        expected = probabilities @ basis
        gradients[fold] = (expected - basis[labels] * is_training[:, None]).T @ design
        for first, second in zip(*np.triu_indices(outputs), strict=True):
            covariance = probabilities @ (basis[:, first] * basis[:, second]) - expected[:, first] * expected[:, second]
            hessians[fold, first, :, second] = hessians[fold, second, :, first] = (
                design * covariance[:, None]
            ).T @ design
    return {
        "losses": losses,
        "gradients": gradients,
        "hessians": upper_triangle(hessians.reshape(fits, outputs * size, -1)),
    }


def cross_validated_logistic(
    curvature: SumLogistic, shape: tuple[int, int, int], penalty: float, *, rough: bool = False
) -> tuple[float, np.ndarray]:
    """Fit a logistic regression by Newton's method, with the penalty that cross-validates best.

    Penalties are tried from the strongest down, while the held-out loss falls.

    Args:
        curvature: Gives `logistic_sums` over all rows, at the free weights that it is passed.
        shape: The shape of the free weights, with a fit for each fold and a last one that holds nothing out.
        penalty: The penalty to use, or 0 to choose among `LOGISTIC_PENALTIES`.
        rough: Whether to stop at a loose tolerance, which takes fewer calls of `curvature`.

    Returns:
        The penalty, and each fit's weights with a row for each class.
    """
    free = np.zeros(shape)
    path = []
    sums = curvature(free)
    for candidate in [penalty] if penalty else LOGISTIC_PENALTIES:
        free, sums = _newton(curvature, free, sums, candidate, tolerance=1e-3)
        path.append((sums["losses"][:, 1].sum(), candidate, free, sums))
        if len(path) > 2 and path[-3][0] < min(path[-2][0], path[-1][0]) + 0.01:
            break
    _, best, free, sums = min(path, key=lambda fit: fit[0])
    free, _ = _newton(curvature, free, sums, best, tolerance=1e-3 if rough else 1e-11)
    return float(best), contrasts(shape[1] + 1) @ free


def _newton(
    curvature: SumLogistic, free: np.ndarray, sums: Arrays, penalty: float, tolerance: float
) -> tuple[np.ndarray, Arrays]:
    """Minimise each fit's penalised loss by damped Newton steps, and return the free weights and the sums at them.

    All the fits step together, and one whose loss would rise takes half the step next time.
    """
    penalties = np.full(free.shape[1:], penalty)
    penalties[:, 0] = BIAS_PENALTY
    step_lengths = np.ones(len(free))

    def objective(weights: np.ndarray, sums_there: Arrays) -> np.ndarray:
        return sums_there["losses"][:, 0] + (penalties * weights**2).sum(axis=(1, 2)) / 2

    for _ in range(MAX_NEWTON_STEPS):
        gradients = (sums["gradients"] + penalties * free).reshape(len(free), -1, 1)
        steps = np.linalg.solve(from_upper_triangle(sums["hessians"]) + np.diag(penalties.ravel()), gradients)
        if (steps * gradients).sum(axis=(1, 2)).max() < tolerance:
            break
        tried = free - step_lengths[:, None, None] * steps.reshape(free.shape)
        tried_sums = curvature(tried)
        fell = objective(tried, tried_sums) <= objective(free, sums) * (1 + 1e-9) + 1e-9
        free = np.where(fell[:, None, None], tried, free)
        step_lengths = np.where(fell, 1, step_lengths / 2)
        sums = {
            name: np.where(fell.reshape(-1, *[1] * (old.ndim - 1)), tried_sums[name], old) for name, old in sums.items()
        }
    return free, sums
