"""Fit logistic regressions from sums over rows. Weights have a row for each output, with the bias first."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...arrays import Arrays
from ...metrics.calibration import log_softmax
from . import from_upper_triangle, upper_triangle

LOGISTIC_PENALTIES = np.geomspace(1e3, 1e-2, 11)
MAX_NEWTON_STEPS = 40
MAX_BFGS_STEPS = 200
# Keeps a class that some fold lacks from driving its bias to infinity.
BIAS_PENALTY = 1e-7

SumLogistic = Callable[[np.ndarray], Arrays]
"""Given free weights, returns `logistic_sums` or `logistic_gradient` there, added up over all rows."""


def contrasts(classes: int) -> np.ndarray:
    """Return the matrix that maps the outputs of free weights, one fewer than the classes, to logits.

    With it, the penalty on the free weights is scikit-learn's, for two classes and for more.
    """
    return np.array([[-0.5], [0.5]]) if classes == 2 else np.linalg.eigh(np.eye(classes) - 1 / classes)[1][:, 1:]


def logistic_sums(
    terms: np.ndarray, labels: np.ndarray, folds: np.ndarray, free: np.ndarray, weights: np.ndarray | None = None
) -> Arrays:
    """Return the sums over these rows that a Newton step of each cross-validation fit needs.

    Args:
        terms: A row for each example.
        labels: Each example's class number.
        folds: Each example's fold. The fit of that number holds the example out.
        free: Each fit's free weights (see `contrasts`), as fits x (classes - 1) x (1 + terms).
        weights: Each example's weight, if they differ.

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
    weights = np.ones(len(design)) if weights is None else weights
    for fold, fit in enumerate(free):
        log_probabilities = log_softmax(design @ (basis @ fit).T)
        is_held_out = folds == fold
        losses[fold] = np.bincount(is_held_out, -weights * log_probabilities[np.arange(len(design)), labels], 2)
        training = np.where(is_held_out, 0, weights)
        probabilities = np.exp(log_probabilities)
        expected = probabilities @ basis
        gradients[fold] = (expected - basis[labels]).T * training @ design
        for first, second in zip(*np.triu_indices(outputs), strict=True):
            covariance = probabilities @ (basis[:, first] * basis[:, second]) - expected[:, first] * expected[:, second]
            hessians[fold, first, :, second] = hessians[fold, second, :, first] = (
                design * (training * covariance)[:, None]
            ).T @ design
    return {
        "losses": losses,
        "gradients": gradients,
        "hessians": upper_triangle(hessians.reshape(fits, outputs * size, -1)),
    }


def logistic_gradient(terms: np.ndarray, labels: np.ndarray, free: np.ndarray, weights: np.ndarray | None) -> Arrays:
    """Return the `loss` and the `gradient` of one fit over all these rows. The arguments are as in `logistic_sums`."""
    basis = contrasts(len(free) + 1)
    logits = (terms @ free[:, 1:].T + free[:, 0]) @ basis.T
    residuals = (np.exp(log_softmax(logits)) @ basis - basis[labels]).T * (1 if weights is None else weights)
    return {
        "loss": np.array([log_loss(logits, labels, weights)]),
        "gradient": np.column_stack([residuals.sum(axis=1), residuals @ terms]),
    }


def log_loss(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray | None) -> float:
    """Return the summed loss of these logits, with each row's weight if they differ."""
    return -float((log_softmax(logits)[np.arange(len(labels)), labels] * (1 if weights is None else weights)).sum())


class FoldFits(NamedTuple):
    """The logistic regressions that each leave one fold out."""

    penalty: float
    free: np.ndarray
    hessian: np.ndarray
    """Of the loss over all rows, near those fits."""

    @property
    def weights(self) -> np.ndarray:
        """Each fit's weights, with a row for each class."""
        return contrasts(self.free.shape[1] + 1) @ self.free


def cross_validated_logistic(curvature: SumLogistic, shape: tuple[int, int, int], penalty: float) -> FoldFits:
    """Fit a logistic regression without each fold by Newton's method, with the penalty that cross-validates best.

    Penalties are tried from the strongest down, while the held-out loss falls.

    Args:
        curvature: Gives `logistic_sums` over all rows, at the free weights that it is passed.
        shape: The shape of the free weights, with a fit for each fold.
        penalty: The penalty to use, or 0 to choose among `LOGISTIC_PENALTIES`.
    """
    free = np.zeros(shape)
    path = []
    sums = curvature(free)
    for candidate in [penalty] if penalty else LOGISTIC_PENALTIES:
        free, sums = _newton(curvature, free, sums, candidate)
        path.append((sums["losses"][:, 1].sum(), candidate, free, sums))
        if len(path) > 2 and path[-3][0] < min(path[-2][0], path[-1][0]) + 0.01:
            break
    _, best, free, sums = min(path, key=lambda fit: fit[0])
    return FoldFits(float(best), free, from_upper_triangle(sums["hessians"].sum(axis=0)) / (len(free) - 1))


def logistic_fit(slope: SumLogistic, start: FoldFits) -> np.ndarray:
    """Fit all rows by BFGS, and return the weights with a row for each class.

    It takes no Hessian but that of `start`, since exact ones at several points would determine a small category's rows.

    Args:
        slope: Gives `logistic_gradient` over all rows, at the free weights that it is passed.
        start: The fits to start from, whose penalty it takes.
    """
    shape = start.free.shape[1:]
    penalties = _penalties(shape, start.penalty).ravel()

    def objective(free: np.ndarray) -> tuple[float, np.ndarray]:
        sums = slope(free.reshape(shape))
        return sums["loss"][0] + penalties @ free**2 / 2, sums["gradient"].ravel() + penalties * free

    free = start.free.mean(axis=0).ravel()
    inverse = np.linalg.inv(start.hessian + np.diag(penalties))
    loss, gradient = objective(free)
    length = 1.0
    for _ in range(MAX_BFGS_STEPS):
        if gradient @ inverse @ gradient < 1e-11:
            break
        step = -length * (inverse @ gradient)
        tried_loss, tried_gradient = objective(free + step)
        change = tried_gradient - gradient
        if (bend := step @ change) > 0:
            correction = np.outer(inverse @ change, step) / bend
            inverse += np.outer(step, step) * (1 + change @ inverse @ change / bend) / bend - correction - correction.T
        if tried_loss <= loss * (1 + 1e-9) + 1e-9:
            free, loss, gradient, length = free + step, tried_loss, tried_gradient, 1.0
        else:
            length /= 2
    return contrasts(shape[0] + 1) @ free.reshape(shape)


def _penalties(shape: tuple[int, ...], penalty: float) -> np.ndarray:
    penalties = np.full(shape, penalty, float)
    penalties[:, 0] = BIAS_PENALTY
    return penalties


def _newton(curvature: SumLogistic, free: np.ndarray, sums: Arrays, penalty: float) -> tuple[np.ndarray, Arrays]:
    """Minimise each fit's penalised loss by damped Newton steps, and return the free weights and the sums at them.

    All the fits step together, and one whose loss would rise takes half the step next time.
    """
    penalties = _penalties(free.shape[1:], penalty)
    step_lengths = np.ones(len(free))

    def objective(weights: np.ndarray, sums_there: Arrays) -> np.ndarray:
        return sums_there["losses"][:, 0] + (penalties * weights**2).sum(axis=(1, 2)) / 2

    for _ in range(MAX_NEWTON_STEPS):
        gradients = (sums["gradients"] + penalties * free).reshape(len(free), -1, 1)
        steps = np.linalg.solve(from_upper_triangle(sums["hessians"]) + np.diag(penalties.ravel()), gradients)
        if (steps * gradients).sum(axis=(1, 2)).max() < 1e-3:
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
