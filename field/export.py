"""Exporting a photo model as one ONNX file for a field device."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..common.io.files import require_suffix, write_atomically
from ..common.model.file import load_photo_model

SMALLEST_PACKED = 64
# The first layers stay in 16 bits. Novelty is read from them, and 8 bits would make most photos unfamiliar.
FINE_WEIGHTS = 150_000
# Each feature is a small difference from these, so any rounding of them would swamp it.
EXACT = ("readout_mean", "readout_region_centre")


def export(model_path: Path, out: Path, *, int8: bool) -> None:
    """Write a photo model as an ONNX file.

    Args:
        model_path: The model to export.
        out: The file to write, which must end in `.onnx`.
        int8: Store most weights in 8 bits, for a file of about a quarter of the size.
    """
    require_suffix(out, ".onnx")
    model = load_photo_model(model_path)
    # Importing PyTorch takes seconds, so mistakes are reported first.
    from ..common.model.onnx.export import export_onnx, onnx_bytes

    graph = export_onnx(model)
    if int8:
        _pack_weights(graph.graph)
        _shorten_names(graph.graph)
    write_atomically(out, onnx_bytes(graph))


def to_int8(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Quantize weights to int8 levels, and return those with a step for each row.

    Each row is rounded so that its errors cancel, since most inputs have a positive mean.
    """
    rows = weights.reshape(-1, weights.shape[-1]) if weights.ndim < 4 else weights.reshape(len(weights), -1)
    step = (np.abs(rows).max(axis=1, keepdims=True) / 126.9).clip(1e-20).astype(np.float32)
    exact = rows / step
    levels = np.rint(exact)
    error = exact - levels
    row_error = np.rint(error.sum(axis=1, keepdims=True))
    flip_rank = (-error * np.sign(row_error)).argsort(axis=1).argsort(axis=1)
    levels += np.sign(row_error) * (flip_rank < np.abs(row_error))
    step_shape = (*weights.shape[:-1], 1) if weights.ndim < 4 else (-1, 1, 1, 1)
    return levels.astype(np.int8).reshape(weights.shape), step.reshape(step_shape)


def _pack_weights(graph: onnx.GraphProto) -> None:
    """Store the graph's weights as int8 or float16, in place, with nodes that restore them.

    ONNX Runtime unpacks them as it loads the file, and computes in float32.
    """
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    weights_so_far = 0
    for name in dict.fromkeys(name for node in list(graph.node) for name in node.input if name in tensors):
        tensor = tensors[name]
        weights = numpy_helper.to_array(tensor)
        weights_so_far += weights.size
        if weights.dtype != np.float32 or weights.size < SMALLEST_PACKED or name in EXACT:
            continue
        # Depthwise kernels are few, and each weight matters.
        if weights_so_far < FINE_WEIGHTS or weights.ndim == 1 or (weights.ndim == 4 and weights.shape[1] == 1):
            packed = {f"{name}:packed": weights.astype(np.float16)}
            nodes = []
        else:
            packed = dict(zip((f"{name}:packed", f"{name}:step"), to_int8(weights), strict=True))
            nodes = [helper.make_node("Mul", [f"{name}:levels", f"{name}:step"], [name])]
        unpacked = f"{name}:levels" if nodes else name
        for node in (*nodes, helper.make_node("Cast", [f"{name}:packed"], [unpacked], to=onnx.TensorProto.FLOAT)):
            graph.node.insert(0, node)
        graph.initializer.remove(tensor)
        graph.initializer.extend(numpy_helper.from_array(array, key) for key, array in packed.items())


def _shorten_names(graph: onnx.GraphProto) -> None:
    """Replace the graph's inner names with short numbers, in place, to make the file smaller."""
    names = {"": ""} | {value.name: value.name for value in (*graph.input, *graph.output)}
    for tensor in graph.initializer:
        tensor.name = names.setdefault(tensor.name, f"{len(names):x}")
    for node in graph.node:
        node.ClearField("name")
        for side in (node.input, node.output):
            side[:] = [names.setdefault(name, f"{len(names):x}") for name in side]
