"""The model card: all about a model but its weights."""

import json
from collections.abc import Mapping, Sequence
from typing import Annotated, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, model_validator

from ..class_names import MAX_CLASSES, ClassName, class_numbers, named_like, unaliased
from ..config.plan import IMAGE_SIZE, LARGEST_IMAGE, SMALLEST_IMAGE, SURE_ABOVE, BackboneName, Block
from ..data.tables.schema import Schema
from ..errors import UserError
from ..io.files import require_known_format

FORMAT_VERSION = 1
FLIPS = ((), (0, 1), (0,), (1,))
"""The axes that each view reverses."""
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


class ModelCard(_Part):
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

    def calibrated(self, temperature: float, sure_above: float) -> "ModelCard":
        return self.model_copy(update={"calibration": Calibration(temperature=temperature, sure_above=sure_above)})

    def described(self) -> dict[str, str]:
        """As a file's metadata."""
        parts = self.model_dump(mode="json", exclude={"preprocessing" if self.table else "table"}) | {
            "format_version": FORMAT_VERSION
        }
        return {key: json.dumps(part) for key, part in parts.items()}


def card_from(metadata: Mapping[str, str], file: object) -> ModelCard:
    """Raises ValueError for metadata that is not ours."""
    parts = {
        key: json.loads(part) for key, part in metadata.items() if key in {"format_version", *ModelCard.model_fields}
    }
    if "format_version" not in parts:
        raise ValueError("it has no format version")
    require_known_format(file, int(parts.pop("format_version")), FORMAT_VERSION)
    return ModelCard.model_validate(parts)
