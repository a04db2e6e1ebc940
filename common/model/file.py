"""A model as plain data, and `model.safetensors`, which is all that prediction needs."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Self, get_args

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ConfigDict, Field, model_validator
from safetensors import SafetensorError, safe_open

from ..arrays import Arrays, Shapes, require_shapes
from ..classes import MAX_CLASSES, ClassName, class_numbers, named_like, unaliased
from ..errors import UserError, reason
from ..files import require_known_format
from ..plan import IMAGE_SIZE, LARGEST_IMAGE, SMALLEST_IMAGE, SURE_ABOVE, BackboneName, Block
from ..tables.linear import answers
from ..tables.schema import Schema
from . import reading
from .home import DIRECTIONS

FORMAT_VERSION = 1
MODEL_FILE = "model.safetensors"
PART_FILE = "part.json"
"""What a vertical run leaves in its place."""

FLIPS = ((), (0, 1), (0,), (1,))
"""The axes that each view reverses."""
SHARPNESS = 6
"""Turns ridge scores, which run from about 0 to 1, into logits where no calibration says better."""

CLASSIFIERS = ("head.", "readout.")
CONTROL = "control."
"""Starts the names of a strategy's own arrays, which travel with the model during the rounds."""

Colour = tuple[float, float, float]


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Architecture(_Part):
    """The backbone's parts go by the names of its modules. `survey.py` finds them."""

    backbone: BackboneName
    blocks: tuple[Block, ...] = get_args(Block)
    trunk: tuple[str, ...] = ()
    upper: tuple[str, ...] = ()
    """With no stages in either, the backbone cannot be cut and runs whole."""
    taps: tuple[str, ...] = ()
    textures: tuple[str, ...] = ()
    """The upper stages whose input is also read for its texture."""
    unused: tuple[str, ...] = ()


class Preprocessing(_Part):
    image_size: int = Field(default=IMAGE_SIZE, ge=SMALLEST_IMAGE, le=LARGEST_IMAGE)
    enhance: bool = False
    views: int = Field(default=1, ge=1, le=4)
    mean: Colour = (0.485, 0.456, 0.406)
    std: Colour = (0.229, 0.224, 0.225)


class Calibration(_Part):
    temperature: float = Field(default=1, gt=0)
    sure_above: float = Field(default=SURE_ABOVE, ge=0, le=1)


class Card(_Part):
    """All about a model but its weights."""

    architecture: Architecture
    classes: Annotated[tuple[ClassName, ...], Field(max_length=MAX_CLASSES)]
    """There are none where the model predicts a number."""
    preprocessing: Preprocessing = Preprocessing()
    calibration: Calibration = Calibration()
    aliases: dict[ClassName, ClassName] = {}
    table: Schema | None = None

    @model_validator(mode="after")
    def _check_classes(self) -> Self:
        if len(self.classes) < 2 and (self.classes or not self.table):
            raise ValueError("a model needs two classes")
        return self

    @classmethod
    def of_table(cls, schema: Schema, classes: tuple[str, ...], aliases: Mapping[str, str] = {}) -> Self:
        return cls(
            architecture=Architecture(backbone="table", blocks=()), classes=classes, aliases=dict(aliases), table=schema
        )

    @property
    def columns(self) -> Schema:
        if self.table is None:
            raise UserError("This model is for photos, and not for tables.")
        return self.table

    def numbers(self, labels: Sequence[str]) -> list[int]:
        """Each label's place among the classes, or -1."""
        return class_numbers(unaliased(labels, self.aliases), self.classes)

    def names_for(self, labels: Sequence[str]) -> list[str]:
        """Labels from a folder that may name its crop where the model does not, or the other way round."""
        return unaliased(named_like(labels, [*self.classes, *self.aliases]), self.aliases)

    def calibrated(self, temperature: float, sure_above: float) -> "Card":
        return self.model_copy(update={"calibration": Calibration(temperature=temperature, sure_above=sure_above)})

    def described(self) -> dict[str, str]:
        """As a file's metadata."""
        parts = self.model_dump(mode="json", exclude={"preprocessing" if self.table else "table"}) | {
            "format_version": FORMAT_VERSION
        }
        return {key: json.dumps(part) for key, part in parts.items()}


@dataclass(frozen=True, eq=False)
class Model:
    card: Card
    weights: Arrays

    def __post_init__(self) -> None:
        shapes = self._shapes_for(self.card.table) if self.card.table else self._shapes_for_photos()
        require_shapes({name: self.weights[name] for name in shapes.keys() & self.weights.keys()}, shapes)

    def _shapes_for(self, table: Schema) -> Shapes:
        outputs, hidden = max(len(self.card.classes), 1), np.size(self.weights.get("hidden.bias", ()))
        network = {"hidden.weight": (hidden, table.width), "top.weight": (outputs, hidden)}
        return {"head.weight": (outputs, table.width), "head.bias": (outputs,)} | (
            network if "hidden.weight" in self.weights else {}
        )

    def _shapes_for_photos(self) -> Shapes:
        classes, width = len(self.card.classes), np.size(self.weights.get("readout.mean", ()))
        shapes: dict[str, tuple[int, ...]] = {"readout.mean": (width,), "readout.scale": (width,)}
        shapes["head.bias"] = (classes,)
        if self.has_readout:
            terms = 2 * width if self.weights["readout.weight"].shape[1:] == (2 * width,) else width
            shapes |= {"readout.weight": (classes, terms), "readout.bias": (classes,)}
        if "readout.local_weight" in self.weights:
            shapes |= {"readout.local_weight": (classes, 2 * width), "readout.local_classes": (classes,)}
        if homes := len(self.weights.get("readout.home_limit", ())):
            shapes["readout.home_limit"] = (homes, classes)
            shapes["readout.home_centre"] = (homes, reading.SKETCH)
            shapes["readout.home_directions"] = (homes, DIRECTIONS, reading.SKETCH)
        return shapes

    @property
    def has_readout(self) -> bool:
        return "readout.weight" in self.weights

    def logits(self, features: np.ndarray) -> np.ndarray:
        return (answers if self.card.table else reading.logits)(self.weights, features)

    def diagnosis(self, features: np.ndarray) -> list[np.ndarray]:
        calibration = self.card.calibration
        return reading.diagnosis(self.weights, features, calibration.temperature, calibration.sure_above)

    def novelty(self, features: np.ndarray) -> np.ndarray:
        return self.diagnosis(features)[2]

    @cached_property
    def features_key(self) -> str:
        """The same for models that give a photo the same features."""
        return self.key_of([name for name in self.weights if not name.startswith((*CLASSIFIERS, CONTROL))])

    def key_of(self, names: list[str]) -> str:
        digest = hashlib.sha256(self.card.model_dump_json(include={"architecture", "preprocessing"}).encode())
        for name in sorted(names):
            digest.update(self.weights[name].tobytes())
        return digest.hexdigest()[:24]

    def to_bytes(self) -> bytes:
        content = safetensors.numpy.save(self.weights, self.card.described())
        # The library orders metadata at random. Sorted, equal models are equal files on the server and every farm.
        end = 8 + int.from_bytes(content[:8], "little")
        header = json.dumps(json.loads(content[8:end]), sort_keys=True, separators=(",", ":")).encode()
        return content[:8] + header.ljust(end - 8) + content[end:]


def version_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def model_file(path: Path) -> Path:
    """The file itself, or the one in that folder."""
    file = path / MODEL_FILE if path.is_dir() else path
    if not file.is_file() and (path / PART_FILE).is_file():
        raise UserError(f"{path} is one party's part of a model. Use `farmfed vertical predict`, with the partners.")
    if not file.is_file():
        raise UserError(f"There is no model at {file}. Give a finished run's folder, or a {MODEL_FILE} file.")
    return file


def card_from(metadata: Mapping[str, str], file: object) -> Card:
    """Raises ValueError for metadata that is not ours."""
    parts = {key: json.loads(part) for key, part in metadata.items() if key in {"format_version", *Card.model_fields}}
    if "format_version" not in parts:
        raise ValueError("it has no format version")
    require_known_format(file, int(parts.pop("format_version")), FORMAT_VERSION)
    return Card.model_validate(parts)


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
