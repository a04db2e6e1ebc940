"""The model that a run on tables starts from: agreeing on the columns, their scales and their categories."""

from collections import Counter, defaultdict
from functools import partial
from typing import NamedTuple

import numpy as np

from ....common.class_names import distinct_classes
from ....common.data.tables.cells import heading_key
from ....common.data.tables.schema import MAX_TERMS, Input, InputKind, Schema
from ....common.errors import UserError
from ....common.io.console import counted, say
from ....common.limits import MIN_GROUP_SIZE
from ....common.model.card import ModelCard
from ....common.model.linear import as_head
from ....common.model.patches import make_patch
from ....common.protocol.requests.tables import ColumnMomentsRequest
from ...run import InitialModel, RunContext
from ..classes import agree_on_classes
from .categories import common_categories


class _ColumnMoments(NamedTuple):
    """Of one column, in the units of its `Input`, over the rows that have it."""

    rows: float
    mean: float
    spread: float
    """The mean magnitude, or the mean square."""


def initial_table_model(run: RunContext) -> InitialModel:
    """Do as `ServerTask.initial_model` says, with a linear model whose weights are zero."""
    plan = run.plan
    state = run.state
    run.assemble()
    has_classes = all(state.members[farm].dataset.classes for farm in run.membership.here())
    counts = agree_on_classes(run, f"Check the column {plan.target}") if has_classes else {}
    schema = run.membership.retry_on_dropout(partial(_schema, run))
    if schema.width * max(len(state.classes) - 1, 1) > MAX_TERMS:
        raise UserError(
            f"These columns make {schema.width:,} terms, which is too many. Choose fewer in the plan's columns."
        )
    card = ModelCard.of_table(schema, state.classes, plan.aliases)
    what = f"{schema.target.name} ({', '.join(state.classes)})" if state.classes else schema.target.name
    inputs = ", ".join(column.name for column in schema.inputs)
    say(f"Learning {what} with {counted(len(state.members), 'farm')}, from: {inputs}.")
    blank = as_head(np.zeros((card.outputs, schema.width + 1)))
    return InitialModel(run.folder.patches.add(make_patch(None, card, replace=blank)), counts)


def _schema(run: RunContext, farms: list[str]) -> Schema:
    kinds = _shared_columns(run, farms)
    target = Input(name=run.plan.target or "", kind="category" if run.state.classes else "number")
    numbers = [Input(name=name, kind=kind) for name, kind in kinds.items() if kind != "category"]
    scaled = _scaled(run, farms, numbers if run.state.classes else [*numbers, target])
    categories = common_categories(run, farms, [name for name, kind in kinds.items() if kind == "category"])
    usable = scaled | {
        name: Input(name=name, kind="category", levels=names) for name, names in categories.items() if names
    }
    if not run.state.classes and target.name not in scaled:
        raise UserError(f"The farms have too few rows, or {target.name} is the same in all. There is nothing to learn.")
    if idle := [name for name in kinds if name not in usable]:
        say(
            f"Leaving out {', '.join(idle)}. A number must vary, and a category needs {MIN_GROUP_SIZE} rows, "
            "on two farms unless the plan's categories list its column."
        )
    if not (inputs := tuple(usable[name] for name in kinds if name in usable)):
        raise UserError("The farms have no column in common to learn from. Give their columns the same headings.")
    return Schema(target=scaled.get(target.name, target), inputs=inputs)


def _shared_columns(run: RunContext, farms: list[str]) -> dict[str, InputKind]:
    """Return the columns that most farms have, each as the kind that most of those see in it."""
    offers: dict[str, list[tuple[str, InputKind]]] = defaultdict(list)
    for farm in farms:
        for heading, kind in run.state.members[farm].dataset.columns.items():
            offers[heading_key(heading)].append((heading, kind))
    # With fewer holders than a sum needs, a column's sums would be theirs alone.
    enough = max(len(farms) // 2 + 1, run.federation.min_farms(farms))
    if unmet := [name for name in run.plan.columns if len(offers.get(heading_key(name), ())) < enough]:
        say(f"The plan's columns name {', '.join(unmet)}, which too few farms have or share.")
    elif rare := [offered[0][0] for offered in offers.values() if len(offered) < enough]:
        say(f"Leaving out the columns that fewer than {enough} farms have: {', '.join(rare)}.")
    shared: dict[str, InputKind] = {}
    for _, offered in sorted(offers.items()):
        if len(offered) >= enough:
            # A tie goes to the kind that comes last in the alphabet, which is a number if any farm sees one.
            kinds: Counter[InputKind] = Counter(sorted((kind for _, kind in offered), reverse=True))
            shared[distinct_classes(heading for heading, _ in offered)[0]] = kinds.most_common(1)[0][0]
    return shared


def _scaled(run: RunContext, farms: list[str], inputs: list[Input]) -> dict[str, Input]:
    """Give the inputs that vary their mean and scale. If the target is a number, it must come last.

    The squares are taken in a second pass, about the first's mean and in units of its magnitudes, to keep them exact.
    """
    if not inputs:
        return {}
    rough = [
        column.model_copy(update={"mean": first.mean, "scale": max(first.spread, 1e-9)})
        for column, first in zip(inputs, _moments(run, farms, inputs, squares=False), strict=True)
    ]
    moments = _moments(run, farms, rough, squares=True)
    # A retake leaves rows out. Every row has the target, so where that is a number it counts those that are left.
    all_rows = run.examples(farms) if run.state.classes else moments[-1].rows
    scaled = {}
    for column, (rows, mean, square) in zip(rough, moments, strict=True):
        if rows >= MIN_GROUP_SIZE and (variance := square - mean**2) > 1e-11:
            scaled[column.name] = Input(
                name=column.name,
                kind=column.kind,
                mean=column.mean + column.scale * mean,
                # A missing cell stands for the mean, and so narrows the spread.
                scale=column.scale * float(np.sqrt(variance * rows / all_rows)),
                marks_missing=bool(all_rows - rows >= MIN_GROUP_SIZE),
            )
    return scaled


def _moments(run: RunContext, farms: list[str], inputs: list[Input], *, squares: bool) -> list[_ColumnMoments]:
    all_rows = run.examples(farms)
    request = ColumnMomentsRequest(plan=run.plan, inputs=tuple(inputs), rows=all_rows, squares=squares)
    total = run.federation.sum(dict.fromkeys(farms, request)).value
    return [
        _ColumnMoments(rows, *total[str(place)] * all_rows / max(rows, 1))
        for place, rows in enumerate(total["present"])
    ]
