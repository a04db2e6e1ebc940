"""The model that a run on photos starts from."""

from ....common.arrays import add_prefix, select_prefix
from ....common.class_names import distinct_classes, resolve_aliases, unknown_classes
from ....common.io.console import counted, say
from ....common.model.backbones.backbone import BACKBONE
from ....common.model.patches import make_patch
from ...run import RunContext
from ..classes import agree_on_classes
from .inheritance import last_season
from .season import take_over


def initial_photo_model(run: RunContext) -> str:
    """Do as `ServerTask.initial_model` says, from a pretrained backbone or from last season's model."""
    # Importing PyTorch takes seconds, and a server that resumes does without it until the end.
    from ....common.model.network.pretrained import card_for, fresh_layers, pretrained_backbone

    plan = run.plan
    state = run.state
    last = last_season(plan)
    # The backbone is a patch of its own, so that farms which hold it from another run are not sent it again.
    arrays = add_prefix(BACKBONE, select_prefix(BACKBONE, last.weights)) if last else pretrained_backbone(plan)
    backbone = run.folder.patches.add(make_patch(None, None, replace=arrays))
    run.assemble()

    known = distinct_classes(resolve_aliases(last.card.classes, plan.aliases)) if last else ()
    held = agree_on_classes(run, "Each farm's --data must hold one folder for each disease", known)
    card = card_for(plan, state.classes)
    if strangers := unknown_classes(resolve_aliases(plan.focus, plan.aliases), state.classes):
        say(f"The plan's focus names {', '.join(strangers)}, which is no class of this run.")
    layers = fresh_layers(card)
    if last:
        layers |= take_over(run, last, backbone, card, held, layers)
    say(f"Starting a {plan.recipe} run with {counted(len(state.members), 'farm')} on: {', '.join(state.classes)}.")
    return run.folder.patches.add(make_patch(backbone, card, replace=layers))
