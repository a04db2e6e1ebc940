"""Finished models from Python. Answers have the keys of `farmfed predict --json`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..common.data.images.decode import squeezed, upright_rgb
from ..common.errors import UserError
from ..common.model import file
from ..common.model.onnx.inference import load_onnx_model
from ..field.predict import diagnosis_from, photo_files, predict
from .runs import AnyPath

Answer = dict[str, Any]


class PhotoModel:
    """May be used from many threads."""

    def __init__(self, path: AnyPath) -> None:
        self._fast = load_onnx_model(Path(path))
        self.classes = self._fast.card.classes

    def predict(self, *paths: AnyPath) -> list[Answer]:
        """For each of these photos, and each in these folders."""
        return [asdict(answer) for answer in predict(self._fast, photo_files(list(map(Path, paths))))]

    def diagnose(self, photo: Image.Image | np.ndarray) -> Answer:
        """For a photo in memory, of any size. An array holds RGB bytes, as rows x columns x 3."""
        if isinstance(photo, np.ndarray):
            if photo.dtype != np.uint8 or photo.shape[2:] != (3,) or not photo.size:
                raise UserError(f"Give RGB bytes as rows x columns x 3, and not {photo.dtype} as {photo.shape}.")
            photo = Image.fromarray(photo)
        pixels = squeezed(upright_rgb(photo), self._fast.card.preprocessing.image_size)
        answer = asdict(diagnosis_from(self._fast.on_all_cores(pixels), self._fast.card, file=""))
        del answer["file"]
        return answer


class TableModel:
    def __init__(self, path: AnyPath) -> None:
        self._model = file.load_model(Path(path))
        self.classes = self._model.card.classes

    def predict(self, table: AnyPath) -> list[Answer]:
        """For each row of this file."""
        from ..field.tables import predict_rows, rows_for  # Photos do without these libraries.

        return predict_rows(self._model, rows_for(self._model.card.columns, Path(table)))


def load_model(path: AnyPath) -> PhotoModel | TableModel:
    """From a run, its folder, a model file or an exported ONNX file."""
    return (TableModel if file.is_for_tables(Path(path)) else PhotoModel)(path)
