"""The model that a run starts from."""

from pathlib import Path

import numpy as np
import safetensors.torch
import timm
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors import SafetensorError

from ...arrays import Arrays, require_shapes
from ...config.plan import Plan
from ...errors import BadMessageError, UserError
from ..backbones.inspection import inspect_backbone
from ..card import ModelCard, Preprocessing
from ..patches import MAX_MODEL_BYTES
from .hybrid import Hybrid

HUB_FILE = "model.safetensors"


def card_for(plan: Plan, classes: tuple[str, ...]) -> ModelCard:
    architecture = inspect_backbone(plan.backbone).model_copy(update={"blocks": plan.blocks})
    published = timm.models.get_pretrained_cfg(plan.backbone) or timm.models.PretrainedCfg()
    chosen = plan.model_dump(include={"image_size", "enhance", "views"})
    preprocessing = Preprocessing.model_validate(chosen | {"mean": published.mean, "std": published.std})
    return ModelCard(architecture=architecture, classes=classes, preprocessing=preprocessing, aliases=plan.aliases)


def pretrained_backbone(plan: Plan) -> Arrays:
    card = card_for(plan, ("any", "classes"))
    with torch.device("meta"):
        blank = Hybrid(card).backbone.state_dict()
    shapes = {key: tuple(t.shape) for key, t in blank.items() if t.is_floating_point()}
    if (size := sum(4 * blank[key].numel() for key in shapes)) > 0.9 * MAX_MODEL_BYTES:
        raise UserError(f"{plan.backbone} takes {size / 1e6:.0f} MB, which is too much for a farm's link.")
    if not plan.pretrained:
        return {name: array for name, array in _drawn(card).arrays().items() if name.startswith("backbone.")}
    file = plan.weights or hub_file(plan.backbone)
    try:
        found = {key: t.float().numpy() for key, t in safetensors.torch.load_file(file).items() if key in shapes}
        require_shapes(found, shapes)
    except (OSError, SafetensorError, BadMessageError) as error:
        raise UserError(
            f"{file} does not hold {plan.backbone}'s weights: {error}. Use {_link(plan.backbone)}"
        ) from None
    return {f"backbone.{key}": array for key, array in found.items()}


def fresh_layers(card: ModelCard) -> Arrays:
    """All that follows the backbone."""
    network, side = _drawn(card), card.preprocessing.image_size
    try:
        with torch.no_grad():
            trunk_map, lower = network.tapped(network.trunk, torch.zeros(1, side, side, 3))
            features = torch.cat([lower, *network.tapped(network.upper, trunk_map)], 1).shape[1]
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"{card.architecture.backbone} cannot take an image_size of {side}: {error}") from None
    layers = {name: array for name, array in network.arrays().items() if not name.startswith("backbone.")}
    return layers | {"readout.mean": np.zeros(features, np.float32), "readout.scale": np.ones(features, np.float32)}


def hub_file(backbone: str) -> Path:
    """The hub is contacted only the first time."""
    cached = try_to_load_from_cache(_hub_name(backbone), HUB_FILE)
    if isinstance(cached, str):
        return Path(cached)
    try:
        return Path(hf_hub_download(_hub_name(backbone), HUB_FILE))
    except Exception as error:  # The hub's client lets its HTTP library's own errors through.
        raise UserError(
            f"Cannot fetch {backbone}'s pretrained weights ({type(error).__name__}). "
            f"Download {_link(backbone)} on another machine, and pass it with --weights."
        ) from None


def _drawn(card: ModelCard) -> Hybrid:
    """Every run starts from the same values, so runs can share cached features."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return Hybrid(card).eval()


def _hub_name(backbone: str) -> str:
    published = timm.models.get_pretrained_cfg(backbone)
    if not (published and published.hf_hub_id):
        raise UserError(f"{backbone} has no published weights. Give --weights, or --pretrained false.")
    return published.hf_hub_id


def _link(backbone: str) -> str:
    return f"https://huggingface.co/{_hub_name(backbone)}/resolve/main/{HUB_FILE}"
