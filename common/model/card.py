"""The model card: all about a model but its weights."""

import json
from collections.abc import Mapping, Sequence
from typing import Annotated, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, model_validator

from ..class_names import MAX_CLASSES, ClassName, class_numbers, match_crop_prefix, resolve_aliases
from ..config.plan import IMAGE_SIZE, LARGEST_IMAGE, SMALLEST_IMAGE, SURE_ABOVE, BackboneName, Block
from ..data.tables.schema import Schema
from ..errors import UserError
from ..io.files import require_known_format

FORMAT_VERSION = 3
TABLE_FORMAT_VERSION = 2
"""Format 3 differs only in the detector of a photo model, so a table's model is still written in format 2."""
FLIPS = ((), (0, 1), (0,), (1,))
"""The axes that each view of a photo reverses."""
CONVOLUTIONAL = "convolutional"

Colour = tuple[float, float, float]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Architecture(_Section):
    """Which network a model is. The backbone's parts go by the names of its modules."""

    backbone: BackboneName
    family: str = Field(default=CONVOLUTIONAL, exclude_if=lambda family: family == CONVOLUTIONAL)
    """The key of the backbone's class in `backbones.FAMILIES`."""
    blocks: tuple[Block, ...] = get_args(Block)
    trunk: tuple[str, ...] = ()
    """The lower stages, whose output is cached."""
    upper: tuple[str, ...] = ()
    """The stages above those. With none in either, the backbone cannot be cut and runs whole."""
    taps: tuple[str, ...] = ()
    """The modules whose mean output is a feature."""
    textures: tuple[str, ...] = ()
    """The upper stages whose input is also read for its texture."""
    unused: tuple[str, ...] = ()
    """Modules that give no features, and are left out."""


class Preprocessing(_Section):
    """How a photo is prepared for the network."""

    image_size: int = Field(default=IMAGE_SIZE, ge=SMALLEST_IMAGE, le=LARGEST_IMAGE)
    enhance: bool = False
    views: int = Field(default=1, ge=1, le=4)
    mean: Colour = (0.485, 0.456, 0.406)
    std: Colour = (0.229, 0.224, 0.225)


class Calibration(_Section):
    """How scores become probabilities, and the probability from which an answer is sure."""

    temperature: float = Field(default=1, gt=0)
    sure_above: float = Field(default=SURE_ABOVE, ge=0, le=1)


class ModelCard(_Section):
    """All that prediction needs beside the weights. It is the metadata of a model's files."""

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
        """Make the card of a table's model. Without `classes` it predicts a number."""
        architecture = Architecture(backbone="table", blocks=())
        return cls(architecture=architecture, classes=classes, aliases=dict(aliases), table=schema)

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str], file: object) -> Self:
        """Read the card from the metadata of `file`. Raises ValueError for metadata that is not farmfed's."""
        known = {"format_version", *cls.model_fields}
        sections = {key: json.loads(section) for key, section in metadata.items() if key in known}
        if "format_version" not in sections:
            raise ValueError("it has no format version")
        require_known_format(file, int(sections.pop("format_version")), FORMAT_VERSION)
        return cls.model_validate(sections)

    def to_metadata(self) -> dict[str, str]:
        """Return the card as a file's metadata, in which each value is JSON."""
        sections = self.model_dump(mode="json", exclude={"preprocessing" if self.table else "table"})
        sections["format_version"] = TABLE_FORMAT_VERSION if self.table else FORMAT_VERSION
        return {key: json.dumps(section) for key, section in sections.items()}

    @property
    def outputs(self) -> int:
        """The number of the model's outputs: one for each class, or one for a number."""
        return max(len(self.classes), 1)

    @property
    def columns(self) -> Schema:
        """The schema of a table's model. Raises `UserError` for a model of photos."""
        if self.table is None:
            raise UserError("This model is for photos, and not for tables.")
        return self.table

    def numbers(self, labels: Sequence[str]) -> list[int]:
        """Return each label's place among the classes, or -1."""
        return class_numbers(resolve_aliases(labels, self.aliases), self.classes)

    def names_for(self, labels: Sequence[str]) -> list[str]:
        """Spell labels as the model does: without aliases, and with their crop's name only if its classes have it."""
        return resolve_aliases(match_crop_prefix(labels, [*self.classes, *self.aliases]), self.aliases)

    def calibrated(self, temperature: float, sure_above: float) -> Self:
        """Return a copy of the card with this calibration."""
        return self.model_copy(update={"calibration": Calibration(temperature=temperature, sure_above=sure_above)})
