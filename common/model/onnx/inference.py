"""Diagnosing photos with a model's ONNX graph, which needs no PyTorch."""

import json
from contextlib import suppress
from copy import copy
from functools import cached_property
from pathlib import Path

import numpy as np

from ...errors import UserError, reason
from ...io.checksum import require_intact
from ...io.files import cache_folder, write_atomically
from ...io.hashing import full_hash
from ...parallel import WORKERS
from ..card import ModelCard
from ..file import load_photo_model, model_file
from .session import Outputs, input_name, session_of


class OnnxModel:
    """An exported model. It may be called from many threads.

    Args:
        graph: The content of the ONNX file.
        name: What errors call that file.
    """

    def __init__(self, graph: bytes, name: object) -> None:
        self._graph = graph
        self._name = name
        try:
            require_intact(graph)
            self._session = session_of(graph)
            metadata = dict(self._session.get_modelmeta().custom_metadata_map)
            self.source = json.loads(metadata.pop("source", "null"))
            """The hash of the model file that the graph was exported from."""
            self.card = ModelCard.from_metadata(metadata, name)
        except UserError:
            raise
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise UserError(f"{name} is damaged or is not a farmfed model: {reason(error)}. Copy it again.") from None

    @cached_property
    def on_all_cores(self) -> OnnxModel:
        """The same model, for photos that come one at a time."""
        twin = copy(self)
        twin._session = session_of(self._graph, WORKERS)
        return twin

    def __call__(self, pixels: np.ndarray) -> Outputs:
        """Diagnose one photo, given as rows x columns x RGB bytes."""
        if self.card.preprocessing.enhance:
            from ...data.images.enhancement import enhanced  # OpenCV is slow to import.

            pixels = enhanced(pixels)
        batch = self._session.run(Outputs._fields, {input_name(self.card): pixels[None]})
        outputs = Outputs(*(np.asarray(output)[0] for output in batch))
        # A file without a checksum shows its damage only here.
        if not np.isfinite(outputs.probabilities).all():
            raise UserError(f"{self._name} is damaged: its answers are not numbers. Copy it again.")
        return outputs


def load_onnx_model(path: Path) -> OnnxModel:
    """Open an ONNX file, a model file or its folder. A model without a sound ONNX file is exported, once."""
    if path.suffix.lower() == ".onnx":
        return OnnxModel(path.read_bytes(), path)
    file = model_file(path)
    digest = full_hash(file.read_bytes())
    cached = cache_folder() / "onnx" / f"{digest}.onnx"
    for candidate in (file.with_suffix(".onnx"), cached):
        with suppress(OSError, UserError):
            if (exported := OnnxModel(candidate.read_bytes(), candidate)).source == digest:
                return exported
    model = load_photo_model(file)
    from .export import export_onnx, onnx_bytes  # Importing PyTorch takes seconds.

    graph = onnx_bytes(export_onnx(model, digest))
    with suppress(OSError):
        write_atomically(cached, graph)
    return OnnxModel(graph, file)
