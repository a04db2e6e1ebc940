"""Calibrating probabilities by temperature scaling, from losses that add up over farms."""

import numpy as np

TEMPERATURES = np.geomspace(1 / 64, 8, 55)
CONFIDENCE_BINS = 15


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """Return the expected calibration error, over bins of equal width.

    Args:
        confidence: The probability of each example's predicted class.
        right: Whether each prediction is right.
    """
    bins = np.minimum(confidence * CONFIDENCE_BINS, CONFIDENCE_BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(confidence))


def log_softmax(logits: np.ndarray) -> np.ndarray:
    """Return the log probabilities of logits, along the last axis."""
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


def calibration_losses(logits: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return the summed log loss at each of `TEMPERATURES`, of the true class (row 0) and a random one (row 1)."""
    losses = np.empty((2, len(TEMPERATURES)))
    for column, temperature in enumerate(TEMPERATURES):
        log_losses = -log_softmax(logits.astype(np.float64) / temperature)
        losses[:, column] = log_losses[np.arange(len(truth)), truth].sum(), log_losses.mean(axis=1).sum()
    return losses


def best_temperature(losses: np.ndarray, examples: int) -> float:
    """Return the temperature with the least loss, refined by a parabola through the nearest three on the grid.

    Args:
        losses: The sum of the farms' `calibration_losses`.
        examples: The number of examples in that sum.
    """
    # As in Platt scaling, labels are doubted a little, so that a few perfect answers do not yield certainty.
    smoothing = 1 / (examples + 2)
    loss = (1 - smoothing) * losses[0] + smoothing * losses[1]
    best = int(np.clip(loss.argmin(), 1, len(loss) - 2))
    log_temperatures = np.log(TEMPERATURES[best - 1 : best + 2])
    curvature, slope, _ = np.polyfit(log_temperatures, loss[best - 1 : best + 2], 2)
    lowest = -slope / (2 * curvature) if curvature > 0 else np.log(TEMPERATURES[loss.argmin()])
    return float(np.exp(np.clip(lowest, log_temperatures[0], log_temperatures[-1])))
