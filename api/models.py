"""Finished models for use from Python. Their answers have the keys of `farmfed predict --json`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..common.data.images.decode import resize_square, upright_rgb
from ..common.errors import UserError
from ..common.model import file
from ..common.model.onnx.inference import load_onnx_model
from ..field.predict import diagnosis_from, photo_files, predict
from .runs import AnyPath

PredictionJson = dict[str, Any]


class PhotoModel:
    """A model that diagnoses photos. It may be used from many threads.

    Args:
        path: A run, its folder, a model file or an exported ONNX file.
    """

    def __init__(self, path: AnyPath) -> None:
        self._model = load_onnx_model(Path(path))
        self.classes = self._model.card.classes

    def predict(self, *paths: AnyPath) -> list[PredictionJson]:
        """Return an answer for each of these photo files, and for each photo in these folders."""
        return [asdict(answer) for answer in predict(self._model, photo_files(list(map(Path, paths))))]

    def diagnose(self, photo: Image.Image | np.ndarray) -> PredictionJson:
        """Return the answer for one photo in memory.

        Args:
            photo: An image of any size, or an array of RGB bytes as rows x columns x 3.
        """
        if isinstance(photo, np.ndarray):
            if photo.dtype != np.uint8 or photo.shape[2:] != (3,) or not photo.size:
                raise UserError(f"Give RGB bytes as rows x columns x 3, and not {photo.dtype} as {photo.shape}.")
            photo = Image.fromarray(photo)
        pixels = resize_square(upright_rgb(photo), self._model.card.preprocessing.image_size)
        answer = asdict(diagnosis_from(self._model.on_all_cores(pixels), self._model.card, file=""))
        del answer["file"]
        return answer


class TableModel:
    """A model that predicts a number or a class for the rows of a table.

    Args:
        path: A run, its folder or a model file.
    """

    def __init__(self, path: AnyPath) -> None:
        self._model = file.load_model(Path(path))
        self.classes = self._model.card.classes

    def predict(self, table: AnyPath) -> list[PredictionJson]:
        """Return an answer for each row of a CSV, TSV or Excel file."""
        from ..field.tables import predict_rows, read_inputs  # Photos do without these libraries.

        return predict_rows(self._model, read_inputs(self._model.card.columns, Path(table)))


def load_model(path: AnyPath) -> PhotoModel | TableModel:
    """Load a model for photos or for tables, whichever `path` holds.

    Args:
        path: A run, its folder, a model file or an exported ONNX file.
    """
    return TableModel(path) if file.is_for_tables(Path(path)) else PhotoModel(path)
