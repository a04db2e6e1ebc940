"""The farm's side of vertical learning: it holds the target, leads the training and gets the predictions."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np

from ..common.config.plan import Plan
from ..common.data.tables.examples import examples_in
from ..common.data.tables.table import Table, read_table
from ..common.data.tables.terms import out_of_range, terms_of
from ..common.errors import UserError
from ..common.io.console import counted, say
from ..field.tables import Prediction, predictions, score_outputs
from . import requests
from .block import require_keys
from .keys import PsiClient, keys_of
from .links import PartnerLink
from .outcome import write_outcome
from .parts import PART_FILE, LeadPart, load_part
from .training import train_jointly

Partners = Callable[[], AbstractContextManager[list[PartnerLink]]]
"""Opens a link to each partner, for the length of a `with` block."""


def train(
    data: Path, keys: Sequence[str], plan: Plan, partners: Partners, out: Path, test: Path | None
) -> dict[str, Any]:
    """Train a model with the partners, write the farm's part and the report, and return the summary.

    Args:
        data: The farm's table, which has the target.
        keys: The headings of the key's columns, in the same order as the partners give theirs.
        plan: Names the target, the inputs and the penalty.
        partners: Opens the links to the partners.
        out: The folder for the farm's part of the model, the summary and the report.
        test: Other rows of the farm's to score the model on, if any.
    """
    examples = examples_in(read_table(data, [*keys, plan.target or ""]), plan)
    say(*examples.notes)
    row_keys = keys_of(examples.table, keys)
    test_table = test and read_table(test, keys)
    test_keys = keys_of(test_table, keys) if test_table else []
    psi_client = _psi_client([*row_keys, *test_keys])
    with partners() as links:
        shared = _common_keys(psi_client, links, len(keys))
        counts = dict(sorted(Counter(key for key in row_keys if key in shared).items()))
        require_keys(len(counts))
        say(f"Joined {counted(sum(counts.values()), 'row')} of {len(row_keys):,}, under {counted(len(counts), 'key')}.")
        part, outcome = train_jointly(examples, np.array(_key_numbers(row_keys, counts)), counts, links, tuple(keys))
        part.save(out / PART_FILE)
        if test_table:
            rows, outputs, _ = _joint_outputs(part, test_table, links, shared)
            if not len(rows):
                raise UserError(f"The partners have none of the keys in {test}. The model is saved in {out}.")
            if seen := len(counts.keys() & test_keys):
                say(f"{test} has {counted(seen, 'key')} that the model learnt from, so its score flatters.")
            outcome.test = score_outputs(part.card, outputs, test_table.take(rows))
        return write_outcome(out, part, outcome, links)


def predict(model: Path, data: Path, partners: Partners) -> list[Prediction]:
    """Return a prediction for each row of a table, or an error for a row whose key a partner lacks.

    Args:
        model: The folder that `train` wrote.
        data: The farm's table of rows to predict.
        partners: Opens the links to the partners that the model was trained with.
    """
    part = load_part(LeadPart, model)
    table = read_table(data, part.keys)
    psi_client = _psi_client(keys_of(table, part.keys))
    with partners() as links:
        if sorted(link.name for link in links) != sorted(part.partners):
            raise UserError(f"This model was trained with {', '.join(part.partners)}, and needs just those.")
        shared = _common_keys(psi_client, links, len(part.keys))
        rows, outputs, is_outside = _joint_outputs(part, table, links, shared)
    by_row = dict(zip(rows.tolist(), predictions(part.card, outputs, is_outside), strict=True))
    unmatched = {"error": f"a partner has no row for its {' and '.join(part.keys)}"}
    # The first "row" only puts that key first.
    return [{"row": 0} | by_row.get(row, unmatched) | {"row": row + 1} for row in range(len(table))]


def _key_numbers(row_keys: Sequence[str], keys: Sequence[str] | dict[str, int]) -> list[int]:
    """Return the place of each row's key among `keys`, or -1 where it is not there."""
    place_of = {key: place for place, key in enumerate(keys)}
    return [place_of.get(key, -1) for key in row_keys]


def _psi_client(keys: Sequence[str]) -> PsiClient:
    return PsiClient(sorted(set(keys) - {""}))


def _common_keys(psi_client: PsiClient, links: Sequence[PartnerLink], key_columns: int) -> set[str]:
    """Return the farm's keys that every partner has too, by private set intersection."""
    request = requests.IntersectionRequest(key_columns=key_columns)
    return set.intersection(*(psi_client.intersection(*link.ask(request, [psi_client.request])) for link in links))


def _joint_outputs(
    part: LeadPart, table: Table, links: Sequence[PartnerLink], shared: set[str]
) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """Add up the farm's and the partners' outputs for the rows whose keys are in `shared`.

    Returns:
        Those rows' numbers, the model's outputs for them, and for each of the farm's inputs and each partner, which of
        the rows are outside the range seen in training.
    """
    row_keys = keys_of(table, part.keys)
    keys = sorted(shared.intersection(row_keys))
    places = np.array(_key_numbers(row_keys, keys))
    joined = table.take(rows := np.flatnonzero(places >= 0))
    for column in part.card.columns.inputs:
        table.column(column.name)  # Raises if the column is missing.
    outputs = part.outputs(terms_of(joined, part.inputs)) + part.bias
    is_outside = out_of_range(joined, part.inputs)
    for link in links if keys else ():
        reply = link.request_arrays(
            requests.PartialPredictionRequest(model=part.model), [json.dumps(dict.fromkeys(keys, 1)).encode()]
        )
        outputs += part.partner_outputs(link.name, reply["answers"].reshape(len(keys), -1))[places[rows]]
        is_outside[f"the columns of {link.name}"] = reply["outside"].reshape(len(keys))[places[rows]] > 0
    return rows, outputs, is_outside
