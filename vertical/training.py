"""From the joined rows to each party's part of the model."""

import secrets

import numpy as np

from ..common.class_names import class_numbers, distinct_classes
from ..common.data.tables.examples import Examples
from ..common.data.tables.schema import Input, Schema
from ..common.errors import UserError
from ..common.limits import MIN_GROUP_SIZE
from ..common.model.card import ModelCard
from . import requests
from .block import Block
from .fit import Fit, calibrated, fit
from .links import Link
from .outcome import Outcome
from .parts import LeadPart
from .products import joint_gram

NORMAL_MARGIN = 1.645


def trained(
    examples: Examples, key_of_row: np.ndarray, counts: dict[str, int], links: list[Link], keys: tuple[str, ...]
) -> tuple[LeadPart, Outcome]:
    joined = np.flatnonzero(key_of_row >= 0)
    target, classes, targets = _targets(examples, joined, key_of_row[joined])
    block = Block.of(examples.table.take(joined), examples.inputs, key_of_row[joined], targets)
    outputs = targets.shape[1]
    gram, places = joint_gram(block, counts, links)
    sums, within = block.sums() * block.step, np.zeros_like(gram)
    within[: block.width, : block.width] = block.gram() - sums.T @ (sums / sums[:, :1])

    def fit_with(terms: np.ndarray) -> tuple[np.ndarray, Fit]:
        order = np.ix_(*[np.concatenate([terms, np.arange(block.width - outputs, block.width)])] * 2)
        return gram[order], fit(
            gram[order], within[order], len(counts), block.width - outputs - 1, outputs, examples.plan.penalty
        )

    own = np.arange(block.width - outputs)
    ordered, together = fit_with(np.concatenate([own, np.arange(block.width, len(gram))]))
    weights, name = calibrated(ordered, together) if classes else together.weights, secrets.token_hex(16)
    for link, place in zip(links, places, strict=True):
        link.ask(requests.Keep(model=name, weights=weights[:, place.start - outputs : place.stop - outputs].tolist()))
    error, error_alone = (
        target.scale * float(np.sqrt(one.errors.sum() / len(joined))) for one in (together, fit_with(own)[1])
    )
    schema = Schema(
        target=target, inputs=block.inputs, penalty=together.penalty, margin=None if classes else NORMAL_MARGIN * error
    )
    card = ModelCard.of_table(schema, classes)
    part = LeadPart(
        model=name,
        keys=keys,
        inputs=block.inputs,
        weights=weights[:, own[1:]].tolist(),
        card=card,
        bias=weights[:, 0].tolist(),
        partners=tuple(link.name for link in links),
    )
    return part, Outcome(len(joined), len(counts), error, error_alone, together.partners_penalty)


def _targets(examples: Examples, rows: np.ndarray, key_of_row: np.ndarray) -> tuple[Input, tuple[str, ...], np.ndarray]:
    name = examples.plan.target or ""
    if not examples.labels[0]:
        values = examples.table.numbers(name)[rows]
        if not values.std():
            raise UserError(f"{name} is the same in all the joined rows, so there is nothing to learn.")
        return (
            Input(name=name, mean=values.mean(), scale=values.std()),
            (),
            (values[:, None] - values.mean()) / values.std(),
        )
    labels = [examples.labels[int(row)] for row in rows]
    classes = distinct_classes(set(labels))
    hot = np.eye(len(classes))[class_numbers(labels, classes)]
    for one, column in zip(classes, hot.T, strict=True):
        if len(classes) < 2 or len(np.unique(key_of_row[column > 0])) < MIN_GROUP_SIZE:
            raise UserError(
                f"{name} needs two classes or more, each under {MIN_GROUP_SIZE} keys. Check the class '{one}'."
            )
    return Input(name=name, kind="category"), classes, hot
