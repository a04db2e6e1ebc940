"""Agreeing on the classes, and making the model that a run starts from."""

from ..common.arrays import Arrays
from ..common.classes import MAX_CLASSES, distinct_classes, unaliased, unknown_classes
from ..common.console import counted, say
from ..common.errors import UserError
from ..common.model.file import Architecture, Card, Preprocessing
from ..common.model.lineage import make_patch
from ..common.typos import typo_notices
from .inheritance import last_season
from .run import Run
from .season import take_over


def census(run: Run) -> None:
    # Importing PyTorch takes seconds, and a server that resumes does without it until the end.
    from ..common.model.pretrained import fresh_layers, pretrained_backbone

    plan, state, lineage = run.plan, run.state, run.folder.lineage
    last = last_season(plan)
    # The backbone is a patch of its own, so that farms which hold it from another run are not sent it again.
    pretrained = _backbone(last.weights) if last else pretrained_backbone(plan.backbone, plan.weights)
    backbone = lineage.add(make_patch(None, None, replace=pretrained))
    farms = run.membership.assemble()
    run.start_clock()

    held = unaliased([name for farm in farms for name in state.members[farm].holdings.classes], plan.aliases)
    known = distinct_classes(unaliased(last.card.classes, plan.aliases)) if last else ()
    state.classes = distinct_classes(unaliased(plan.classes, plan.aliases) or [*known, *unknown_classes(held, known)])
    _require_enough(state.classes)
    say(*typo_notices(state.classes))
    if unheld := unknown_classes(state.classes, [*held, *known]):
        say(f"No farm has photos of {', '.join(unheld)} yet. Check the spelling in the plan's classes.")
    card = Card(
        architecture=Architecture(backbone=plan.backbone),
        classes=state.classes,
        preprocessing=Preprocessing(image_size=plan.image_size, enhance=plan.enhance, views=plan.views),
        aliases=plan.aliases,
    )
    layers = fresh_layers(card)
    if last:
        layers |= take_over(run, last, backbone, card, held, layers)
    state.model = lineage.add(make_patch(backbone, card, replace=layers))
    say(f"Starting a {plan.recipe} run with {counted(len(farms), 'farm')} on: {', '.join(state.classes)}.")


def _backbone(weights: Arrays) -> Arrays:
    return {name: array for name, array in weights.items() if name.startswith("backbone.")}


def _require_enough(classes: tuple[str, ...]) -> None:
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise UserError(
            f"A model needs 2 to {MAX_CLASSES} classes, and the farms have {len(classes):,} ({classes[0]}). "
            "Each farm's --data must hold one folder for each disease."
        )
