"""Changes that make training faster and leave its mathematics alone."""

from functools import partial
from typing import Any

import torch
from timm.models._efficientnet_blocks import SqueezeExcite
from torch import Tensor, nn

from .blocks import spatial_mean


def prepared_for_training(network: nn.Module, device: torch.device) -> nn.Module:
    if device.type == "cpu":
        for module in network.modules():
            if isinstance(module, SqueezeExcite):
                module.forward = partial(_squeeze_excite, module)
            elif isinstance(module, nn.Conv2d) and module.groups > 1 and module.stride != (1, 1):
                module.forward = partial(_in_float32, module)
    return network.to(device, memory_format=torch.channels_last)  # pyright: ignore[reportCallIssue]


def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.cpu._is_avx512_bf16_supported()


def _squeeze_excite(block: Any, x: Tensor) -> Tensor:  # noqa: ANN401
    """timm's block, with the mean whose gradient is cheap."""
    return x * block.gate(block.conv_expand(block.act1(block.conv_reduce(spatial_mean(x)[:, :, None, None]))))


def _in_float32(convolution: nn.Conv2d, input: Tensor) -> Tensor:
    """oneDNN's bfloat16 gradient of a strided depthwise convolution is ten times slower than its float32 one."""
    with torch.autocast("cpu", enabled=False):
        return nn.Conv2d.forward(convolution, input.float()).to(input.dtype)
