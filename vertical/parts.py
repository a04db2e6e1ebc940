"""Each party's part of a vertical model, as it is stored."""

from pathlib import Path
from typing import TypeVar

import numpy as np

from ..common.data.tables.schema import Input
from ..common.errors import UserError
from ..common.io.private_file import PrivateFile, load_private_file
from ..common.model.card import ModelCard
from ..common.model.file import PART_FILE


class ModelPart(PrivateFile):
    """The weights of one party's columns. The model's outputs are the sum of those of its parts."""

    format_version: int = 2
    model: str
    """The model's random name, which is the same in all its parts."""
    keys: tuple[str, ...]
    """The headings of the key's columns."""
    inputs: tuple[Input, ...]
    weights: list[list[float]]
    """A row for each output, and a column for each term."""

    def outputs(self, terms: np.ndarray) -> np.ndarray:
        """Return this party's share of the model's outputs, for each row of `terms`."""
        return terms @ np.array(self.weights).T


class LeadPart(ModelPart):
    """The farm's part, which also has the bias, the model's card and the partners' names."""

    card: ModelCard
    bias: list[float]
    partners: tuple[str, ...]


PartType = TypeVar("PartType", bound=ModelPart)


def load_part(part_type: type[PartType], folder: Path) -> PartType:
    """Read the part that is stored in `folder`, as a partner's `ModelPart` or the farm's `LeadPart`."""
    if not (folder / PART_FILE).is_file():
        raise UserError(f"There is no {PART_FILE} in {folder}. Give the --out folder of the training.")
    return load_private_file(part_type, folder / PART_FILE)
