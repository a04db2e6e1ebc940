"""The hybrid CNN-Transformer: backbone, MobileViT block, CBAM, ESA and head."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import timm
import torch
from torch import Tensor, nn

from ..arrays import Arrays, require_shapes
from ..plan import BackboneName
from .blocks import CBAM, MobileViT, SpatialAttention, spatial_mean
from .file import Card, Model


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


class Hybrid(nn.Module):
    """`trunk` takes pixels to a map an eighth of their size, `upper` takes that to a vector, and `head` to logits."""

    def __init__(self, card: Card) -> None:
        super().__init__()
        self.card = card
        self.anatomy = ANATOMIES[card.architecture.backbone]
        self.backbone = timm.create_model(card.architecture.backbone, num_classes=0)
        channels = int(self.backbone.num_features)  # pyright: ignore[reportArgumentType]
        self.mobilevit = MobileViT(channels)
        self.cbam = CBAM(channels)
        self.esa = SpatialAttention(kernel=3, dilations=(1, 2, 3))
        self.dropout = nn.Dropout(0.2)
        self.head = nn.Linear(channels, len(card.classes))
        for weight in self.head.parameters():
            nn.init.zeros_(weight)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.classify(self.trunk(pixels))

    def classify(self, trunk_map: Tensor) -> Tensor:
        return self.head(self.dropout(self.upper(trunk_map)))

    def trunk(self, pixels: Tensor) -> Tensor:
        """Pixels are RGB bytes. They and the map have their channels last."""
        recipe = self.card.preprocessing
        mean, std = (255 * torch.tensor(colour, device=pixels.device) for colour in (recipe.mean, recipe.std))
        x = ((pixels.float() - mean) / std).permute(0, 3, 1, 2)
        return self._through(self.anatomy.trunk, x).permute(0, 2, 3, 1)

    def upper(self, trunk_map: Tensor) -> Tensor:
        x = self._through(self.anatomy.upper, trunk_map.float().permute(0, 3, 1, 2))
        return spatial_mean(self.esa(self.cbam(self.mobilevit(x))))

    def tapped(self, part: Callable[[Tensor], Tensor], x: Tensor) -> tuple[Tensor, Tensor]:
        """The output of `trunk` or `upper`, and the read-out's features from it: each block's mean over space."""
        means: list[Tensor] = []
        hooks = [
            module.register_forward_hook(lambda _module, _input, output: means.append(spatial_mean(output)))
            for name, module in self.backbone.named_modules()
            if re.fullmatch(self.anatomy.taps, name)
        ]
        try:
            return part(x), torch.cat(means, 1)
        finally:
            for hook in hooks:
                hook.remove()

    def arrays(self) -> Arrays:
        """The weights and batch-norm statistics."""
        state = self.state_dict()
        return {name: t.cpu().contiguous().numpy() for name, t in state.items() if t.is_floating_point()}

    def _through(self, stages: tuple[str, ...], x: Tensor) -> Tensor:
        for stage in stages:
            x = self.backbone.get_submodule(stage)(x)
        return x


def network_of(model: Model) -> Hybrid:
    """A network with its own copy of the model's weights, ready to predict."""
    with torch.device("meta"):
        network = Hybrid(model.card)
    blank = network.state_dict()
    weights = {name: array for name, array in model.weights.items() if not name.startswith("readout.")}
    require_shapes(weights, {name: tuple(t.shape) for name, t in blank.items() if t.is_floating_point()})
    state = {name: torch.tensor(weights.get(name, 0), dtype=t.dtype) for name, t in blank.items()}
    network.load_state_dict(state, assign=True)
    return network.eval()


def trunk_names(model: Model) -> list[str]:
    stages = tuple(f"backbone.{stage}." for stage in ANATOMIES[model.card.architecture.backbone].trunk)
    return [name for name in model.weights if name.startswith(stages)]


def trained_names(model: Model, layers: str) -> list[str]:
    """The arrays that a round changes."""
    names = {name for name in model.weights if not name.startswith("readout.")}
    if layers == "upper":
        # Depthwise kernels are 4% of the weights, and their gradients would take a quarter of a CPU's time.
        depthwise = {name for name in names if model.weights[name].ndim == 4 and model.weights[name].shape[1] == 1}
        names -= {*trunk_names(model), *depthwise}
    return sorted(names)


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")
