"""The farm, which holds the target, leads the training and gets the predictions."""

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
from ..common.data.tables.terms import outside, terms_of
from ..common.errors import UserError
from ..common.io.console import counted, say
from ..field.tables import Prediction, predictions, scores_of
from . import requests
from .block import require_keys
from .keys import Asker, keys_of
from .links import Link
from .outcome import write_outcome
from .parts import PART_FILE, LeadPart, load_part
from .products import common_keys
from .training import trained

Partners = Callable[[], AbstractContextManager[list[Link]]]


def train(
    data: Path, keys: Sequence[str], plan: Plan, partners: Partners, out: Path, test: Path | None
) -> dict[str, Any]:
    """Returns the summary."""
    examples = examples_in(read_table(data, [*keys, plan.target or ""]), plan)
    say(*examples.notes)
    row_keys, test_table = keys_of(examples.table, keys), test and read_table(test, keys)
    asker = _asker([*row_keys, *(keys_of(test_table, keys) if test_table else ())])
    with partners() as links:
        shared = set.intersection(*(common_keys(asker, link, len(keys)) for link in links))
        counts = dict(sorted(Counter(key for key in row_keys if key in shared).items()))
        require_keys(len(counts), 0)
        say(f"Joined {counted(sum(counts.values()), 'row')} of {len(row_keys):,}, under {counted(len(counts), 'key')}.")
        part, outcome = trained(examples, np.array(_places(row_keys, counts)), counts, links, tuple(keys))
        part.save(out / PART_FILE)
        if test_table:
            rows, answers, _ = _answers(part, test_table, links, shared)
            if not len(rows):
                raise UserError(f"The partners have none of the keys in {test}. The model is saved in {out}.")
            if seen := len(counts.keys() & keys_of(test_table, keys)):
                say(f"{test} has {counted(seen, 'key')} that the model learnt from, so its score flatters.")
            outcome.test = scores_of(part.card, answers, test_table.take(rows))
        return write_outcome(out, part, outcome, links)


def predict(model: Path, data: Path, partners: Partners) -> list[Prediction]:
    part = load_part(LeadPart, model)
    table = read_table(data, part.keys)
    asker = _asker(keys_of(table, part.keys))
    with partners() as links:
        if sorted(link.name for link in links) != sorted(part.partners):
            raise UserError(f"This model was trained with {', '.join(part.partners)}, and needs just those.")
        shared = set.intersection(*(common_keys(asker, link, len(part.keys)) for link in links))
        rows, answers, strange = _answers(part, table, links, shared)
    found = dict(zip(rows.tolist(), predictions(part.card, answers, strange), strict=True))
    lacking = {"error": f"a partner has no row for its {' and '.join(part.keys)}"}
    return [{"row": 0} | found.get(row, lacking) | {"row": row + 1} for row in range(len(table))]


def _places(row_keys: Sequence[str], keys: Sequence[str] | dict[str, int]) -> list[int]:
    place_of = {key: place for place, key in enumerate(keys)}
    return [place_of.get(key, -1) for key in row_keys]


def _asker(keys: Sequence[str]) -> Asker:
    return Asker(sorted(set(keys) - {""}))


def _answers(
    part: LeadPart, table: Table, links: Sequence[Link], shared: set[str]
) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """The rows whose keys all partners have, the model's answers for them, and where they are outside what was seen."""
    row_keys = keys_of(table, part.keys)
    keys = sorted(shared.intersection(row_keys))
    places = np.array(_places(row_keys, keys))
    joined = table.take(rows := np.flatnonzero(places >= 0))
    for one in part.card.columns.inputs:
        table.column(one.name)
    answers, strange = part.answers(terms_of(joined, part.inputs)) + part.bias, outside(joined, part.inputs)
    for link in links if keys else ():
        theirs = link.arrays(requests.Answer(model=part.model), [json.dumps(dict.fromkeys(keys, 1)).encode()])
        answers += theirs["answers"].reshape(len(keys), -1)[places[rows]]
        strange[f"the columns of {link.name}"] = theirs["outside"].reshape(len(keys))[places[rows]] > 0
    return rows, answers, strange
