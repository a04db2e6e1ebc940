"""Each party's part of a model, as it is stored."""

from pathlib import Path
from typing import TypeVar

import numpy as np

from ..common.data.tables.schema import Input
from ..common.errors import UserError
from ..common.io.private_file import PrivateFile, load_private_file
from ..common.model.card import ModelCard
from ..common.model.file import PART_FILE


class Part(PrivateFile):
    model: str
    """The same in all the parts of one model."""
    keys: tuple[str, ...]
    inputs: tuple[Input, ...]
    weights: list[list[float]]
    """A row for each output, and a column for each term."""

    def answers(self, terms: np.ndarray) -> np.ndarray:
        return terms @ np.array(self.weights).T


class LeadPart(Part):
    card: ModelCard
    bias: list[float]
    partners: tuple[str, ...]


Kind = TypeVar("Kind", bound=Part)


def load_part(kind: type[Kind], folder: Path) -> Kind:
    if not (folder / PART_FILE).is_file():
        raise UserError(f"There is no {PART_FILE} in {folder}. Give the --out folder of the training.")
    return load_private_file(kind, folder / PART_FILE)
