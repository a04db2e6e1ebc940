"""Passes that need no gradient: in ONNX Runtime on a CPU, where it is over twice as fast, and in PyTorch on CUDA."""

import io
import threading
import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from ..model import Model
from ..onnx.inference import session_of
from ..trainable import trunk_names
from .device import best_device
from .hybrid import Hybrid, network_of
from .pooling import spatial_mean
from .speed import with_quick_means

Pass = Callable[[np.ndarray], list[np.ndarray]]

# The exporter and the hooks that tap a network keep global state.
tracing = threading.Lock()
# Virtual farms ask for the same one or two models in turn, and preparing a pass takes a second.
PASSES_KEPT = 4
_recent: dict[str, Pass] = {}


class _Part(nn.Module):
    def __init__(self, network: Hybrid, part: Literal["trunk", "upper"]) -> None:
        super().__init__()
        self.network = with_quick_means(network)
        self.part = part

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        output, features = self.network.tapped(getattr(self.network, self.part), x, lambda m: spatial_mean(m.float()))
        # Maps are cached in half precision. Rounding them here makes a result the same with or without the cache.
        return (output.clamp(-6e4, 6e4).half() if self.part == "trunk" else output.float()), features


class FrozenNetwork:
    """Each part takes a batch, gives its output and its features, and may be called from many threads."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.device = best_device()

    @cached_property
    def trunk_key(self) -> str:
        return self.model.key_of(trunk_names(self.model))

    def run(self, part: Literal["trunk", "upper"], batch: np.ndarray) -> list[np.ndarray]:
        key = self.trunk_key if part == "trunk" else self.model.features_key
        with tracing:
            if not (prepared := _recent.pop(key, None)):
                module, on_cpu = _Part(network_of(self.model), part).eval(), self.device.type == "cpu"
                prepared = _onnx_pass(module, batch[:1]) if on_cpu else torch_pass(module, self.device)
            for stale in list(_recent)[: 1 - PASSES_KEPT]:
                del _recent[stale]
            _recent[key] = prepared
        return prepared(batch)

    def features(self, maps: np.ndarray, lower: np.ndarray) -> np.ndarray:
        """All of them, from what the trunk gave."""
        pooled, upper = self.run("upper", maps)
        return np.concatenate([lower, upper, pooled], axis=1)


def torch_pass(module: nn.Module, device: torch.device) -> Pass:
    """In float16, which keeps eight times more of each feature than bfloat16 would."""
    module = module.to(device)

    def run(batch: np.ndarray) -> list[np.ndarray]:
        with tracing, torch.inference_mode(), torch.autocast(device.type, torch.float16):
            return [output.cpu().numpy() for output in module(torch.tensor(batch, device=device))]

    return run


def _onnx_pass(module: nn.Module, example: np.ndarray) -> Pass:
    graph = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        # The newer exporter takes ten times as long, on every farm and for every solve.
        torch.onnx.export(module, (torch.tensor(example),), graph, dynamo=False, input_names=["x"])  # pyright: ignore[reportArgumentType]
    session = session_of(graph.getvalue())

    def run(batch: np.ndarray) -> list[np.ndarray]:
        results = [session.run(None, {"x": one[None]}) for one in batch]
        return [np.concatenate(outputs) for outputs in zip(*results, strict=True)]

    return run
