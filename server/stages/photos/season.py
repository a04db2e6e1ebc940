"""Building on last season's model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ....common.arrays import Arrays
from ....common.class_names import class_key, class_numbers, resolve_aliases, unknown_classes
from ....common.errors import UserError
from ....common.io.console import say
from ....common.model.backbones.backbone import BACKBONE
from ....common.model.card import ModelCard
from ....common.model.model import Model
from ....common.model.ood import EXCLUDED, OodDetector
from ....common.model.patches import make_patch
from ....common.model.readout import ReadOut
from ....common.protocol.requests.ood import DriftRequest
from ...run import RunContext, Stage
from ...state import StageState


class SeasonState(StageState):
    """What a run has taken over from last season."""

    key = "season"

    model: str = ""
    """The version of the model that the run builds on."""
    skips_rounds: bool = False
    """A class has no photos left, and rounds would make the model forget it."""


class DriftCheck(Stage):
    """Has each farm compare its new photos with last season's model. Only the farm learns the result."""

    name = "drift"

    def is_wanted(self, run: RunContext) -> bool:
        return bool(run.state.of(SeasonState).model)

    def run(self, run: RunContext) -> None:
        request = DriftRequest(plan=run.plan, model=run.state.of(SeasonState).model)
        run.membership.retry_on_dropout(lambda farms: run.federation.collect(dict.fromkeys(farms, request), need=0))


def take_over(
    run: RunContext, last: Model, backbone: str, card: ModelCard, held: Sequence[str], fresh: Arrays
) -> Arrays:
    """Store last season's model in the run, and return its layers above the backbone, for the new model.

    Args:
        run: The run's context.
        last: Last season's model.
        backbone: The version of the patch that holds its backbone.
        card: The new model's.
        held: The classes that the farms have enough photos of.
        fresh: The layers that a model without a predecessor would start with.
    """
    known = resolve_aliases(last.card.classes, card.aliases)
    if dropped := unknown_classes(known, card.classes):
        say(f"Dropping {', '.join(dropped)}, which last season's model knows and the plan's classes leave out.")
    if new := unknown_classes(card.classes, known):
        say(f"New this season: {', '.join(new)}.")
    if orphans := unknown_classes([name for name in known if name not in dropped], held):
        _skip_the_rounds(run, last, ", ".join(orphans))
    above = {name: array for name, array in last.weights.items() if not name.startswith(BACKBONE)}
    old_card = last.card.model_copy(update={"aliases": _aliases_to_old_classes(last.card, card)})
    run.state.of(SeasonState).model = run.folder.patches.add(make_patch(backbone, old_card, replace=above))
    head = {name: _class_mapping(last, card) @ array for name, array in last.classifier.head.named().items()}
    return {name: above[name] for name in fresh} | head


def carried_classes(run: RunContext, unheld: Sequence[str]) -> tuple[str, ...]:
    """Pick those of the `unheld` classes that last season's read-out knows, if that still fits the features."""
    if not (version := run.state.of(SeasonState).model):
        return ()
    last = run.model(version)
    if not last.readout.has_magnitudes or last.features_key != run.model().features_key:
        return ()
    numbers = class_numbers(unheld, resolve_aliases(last.card.classes, run.plan.aliases))
    return tuple(name for name, number in zip(unheld, numbers, strict=True) if number >= 0)


def last_readout(run: RunContext) -> ReadOut:
    """Return last season's read-out, with a row for each of this season's classes. A new class gets zeros."""
    last = run.model(run.state.of(SeasonState).model)
    mapping = _class_mapping(last, run.model().card)
    return ReadOut(last.readout.mean, last.readout.scale, mapping @ last.readout.weight, mapping @ last.readout.bias)


def last_detector(run: RunContext) -> OodDetector:
    """Return last season's out-of-distribution detector, with a limit for each of this season's classes."""
    last = run.model(run.state.of(SeasonState).model)
    mapping = _class_mapping(last, run.model().card)
    return OodDetector(
        tuple(
            replace(group, limit=(group.limit[:, None] * mapping).max(axis=2).clip(EXCLUDED))
            for group in last.classifier.detector.groups
        )
    )


def _class_mapping(last: Model, card: ModelCard) -> np.ndarray:
    """Return a row for each new class and a column for each old one, with 1 where they are the same."""
    return np.equal.outer(np.arange(len(card.classes)), card.numbers(last.card.classes)).astype(np.float32)


def _skip_the_rounds(run: RunContext, last: Model, orphans: str) -> None:
    remedy = "Invite a farm that has some, or leave it out of the plan's classes."
    if not (run.plan.solve and last.readout.has_magnitudes):
        raise UserError(f"Too few photos of {orphans} are left, and without a solve it would be lost. {remedy}")
    run.state.of(SeasonState).skips_rounds = True
    say(f"The farms have too few photos of {orphans} now, or none, so that is carried over from last season's model.")
    if run.plan.rounds:
        say(f"Rounds would make the model forget it, so this run has none. {remedy}")


def _aliases_to_old_classes(old: ModelCard, new: ModelCard) -> dict[str, str]:
    """Return aliases that lead from the names that farms use now to last season's classes."""
    olds = dict(zip(map(class_key, resolve_aliases(old.classes, new.aliases)), old.classes, strict=True))
    names = {name: name for name in new.classes} | new.aliases
    return {name: olds[class_key(meant)] for name, meant in names.items() if class_key(meant) in olds}
