"""What a model costs in the field."""

import time
from pathlib import Path

import numpy as np

from ...common.arrays import is_statistic
from ...common.model.file import MODEL_FILE, load_model
from ...common.model.onnx.inference import load_onnx_model

WARM_UP, TIMED = 5, 60


def size_and_latency(run: Path) -> dict[str, float]:
    """Latency is for one photo on one core, with all its views, from pixels to a diagnosis."""
    model, fast = load_model(run), load_onnx_model(run)
    side = model.card.preprocessing.image_size
    pixels, ends = np.random.default_rng(0).integers(256, size=(side, side, 3), dtype=np.uint8), []
    for _ in range(WARM_UP + TIMED):
        fast(pixels)
        ends.append(time.perf_counter())
    milliseconds = 1000 * np.diff(ends)[WARM_UP:]
    unlearnt = ("readout.mean", "readout.scale", "readout.home_", *["head."] * model.has_readout)
    learnt = (array for name, array in model.weights.items() if not (name.startswith(unlearnt) or is_statistic(name)))
    return {
        "parameters": sum(array.size for array in learnt),
        "model_bytes": (run / MODEL_FILE).stat().st_size,
        "latency_mean_ms": float(milliseconds.mean()),
        "latency_p95_ms": float(np.percentile(milliseconds, 95)),
    }
