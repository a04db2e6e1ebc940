"""Agreeing on a table's columns, their scales and their categories."""

from collections import Counter, defaultdict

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
from ....common.protocol.messages import Powers
from ....common.secagg.quantization import ArraySpec
from ...run import RunContext
from ..photos.initial_model import agree_on_classes, ask_for_mixes
from .levels import common_levels


def census(run: RunContext) -> None:
    plan, state = run.plan, run.state
    run.membership.assemble()
    run.start_clock()
    has_classes = [bool(state.members[farm].holdings.classes) for farm in run.membership.here()]
    counts = agree_on_classes(run, ()) if all(has_classes) else {}
    schema = run.membership.retry_on_dropout(lambda farms: _schema(run, farms))
    if schema.width * max(len(state.classes) - 1, 1) > MAX_TERMS:
        raise UserError(
            f"These columns make {schema.width:,} terms, which is too many. Choose fewer in the plan's columns."
        )
    card = ModelCard.of_table(schema, state.classes, plan.aliases)
    blank = as_head(np.zeros((max(len(state.classes), 1), schema.width + 1)))
    state.model = state.first_model = run.folder.patches.add(make_patch(None, card, replace=blank))
    what = f"{plan.target} ({', '.join(state.classes)})" if state.classes else plan.target
    say(
        f"Learning {what} with {counted(len(state.members), 'farm')}, from: "
        f"{', '.join(one.name for one in schema.inputs)}."
    )
    if counts:
        ask_for_mixes(run, counts)


def _schema(run: RunContext, farms: list[str]) -> Schema:
    kinds = _shared_columns(run, farms)
    target = Input(name=run.plan.target or "", kind="category" if run.state.classes else "number")
    numbers = [Input(name=name, kind=kind) for name, kind in kinds.items() if kind != "category"]
    scaled = _scaled(run, farms, numbers if run.state.classes else [*numbers, target])
    levels = common_levels(run, farms, [name for name, kind in kinds.items() if kind == "category"])
    usable = scaled | {name: Input(name=name, kind="category", levels=found) for name, found in levels.items() if found}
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
    """Those that most farms have, as the kind that most of those see in them."""
    seen: dict[str, list[tuple[str, InputKind]]] = defaultdict(list)
    for farm in farms:
        for heading, kind in run.state.members[farm].holdings.columns.items():
            seen[heading_key(heading)].append((heading, kind))
    # With fewer holders than a sum needs, a column's sums would be theirs alone.
    enough = max(len(farms) // 2 + 1, run.federation.fewest(farms))
    if unmet := [name for name in run.plan.columns if len(seen.get(heading_key(name), ())) < enough]:
        say(f"The plan's columns name {', '.join(unmet)}, which too few farms have or share.")
    elif rare := [found[0][0] for found in seen.values() if len(found) < enough]:
        say(f"Leaving out the columns that fewer than {enough} farms have: {', '.join(rare)}.")
    shared: dict[str, InputKind] = {}
    for _, found in sorted(seen.items()):
        if len(found) >= enough:
            kinds: Counter[InputKind] = Counter(kind for _, kind in sorted(found, key=lambda one: one[1], reverse=True))
            shared[distinct_classes(heading for heading, _ in found)[0]] = kinds.most_common(1)[0][0]
    return shared


def _scaled(run: RunContext, farms: list[str], inputs: list[Input]) -> dict[str, Input]:
    """Those that vary. Squares are taken in a second pass, about the mean and in units of the first's magnitudes."""
    if not inputs:
        return {}
    rows = run.examples(farms)
    terms = {str(place): ArraySpec((2,), 1e6, 1e-12) for place in range(len(inputs))} | {
        "present": ArraySpec.of_counts((len(inputs),), rows)
    }

    def summed(inputs: list[Input], *, squares: bool) -> list[tuple[Input, float, float, float]]:
        ask = Powers(plan=run.plan, inputs=tuple(inputs), rows=rows, squares=squares)
        total = run.federation.sum(dict.fromkeys(farms, ask), terms).value
        return [
            (one, total["present"][at], *total[str(at)] * rows / max(total["present"][at], 1))
            for at, one in enumerate(inputs)
        ]

    rough = [
        one.model_copy(update={"mean": mean, "scale": max(size, 1e-9)})
        for one, _, mean, size in summed(inputs, squares=False)
    ]
    found, scaled = summed(rough, squares=True), {}
    # A retake leaves rows out. Every row has the target, so where that is a number it counts those that are left.
    counted_rows = rows if run.state.classes else found[-1][1]
    for one, present, mean, square in found:
        if present >= MIN_GROUP_SIZE and (variance := square - mean**2) > 1e-11:
            # A missing cell stands for the mean, and so narrows the spread.
            scale = one.scale * float(np.sqrt(variance * present / counted_rows))
            marks_missing = bool(counted_rows - present >= MIN_GROUP_SIZE)
            scaled[one.name] = Input(
                name=one.name, kind=one.kind, mean=one.mean + one.scale * mean, scale=scale, marks_missing=marks_missing
            )
    return scaled
