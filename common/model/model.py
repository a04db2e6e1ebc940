"""A model as plain data: a card and named arrays."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..arrays import Arrays, require_shapes
from ..io.tensor_file import encode_tensors
from .card import ModelCard
from .classifier import CLASSIFIER_PREFIXES, Classification, Classifier
from .linear import table_outputs
from .readout import ReadOut

CONTROL = "control."
"""How the names begin of a strategy's own arrays, which travel with the model during the rounds."""


@dataclass(frozen=True, eq=False)
class Model:
    """A model for photos or for a table. Making one raises ValueError if its arrays do not fit its card."""

    card: ModelCard
    weights: Arrays

    def __post_init__(self) -> None:
        shapes = self._table_shapes() if self.card.table else self.classifier.expected_shapes(len(self.card.classes))
        require_shapes({name: self.weights[name] for name in shapes.keys() & self.weights.keys()}, shapes)

    @cached_property
    def classifier(self) -> Classifier:
        """The part of a photo model that follows the features."""
        return Classifier.read(self.weights)

    @property
    def readout(self) -> ReadOut:
        """A photo model's linear probe."""
        return self.classifier.readout

    @property
    def feature_layers(self) -> list[str]:
        """The names of the arrays that compute features."""
        return [name for name in self.weights if not name.startswith((*CLASSIFIER_PREFIXES, CONTROL))]

    @cached_property
    def features_key(self) -> str:
        """A hash that is the same for models that give a photo the same features."""
        return self.key_of(self.feature_layers)

    def key_of(self, names: Iterable[str]) -> str:
        """Hash the named arrays, together with the architecture and the preprocessing."""
        digest = hashlib.sha256(self.card.model_dump_json(include={"architecture", "preprocessing"}).encode())
        for name in sorted(names):
            digest.update(self.weights[name].tobytes())
        return digest.hexdigest()[:24]

    def logits(self, features: np.ndarray) -> np.ndarray:
        """Return each example's logits, or its standardised number, from a photo's features or a table's terms."""
        return table_outputs(self.weights, features) if self.card.table else self.classifier.logits(features)

    def classify(self, features: np.ndarray) -> Classification:
        """Diagnose photos from their features, with the card's calibration."""
        calibration = self.card.calibration
        return self.classifier.classify(features, calibration.temperature, calibration.sure_above)

    def novelty(self, features: np.ndarray) -> np.ndarray:
        """Return each photo's novelty, which is above 1 if it is unfamiliar."""
        return self.classify(features).novelty

    def to_bytes(self) -> bytes:
        """Return the content of the model's file. Equal models give equal bytes, on the server and on every farm."""
        return encode_tensors(self.weights, self.card.to_metadata())

    def _table_shapes(self) -> dict[str, tuple[int, ...]]:
        outputs = self.card.outputs
        terms = self.card.columns.width
        shapes = {"head.weight": (outputs, terms), "head.bias": (outputs,)}
        if "hidden.weight" in self.weights:
            hidden = np.size(self.weights.get("hidden.bias", ()))
            shapes |= {"hidden.weight": (hidden, terms), "top.weight": (outputs, hidden)}
        return shapes
