"""Finding where any of timm's convolutional networks can be cut and read, by watching one photo pass through it."""

import difflib
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import timm
import torch
from torch import Tensor, nn

from ...errors import UserError
from ..card import Architecture

SIDE = 256
TRUNK_STRIDE = 8
FIRST_TAP_STRIDE = 4
LAST_TEXTURE_STRIDE = 16
MOST_TEXTURES = 3


class _Call(NamedTuple):
    """One module's part in the pass."""

    name: str
    module: nn.Module
    arguments: tuple[Any, ...]
    output: Any


@cache
def inspect_backbone(backbone: str) -> Architecture:
    """Find the stages, taps and textures of timm's network of this name. Raises `UserError` if it cannot serve."""
    if not timm.is_model(backbone):
        alike = difflib.get_close_matches(backbone, timm.list_models(), n=1)
        raise UserError(f"timm has no network named {backbone}" + (f"; did you mean {alike[0]}?" if alike else "."))
    try:
        with torch.device("meta"):
            network: Any = timm.create_model(backbone, num_classes=0).eval()
            calls = _watched(network)
            pixels = torch.zeros(1, 3, SIDE, SIDE)
            last_map = network.forward_features(pixels)
        if last_map.ndim != 4 or last_map.shape[1] != network.num_features:
            raise ValueError("it does not end in a map of features")
    except (RuntimeError, AssertionError, AttributeError, ValueError) as error:
        raise UserError(f"{backbone} cannot serve as a convolutional backbone: {error}. Try resnet50.") from None
    names = set(_stage_names(network))
    stages = [call for call in calls if call.name in names]
    if not _is_chain(pixels, stages, last_map):
        stages = []
    cut = sum(SIDE // stage.output.shape[2] <= TRUNK_STRIDE for stage in stages[:-1])
    blocks = [stage for stage in stages[cut:] if list(stage.module.children())]
    textures = [stage.name for stage in blocks if SIDE // stage.arguments[0].shape[2] <= LAST_TEXTURE_STRIDE]
    called = {call.name.partition(".")[0] for call in calls}
    return Architecture(
        backbone=backbone,
        trunk=tuple(stage.name for stage in stages[:cut]),
        upper=tuple(stage.name for stage in stages[cut:]),
        taps=tuple(dict.fromkeys(_taps(calls))),
        textures=tuple(textures[:MOST_TEXTURES]),
        unused=tuple(name for name, child in network.named_children() if name not in called and child.state_dict()),
    )


def _watched(network: nn.Module) -> list[_Call]:
    """Return a list that gains a call each time that one of the network's modules returns."""
    calls: list[_Call] = []
    for name, module in network.named_modules():
        module.register_forward_hook(lambda *call, name=name: calls.append(_Call(name, *call)))
    return calls


def _stage_names(network: nn.Module) -> Iterator[str]:
    for name, child in network.named_children():
        is_plain_sequence = type(child) is nn.Sequential and len(child)
        yield from (f"{name}.{part}" for part, _ in child.named_children()) if is_plain_sequence else [name]


def _is_chain(pixels: Tensor, stages: list[_Call], last_map: Tensor) -> bool:
    """Tell whether the stages, one after the other, are all that the network does."""
    outputs = [pixels, *(stage.output for stage in stages)]
    return outputs[-1] is last_map and all(
        len(stage.arguments) == 1 and stage.arguments[0] is before and getattr(stage.output, "ndim", 0) == 4
        for before, stage in zip(outputs, stages, strict=False)
    )


def _taps(calls: list[_Call]) -> Iterator[str]:
    """Name the activation after each spatial convolution, or the convolution itself where it has none."""
    starts = [at for at, call in enumerate(calls) if isinstance(call.module, nn.Conv2d)]
    for start, end in pairwise([*starts, len(calls)]):
        convolution = calls[start]
        if max(convolution.module.kernel_size) > 1 and 1 < convolution.output.shape[2] <= SIDE // FIRST_TAP_STRIDE:  # pyright: ignore
            activations = (call for call in calls[start:end] if "activation" in type(call.module).__module__)
            fitting = (call for call in activations if call.output.shape == convolution.output.shape)
            yield next(fitting, convolution).name
