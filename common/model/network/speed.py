"""Make a network faster on a CPU, and leave its mathematics alone."""

from functools import partial
from typing import Any

import torch
from timm.models._efficientnet_blocks import SqueezeExcite
from torch import Tensor, nn

from .device import best_device
from .pooling import spatial_mean


def with_quick_means[NetworkType: nn.Module](network: NetworkType) -> NetworkType:
    """Make the network's squeeze-and-excite blocks pool with `spatial_mean`, in place, and return the network.

    In ONNX Runtime, the read-out's tap then shares each mean, and the map keeps its memory order.
    """
    for module in network.modules():
        if isinstance(module, SqueezeExcite):
            module.forward = partial(_squeeze_excite, module)
    return network


def tuned_for_training(network: nn.Module) -> nn.Module:
    """Prepare a network for quick training, in place, and return it.

    Its memory order becomes channels-last. On a CPU it also gets quick means, and its strided depthwise convolutions
    run in float32.
    """
    if best_device().type == "cpu":
        for module in with_quick_means(network).modules():
            if type(module) is nn.Conv2d and module.groups > 1 and module.stride != (1, 1):
                module.forward = partial(_in_float32, module)
    return network.to(memory_format=torch.channels_last)  # pyright: ignore[reportCallIssue]


def _squeeze_excite(block: Any, x: Tensor) -> Tensor:  # noqa: ANN401
    return x * block.gate(block.conv_expand(block.act1(block.conv_reduce(spatial_mean(x)))))


def _in_float32(convolution: nn.Conv2d, input: Tensor) -> Tensor:
    """Apply a convolution in float32, even under autocast.

    oneDNN's bfloat16 gradient of a strided depthwise convolution is ten times slower than its float32 one.
    """
    with torch.autocast("cpu", enabled=False):
        return nn.Conv2d.forward(convolution, input.float()).to(input.dtype)
