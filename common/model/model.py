"""A model as plain data: a card and named arrays."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import safetensors.numpy

from ..arrays import Arrays, Shapes, require_shapes
from ..data.tables.schema import Schema
from . import readout
from .card import ModelCard
from .linear import table_outputs
from .ood import DIRECTIONS

SHARPNESS = 6
"""Turns ridge scores, which run from about 0 to 1, into logits where no calibration says better."""
CLASSIFIERS = ("head.", "readout.")
CONTROL = "control."
"""Starts the names of a strategy's own arrays, which travel with the model during the rounds."""


@dataclass(frozen=True, eq=False)
class Model:
    card: ModelCard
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
            shapes["readout.home_centre"] = (homes, readout.SKETCH)
            shapes["readout.home_directions"] = (homes, DIRECTIONS, readout.SKETCH)
        return shapes

    @property
    def has_readout(self) -> bool:
        return "readout.weight" in self.weights

    def logits(self, features: np.ndarray) -> np.ndarray:
        return (table_outputs if self.card.table else readout.logits)(self.weights, features)

    def diagnosis(self, features: np.ndarray) -> list[np.ndarray]:
        calibration = self.card.calibration
        return readout.diagnosis(self.weights, features, calibration.temperature, calibration.sure_above)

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
