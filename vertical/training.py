"""Train a vertical model, from the joined rows to each party's part of it."""

import secrets

import numpy as np

from ..common.class_names import class_numbers, distinct_classes
from ..common.data.tables.examples import Examples
from ..common.data.tables.schema import Input, InputKind, Schema, rounding_noise
from ..common.data.tables.table import Table
from ..common.data.tables.terms import terms_of
from ..common.errors import UserError
from ..common.limits import MIN_GROUP_SIZE
from ..common.metrics.leakage import explains, is_copy, is_copy_in, without_copies
from ..common.model.card import ModelCard
from . import requests
from .block import ColumnBlock, describe_input
from .fit import JointFit, fit_ridge, logit_weights
from .links import PartnerLink
from .outcome import TrainingOutcome
from .parts import LeadPart
from .products import joint_gram

NORMAL_MARGIN = 1.645
"""Nine in ten normal errors lie within this many standard deviations."""


def train_jointly(
    examples: Examples, key_of_row: np.ndarray, counts: dict[str, int], links: list[PartnerLink], keys: tuple[str, ...]
) -> tuple[LeadPart, TrainingOutcome]:
    """Fit the model to all parties' columns, and send each partner its weights.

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
    gram, places = joint_gram(block, counts, links)
    target_columns = np.arange(block.width - outputs, block.width)
    for link, place in zip(links, places, strict=True):
        if _has_copy(gram, place, target_columns):
            raise UserError(
                f"A column of {link.name} only repeats {target.name}, so the model would be perfect and useless. "
                f"Ask {link.name} to leave it out with --exclude."
            )
    sums = block.sums_by_key() * block.step
    within = np.zeros_like(gram)
    within[: block.width, : block.width] = block.gram() - sums.T @ (sums / sums[:, :1])

    def fit_with(terms: np.ndarray) -> tuple[np.ndarray, JointFit]:
        """Return the Gram matrix of these columns with the targets last, and the fit to it."""
        columns = np.concatenate([terms, target_columns])
        order = np.ix_(columns, columns)
        return gram[order], fit_ridge(
            gram[order], within[order], len(counts), block.width - outputs - 1, outputs, examples.plan.penalty
        )

    farm_columns = np.arange(block.width - outputs)
    ordered, joint = fit_with(np.concatenate([farm_columns, np.arange(block.width, len(gram))]))
    weights = logit_weights(ordered, joint) if classes else joint.weights
    model_name = secrets.token_hex(16)
    for link, place in zip(links, places, strict=True):
        # In `gram` the targets come before the partners' columns, and they have no weights.
        partner_weights = weights[:, place.start - outputs : place.stop - outputs]
        link.ask(requests.SavePartRequest(model=model_name, weights=partner_weights.tolist()))
    error, error_alone = (
        target.scale * float(np.sqrt(fitted.errors.sum() / len(joined)))
        for fitted in (joint, fit_with(farm_columns)[1])
    )
    schema = Schema(
        target=target, inputs=block.inputs, penalty=joint.penalty, margin=None if classes else NORMAL_MARGIN * error
    )
    card = ModelCard.of_table(schema, classes)
    part = LeadPart(
        model=model_name,
        keys=keys,
        inputs=block.inputs,
        weights=weights[:, farm_columns[1:]].tolist(),
        card=card,
        bias=weights[:, 0].tolist(),
        partners=tuple(link.name for link in links),
    )
    return part, TrainingOutcome(len(joined), len(counts), error, error_alone, joint.partners_penalty)


def _honest_inputs(
    examples: Examples, joined: Table, key_of_row: np.ndarray, targets: np.ndarray
) -> dict[str, InputKind]:
    """Return the kinds of the farm's inputs, without those that repeat the target in the `joined` rows."""
    columns = [describe_input(joined, name, kind, key_of_row) for name, kind in examples.inputs.items()]
    copies = [one.name for one in columns if one and one.width and is_copy_in(one, terms_of(joined, [one]), targets)]
    return {name: examples.inputs[name] for name in without_copies(examples.inputs, copies, examples.plan)}


def _has_copy(gram: np.ndarray, partner: slice, targets: np.ndarray) -> bool:
    """Tell whether a partner's terms repeat the target. The farm does not know which of them make one column."""
    echoes = [term for term in range(partner.start, partner.stop) if explains(gram, targets, np.array([term]))]
    columns = [0, *echoes, *targets]
    return bool(echoes) and is_copy(gram[np.ix_(columns, columns)], len(echoes))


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
