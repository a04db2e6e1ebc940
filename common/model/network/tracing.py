"""Tracing a PyTorch module into an ONNX graph."""

import io
import threading
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor, nn

tracing = threading.RLock()
"""Held while a network is traced or run, since the exporter and the hooks that tap a network keep global state."""


def trace(
    module: nn.Module, example: Tensor, input_name: str, outputs: Sequence[str] | None = None, opset: int | None = None
) -> bytes:
    """Return the ONNX graph of what `module` does to an input of the `example`'s shape."""
    graph = io.BytesIO()
    with tracing, warnings.catch_warnings(action="ignore"), torch.no_grad():
        # The newer exporter takes ten times as long, on every farm and for every solve.
        torch.onnx.export(
            module,
            (example,),
            graph,  # pyright: ignore[reportArgumentType]
            dynamo=False,
            input_names=[input_name],
            output_names=outputs,
            opset_version=opset,
        )
    return graph.getvalue()
