"""Diagnosing photos from a model file alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..common.errors import UserError
from ..common.metrics import log_softmax
from ..common.model.file import Model
from ..common.parallel import batches, in_parallel
from ..common.photos.decode import UnreadablePhotoError, decode
from ..common.photos.folder import files_under


@dataclass(frozen=True)
class Diagnosis:
    file: str
    label: str
    confidence: float
    sure: bool
    probabilities: dict[str, float]


@dataclass(frozen=True)
class Unreadable:
    file: str
    error: str


def photo_files(paths: Sequence[Path]) -> list[Path]:
    files = [file for path in paths for file in (files_under(path) if path.is_dir() else [path])]
    if not files:
        raise UserError(f"There are no photos in {', '.join(map(str, paths))}.")
    return files


def predict(model: Model, files: Sequence[Path]) -> Iterator[Diagnosis | Unreadable]:
    """One answer for each file, in order."""
    from ..common.photos.features import Extractor  # Importing PyTorch takes seconds, so mistakes are reported first.

    extractor = Extractor(model)

    def diagnose(batch: Sequence[Path]) -> list[Diagnosis | Unreadable]:
        read = [_read(file, model.card.preprocessing.image_size) for file in batch]
        pixels = [one for one in read if isinstance(one, np.ndarray)]
        logits = iter(model.logits(extractor.features_of_pixels(pixels)) if pixels else [])
        return [
            one if isinstance(one, Unreadable) else _diagnosis(file, next(logits), model)
            for file, one in zip(batch, read, strict=True)
        ]

    for answers in in_parallel(diagnose, batches(files, extractor.batch_size)):
        yield from answers


def _read(file: Path, size: int) -> np.ndarray | Unreadable:
    try:
        return decode(file, size)
    except UnreadablePhotoError as error:
        return Unreadable(file=str(file), error=str(error))


def _diagnosis(file: Path, logits: np.ndarray, model: Model) -> Diagnosis:
    classes, calibration = model.card.classes, model.card.calibration
    probabilities = np.exp(log_softmax(logits.astype(np.float64) / calibration.temperature))
    confidence = float(probabilities.max())
    return Diagnosis(
        file=str(file),
        label=classes[probabilities.argmax()],
        confidence=confidence,
        sure=confidence >= calibration.sure_above,
        probabilities=dict(zip(classes, probabilities.tolist(), strict=True)),
    )
