"""From features to a diagnosis.

`xp` is NumPy, or PyTorch while the ONNX graph is traced, so that farms and field devices share these formulas.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
Weights = Mapping[str, Array]

USUAL_MAGNITUDE = 0.75
SKETCH, FOLDS = 1024, 5
FAR_BELOW = 1e9


def scale_of(variance: np.ndarray) -> np.ndarray:
    """The floor keeps a feature that hardly varies from being blown up."""
    return np.sqrt(np.maximum(variance, 0) + 1e-5)


def standardised(weights: Weights, features: Array) -> Array:
    return (features - weights["readout.mean"]) / weights["readout.scale"]


def terms(weights: Weights, features: Array, count: int, xp: Array = np) -> Array:
    """What a read-out weighs: the standardised features and then, if `count` has room, their magnitudes.

    With the magnitudes, a feature can count differently above and below its mean.
    """
    z = standardised(weights, features)
    return z if count == len(weights["readout.mean"]) else xp.concat([z, abs(z) - USUAL_MAGNITUDE], 1)


def logits(weights: Weights, features: Array, xp: Array = np) -> Array:
    """By the read-out if one was solved, and else by the head, which reads the last of the features."""
    if "readout.weight" in weights:
        shared = _weighed(weights, "readout.weight", features, xp) + weights["readout.bias"]
    else:
        head = weights["head.weight"]
        shared = (head @ features[:, -int(head.shape[1]) :].T).T + weights["head.bias"]
    if "readout.local_weight" not in weights:
        return shared
    local = _weighed(weights, "readout.local_weight", features, xp)
    return adapted(shared, local, weights["readout.local_classes"], xp)


def adapted(shared: Array, local: Array, held: Array, xp: Array = np) -> Array:
    """A farm's correction reorders the classes that it holds, and leaves the best of them as high as it was.

    So a photo that the shared model gives to any other class keeps that class.
    """

    def best_held(scores: Array) -> Array:
        return xp.amax(scores - FAR_BELOW * (1 - held), 1)[:, None]

    return shared + held * (local + best_held(shared) - best_held(shared + local))


def sketch(weights: Weights, features: Array) -> Array:
    """The lower blocks' features, added in fives or fewer. Training makes every leaf look alike to the upper ones."""
    folds = min(FOLDS, len(weights["readout.mean"]) // SKETCH)
    return standardised(weights, features)[:, : folds * SKETCH].reshape(-1, folds, SKETCH).sum(1)


def distances(weights: Weights, features: Array) -> Array:
    """For each home, how far each photo strays along the directions in which that home's photos do not vary."""
    offsets = sketch(weights, features).T - weights["readout.home_centre"][:, :, None]
    return ((weights["readout.home_directions"] @ offsets) ** 2).sum(1) ** 0.5


def diagnosis(weights: Weights, features: Array, temperature: float, sure_above: float, xp: Array = np) -> list[Array]:
    """Each photo's probabilities, whether it is sure, and its novelty.

    That is above 1 for a photo unlike those that the model learnt from, and not a number if the model has no home.
    """
    scores = logits(weights, features, xp) / temperature
    odds = xp.exp(scores - xp.amax(scores, 1)[:, None])
    probabilities = odds / odds.sum(1)[:, None]
    if "readout.home_limit" in weights:
        novelty = xp.amin(distances(weights, features) / weights["readout.home_limit"][:, scores.argmax(1)], 0)
    else:
        novelty = features[:, 0] * float("nan")
    return [probabilities, (xp.amax(probabilities, 1) >= sure_above) & (novelty <= 1), novelty]


def _weighed(weights: Weights, name: str, features: Array, xp: Array) -> Array:
    # With the weights on the left, the graph holds no second, transposed copy of them.
    return (weights[name] @ terms(weights, features, int(weights[name].shape[1]), xp).T).T
