"""Named arrays as they travel: quantized, entropy-coded, and checked on arrival."""

import math
from collections.abc import Mapping

import numpy as np
import safetensors.numpy
import zstandard
from safetensors import SafetensorError

from ..arrays import Arrays, Shapes, is_statistic
from ..errors import BadMessageError

STEP = "@step"
# Rounded updates have few symbols and no repeats, so the entropy coder does best with hardly a search for matches.
_CODING = zstandard.ZstdCompressionParameters(strategy=zstandard.STRATEGY_FAST, min_match=7, hash_log=6, window_log=17)


def pack(arrays: Mapping[str, np.ndarray]) -> bytes:
    content = safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()})
    return zstandard.ZstdCompressor(compression_params=_CODING).compress(content)


def unpack(packed: bytes, limit: int) -> Arrays:
    """The arrays, with rounded ones restored, provided that they are finite and fit in `limit` bytes."""
    try:
        # The decoder holds a frame to the size that it states.
        if not 0 <= zstandard.frame_content_size(packed) <= limit:
            raise BadMessageError(f"its arrays exceed {limit:,} bytes")
        arrays = dequantize(safetensors.numpy.load(zstandard.decompress(packed)))
    except (zstandard.ZstdError, SafetensorError, KeyError, TypeError, AttributeError) as error:
        raise BadMessageError(f"its arrays cannot be read ({error})") from None
    for name, array in arrays.items():
        if array.dtype not in (np.float32, np.float64, np.int64):
            raise BadMessageError(f"{name} has the type {array.dtype}")
        if not np.isfinite(array).all():
            raise BadMessageError(f"{name} is not finite")
    return arrays


def size_limit(shapes: Shapes) -> int:
    """No honest message with these shapes is larger, packed or not."""
    return 4096 + sum(512 + 9 * int(np.prod(shape)) for shape in shapes.values())


def stays_exact(name: str, shape: tuple[int, ...]) -> bool:
    """A rounded variance could turn negative, and rounding a lone number saves nothing."""
    return is_statistic(name) or math.prod(shape) == 1


def root_mean_square(values: np.ndarray) -> float:
    return math.sqrt(np.square(values).mean())


def quantize_with_feedback(change: Arrays, carry: Arrays, coarseness: float) -> tuple[Arrays, Arrays]:
    """Round `change + carry` to steps of `coarseness` times each array's root mean square.

    Returns what to send and the next carry: the error is delayed, never lost.
    """
    sent: Arrays = {}
    next_carry: Arrays = {}
    for name, values in change.items():
        owed = np.asarray(values + carry[name] if name in carry else values, np.float32)
        step = np.float32(coarseness * root_mean_square(owed))
        if step == 0 or stays_exact(name, owed.shape):
            sent[name] = owed
        else:
            levels = owed / step
            np.rint(levels, out=levels).clip(-127, 127, out=levels)
            sent[name], sent[name + STEP] = levels.astype(np.int8), np.array(step)
            levels *= step
            next_carry[name] = np.subtract(owed, levels, out=levels)
    return sent, next_carry


def quantize_int8(change: Arrays) -> Arrays:
    sent = dict(change)
    for name, values in change.items():
        if (step := np.float32(np.abs(values).max() / 127)) and not stays_exact(name, values.shape):
            sent |= {name: np.rint(values / step).astype(np.int8), name + STEP: np.array(step)}
    return sent


def quantize_rows(name: str, matrix: np.ndarray) -> Arrays:
    """To 16 bits, each row on its own scale."""
    step = (np.abs(matrix).max(axis=-1, keepdims=True) / 32_000 + np.finfo(np.float32).tiny).astype(np.float32)
    return {name: np.rint(matrix / step).astype(np.int16), name + STEP: step}


def dequantize(sent: Arrays) -> Arrays:
    arrays = {name: values for name, values in sent.items() if not name.endswith(STEP)}
    for name, values in arrays.items():
        step = sent.get(name + STEP)
        if values.dtype == np.float16:
            arrays[name] = values.astype(np.float32)
        # Any other shape of step could broadcast a small message into a huge array.
        if step is not None and values.dtype in (np.int8, np.int16) and step.shape in ((), (*values.shape[:-1], 1)):
            with np.errstate(all="ignore"):
                arrays[name] = values * step.astype(np.float32)
    return arrays
