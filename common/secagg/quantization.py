"""Arrays as whole numbers modulo a power of two, on one scale for all farms.

A farm's own numbers may wrap, so long as the total does not. Two small additions to each array prove that it did not:
a checksum of the true numbers, and a count of the farms by how far they exceed the array's bound.
"""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from math import prod
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

from ..arrays import Arrays

WIDTHS = (1, 2, 4, 8)
LARGEST = 2.0**62
# Each tier is 256 times the last. The top one is for what is beyond them all, or not a number.
TIERS, TIER = 24, 256.0


@dataclass(frozen=True)
class ArraySpec:
    """What the server expects of one array in a sum."""

    shape: tuple[int, ...]
    bound: float
    """On each number of the total. If it proves too low, the sum is taken again."""
    step: float
    """The coarsest rounding that will do."""
    whole: bool = False

    @classmethod
    def of_counts(cls, shape: tuple[int, ...], most: float) -> "ArraySpec":
        return cls(shape, most, 1, whole=True)


ArraySpecs = Mapping[str, ArraySpec]


class Quantizer(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    shape: tuple[NonNegativeInt, ...]
    bound: float = Field(gt=0)
    step: float = Field(gt=0)
    width: Literal[1, 2, 4, 8]
    """In bytes."""


Quantizers = Mapping[str, Quantizer]


class OutOfRangeError(ValueError):
    def __init__(self, bounds: dict[str, float]) -> None:
        super().__init__(f"{min(bounds)} does not add up")
        self.bounds = bounds
        """For each array that failed, a bound that holds if the farms are honest."""

    def widened(self, terms: ArraySpecs) -> ArraySpecs:
        return {name: replace(term, bound=self.bounds.get(name, term.bound)) for name, term in terms.items()}


def quantizer_for(term: ArraySpec, farms: int) -> Quantizer:
    """The narrowest that is fine enough, with its spare room spent on a finer step."""
    rooms = {width: 2.0 ** (8 * width - 1) - 1 - farms / 2 for width in WIDTHS}
    # The checksum cannot see 64 bits wrap, so these have room for every farm to reach the bound.
    rooms[8] = LARGEST / 2 / farms
    width = next((width for width, room in rooms.items() if term.bound <= room * term.step), 8)
    step = max(term.bound / rooms[width], 1 if term.whole else 0)
    return Quantizer.model_validate({"shape": term.shape, "bound": term.bound, "step": step, "width": width})


def _levels(values: np.ndarray, step: float, largest: float) -> np.ndarray:
    with np.errstate(all="ignore"):
        levels = np.ravel(values) / (np.float32(step) if values.dtype == np.float32 else step)
        if not largest / step < LARGEST:
            levels = np.nan_to_num(levels).clip(-LARGEST, LARGEST)
        return np.rint(levels, out=levels).astype(np.int64)


class QuantizedMessage:
    """A message, or a running total of messages. Adding wraps around within each number."""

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
        for ours, theirs in zip(self._views(self.content), self._views(other), strict=True):
            (np.subtract if subtract else np.add)(ours, theirs, out=ours)

    def write(self, arrays: Arrays, *, tell_excess: bool = True) -> None:
        for name, grid, numbers, checksum, tiers in self._parts():
            values = np.asarray(arrays[name])
            largest = float(np.maximum(values.max(), -values.min()))
            levels = _levels(values, grid.step, largest)
            numbers[:], checksum[:] = levels, _checksum(levels)
            excess = np.log(np.maximum(largest / grid.bound, 1)) / np.log(TIER)
            tiers[0 if not tell_excess else int(np.ceil(excess)) if excess < TIERS - 1 else -1] = 1

    def read(self, farms: int) -> Arrays:
        """The total of that many farms, once every mask is off. Raises `OutOfRangeError` or ValueError."""
        total, bounds = {}, {}
        for name, grid, numbers, checksum, tiers in self._parts():
            if tiers.min() < 0 or tiers.sum() != farms:
                raise ValueError("the masks do not cancel")
            if tiers[-1]:
                raise ValueError(f"a farm's {name} is not finite, or is absurdly large")
            levels = numbers.astype(np.int64)
            highest = grid.bound * float(tiers @ TIER ** np.arange(TIERS))
            if _checksum(levels) != checksum[0] or highest / grid.step > LARGEST:
                bounds[name] = highest
            total[name] = (levels * grid.step).reshape(grid.shape)
        if bounds:
            raise OutOfRangeError(bounds)
        return total

    def _views(self, content: bytes | bytearray) -> Iterator[np.ndarray]:
        offset = 0
        for width, count in self._sections:
            yield np.frombuffer(content, f"<i{width}", count, offset)
            offset += width * count

    def _parts(self) -> Iterator[tuple[str, Quantizer, np.ndarray, np.ndarray, np.ndarray]]:
        checksums, *sections, tiers = self._views(self.content)
        left = dict(zip(reversed(WIDTHS), sections, strict=True))
        for place, (name, grid) in enumerate(self._quantizers.items()):
            numbers, left[grid.width] = np.split(left[grid.width], [prod(grid.shape)])
            yield name, grid, numbers, checksums[place : place + 1], tiers.reshape(-1, TIERS)[place]


def _checksum(levels: np.ndarray) -> np.int64:
    """Linear, so the farms' checksums add up to that of the true total."""
    return np.dot(levels, _multipliers(len(levels).bit_length())[: len(levels)])


@lru_cache
def _multipliers(bits: int) -> np.ndarray:
    return np.frombuffer(hashlib.shake_128(b"farmfed checksum").digest(8 << bits), "<i8") | 1
