"""Agreeing on the classes, and making the model that a run starts from."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field, TypeAdapter

from ....common.arrays import Arrays
from ....common.class_names import MAX_CLASSES, distinct_classes, unaliased, unknown_classes
from ....common.config.plan import Plan
from ....common.errors import UserError
from ....common.io.console import counted, say
from ....common.model.patches import make_patch
from ....common.protocol.messages import Mix
from ....common.typos import typo_notices
from ...run import RunContext
from ..classes import class_counts, fewest_examples
from .inheritance import last_season
from .season import take_over

_SHARE = TypeAdapter(Annotated[float, Field(ge=0, le=1)])


def census(run: RunContext) -> None:
    # Importing PyTorch takes seconds, and a server that resumes does without it until the end.
    from ....common.model.network.pretrained import card_for, fresh_layers, pretrained_backbone

    plan, state, patches = run.plan, run.state, run.folder.patches
    last = last_season(plan)
    # The backbone is a patch of its own, so that farms which hold it from another run are not sent it again.
    pretrained = _backbone(last.weights) if last else pretrained_backbone(plan)
    backbone = patches.add(make_patch(None, None, replace=pretrained))
    run.membership.assemble()
    run.start_clock()

    known = distinct_classes(unaliased(last.card.classes, plan.aliases)) if last else ()
    if plan.epsilon:
        counts, state.classes = {}, distinct_classes(unaliased(plan.classes, plan.aliases))
        _require_enough(plan, len(state.classes))
    else:
        counts = agree_on_classes(run, known)
    card = card_for(plan, state.classes)
    if strangers := unknown_classes(unaliased(plan.focus, plan.aliases), state.classes):
        say(f"The plan's focus names {', '.join(strangers)}, which is no class of this run.")
    layers = fresh_layers(card)
    if last:
        held = [name for name, count in counts.items() if count >= fewest_examples(plan)]
        layers |= take_over(run, last, backbone, card, held, layers)
    state.model = state.first_model = patches.add(make_patch(backbone, card, replace=layers))
    say(f"Starting a {plan.recipe} run with {counted(len(state.members), 'farm')} on: {', '.join(state.classes)}.")
    if counts:
        ask_for_mixes(run, counts)


def agree_on_classes(run: RunContext, known: Sequence[str]) -> dict[str, int]:
    """Sets the run's classes. Returns the examples of each that was considered."""
    counts = run.membership.retry_on_dropout(lambda farms: _counts(run, farms, known))
    run.state.classes = _learnable(counts, known, run.plan)
    _require_enough(run.plan, len(run.state.classes))
    return counts


def _counts(run: RunContext, farms: list[str], known: Sequence[str]) -> dict[str, int]:
    """Of every class that the run might have, in last season's spelling if there is one."""
    named = [name for farm in farms for name in run.state.members[farm].holdings.classes]
    wanted = unaliased(run.plan.classes or [*known, *named], run.plan.aliases)
    classes = distinct_classes(unaliased(wanted, {name: name for name in known}))
    if len(classes) > MAX_CLASSES:
        _require_enough(run.plan, len(classes))
    say(*typo_notices(classes))
    return dict(zip(classes, class_counts(run, farms, classes).tolist(), strict=True))


def _learnable(counts: dict[str, int], known: Sequence[str], plan: Plan) -> tuple[str, ...]:
    """A class of the plan's that no farm has stays, for a farm that joins late."""
    fewest = fewest_examples(plan)
    new = {name: count for name, count in counts.items() if name not in known}
    if rare := [name for name, count in new.items() if 0 < count < fewest]:
        say(f"Leaving out {', '.join(rare)}: a masked run needs {fewest} {plan.noun}s of a class, among all farms.")
    if unheld := [name for name, count in new.items() if not count]:
        say(f"No farm has {plan.noun}s of {', '.join(unheld)} yet. Check the spelling in the plan's classes.")
    return tuple(name for name in counts if name not in rare)


def ask_for_mixes(run: RunContext, by_class: dict[str, int]) -> None:
    counts = np.array([by_class[name] for name in run.state.classes])
    ask = Mix(plan=run.plan, model=run.state.model, shares=tuple(counts / max(counts.sum(), 1)))
    found = run.federation.collect(
        ask, run.membership.here(), lambda _, reply: _SHARE.validate_python(reply.metrics.get("divergence")), need=0
    )
    for farm, divergence in found.value.items():
        run.state.members[farm].js_divergence = divergence


def _backbone(weights: Arrays) -> Arrays:
    return {name: array for name, array in weights.items() if name.startswith("backbone.")}


def _require_enough(plan: Plan, classes: int) -> None:
    if not 2 <= classes <= MAX_CLASSES:
        remedy = (
            f"Check the column {plan.target}"
            if plan.target
            else "Each farm's --data must hold one folder for each disease"
        )
        raise UserError(f"A model needs 2 to {MAX_CLASSES} classes, and the farms have {classes:,}. {remedy}.")
