"""The weights that a run starts from."""

from pathlib import Path

import numpy as np
import safetensors.torch
import timm
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors import SafetensorError

from ..arrays import Arrays, require_shapes
from ..errors import BadMessageError, UserError
from ..plan import SMALLEST_IMAGE, BackboneName
from .file import Card
from .hybrid import Hybrid

HUB_FILE = "model.safetensors"
HUB_MODELS: dict[BackboneName, str] = {
    "efficientnet_b0": "timm/efficientnet_b0.ra_in1k",
    "mobilenetv2_100": "timm/mobilenetv2_100.ra_in1k",
    "resnet34": "timm/resnet34.a1_in1k",
}


def pretrained_backbone(name: BackboneName, file: Path | None) -> Arrays:
    file = file or hub_file(name)
    with torch.device("meta"):
        blank = timm.create_model(name, num_classes=0).state_dict()
    shapes = {key: tuple(t.shape) for key, t in blank.items() if t.is_floating_point()}
    try:
        found = {key: t.float().numpy() for key, t in safetensors.torch.load_file(file).items() if key in shapes}
        require_shapes(found, shapes)
    except (OSError, SafetensorError, BadMessageError) as error:
        raise UserError(f"{file} does not hold {name}'s weights: {error}. Use {_link(name)}") from None
    return {f"backbone.{key}": array for key, array in found.items()}


def fresh_layers(card: Card) -> Arrays:
    """All that follows the backbone. Every run starts from the same values, so runs can share cached features."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        network = Hybrid(card).eval()
        trunk_map, lower = network.tapped(network.trunk, torch.zeros(1, SMALLEST_IMAGE, SMALLEST_IMAGE, 3))
        features = torch.cat([lower, *network.tapped(network.upper, trunk_map)], 1).shape[1]
    layers = {name: array for name, array in network.arrays().items() if not name.startswith("backbone.")}
    return layers | {"readout.mean": np.zeros(features, np.float32), "readout.scale": np.ones(features, np.float32)}


def hub_file(name: BackboneName) -> Path:
    """The hub is contacted only the first time."""
    cached = try_to_load_from_cache(HUB_MODELS[name], HUB_FILE)
    if isinstance(cached, str):
        return Path(cached)
    try:
        return Path(hf_hub_download(HUB_MODELS[name], HUB_FILE))
    except Exception as error:  # The hub's client lets its HTTP library's own errors through.
        raise UserError(
            f"Cannot fetch {name}'s pretrained weights ({type(error).__name__}). "
            f"Download {_link(name)} on another machine, and pass it with --weights."
        ) from None


def _link(name: BackboneName) -> str:
    return f"https://huggingface.co/{HUB_MODELS[name]}/resolve/main/{HUB_FILE}"
