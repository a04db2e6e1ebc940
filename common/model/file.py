"""A model as plain data, and `model.safetensors`, which is all that prediction needs."""

from pathlib import Path

import safetensors.numpy
from safetensors import SafetensorError, safe_open

from ..errors import UserError, reason
from .card import card_from
from .model import Model

MODEL_FILE = "model.safetensors"
PART_FILE = "part.json"
"""What a vertical run leaves in its place."""


def model_file(path: Path) -> Path:
    """The file itself, or the one in that folder."""
    file = path / MODEL_FILE if path.is_dir() else path
    if not file.is_file() and (path / PART_FILE).is_file():
        raise UserError(f"{path} is one party's part of a model. Use `farmfed vertical predict`, with the partners.")
    if not file.is_file():
        raise UserError(f"There is no model at {file}. Give a finished run's folder, or a {MODEL_FILE} file.")
    return file


def is_for_tables(path: Path) -> bool:
    """Anything else is left for the readers of models for photos to judge."""
    try:
        with safe_open(model_file(path), "numpy") as opened:
            return "table" in (opened.metadata() or {})
    except SafetensorError:
        return False


def load_photo_model(path: Path) -> Model:
    if (model := load_model(path)).card.table:
        raise UserError(f"{path} is a model for tables, and this needs one for photos.")
    return model


def load_model(path: Path) -> Model:
    file = model_file(path)
    if file.suffix.lower() == ".onnx":
        raise UserError(f"{file} can only diagnose. Give the {MODEL_FILE} that it was made from.")
    try:
        with safe_open(file, "numpy") as opened:
            card = card_from(opened.metadata() or {}, file)
        return Model(card, safetensors.numpy.load_file(file))
    except (SafetensorError, ValueError, TypeError) as error:
        raise UserError(f"{file} is damaged or is not a farmfed model: {reason(error)}. Copy it again.") from None
