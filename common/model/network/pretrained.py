"""The model that a run starts from: its card, its pretrained backbone, and fresh layers above that."""

from pathlib import Path

import numpy as np
import safetensors.torch
import timm
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors import SafetensorError

from ...arrays import Arrays, add_prefix, require_shapes, select_prefix
from ...config.plan import Plan
from ...errors import BadMessageError, UserError
from ..backbones import describe_backbone
from ..backbones.backbone import BACKBONE
from ..card import ModelCard, Preprocessing
from ..patches import MAX_MODEL_BYTES
from ..readout import ReadOut
from .hybrid import Hybrid

HUB_FILE = "model.safetensors"


def card_for(plan: Plan, classes: tuple[str, ...]) -> ModelCard:
    """Make the card of the plan's model for these classes."""
    architecture = describe_backbone(plan.backbone).model_copy(update={"blocks": plan.blocks})
    published = timm.models.get_pretrained_cfg(plan.backbone) or timm.models.PretrainedCfg()
    chosen = plan.model_dump(include={"image_size", "enhance", "views"})
    preprocessing = Preprocessing.model_validate(chosen | {"mean": published.mean, "std": published.std})
    return ModelCard(architecture=architecture, classes=classes, preprocessing=preprocessing, aliases=plan.aliases)


def pretrained_backbone(plan: Plan) -> Arrays:
    """Return the arrays of the plan's backbone: from its `weights`, from the model hub, or drawn at random."""
    card = card_for(plan, ("any", "classes"))
    with torch.device("meta"):
        blank = Hybrid(card).backbone.state_dict()
    shapes = {name: tuple(tensor.shape) for name, tensor in blank.items() if tensor.is_floating_point()}
    if (size := sum(4 * blank[name].numel() for name in shapes)) > 0.9 * MAX_MODEL_BYTES:
        raise UserError(f"{plan.backbone} takes {size / 1e6:.0f} MB, which is too much for a farm's link.")
    if not plan.pretrained:
        return add_prefix(BACKBONE, select_prefix(BACKBONE, _initialised(card).arrays()))
    file = plan.weights or hub_file(plan.backbone)
    try:
        tensors = safetensors.torch.load_file(file)
        arrays = {name: tensor.float().numpy() for name, tensor in tensors.items() if name in shapes}
        require_shapes(arrays, shapes)
    except (OSError, SafetensorError, BadMessageError) as error:
        raise UserError(
            f"{file} does not hold {plan.backbone}'s weights: {error}. Use {_link(plan.backbone)}"
        ) from None
    return add_prefix(BACKBONE, arrays)


def fresh_layers(card: ModelCard) -> Arrays:
    """Return the starting values of all that follows the backbone."""
    network = _initialised(card)
    side = card.preprocessing.image_size
    try:
        with torch.no_grad():
            trunk_map, trunk_features = network.trunk(torch.zeros(1, side, side, 3))
            width = trunk_features.shape[1] + network.upper_features(trunk_map).shape[1]
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"{card.architecture.backbone} cannot take an image_size of {side}: {error}") from None
    layers = {name: array for name, array in network.arrays().items() if not name.startswith(BACKBONE)}
    return layers | ReadOut(np.zeros(width, np.float32), np.ones(width, np.float32)).named()


def hub_file(backbone: str) -> Path:
    """Return the file of a backbone's published weights. The model hub is contacted only the first time."""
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


def _initialised(card: ModelCard) -> Hybrid:
    """Build a network with the same random values in every run, so that runs can share cached features."""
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
