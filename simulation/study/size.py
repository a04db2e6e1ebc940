"""Measure what a model costs in the field: its size and its latency."""

import time
from pathlib import Path

import numpy as np

from ...common.arrays import is_statistic
from ...common.model.file import MODEL_FILE, load_model
from ...common.model.onnx.inference import load_onnx_model

WARM_UP_CALLS = 5
TIMED_CALLS = 60


def size_and_latency(run: Path) -> dict[str, float]:
    """Return the parameters, file size and latency of the model in the folder `run`.

    Latency is for one photo on one core, with all its views, from pixels to a diagnosis.
    """
    model = load_model(run)
    onnx_model = load_onnx_model(run)
    side = model.card.preprocessing.image_size
    pixels = np.random.default_rng(0).integers(256, size=(side, side, 3), dtype=np.uint8)
    ends = []
    for _ in range(WARM_UP_CALLS + TIMED_CALLS):
        onnx_model(pixels)
        ends.append(time.perf_counter())
    milliseconds = 1000 * np.diff(ends)[WARM_UP_CALLS:]
    layers = [model.weights[name] for name in model.feature_layers if not is_statistic(name)]
    classifier = model.readout if model.readout.is_fitted else model.classifier.head
    return {
        "parameters": sum(array.size for array in (*layers, classifier.weight, classifier.bias)),
        "model_bytes": (run / MODEL_FILE).stat().st_size,
        "latency_mean_ms": float(milliseconds.mean()),
        "latency_p95_ms": float(np.percentile(milliseconds, 95)),
    }
