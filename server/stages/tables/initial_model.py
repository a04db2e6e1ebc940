"""The model that a run on tables starts from: agreeing on the columns, their scales and their categories."""

from collections import Counter, defaultdict
from functools import partial

import numpy as np

from ....common.class_names import distinct_classes
from ....common.data.tables.headings import heading_key
from ....common.data.tables.schema import MAX_TERMS, Input, InputKind, Schema
from ....common.errors import UserError
from ....common.io.console import counted, say
from ....common.limits import MIN_GROUP_SIZE
from ....common.metrics.leakage import is_voted_copy, named_copies, without_copies
from ....common.model.card import ModelCard
from ....common.model.linear import as_head
from ....common.model.patches import make_patch
from ....common.protocol.requests.tables import LeakageRequest
from ...run import RunContext
from ..classes import agree_on_classes
from ..names import common_categories
from .scales import scaled_inputs


def initial_table_model(run: RunContext) -> str:
    """Do as `ServerTask.initial_model` says, with a linear model whose weights are zero."""
    plan = run.plan
    state = run.state
    run.assemble()
    if all(state.members[farm].dataset.has_classes for farm in run.membership.here()):
        agree_on_classes(run, f"Check the column {plan.target}")
    schema = run.membership.retry_on_dropout(partial(_schema, run))
    card = ModelCard.of_table(schema, state.classes, plan.aliases)
    what = f"{schema.target.name} ({', '.join(state.classes)})" if state.classes else schema.target.name
    inputs = ", ".join(column.name for column in schema.inputs)
    say(f"Learning {what} with {counted(len(state.members), 'farm')}, from: {inputs}.")
    blank = as_head(np.zeros((card.outputs, schema.width + 1)))
    return run.folder.patches.add(make_patch(None, card, replace=blank))


def _schema(run: RunContext, farms: list[str]) -> Schema:
    kinds = _shared_columns(run, farms)
    unscaled = partial(Input, percent_is_fraction=True)
    target = unscaled(name=run.plan.target or "", kind="category" if run.state.classes else "number")
    numbers = [unscaled(name=name, kind=kind) for name, kind in kinds.items() if kind != "category"]
    scaled = scaled_inputs(run, farms, numbers if run.state.classes else [*numbers, target])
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
    schema = Schema(target=scaled.get(target.name, target), inputs=inputs)
    if schema.width * max(len(run.state.classes) - 1, 1) > MAX_TERMS:
        raise UserError(
            f"These columns make {schema.width:,} terms, which is too many. Choose fewer in the plan's columns."
        )
    copies = _copies_of_target(run, farms, schema)
    kept = without_copies([column.name for column in inputs], copies, run.plan)
    if not kept:
        raise UserError(
            f"The farms have nothing to learn from but {named_copies(copies, run.plan)}. Add other columns."
        )
    return Schema(target=schema.target, inputs=tuple(usable[name] for name in kept))


def _copies_of_target(run: RunContext, farms: list[str], schema: Schema) -> list[str]:
    """Name the inputs that repeat the target."""
    request = LeakageRequest(plan=run.plan, table=schema, classes=run.state.classes)
    total = run.federation.sum(dict.fromkeys(farms, request)).value
    return [column.name for column, votes in zip(schema.inputs, total["votes"], strict=True) if is_voted_copy(votes)]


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
