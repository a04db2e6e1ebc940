"""Running a model's fast form, which needs no PyTorch."""

import json
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime

from ...errors import UserError, reason
from ...io.files import cache_home, write_atomically
from ...io.hashing import full_hash
from ...parallel import WORKERS
from ..card import ModelCard, card_from
from ..file import load_photo_model, model_file


class Outputs(NamedTuple):
    """For one photo."""

    probabilities: np.ndarray
    sure: np.bool_
    novelty: np.float32
    heat: np.ndarray


OUTPUTS = Outputs._fields


def input_name(card: ModelCard) -> str:
    """The graph cannot enhance a photo, and a program that forgets to must fail rather than be wrong."""
    return "enhanced_pixels" if card.preprocessing.enhance else "pixels"


def session_of(graph: bytes, cores: int = 1) -> onnxruntime.InferenceSession:
    """For many photos, one on each core is faster than all cores on each."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


class OnnxModel:
    """May be called from many threads."""

    def __init__(self, graph: bytes, name: object, cores: int = 1) -> None:
        self._graph, self._name = graph, name
        try:
            self._session = session_of(graph, cores)
            about = dict(self._session.get_modelmeta().custom_metadata_map)
            self.source = json.loads(about.pop("source", "null"))
            self.card = card_from(about, name)
        except UserError:
            raise
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise UserError(f"{name} is damaged or is not a farmfed model: {reason(error)}. Copy it again.") from None

    @cached_property
    def on_all_cores(self) -> "OnnxModel":
        """The same model, for photos that come one at a time."""
        return OnnxModel(self._graph, self._name, WORKERS)

    def __call__(self, pixels: np.ndarray) -> Outputs:
        if self.card.preprocessing.enhance:
            from ...data.images.enhancement import enhanced  # OpenCV is slow to import.

            pixels = enhanced(pixels)
        outputs = self._session.run(OUTPUTS, {input_name(self.card): pixels[None]})
        return Outputs(*(np.asarray(output)[0] for output in outputs))


def load_onnx_model(path: Path) -> OnnxModel:
    """From an ONNX file, a model file or its folder. A model that came without its fast form gets one, once."""
    if path.suffix.lower() == ".onnx":
        return OnnxModel(path.read_bytes(), path)
    file = model_file(path)
    digest = full_hash(file.read_bytes())
    cached = cache_home() / "fast" / f"{digest}.onnx"
    for candidate in (file.with_suffix(".onnx"), cached):
        with suppress(OSError, UserError):
            if (fast := OnnxModel(candidate.read_bytes(), candidate)).source == digest:
                return fast
    model = load_photo_model(file)
    from .export import export_onnx  # Importing PyTorch takes seconds.

    graph = export_onnx(model, digest).SerializeToString()
    with suppress(OSError):
        write_atomically(cached, graph)
    return OnnxModel(graph, file)
