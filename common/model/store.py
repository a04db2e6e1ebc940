"""Leaving a finished model in a folder."""

from contextlib import suppress
from datetime import datetime
from pathlib import Path

from ..errors import UserError
from ..io.console import say
from ..io.disk import remove_file
from ..io.files import write_atomically
from ..io.hashing import full_hash
from .file import MODEL_FILE, load_model
from .model import Model


def save_model(model: Model, folder: Path) -> Path:
    """Write a model into `folder`, with its ONNX file if it is for photos, and return the model's file.

    An earlier model of the same kind gets a dated name. One of the other kind stays, and the new one goes into the
    sub-folder `photos` or `table`.
    """
    file = _place_for(model, folder) / MODEL_FILE
    content = model.to_bytes()
    if file.exists() and (earlier := file.read_bytes()) != content:
        kept = file.with_stem(f"model-{datetime.fromtimestamp(file.stat().st_mtime):%Y-%m-%d-%H%M%S}")
        write_atomically(kept, earlier)
        say(f"The earlier model is kept as {kept}.")
    if model.card.table:
        remove_file(file.with_suffix(".onnx"))
    else:
        from .onnx.export import export_onnx, onnx_bytes  # Importing PyTorch takes seconds.

        write_atomically(file.with_suffix(".onnx"), onnx_bytes(export_onnx(model, full_hash(content))))
    write_atomically(file, content)
    if file.parent != folder:
        say(f"This model is in {file.parent}, so that photos and tables each keep their own.")
    return file


def _place_for(model: Model, folder: Path) -> Path:
    """Return the folder for models of this kind, which is the same from run to run."""
    apart = folder / ("table" if model.card.table else "photos")
    if (apart / MODEL_FILE).exists():
        return apart
    with suppress(UserError):  # There is no model yet, or none that could be used.
        if bool(load_model(folder).card.table) != bool(model.card.table):
            return apart
    return folder
