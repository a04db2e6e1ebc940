"""A model as plain data, and `model.safetensors`, which is all that prediction needs."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ConfigDict, Field
from safetensors import SafetensorError, safe_open

from ..arrays import Arrays, require_shapes
from ..classes import MAX_CLASSES, ClassName
from ..errors import UserError, reason
from ..files import require_known_format
from ..plan import IMAGE_SIZE, LARGEST_IMAGE, SMALLEST_IMAGE, BackboneName

FORMAT_VERSION = 1
MODEL_FILE = "model.safetensors"

USUAL_MAGNITUDE = 0.75
SHARPNESS = 6
"""Turns ridge scores, which run from about 0 to 1, into logits where no calibration says better."""

Colour = tuple[float, float, float]


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Architecture(_Part):
    backbone: BackboneName


class Preprocessing(_Part):
    image_size: int = Field(default=IMAGE_SIZE, ge=SMALLEST_IMAGE, le=LARGEST_IMAGE)
    enhance: bool = False
    views: int = Field(default=1, ge=1, le=4)
    mean: Colour = (0.485, 0.456, 0.406)
    std: Colour = (0.229, 0.224, 0.225)


class Calibration(_Part):
    temperature: float = Field(default=1, gt=0)
    sure_above: float = Field(default=0.8, ge=0, le=1)


class Card(_Part):
    """All about a model but its weights."""

    architecture: Architecture
    classes: Annotated[tuple[ClassName, ...], Field(min_length=2, max_length=MAX_CLASSES)]
    preprocessing: Preprocessing = Preprocessing()
    calibration: Calibration = Calibration()


@dataclass(frozen=True, eq=False)
class Model:
    card: Card
    weights: Arrays

    def __post_init__(self) -> None:
        classes, width = len(self.card.classes), np.size(self.weights.get("readout.mean", ()))
        shapes = {"readout.mean": (width,), "readout.scale": (width,), "head.bias": (classes,)}
        if self.has_readout:
            terms = 2 * width if self.weights["readout.weight"].shape[1:] == (2 * width,) else width
            shapes |= {"readout.weight": (classes, terms), "readout.bias": (classes,)}
        require_shapes({name: self.weights[name] for name in shapes.keys() & self.weights.keys()}, shapes)

    @property
    def has_readout(self) -> bool:
        return "readout.weight" in self.weights

    def logits(self, features: np.ndarray) -> np.ndarray:
        """By the read-out if one was solved, and else by the head, which reads the last of the features."""
        weights = self.weights
        if self.has_readout:
            weight = weights["readout.weight"]
            return self.terms(features, weight.shape[1]) @ weight.T + weights["readout.bias"]
        return features[:, -weights["head.weight"].shape[1] :] @ weights["head.weight"].T + weights["head.bias"]

    def terms(self, features: np.ndarray, count: int) -> np.ndarray:
        """What a read-out weighs: the standardised features and then, if `count` has room, their magnitudes.

        With the magnitudes, a feature can count differently above and below its mean.
        """
        terms = np.empty((len(features), count), np.float32)
        standardised, magnitudes = np.split(terms, [features.shape[1]], axis=1)
        np.subtract(features, self.weights["readout.mean"], out=standardised)
        standardised /= self.weights["readout.scale"]
        np.abs(standardised[:, : magnitudes.shape[1]], out=magnitudes)
        magnitudes -= USUAL_MAGNITUDE
        return terms

    @cached_property
    def features_key(self) -> str:
        """The same for models that give a photo the same features."""
        return self.key_of([name for name in self.weights if not name.startswith(("head.", "readout."))])

    def key_of(self, names: list[str]) -> str:
        digest = hashlib.sha256(self.card.model_dump_json(include={"architecture", "preprocessing"}).encode())
        for name in sorted(names):
            digest.update(self.weights[name].tobytes())
        return digest.hexdigest()[:24]

    def to_bytes(self) -> bytes:
        parts = self.card.model_dump(mode="json") | {"format_version": FORMAT_VERSION}
        content = safetensors.numpy.save(self.weights, {key: json.dumps(part) for key, part in parts.items()})
        # The library orders metadata at random. Sorted, equal models are equal files on the server and every farm.
        end = 8 + int.from_bytes(content[:8], "little")
        header = json.dumps(json.loads(content[8:end]), sort_keys=True, separators=(",", ":")).encode()
        return content[:8] + header.ljust(end - 8) + content[end:]


def load_model(path: Path) -> Model:
    """From a model file, or from the folder that holds one."""
    file = path / MODEL_FILE if path.is_dir() else path
    if not file.is_file():
        raise UserError(f"There is no model at {file}. Give a finished run's folder, or a {MODEL_FILE} file.")
    try:
        with safe_open(file, "numpy") as opened:
            metadata = opened.metadata() or {}
        if "format_version" not in metadata:
            raise ValueError("it has no format version")
        require_known_format(file, int(metadata.pop("format_version")), FORMAT_VERSION)
        card = Card.model_validate({key: json.loads(part) for key, part in metadata.items()})
        return Model(card, safetensors.numpy.load_file(file))
    except (SafetensorError, ValueError, TypeError) as error:
        raise UserError(f"{file} is damaged or is not a farmfed model: {reason(error)}. Copy it again.") from None
