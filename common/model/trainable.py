"""Which of a model's arrays the rounds train, and which stay frozen."""

from collections.abc import Collection

from ..arrays import Arrays, is_statistic, select_prefix
from .backbones import backbone_of
from .backbones.backbone import BACKBONE
from .model import Model


def trunk_names(model: Model) -> list[str]:
    """Return the names of the trunk's arrays."""
    backbone = backbone_of(model.card.architecture)
    return [BACKBONE + name for name in select_prefix(BACKBONE, model.weights) if backbone.in_trunk(name)]


def trainable_arrays(model: Model, layers: str) -> Arrays:
    """Return the arrays that a round changes, batch-norm statistics included, for the plan's `layers`."""
    names = set(model.readout.named("weight") or model.classifier.head.named())
    if layers != "head":
        names.update(model.feature_layers)
    if layers == "upper":
        names = {name for name in names - set(trunk_names(model)) if _is_worth_training(model, name)}
    return {name: model.weights[name] for name in sorted(names)}


def batch_norm_names(names: Collection[str]) -> list[str]:
    """Pick out the names of batch norms' statistics, scales and shifts."""
    return [name for name in names if f"{name.rpartition('.')[0]}.running_mean" in names]


def _is_worth_training(model: Model, name: str) -> bool:
    shape = model.weights[name].shape
    if is_statistic(name):
        return True
    # Depthwise kernels are 4% of the weights, and their gradients would take a quarter of a CPU's time.
    if len(shape) == 4 and shape[1] == 1:
        return False
    return not name.startswith(BACKBONE) or backbone_of(model.card.architecture).trains(
        name.removeprefix(BACKBONE), shape
    )
