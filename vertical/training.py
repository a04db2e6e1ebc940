"""Train a vertical model, from the joined rows to each party's part of it."""

import json
import secrets
from typing import NamedTuple

import numpy as np

from ..common.class_names import class_numbers, distinct_classes
from ..common.config.plan import Plan
from ..common.data.tables.examples import Examples
from ..common.data.tables.schema import MAX_TERMS, Input, InputKind, Schema, rounding_noise
from ..common.data.tables.table import Table
from ..common.data.tables.terms import terms_of
from ..common.errors import BadMessageError, UserError
from ..common.io.console import progress, say
from ..common.limits import MIN_GROUP_SIZE
from ..common.metrics.leakage import is_copy_in, without_copies
from ..common.model.card import ModelCard
from ..common.model.linear import gram_of
from ..common.protocol.compression import pack
from . import requests
from .block import KEYS_PER_PARTNER_TERM, ColumnBlock, describe_input, require_keys
from .encryption import Multiplier, SlotLayout, quantized
from .fit import Elimination, fit_farm, logit_weights
from .links import PartnerLink
from .outcome import TrainingOutcome
from .parts import LeadPart

NORMAL_MARGIN = 1.645
"""Nine in ten normal errors lie within this many standard deviations."""
ELIMINATION_PENALTY_SHARE = 0.1
"""Until the partners have fitted, what they will explain looks like noise, and inflates the farm's penalty."""
PLENTY_OF_KEYS_PER_TERM = 50
"""With this many, the last of several partners gains too little from a second fit."""


class _Contribution(NamedTuple):
    """All that a partner tells the farm of its fit."""

    sums: np.ndarray
    """Its weighted sums, with a row for each key."""
    penalty: float
    freedom: float
    is_limited: bool
    """Whether it kept worse weights than it found, to protect its columns."""


def train_jointly(
    examples: Examples, key_of_row: np.ndarray, counts: dict[str, int], links: list[PartnerLink], keys: tuple[str, ...]
) -> tuple[LeadPart, TrainingOutcome]:
    """Have each partner fit its part of the model, and then fit the farm's.

    Args:
        examples: The farm's rows.
        key_of_row: For each of those rows, the place of its key in `counts`, or -1 if a partner lacks the key.
        counts: The common keys, each with its number of rows.
        links: Reach the partners.
        keys: The headings of the key's columns.

    Returns:
        The farm's part of the model, which is not saved yet, and how good the model is.
    """
    joined = np.flatnonzero(key_of_row >= 0)
    target, classes, targets = _targets(examples, joined, key_of_row[joined])
    table = examples.table.take(joined)
    kinds = _honest_inputs(examples, table, key_of_row[joined], targets)
    block = ColumnBlock.of(table, kinds, key_of_row[joined], targets)
    outputs = targets.shape[1]
    penalty = examples.plan.penalty
    model_name = secrets.token_hex(16)
    alone = fit_farm(block, np.zeros((len(counts), outputs)), penalty)
    elimination = Elimination(block, outputs, penalty or ELIMINATION_PENALTY_SHARE * alone.penalty)
    contributions = _fit_partners(elimination, counts, links, model_name, examples.plan)
    sums, mixing = _mixed(elimination, contributions, len(counts))
    joint = fit_farm(block, sums @ mixing.T, penalty, sum(one.freedom for one in contributions.values()))
    weights = np.hstack([joint.weights, mixing])
    if classes:
        terms = np.hstack([block.columns[:, 1:-outputs], sums[block.key_of_row]])
        weights = logit_weights(gram_of(terms, targets), joint._replace(weights=weights))
    widths = [block.width - outputs, *(one.sums.shape[1] for one in contributions.values())]
    own, *partners, _ = np.hsplit(weights, np.cumsum(widths))
    error, error_alone = (target.scale * float(np.sqrt(one.errors.sum() / len(joined))) for one in (joint, alone))
    schema = Schema(
        target=target, inputs=block.inputs, penalty=joint.penalty, margin=None if classes else NORMAL_MARGIN * error
    )
    card = ModelCard.of_table(schema, classes)
    part = LeadPart(
        model=model_name,
        keys=keys,
        inputs=block.inputs,
        weights=own[:, 1:].tolist(),
        mixing={name: one.tolist() for name, one in zip(contributions, partners, strict=True)},
        card=card,
        bias=own[:, 0].tolist(),
        partners=tuple(link.name for link in links),
    )
    partners_penalty = max(one.penalty for one in contributions.values())
    return part, TrainingOutcome(len(joined), len(counts), error, error_alone, partners_penalty)


def _fit_partners(
    elimination: Elimination, counts: dict[str, int], links: list[PartnerLink], model_name: str, plan: Plan
) -> dict[str, _Contribution]:
    """Have each partner in turn fit what the others leave, and then once more if there are several (backfitting)."""
    widths = {link.name: _tell_keys(link, counts) for link in links}
    # The first to fit needs a second turn most, and the more columns it has, the more sums it can spare for that.
    links = sorted(links, key=lambda link: -widths[link.name])
    has_few_keys = len(links) > 1 and len(counts) < PLENTY_OF_KEYS_PER_TERM * widths[links[0].name]
    turns = links + (links if has_few_keys else links[:-1])
    contributions: dict[str, _Contribution] = {}
    for turn, link in enumerate(turns, 1):
        # A draft stays stored under a name of its own, since its sums have been given.
        name = secrets.token_hex(16) if link in turns[turn:] else model_name
        sums, mixing = _mixed(elimination, contributions, len(counts))
        is_others = np.array([who != link.name for who, one in contributions.items() for _ in one.sums.T], bool)
        remainder = elimination.remainder(sums @ (mixing * is_others).T)
        products = _encrypted_products(quantized(remainder.columns, sum(counts.values())), link, widths[link.name])
        told = pack({"variation": remainder.variation, "between_keys": remainder.between_keys})
        reply = link.request_arrays(requests.FitRequest(model=name, penalty=plan.penalty), [told, *products])
        if "repeats_target" in reply:
            raise UserError(
                f"A column of {link.name} only repeats {plan.target}, so the model would be perfect and useless. "
                f"Ask {link.name} to leave it out with --exclude."
            )
        contributions[link.name] = _Contribution(
            reply["sums"].reshape(len(counts), -1), *(reply[field].item() for field in _Contribution._fields[1:])
        )
    for name, contribution in contributions.items():
        if contribution.is_limited:
            say(f"To protect its columns, {name} kept earlier or simpler weights, which may cost some accuracy.")
    return contributions


def _mixed(
    elimination: Elimination, contributions: dict[str, _Contribution], keys: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return all the partners' sums side by side, and their weights in each output."""
    sums = np.hstack([np.empty((keys, 0)), *(one.sums for one in contributions.values())])
    return sums, elimination.mixing(sums, np.array([one.penalty for one in contributions.values() for _ in one.sums.T]))


def _tell_keys(link: PartnerLink, counts: dict[str, int]) -> int:
    """Tell a partner the common keys, and return its number of terms if that is few enough to hide the farm's rows."""
    width = int(link.request_arrays(requests.CommonKeysRequest(), [json.dumps(counts).encode()])["terms"].item())
    if not 0 < width <= MAX_TERMS:
        raise BadMessageError(f"it claims {width:,} terms")
    require_keys(len(counts), KEYS_PER_PARTNER_TERM * width)
    return width


def _encrypted_products(columns: np.ndarray, link: PartnerLink, width: int) -> list[bytes]:
    """Multiply a partner's `width` encrypted terms by `columns`, and return products that only it can read."""
    layout = SlotLayout.smallest(len(columns), width, columns.shape[1])

    def batch(start: int) -> list[bytes]:
        return link.ask(requests.EncryptedColumnsRequest(start=start, copies=layout.copies))

    public_key, *first_batch = batch(0)
    multiplier = Multiplier(public_key, layout, columns.shape[1])
    with progress(f"Multiplying under encryption with {link.name}") as on_progress:
        for start in range(0, len(columns), layout.keys_at_once):
            on_progress(start / len(columns))
            multiplier.add(batch(start) if start else first_batch, columns[start:][: layout.keys_at_once])
    return multiplier.products()


def _honest_inputs(
    examples: Examples, joined: Table, key_of_row: np.ndarray, targets: np.ndarray
) -> dict[str, InputKind]:
    """Return the kinds of the farm's inputs, without those that repeat the target in the `joined` rows."""
    columns = [describe_input(joined, name, kind, key_of_row) for name, kind in examples.inputs.items()]
    copies = [one.name for one in columns if one and one.width and is_copy_in(one, terms_of(joined, [one]), targets)]
    return {name: examples.inputs[name] for name in without_copies(examples.inputs, copies, examples.plan)}


def _targets(examples: Examples, rows: np.ndarray, key_of_row: np.ndarray) -> tuple[Input, tuple[str, ...], np.ndarray]:
    """Return the target's description, its classes if any, and its standardised or one-hot values in `rows`."""
    name = examples.plan.target or ""
    if not examples.labels[0]:
        values = examples.table.numbers(name)[rows]
        if values.std() <= rounding_noise(values.mean()):
            raise UserError(f"{name} is the same in all the joined rows, so there is nothing to learn.")
        return (
            Input(name=name, mean=values.mean(), scale=values.std(), percent_is_fraction=True),
            (),
            (values[:, None] - values.mean()) / values.std(),
        )
    labels = [examples.labels[int(row)] for row in rows]
    classes = distinct_classes(set(labels))
    one_hot = np.eye(len(classes))[class_numbers(labels, classes)]
    for class_name, column in zip(classes, one_hot.T, strict=True):
        if len(classes) < 2 or len(np.unique(key_of_row[column > 0])) < MIN_GROUP_SIZE:
            raise UserError(
                f"{name} needs two classes or more, each in at least {MIN_GROUP_SIZE} keys. "
                f"Check the class '{class_name}'."
            )
    return Input(name=name, kind="category"), classes, one_hot
