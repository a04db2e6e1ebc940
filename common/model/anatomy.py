"""The parts of each backbone, and so which arrays are frozen and which are trained."""

from dataclasses import dataclass

from ..plan import BackboneName
from .file import Model


@dataclass(frozen=True)
class Anatomy:
    """Where a timm backbone is cut and read, by the names of its modules."""

    trunk: tuple[str, ...]
    upper: tuple[str, ...]
    taps: str


_INVERTED_RESIDUALS = Anatomy(
    trunk=("conv_stem", "bn1", "blocks.0", "blocks.1", "blocks.2"),
    upper=("blocks.3", "blocks.4", "blocks.5", "blocks.6", "conv_head", "bn2"),
    taps=r"blocks\.[1-6]\.\d+\.bn2",
)
ANATOMIES: dict[BackboneName, Anatomy] = {
    "efficientnet_b0": _INVERTED_RESIDUALS,
    "mobilenetv2_100": _INVERTED_RESIDUALS,
    "resnet34": Anatomy(
        trunk=("conv1", "bn1", "act1", "maxpool", "layer1", "layer2"),
        upper=("layer3", "layer4"),
        taps=r"layer\d\.\d+\.act[12]",
    ),
}


def trunk_names(model: Model) -> list[str]:
    stages = tuple(f"backbone.{stage}." for stage in ANATOMIES[model.card.architecture.backbone].trunk)
    return [name for name in model.weights if name.startswith(stages)]


def trained_names(model: Model, layers: str) -> list[str]:
    """The arrays that a round changes."""
    names = {name for name in model.weights if not name.startswith(("head.", "readout."))}
    names |= {"readout.weight"} if model.has_readout else {"head.weight", "head.bias"}
    if layers == "upper":
        # Depthwise kernels are 4% of the weights, and their gradients would take a quarter of a CPU's time.
        depthwise = {name for name in names if model.weights[name].ndim == 4 and model.weights[name].shape[1] == 1}
        names -= {*trunk_names(model), *depthwise}
    return sorted(names)
