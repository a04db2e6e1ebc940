"""Turning scores into probabilities that can be believed, from losses that add up over farms."""

import numpy as np

TEMPERATURES = np.geomspace(1 / 64, 8, 55)
CONFIDENCE_BINS = 15


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """The expected calibration error, over bins of equal width."""
    bins = np.minimum(confidence * CONFIDENCE_BINS, CONFIDENCE_BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(confidence))


def log_softmax(logits: np.ndarray) -> np.ndarray:
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


def calibration_losses(logits: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """At each temperature, the summed log loss of the true class (row 0) and of a class taken at random (row 1)."""
    losses = np.empty((2, len(TEMPERATURES)))
    for column, temperature in enumerate(TEMPERATURES):
        surprise = -log_softmax(logits.astype(np.float64) / temperature)
        losses[:, column] = surprise[np.arange(len(truth)), truth].sum(), surprise.mean(axis=1).sum()
    return losses


def best_temperature(losses: np.ndarray, examples: int) -> float:
    # As in Platt scaling, labels are doubted a little, so that a few perfect answers do not yield certainty.
    doubt = 1 / (examples + 2)
    loss = (1 - doubt) * losses[0] + doubt * losses[1]
    best = int(np.clip(loss.argmin(), 1, len(loss) - 2))
    around = np.log(TEMPERATURES[best - 1 : best + 2])
    curvature, slope, _ = np.polyfit(around, loss[best - 1 : best + 2], 2)
    lowest = -slope / (2 * curvature) if curvature > 0 else np.log(TEMPERATURES[loss.argmin()])
    return float(np.exp(np.clip(lowest, around[0], around[-1])))
