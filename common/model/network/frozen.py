"""Passes that need no gradient: in ONNX Runtime on a CPU, where it is over twice as fast, and in PyTorch on CUDA."""

from collections.abc import Callable
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from cachetools import LRUCache
from torch import Tensor, nn

from ..model import Model
from ..onnx.session import session_of
from ..trainable import trunk_names
from .device import best_device
from .hybrid import POOLING, Hybrid, network_of
from .pooling import spatial_mean
from .speed import with_quick_means
from .tracing import trace, tracing

Pass = Callable[[np.ndarray], list[np.ndarray]]
"""Takes a batch through a part of the network, and returns that part's outputs."""

CUDA_BATCH = 16

# Virtual farms ask for the same one or two models in turn, and preparing a pass takes a second.
_passes = LRUCache[str, Pass](4)
_FLOAT32_POOLING = POOLING._replace(mean=lambda x: spatial_mean(x.float()))


class _Half(nn.Module):
    """The trunk or the upper part of a network, as a module of its own."""

    def __init__(self, network: Hybrid, part: Literal["trunk", "upper"]) -> None:
        super().__init__()
        self.network = with_quick_means(network)
        self.part = part

    def forward(self, x: Tensor) -> list[Tensor]:
        if self.part == "upper":
            return [self.network.upper_features(x, _FLOAT32_POOLING).float()]
        trunk_map, features = self.network.trunk(x, _FLOAT32_POOLING)
        # Maps are cached in half precision. Rounding them here makes a result the same with or without the cache.
        return [trunk_map.clamp(-6e4, 6e4).half(), features]


class FrozenNetwork:
    """A model's network, for computing features. It may be called from many threads."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.device = best_device()

    @cached_property
    def trunk_key(self) -> str:
        """Names what the trunk's output depends on: its weights, and the device, since each rounds in its own way."""
        return f"{self.device.type} {self.model.key_of(trunk_names(self.model))}"

    @property
    def features_key(self) -> str:
        """Names what the features depend on, in the same way."""
        return f"{self.device.type} {self.model.features_key}"

    def run(self, part: Literal["trunk", "upper"], batch: np.ndarray) -> list[np.ndarray]:
        """Take pixels through the trunk, to maps and features, or those maps through the upper part, to features."""
        key = f"{part} {self.trunk_key if part == 'trunk' else self.features_key}"
        with tracing:
            if key not in _passes:
                module = _Half(network_of(self.model), part).eval()
                on_cpu = self.device.type == "cpu"
                _passes[key] = _onnx_pass(module, batch[:1]) if on_cpu else torch_pass(module, self.device)
            prepared = _passes[key]
        return prepared(batch)

    def features(self, trunk_maps: np.ndarray, trunk_features: np.ndarray) -> np.ndarray:
        """Return all of the photos' features, from what the trunk gave for them."""
        return np.concatenate([trunk_features, *self.run("upper", trunk_maps)], axis=1)


def torch_pass(module: nn.Module, device: torch.device) -> Pass:
    """Prepare a pass in PyTorch. It runs in float16, which keeps eight times more of each feature than bfloat16.

    Every batch is filled up to one size. CUDA chooses its kernels by the size, so a photo's features would else depend
    on how many others the cache lacked.
    """
    module = module.to(device)

    def run_padded(photos: np.ndarray) -> list[np.ndarray]:
        with tracing, torch.inference_mode(), torch.autocast(device.type, torch.float16):
            given = torch.tensor(photos, device=device)
            padded = given.new_zeros(CUDA_BATCH, *given.shape[1:])
            padded[: len(photos)] = given
            return [output[: len(photos)].cpu().numpy() for output in module(padded)]

    return _in_parts(run_padded, CUDA_BATCH)


def _onnx_pass(module: nn.Module, example: np.ndarray) -> Pass:
    session = session_of(trace(module, torch.tensor(example), "x"))
    return _in_parts(lambda photo: list(map(np.asarray, session.run(None, {"x": photo}))), 1)


def _in_parts(run_part: Pass, size: int) -> Pass:
    """Make a pass for batches of any size from one for at most `size` photos."""

    def run(batch: np.ndarray) -> list[np.ndarray]:
        results = [run_part(batch[start : start + size]) for start in range(0, len(batch), size)]
        return [np.concatenate(outputs) for outputs in zip(*results, strict=True)]

    return run
