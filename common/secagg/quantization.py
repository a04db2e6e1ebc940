"""Quantization for secure aggregation: arrays as whole numbers modulo a power of two, on one scale for all.

A farm's own numbers may wrap, so long as the total does not. Two small additions to each array prove that it did not:
a checksum of the true numbers, and a count of the farms by how far they exceed the array's bound.
"""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from math import prod
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

from ..arrays import Arrays
from ..protocol.specs import ArraySpec, ArraySpecs

WIDTHS = (1, 2, 4, 8)
LARGEST = 2.0**62
TIERS = 24
"""The steps in which a farm says how far it exceeds a bound. The top one is for anything more, or not a number."""
TIER = 256.0
"""Each tier is this many times the last."""


class Quantizer(BaseModel):
    """How every farm turns one array into integers."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    shape: tuple[NonNegativeInt, ...]
    bound: float = Field(gt=0)
    step: float = Field(gt=0)
    width: Literal[1, 2, 4, 8]
    """In bytes."""


Quantizers = Mapping[str, Quantizer]


class OutOfRangeError(ValueError):
    """A total did not fit its quantizer."""

    def __init__(self, bounds: dict[str, float]) -> None:
        super().__init__(f"{min(bounds)} does not add up")
        self.bounds = bounds
        """For each array that failed, a bound that holds if the farms are honest."""

    def widened(self, specs: ArraySpecs) -> ArraySpecs:
        """Return the specs with those bounds, for taking the sum again."""
        return {name: replace(spec, bound=self.bounds.get(name, spec.bound)) for name, spec in specs.items()}


def quantizer_for(spec: ArraySpec, farms: int) -> Quantizer:
    """Choose the narrowest quantizer that will do for a sum over that many farms. Spare room refines the step."""
    rooms = {width: 2.0 ** (8 * width - 1) - 1 - farms / 2 for width in WIDTHS}
    # The checksum cannot see 64 bits wrap, so these have room for every farm to reach the bound.
    rooms[8] = LARGEST / 2 / farms
    width = next((width for width, room in rooms.items() if spec.bound <= room * spec.step), 8)
    step = max(spec.bound / rooms[width], 1 if spec.whole else 0)
    return Quantizer.model_validate({"shape": spec.shape, "bound": spec.bound, "step": step, "width": width})


def _levels(values: np.ndarray, step: float, largest: float) -> np.ndarray:
    with np.errstate(all="ignore"):
        levels = np.ravel(values) / (np.float32(step) if values.dtype == np.float32 else step)
        if not largest / step < LARGEST:
            levels = np.nan_to_num(levels).clip(-LARGEST, LARGEST)
        return np.rint(levels, out=levels).astype(np.int64)


class QuantizedMessage:
    """One farm's quantized arrays as bytes, or a running total of such. Adding wraps around within each number."""

    def __init__(self, quantizers: Quantizers) -> None:
        self._quantizers = dict(sorted(quantizers.items(), key=lambda item: (-item[1].width, item[0])))
        counts = {width: sum(prod(g.shape) for g in quantizers.values() if g.width == width) for width in WIDTHS}
        # Checksums, then arrays from the widest down, then tiers.
        self._sections = [
            (8, len(quantizers)),
            *((w, counts[w]) for w in reversed(WIDTHS)),
            (2, TIERS * len(quantizers)),
        ]
        self.size = sum(width * count for width, count in self._sections)
        self.content = bytearray(self.size)

    def add(self, other: bytes, *, subtract: bool = False) -> None:
        """Add or subtract another message or a mask, of the same size."""
        for ours, theirs in zip(self._views(self.content), self._views(other), strict=True):
            (np.subtract if subtract else np.add)(ours, theirs, out=ours)

    def write(self, arrays: Arrays, *, tell_excess: bool = True) -> None:
        """Quantize a farm's arrays into the message. With `tell_excess` it tells how far they exceed their bounds."""
        for name, quantizer, numbers, checksum, tiers in self._parts():
            values = np.asarray(arrays[name])
            largest = float(np.maximum(values.max(), -values.min()))
            levels = _levels(values, quantizer.step, largest)
            numbers[:] = levels
            checksum[:] = _checksum(levels)
            excess = np.log(np.maximum(largest / quantizer.bound, 1)) / np.log(TIER)
            tiers[0 if not tell_excess else int(np.ceil(excess)) if excess < TIERS - 1 else -1] = 1

    def read(self, farms: int) -> Arrays:
        """Return the total of that many farms, once every mask is off.

        Raises:
            OutOfRangeError: An array's total wrapped around.
            ValueError: The message is not a sum of that many sound ones.
        """
        total = {}
        bounds = {}
        for name, quantizer, numbers, checksum, tiers in self._parts():
            if tiers.min() < 0 or tiers.sum() != farms:
                raise ValueError("the masks do not cancel")
            if tiers[-1]:
                raise ValueError(f"a farm's {name} is not finite, or is absurdly large")
            levels = numbers.astype(np.int64)
            highest = quantizer.bound * float(tiers @ TIER ** np.arange(TIERS))
            if _checksum(levels) != checksum[0] or highest / quantizer.step > LARGEST:
                bounds[name] = highest
            total[name] = (levels * quantizer.step).reshape(quantizer.shape)
        if bounds:
            raise OutOfRangeError(bounds)
        return total

    def _views(self, content: bytes | bytearray) -> Iterator[np.ndarray]:
        offset = 0
        for width, count in self._sections:
            yield np.frombuffer(content, f"<i{width}", count, offset)
            offset += width * count

    def _parts(self) -> Iterator[tuple[str, Quantizer, np.ndarray, np.ndarray, np.ndarray]]:
        """Yield each array's name and quantizer, and views of its numbers, its checksum and its tiers."""
        checksums, *sections, tiers = self._views(self.content)
        left = dict(zip(reversed(WIDTHS), sections, strict=True))
        for place, (name, quantizer) in enumerate(self._quantizers.items()):
            numbers, left[quantizer.width] = np.split(left[quantizer.width], [prod(quantizer.shape)])
            yield name, quantizer, numbers, checksums[place : place + 1], tiers.reshape(-1, TIERS)[place]


def _checksum(levels: np.ndarray) -> np.int64:
    """Return a linear checksum, so that the farms' checksums add up to that of the true total."""
    return np.dot(levels, _multipliers(len(levels).bit_length())[: len(levels)])


@lru_cache
def _multipliers(bits: int) -> np.ndarray:
    return np.frombuffer(hashlib.shake_128(b"farmfed checksum").digest(8 << bits), "<i8") | 1
