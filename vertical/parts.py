"""Each party's part of a vertical model, as it is stored."""

from pathlib import Path

import numpy as np

from ..common.data.tables.schema import Input
from ..common.data.tables.table import Table
from ..common.data.tables.terms import terms_of
from ..common.errors import UserError
from ..common.io.private_file import PrivateFile, load_private_file
from ..common.model.card import ModelCard
from ..common.model.file import PART_FILE


class ModelPart(PrivateFile):
    """The weights of one party's columns."""

    format_version: int = 3
    model: str
    """The model's random name, which is the same in all its parts."""
    keys: tuple[str, ...]
    """The headings of the key's columns."""
    inputs: tuple[Input, ...]
    weights: list[list[float]]
    """A row for each output, and a column for each term."""

    def outputs(self, terms: np.ndarray) -> np.ndarray:
        """Return this party's outputs for each row of `terms`."""
        return terms @ np.array(self.weights).T


class PartnerPart(ModelPart):
    """A partner's part. Its outputs are weighted sums, which the farm's part mixes into the model's outputs."""

    steps: list[float] | None = None
    """What each sum is rounded to. Formats 1 and 2 lack this, and hold weights that the farm chose."""
    penalty: float = 0
    """The ridge penalty of its fit."""
    freedom: float = 0
    """The effective degrees of freedom of its fit."""

    @property
    def was_checked(self) -> bool:
        """Whether the partner fitted these weights itself, and found their sums safe to give."""
        return self.steps is not None

    @property
    def rank(self) -> int:
        """The number of independent sums that it gives for a key."""
        return len(self.weights) if self.was_checked else int(np.linalg.matrix_rank(self.weights, rtol=1e-9))

    def sums(self, table: Table) -> np.ndarray:
        """Return its weighted sums for each row of `table`, before they are rounded."""
        return self.outputs(terms_of(table, self.inputs))

    def answers(self, table: Table) -> np.ndarray:
        """Return its weighted sums as the farm gets them. All their digits could be decoded into the cells."""
        return np.rint(self.sums(table) / self.steps) * self.steps if self.steps else self.sums(table)


class LeadPart(ModelPart):
    """The farm's part, which also has the bias, the model's card and the partners' names."""

    card: ModelCard
    bias: list[float]
    partners: tuple[str, ...]
    mixing: dict[str, list[list[float]]] | None = None
    """For each partner, the weights of its sums in each output. In formats 1 and 2 its sums are its share."""

    def partner_outputs(self, partner: str, sums: np.ndarray) -> np.ndarray:
        """Turn a partner's weighted sums into its share of the model's outputs."""
        return sums @ np.array(self.mixing[partner]).T if self.mixing else sums


def load_part[PartType: ModelPart](part_type: type[PartType], folder: Path) -> PartType:
    """Read the part that is stored in `folder`, as a `PartnerPart` or the farm's `LeadPart`."""
    if not (folder / PART_FILE).is_file():
        raise UserError(f"There is no {PART_FILE} in {folder}. Give the --out folder of the training.")
    return load_private_file(part_type, folder / PART_FILE)


def stored_parts(folder: Path) -> list[PartnerPart]:
    """Read all of a partner's parts. Those that differ only in their model's name count as one."""
    parts = [load_part(PartnerPart, path.parent) for path in sorted(folder.glob(f"*/{PART_FILE}"))]
    return list({part.model_dump_json(exclude={"model"}): part for part in parts}.values())
