"""The hybrid CNN-Transformer: backbone, MobileViT block, CBAM, ESA and head."""

from collections.abc import Callable
from copy import deepcopy
from functools import lru_cache

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...arrays import Arrays, require_shapes
from ...errors import BadMessageError, UserError
from ..card import ModelCard
from ..model import CONTROL, SHARPNESS, Model
from .blocks import CBAM, MobileViT, SpatialAttention
from .pooling import spatial_mean, texture

DROPOUT = 0.2

Pool = Callable[[Tensor], Tensor]


class ReadOut(nn.Module):
    """The first solve's classifier, which has no magnitudes, as the rounds train it.

    Its bias is the federation's class shares. Training leaves that out, since the loss puts in each farm's own.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, classes: int, features: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(classes, features))
        for name, size in (("bias", classes), ("mean", features), ("scale", features)):
            self.register_buffer(name, torch.empty(size))

    def forward(self, features: Tensor) -> Tensor:
        standardised = (features - self.mean) / self.scale
        return SHARPNESS * functional.linear(functional.dropout(standardised, DROPOUT, self.training), self.weight)


class Hybrid(nn.Module):
    """`trunk` takes pixels to a map an eighth of their size, and `upper` takes that to a vector.

    The head classifies that vector. Once a read-out is solved it takes the head's place, and reads every block too.
    """

    def __init__(self, card: ModelCard, readout_features: int = 0) -> None:
        super().__init__()
        self.card = card
        self.anatomy = anatomy = card.architecture
        if not timm.is_model(anatomy.backbone):
            raise UserError(f"This machine's timm has no network named {anatomy.backbone}. Upgrade timm.")
        self.backbone = timm.create_model(anatomy.backbone, num_classes=0)
        for name in anatomy.unused:
            self.backbone.set_submodule(name, nn.Identity())
        channels = int(self.backbone.num_features)  # pyright: ignore[reportArgumentType]
        self.mobilevit = MobileViT(channels) if "mobilevit" in anatomy.blocks else nn.Identity()
        self.cbam = CBAM(channels) if "cbam" in anatomy.blocks else nn.Identity()
        self.esa = SpatialAttention(kernel=3, dilations=(1, 2, 3)) if "esa" in anatomy.blocks else nn.Identity()
        self.head = nn.Linear(channels, len(card.classes))
        self.readout = ReadOut(len(card.classes), readout_features) if readout_features else None
        for weight in self.head.parameters():
            nn.init.zeros_(weight)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.classify(*self.tapped(self.trunk, pixels))

    def classify(self, trunk_map: Tensor, trunk_features: Tensor) -> Tensor:
        pooled, upper_features = self.tapped(self.upper, trunk_map)
        return self.answer(torch.cat([trunk_features, upper_features, pooled], 1))

    def answer(self, features: Tensor) -> Tensor:
        if self.readout is None:
            return self.head(functional.dropout(features[:, -self.head.in_features :], DROPOUT, self.training))
        return self.readout(features)

    def trunk(self, pixels: Tensor) -> Tensor:
        """Pixels are RGB bytes. They and the map have their channels last."""
        recipe = self.card.preprocessing
        mean, std = (255 * torch.tensor(colour, device=pixels.device) for colour in (recipe.mean, recipe.std))
        # ONNX Runtime is ten times slower at this with the channels last.
        x = (pixels.permute(0, 3, 1, 2).float() - mean[:, None, None]) / std[:, None, None]
        return self._through(self.anatomy.trunk, x).permute(0, 2, 3, 1)

    def upper(self, trunk_map: Tensor) -> Tensor:
        return self.upper_map(trunk_map).mean((1, 2))

    def upper_map(self, trunk_map: Tensor) -> Tensor:
        x = trunk_map.float().permute(0, 3, 1, 2)
        x = self._through(self.anatomy.upper, x) if self.anatomy.upper else self.backbone.forward_features(x)  # pyright: ignore[reportCallIssue]
        return self.esa(self.cbam(self.mobilevit(x).permute(0, 2, 3, 1)))

    def tapped(self, part: Pool, x: Tensor, mean: Pool = spatial_mean, pairs: Pool = texture) -> tuple[Tensor, Tensor]:
        """The output of `trunk` or `upper`, and the read-out's features from it: the means, and then the textures."""
        means, textures, named = [], [], self.backbone.get_submodule
        hooks = [
            named(name).register_forward_hook(lambda _module, _inputs, out: means.append(mean(out).flatten(1)))
            for name in self.anatomy.taps
        ] + [
            named(name).register_forward_pre_hook(lambda _module, inputs: textures.append(pairs(*inputs).flatten(1)))
            for name in self.anatomy.textures
        ]
        try:
            output = part(x)
            return output, torch.cat(means + textures, 1) if means else output.flatten(1)[:, :0].float()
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


@lru_cache(4)
def _blank(card: str, readout_features: int) -> Hybrid:
    """Copying this is several times quicker than building a network."""
    with torch.device("meta"):
        return Hybrid(ModelCard.model_validate_json(card), readout_features)


def network_of(model: Model, *, with_readout: bool = False) -> Hybrid:
    """A network with its own copy of the model's weights, ready to predict."""
    card = model.card.model_dump_json(exclude={"calibration", "aliases"})
    network = deepcopy(_blank(card, len(model.weights["readout.mean"]) if with_readout else 0))
    blank = network.state_dict()
    left_out = (CONTROL,) if with_readout else (CONTROL, "readout.")
    weights = {name: array for name, array in model.weights.items() if not name.startswith(left_out)}
    try:
        require_shapes(weights, {name: tuple(t.shape) for name, t in blank.items() if t.is_floating_point()})
    except BadMessageError as error:
        raise UserError(f"The model's weights do not fit its own architecture: {error}.") from None
    state = {name: torch.tensor(weights.get(name, 0), dtype=t.dtype) for name, t in blank.items()}
    network.load_state_dict(state, assign=True)
    return network.eval()
