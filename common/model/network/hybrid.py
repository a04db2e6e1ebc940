"""The hybrid CNN-Transformer: backbone, MobileViT block, CBAM, ESA and head."""

from copy import deepcopy
from functools import lru_cache

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...arrays import Arrays, require_shapes
from ...errors import BadMessageError, UserError
from ..backbones import backbone_of
from ..backbones.backbone import Pooling
from ..card import ModelCard
from ..model import CONTROL, Model
from ..readout import SHARPNESS, ReadOut, weighed
from .blocks import CBAM, MobileViT, SpatialAttention
from .pooling import spatial_mean, texture

DROPOUT = 0.2
POOLING = Pooling(spatial_mean, texture)


class ReadOutLayer(nn.Module):
    """The first solve's read-out, which has no magnitudes, as the rounds train it.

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
        terms = ReadOut(self.mean, self.scale).terms(features, magnitudes=False)
        return SHARPNESS * weighed(functional.dropout(terms, DROPOUT, self.training), self.weight)


class Hybrid(nn.Module):
    """The whole network. Its features are the trunk's, then the upper part's, and then its own pooled output.

    The head classifies the pooled output alone. Once a read-out is fitted, that takes the head's place and reads all
    the features. Pixels are RGB bytes. They and the maps that the methods return have their channels last.

    Args:
        card: Says which backbone and blocks it has.
        readout_features: The width of the read-out to train, or 0 to use the head.
    """

    def __init__(self, card: ModelCard, readout_features: int = 0) -> None:
        super().__init__()
        self.card = card
        architecture = card.architecture
        if not timm.is_model(architecture.backbone):
            raise UserError(f"This machine's timm has no network named {architecture.backbone}. Upgrade timm.")
        self._family = backbone_of(architecture)
        self.backbone = timm.create_model(architecture.backbone, num_classes=0)
        for name in architecture.unused:
            self.backbone.set_submodule(name, nn.Identity())
        channels = int(self.backbone.num_features)  # pyright: ignore[reportArgumentType]
        self.mobilevit = MobileViT(channels) if "mobilevit" in architecture.blocks else nn.Identity()
        self.cbam = CBAM(channels) if "cbam" in architecture.blocks else nn.Identity()
        self.esa = SpatialAttention(kernel=3, dilations=(1, 2, 3)) if "esa" in architecture.blocks else nn.Identity()
        self.head = nn.Linear(channels, len(card.classes))
        self.readout = ReadOutLayer(len(card.classes), readout_features) if readout_features else None
        for weight in self.head.parameters():
            nn.init.zeros_(weight)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.logits_from_trunk(*self.trunk(pixels))

    def logits_from_trunk(self, trunk_map: Tensor, trunk_features: Tensor) -> Tensor:
        """Classify photos from what `trunk` returned for them."""
        return self.logits_from_features(torch.cat([trunk_features, self.upper_features(trunk_map)], 1))

    def logits_from_features(self, features: Tensor) -> Tensor:
        """Classify photos from all their features."""
        if self.readout is None:
            return self.head(functional.dropout(features[:, -self.head.in_features :], DROPOUT, self.training))
        return self.readout(features)

    def trunk(self, pixels: Tensor, pooling: Pooling = POOLING) -> tuple[Tensor, Tensor]:
        """Return the trunk's map and features."""
        preprocessing = self.card.preprocessing
        mean = 255 * torch.tensor(preprocessing.mean, device=pixels.device)
        std = 255 * torch.tensor(preprocessing.std, device=pixels.device)
        # ONNX Runtime is ten times slower at this with the channels last.
        photos = (pixels.permute(0, 3, 1, 2).float() - mean[:, None, None]) / std[:, None, None]
        trunk_map, features = self._family.trunk(self.backbone, photos, pooling)
        joined = torch.cat(features, 1) if features else trunk_map.flatten(1)[:, :0].float()
        return trunk_map.permute(0, 2, 3, 1), joined

    def upper(self, trunk_map: Tensor, pooling: Pooling = POOLING) -> tuple[Tensor, list[Tensor]]:
        """Return the network's last map, and the features that the backbone gives above the trunk."""
        x, features = self._family.upper(self.backbone, trunk_map.float().permute(0, 3, 1, 2), pooling)
        return self.esa(self.cbam(self.mobilevit(x).permute(0, 2, 3, 1))), features

    def upper_features(self, trunk_map: Tensor, pooling: Pooling = POOLING) -> Tensor:
        """Return all the features that follow the trunk's."""
        last_map, features = self.upper(trunk_map, pooling)
        return torch.cat([*features, last_map.mean((1, 2))], 1)

    def arrays(self) -> Arrays:
        """Return the weights and the batch-norm statistics."""
        state = self.state_dict()
        return {name: tensor.cpu().contiguous().numpy() for name, tensor in state.items() if tensor.is_floating_point()}


def network_of(model: Model, *, with_readout: bool = False) -> Hybrid:
    """Build a network with its own copy of a model's weights, ready to predict by its head or by its read-out."""
    card = model.card.model_dump_json(exclude={"calibration", "aliases"})
    network = deepcopy(_blank(card, model.readout.width if with_readout else 0))
    blank = network.state_dict()
    left_out = (CONTROL,) if with_readout else (CONTROL, ReadOut.PREFIX)
    weights = {name: array for name, array in model.weights.items() if not name.startswith(left_out)}
    try:
        require_shapes(weights, {name: tuple(t.shape) for name, t in blank.items() if t.is_floating_point()})
    except BadMessageError as error:
        raise UserError(f"The model's weights do not fit its own architecture: {error}.") from None
    state = {name: torch.tensor(weights.get(name, 0), dtype=tensor.dtype) for name, tensor in blank.items()}
    network.load_state_dict(state, assign=True)
    return network.eval()


@lru_cache(4)
def _blank(card: str, readout_features: int) -> Hybrid:
    """Build a network without weights. Copying one is several times quicker than building it again."""
    with torch.device("meta"):
        return Hybrid(ModelCard.model_validate_json(card), readout_features)
