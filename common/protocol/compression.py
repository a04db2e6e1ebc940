"""Compress named arrays for the wire, by quantization and entropy coding, and check them on arrival."""

import math
from collections.abc import Mapping
from compression import zstd

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from ..arrays import Arrays, Shapes, is_statistic
from ..errors import BadMessageError

STEP = "@step"
"""Added to a quantized array's name, it names the array that holds the quantization step."""

# Quantized updates have few symbols and no repeats, so the entropy coder does best with hardly a search for matches.
_CODING: dict[int, int] = {
    zstd.CompressionParameter.strategy: zstd.Strategy.fast,
    zstd.CompressionParameter.min_match: 7,
    zstd.CompressionParameter.hash_log: 6,
    zstd.CompressionParameter.window_log: 17,
}


def pack(arrays: Mapping[str, np.ndarray]) -> bytes:
    """Serialise named arrays as safetensors, and compress them without loss."""
    content = safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()})
    return zstd.compress(content, options=_CODING)


def unpack(packed: bytes, limit: int) -> Arrays:
    """Return the arrays that `pack` made into these bytes, with quantized ones dequantized.

    Args:
        packed: The bytes, which may come from a party that is not trusted.
        limit: The most bytes that they may decompress to.

    Raises:
        BadMessageError: The arrays are too large, unreadable, of an unexpected type, or not finite.
    """
    try:
        content = zstd.ZstdDecompressor().decompress(packed, limit + 1)
        if len(content) > limit:
            raise BadMessageError(f"its arrays exceed {limit:,} bytes")
        arrays = dequantize(safetensors.numpy.load(content))
    except (zstd.ZstdError, SafetensorError, KeyError, TypeError, AttributeError) as error:
        raise BadMessageError(f"its arrays cannot be read ({error})") from None
    for name, array in arrays.items():
        if array.dtype not in (np.float32, np.float64, np.int64):
            raise BadMessageError(f"{name} has the type {array.dtype}")
        if not np.isfinite(array).all():
            raise BadMessageError(f"{name} is not finite")
    return arrays


def size_limit(shapes: Shapes) -> int:
    """Return a number of bytes that no honest message with these shapes exceeds, packed or not."""
    return 4096 + sum(512 + 9 * int(np.prod(shape)) for shape in shapes.values())


def stays_exact(name: str, shape: tuple[int, ...]) -> bool:
    """Return whether an array is exempt from quantization, as batch-norm statistics and lone numbers are.

    A quantized variance could turn negative, and quantizing a lone number saves nothing.
    """
    return is_statistic(name) or math.prod(shape) == 1


def root_mean_square(values: np.ndarray) -> float:
    """Return the root mean square of all the values."""
    return math.sqrt(np.square(values).mean())


def quantize_with_feedback(change: Arrays, residual: Arrays, coarseness: float) -> tuple[Arrays, Arrays]:
    """Quantize a change to 8 bits with error feedback, so that the quantization error is delayed and never lost.

    Args:
        change: The arrays to send.
        residual: The error that the last call left, which is added to `change` first. It is empty at the start.
        coarseness: The quantization step, as a multiple of each array's root mean square.

    Returns:
        The arrays to send, with their steps, and the residual for the next call.
    """
    sent: Arrays = {}
    next_residual: Arrays = {}
    for name, values in change.items():
        compensated = np.asarray(values + residual[name] if name in residual else values, np.float32)
        step = np.float32(coarseness * root_mean_square(compensated))
        if step == 0 or stays_exact(name, compensated.shape):
            sent[name] = compensated
        else:
            levels = compensated / step
            np.rint(levels, out=levels).clip(-127, 127, out=levels)
            sent[name] = levels.astype(np.int8)
            sent[name + STEP] = np.array(step)
            levels *= step
            next_residual[name] = np.subtract(compensated, levels, out=levels)
    return sent, next_residual


def quantize_int8(change: Arrays) -> Arrays:
    """Quantize each array to 8 bits, with the step at which its largest magnitude just fits.

    Arrays of zeros, and those that `stays_exact` names, are left as they are.
    """
    sent = dict(change)
    for name, values in change.items():
        if (step := np.float32(np.abs(values).max() / 127)) and not stays_exact(name, values.shape):
            sent |= {name: np.rint(values / step).astype(np.int8), name + STEP: np.array(step)}
    return sent


def quantize_rows(name: str, matrix: np.ndarray) -> Arrays:
    """Quantize a matrix to 16 bits with a step for each row, and return it under `name` with its steps."""
    step = (np.abs(matrix).max(axis=-1, keepdims=True) / 32_000 + np.finfo(np.float32).tiny).astype(np.float32)
    return {name: np.rint(matrix / step).astype(np.int16), name + STEP: step}


def dequantize(sent: Arrays) -> Arrays:
    """Return the arrays with quantized and float16 ones restored to float32, and without their steps."""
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
