"""Leaving a finished model in a folder."""

from datetime import datetime
from pathlib import Path

from ..io.console import say
from ..io.files import write_atomically
from ..io.hashing import full_hash
from .file import MODEL_FILE
from .model import Model


def save_model(model: Model, folder: Path) -> None:
    """Write a model into `folder`, with its ONNX file if it is for photos. An earlier one gets a dated name."""
    file = folder / MODEL_FILE
    content = model.to_bytes()
    if file.exists() and (earlier := file.read_bytes()) != content:
        kept = file.with_stem(f"model-{datetime.fromtimestamp(file.stat().st_mtime):%Y-%m-%d-%H%M%S}")
        write_atomically(kept, earlier)
        say(f"The earlier model is kept as {kept}.")
    if not model.card.table:
        from .onnx.export import export_onnx  # Importing PyTorch takes seconds.

        write_atomically(file.with_suffix(".onnx"), export_onnx(model, full_hash(content)).SerializeToString())
    write_atomically(file, content)
