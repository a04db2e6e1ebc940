"""Which of a model's arrays are frozen, and which are trained."""

from collections.abc import Collection

from ..arrays import Arrays, is_statistic
from .model import CLASSIFIERS, CONTROL, Model


def trunk_names(model: Model) -> list[str]:
    stages = tuple(f"backbone.{stage}." for stage in model.card.architecture.trunk)
    return [name for name in model.weights if name.startswith(stages)]


def trainable_arrays(model: Model, layers: str) -> Arrays:
    """Those that a round changes."""
    names = {"readout.weight"} if model.has_readout else {"head.weight", "head.bias"}
    if layers != "head":
        names |= {name for name in model.weights if not name.startswith((*CLASSIFIERS, CONTROL))}
    if layers == "upper":
        names -= {*trunk_names(model), *(name for name in names if _costs_too_much(model, name))}
    return {name: model.weights[name] for name in sorted(names)}


def _costs_too_much(model: Model, name: str) -> bool:
    upper, textures, shape = model.card.architecture.upper, model.card.architecture.textures, model.weights[name].shape
    if is_statistic(name):
        return False
    # Depthwise kernels are 4% of the weights, and their gradients would take a quarter of a CPU's time.
    is_depthwise = len(shape) == 4 and shape[1] == 1
    # The first block has the largest maps, and with nothing to train there no gradient goes through them.
    is_first = name.startswith(tuple(f"backbone.{stage}.0." for stage in upper[:1]))
    # The last stages' kernels are two thirds of the weights, and so of every upload.
    late = upper[upper.index(textures[-1]) :] if textures else ()
    is_late = len(shape) == 4 and name.startswith(tuple(f"backbone.{stage}." for stage in late))
    return is_depthwise or is_first or is_late


def batch_norm_names(names: Collection[str]) -> list[str]:
    """Statistics, scales and shifts."""
    return [name for name in names if f"{name.rpartition('.')[0]}.running_mean" in names]
