"""Decide which weighted sums of its columns a partner can give the farm without giving a column away.

The sums are all that leaves a partner of its cells. They are judged here against its own table and the parts that it
has stored, so nothing rests on the farm's word.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from ..common.data.tables.headings import heading_key
from ..common.data.tables.schema import Input
from ..common.data.tables.table import Table
from ..common.data.tables.terms import terms_of
from ..common.io.console import counted
from .block import MIN_KEYS
from .parts import PartnerPart

ALL_COLUMNS = "all"
COLUMNS_PER_SUM = 3
"""Over all its trainings, a partner gives one sum for this many independent columns."""
MAX_EXPLAINED = 0.9
"""The share of a term's variance that the best linear function of all the sums may explain."""
MAX_MEAN_EXPLAINED = 0.5
"""The same on average over the terms, once there is more than one sum."""
MAX_SHARED_WITH_NEIGHBOUR = 0.95
"""The share of a term's variance that a key may have in common with the key whose sums are nearest."""
MIN_EIGENVALUE = 0.01
"""A direction in which the standardised columns have less variance is no independent column."""
NEIGHBOUR_SAMPLE = 2000


@dataclass(frozen=True)
class DisclosureGuard:
    """Judges a partner's parts by what their sums would show of its table."""

    table: Table
    """A row for each of the partner's keys."""
    disclosed: Sequence[str]
    """The headings of the columns that the farm may work out, or `ALL_COLUMNS`."""

    def objection_to_new(self, part: PartnerPart, earlier: Sequence[PartnerPart], joined: Table) -> str | None:
        """Say why a new part must not be kept, or return None if it may be.

        Args:
            part: The new part.
            earlier: The different parts that the partner has stored, whose sums the farm may have.
            joined: A row for each key of the training. The farm chose these, so the whole table is judged too.
        """
        parts = [*earlier, part]
        if not (inputs := self._hidden([column for one in parts for column in one.inputs])):
            return None
        count = sum(one.rank for one in parts)
        is_too_many = count > self._sums_allowed(part.inputs, joined)
        for table in (joined, self.table):
            terms, sums = terms_of(table, inputs), np.hstack([one.sums(table) for one in parts])
            if is_too_many or (count > 1 and _explained(terms, sums).mean() > MAX_MEAN_EXPLAINED):
                return (
                    f"This party's models would give the farm {counted(count, 'weighted sum')} for each key, which "
                    "show too much of its columns. Go on with an earlier model, or bring more columns. If the earlier "
                    "ones are another farm's, give each farm its own --out. If the farm may know this party's "
                    f"columns, add --disclose {ALL_COLUMNS}."
                )
            if exposed := _exposed(inputs, terms, sums):
                return (
                    f"The farm could work out {', '.join(exposed)} from this party's weighted sums, so no new one "
                    f"was sent. Bring more columns that bear on the target, or use --exclude. {_consent(exposed)}"
                )
        return None

    def objection_to_stored(self, part: PartnerPart) -> str | None:
        """Say why a stored part must not answer, or return None if it may. Only one of format 1 or 2 may not."""
        if part.was_checked or not part.inputs:
            return None
        # Uncorrelated terms stand in for a table that is too short to judge by, such as one season's.
        samples = [np.kron([[1], [-1]], np.eye(len(part.weights[0])))]
        if len(self.table) >= MIN_KEYS:
            samples.append(terms_of(self.table, part.inputs))
        for terms in samples:
            if exposed := [name for name in _exposed(part.inputs, terms, part.outputs(terms)) if self._hides(name)]:
                return (
                    f"The farm could work out {', '.join(exposed)} from this model's weighted sums, so none was "
                    f"sent. The model is unharmed. Train it again with more columns. {_consent(exposed)}"
                )
        return None

    def _sums_allowed(self, inputs: Sequence[Input], joined: Table) -> int:
        hidden = self._hidden(inputs)
        independent = _independent_columns(terms_of(joined, hidden))
        return max(1, independent // COLUMNS_PER_SUM + sum(one.width for one in inputs if one not in hidden))

    def _hidden(self, inputs: Sequence[Input]) -> list[Input]:
        return [column for column in dict.fromkeys(inputs) if self._hides(column.name)]

    def _hides(self, heading: str) -> bool:
        if ALL_COLUMNS in self.disclosed and not self.table.has(ALL_COLUMNS):
            return False
        return heading_key(heading) not in map(heading_key, self.disclosed)


def _consent(headings: Sequence[str]) -> str:
    names = " ".join(heading if heading.isidentifier() else f'"{heading}"' for heading in headings)
    return f"If the farm may know {'it' if len(headings) == 1 else 'them'}, add --disclose {names}."


def _exposed(inputs: Sequence[Input], terms: np.ndarray, sums: np.ndarray) -> list[str]:
    """Return the headings of the inputs that have a term which the sums give away.

    A number shows as a linear function of the sums. A column of few values can also show in how the sums cluster.
    """
    stride = -(-len(terms) // NEIGHBOUR_SAMPLE)
    is_exposed = (_explained(terms, sums) > MAX_EXPLAINED) | (
        _shared_with_neighbour(terms[::stride], sums[::stride]) > MAX_SHARED_WITH_NEIGHBOUR
    )
    headings = np.repeat([column.name for column in inputs], [column.width for column in inputs])
    return list(dict.fromkeys(str(name) for name, shows in zip(headings, is_exposed, strict=True) if shows))


def _explained(terms: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Return the share of each term's variance that the best linear function of the sums explains."""
    basis, sizes, _ = np.linalg.svd(_standardised(sums), full_matrices=False)
    return ((basis[:, sizes > 1e-9 * sizes[0]].T @ _standardised(terms)) ** 2).sum(axis=0) / len(terms)


def _shared_with_neighbour(terms: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Return each term's correlation between a key and the other key whose sums are nearest."""
    sums = _standardised(sums)
    nearest = np.asarray(KDTree(sums).query(sums, k=2)[1])
    neighbour = np.where(nearest[:, 0] == np.arange(len(sums)), nearest[:, 1], nearest[:, 0])
    return (_standardised(terms) * _standardised(terms[neighbour])).mean(axis=0)


def _independent_columns(terms: np.ndarray) -> int:
    terms = _standardised(terms)
    return int((np.linalg.eigvalsh(terms.T @ terms / len(terms)) > MIN_EIGENVALUE).sum())


def _standardised(columns: np.ndarray) -> np.ndarray:
    """Return the columns with a mean of 0 and a variance of 1, or as zeros if they do not vary."""
    spreads = columns.std(axis=0)
    varies = spreads > 1e-12 * np.abs(columns).max(axis=0)
    return (columns - columns.mean(axis=0)) / np.where(varies, spreads, np.inf)
