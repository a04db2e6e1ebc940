"""Finding and reading `model.safetensors`, which is all that prediction needs."""

from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from ..errors import DamagedError, UserError, reason
from ..io.tensor_file import decode_tensors
from .card import ModelCard
from .model import Model

MODEL_FILE = "model.safetensors"
EARLY_MODEL_FILE = "model-so-far.safetensors"
"""The first solve's model, until the run finishes."""
PART_FILE = "part.json"
"""What a vertical run leaves in place of a model file."""


def model_file(path: Path) -> Path:
    """Return `path` if it is a file, and else the model file in that folder."""
    file = path / MODEL_FILE if path.is_dir() else path
    if not file.is_file() and (path / PART_FILE).is_file():
        raise UserError(f"{path} is one party's part of a model. Use `farmfed vertical predict`, with the partners.")
    if not file.is_file():
        raise UserError(f"There is no model at {file}. Give a finished run's folder, or a {MODEL_FILE} file.")
    return file


def is_for_tables(path: Path) -> bool:
    """Tell whether `path` is a table's model. A damaged file or an ONNX file is left for the photo readers to judge."""
    try:
        with safe_open(model_file(path), "numpy") as opened:
            return "table" in (opened.metadata() or {})
    except SafetensorError:
        return False


def load_photo_model(path: Path) -> Model:
    """Read a model as `load_model` does, and refuse one for tables."""
    if (model := load_model(path)).card.table:
        raise UserError(f"{path} is a model for tables, and this needs one for photos.")
    return model


def load_model(path: Path) -> Model:
    """Read a model from its file or its folder. Raises `UserError` if that is absent or damaged."""
    file = model_file(path)
    if file.suffix.lower() == ".onnx":
        raise UserError(f"{file} can only diagnose. Give the {MODEL_FILE} that it was made from.")
    try:
        weights, metadata = decode_tensors(file.read_bytes())
        return _require_plausible(Model(ModelCard.from_metadata(metadata, file), weights))
    except (ValueError, TypeError) as error:
        raise UserError(f"{file} is damaged or is not a farmfed model: {reason(error)}. Copy it again.") from None


def _require_plausible(model: Model) -> Model:
    """Refuse weights that no run gives. This is the only check that a file without a checksum allows."""
    for name, array in model.weights.items():
        if not np.isfinite(array).all():
            raise DamagedError(f"{name} holds numbers that are not finite")
    if not model.card.table and not model.readout.scale.all():
        raise DamagedError("its features have a scale of zero")
    return model
