"""Convolutional networks as backbones."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from ..card import Architecture
from .backbone import Backbone, Pooling

if TYPE_CHECKING:
    from torch import Tensor, nn


class ConvolutionalBackbone(Backbone):
    """A chain of stages, cut where the map is an eighth of the photo's size. Any other network runs whole."""

    @classmethod
    def describe(cls, name: str) -> Architecture:
        from .inspection import inspect_backbone  # Importing PyTorch takes seconds.

        return inspect_backbone(name)

    def trunk(self, network: nn.Module, photos: Tensor, pooling: Pooling) -> tuple[Tensor, list[Tensor]]:
        return self._tapped(network, partial(_through, network, self.architecture.trunk, photos), pooling)

    def upper(self, network: nn.Module, trunk_map: Tensor, pooling: Pooling) -> tuple[Tensor, list[Tensor]]:
        if not self.architecture.upper:
            return self._tapped(network, lambda: network.forward_features(trunk_map), pooling)  # pyright: ignore[reportCallIssue]
        return self._tapped(network, partial(_through, network, self.architecture.upper, trunk_map), pooling)

    def trains(self, name: str, shape: tuple[int, ...]) -> bool:
        upper = self.architecture.upper
        textures = self.architecture.textures
        # The first block has the largest maps, and with nothing to train there no gradient goes through them.
        is_first = name.startswith(tuple(f"{stage}.0." for stage in upper[:1]))
        # The last stages' kernels are two thirds of the weights, and so of every upload.
        late = upper[upper.index(textures[-1]) :] if textures else ()
        is_late_kernel = len(shape) == 4 and name.startswith(tuple(f"{stage}." for stage in late))
        return not (is_first or is_late_kernel)

    def _tapped(self, network: nn.Module, run: Callable[[], Tensor], pooling: Pooling) -> tuple[Tensor, list[Tensor]]:
        """Call `run`, and pool the maps that pass the architecture's taps and textures meanwhile."""
        means: list[Tensor] = []
        textures: list[Tensor] = []

        def take_mean(module: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
            means.append(pooling.mean(output).flatten(1))

        def take_texture(module: nn.Module, inputs: tuple[Tensor]) -> None:
            textures.append(pooling.texture(inputs[0]).flatten(1))

        module_at = network.get_submodule
        hooks = [module_at(name).register_forward_hook(take_mean) for name in self.architecture.taps]
        hooks += [module_at(name).register_forward_pre_hook(take_texture) for name in self.architecture.textures]
        try:
            return run(), means + textures
        finally:
            for hook in hooks:
                hook.remove()


def _through(network: nn.Module, stages: tuple[str, ...], x: Tensor) -> Tensor:
    for stage in stages:
        x = network.get_submodule(stage)(x)
    return x
