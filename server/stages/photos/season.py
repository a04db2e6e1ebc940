"""Building on last season's model."""

from collections.abc import Sequence

import numpy as np

from ....common.arrays import Arrays
from ....common.class_names import class_key, class_numbers, unaliased, unknown_classes
from ....common.errors import UserError
from ....common.io.console import say
from ....common.model.card import ModelCard
from ....common.model.model import Model
from ....common.model.ood import NOWHERE
from ....common.model.patches import make_patch
from ....common.protocol.messages import Compare
from ...run import RunContext


def take_over(
    run: RunContext, last: Model, backbone: str, card: ModelCard, held: Sequence[str], fresh: Arrays
) -> Arrays:
    """The layers above the backbone that the new model starts with."""
    known = unaliased(last.card.classes, card.aliases)
    if dropped := unknown_classes(known, card.classes):
        say(f"Dropping {', '.join(dropped)}, which last season's model knows and the plan's classes leave out.")
    if new := unknown_classes(card.classes, known):
        say(f"New this season: {', '.join(new)}.")
    if orphans := unknown_classes([name for name in known if name not in dropped], held):
        _spare_the_rounds(run, last, ", ".join(orphans))
    above = {name: array for name, array in last.weights.items() if not name.startswith("backbone.")}
    old_card = last.card.model_copy(update={"aliases": _for_old_classes(last.card, card)})
    run.state.last_season = run.folder.patches.add(make_patch(backbone, old_card, replace=above))
    head = {name: by_new_class(last, card, name) for name in ("head.weight", "head.bias")}
    return {name: above[name] for name in fresh} | head


def tell_of_drift(run: RunContext) -> None:
    ask = Compare(plan=run.plan, model=run.state.last_season)
    run.membership.retry_on_dropout(lambda farms: run.federation.collect(ask, farms, lambda *_: None, need=0))


def anchor(run: RunContext, unheld: Sequence[str]) -> Model | None:
    """Last season's model, if it knows a class that has no photos now, and its read-out still fits the features."""
    if not run.state.last_season:
        return None
    last = run.model(run.state.last_season)
    known = unaliased(last.card.classes, run.plan.aliases)
    kept = [name for name, number in zip(unheld, class_numbers(unheld, known), strict=True) if number >= 0]
    usable = _has_final_readout(last) and last.features_key == run.model().features_key
    run.state.carried = tuple(kept) if usable else ()
    return last if run.state.carried else None


def by_new_class(last: Model, card: ModelCard, name: str) -> np.ndarray:
    """One of last season's arrays, with a row for each of this season's classes. A new class gets zeros."""
    return _belongs(last, card) @ last.weights[name]


def last_homes(run: RunContext) -> Arrays:
    """With a limit for each of this season's classes."""
    last = run.model(run.state.last_season)
    if "readout.home_limit" not in last.weights:
        return {}
    limits = (last.weights["readout.home_limit"][:, None] * _belongs(last, run.model().card)).max(axis=2)
    return last.weights | {"readout.home_limit": limits.clip(NOWHERE)}


def _belongs(last: Model, card: ModelCard) -> np.ndarray:
    return np.equal.outer(np.arange(len(card.classes)), card.numbers(last.card.classes)).astype(np.float32)


def _spare_the_rounds(run: RunContext, last: Model, orphans: str) -> None:
    remedy = "Invite a farm that has some, or leave it out of the plan's classes."
    if not (run.plan.solve and _has_final_readout(last)):
        raise UserError(f"Too few photos of {orphans} are left, and without a solve it would be lost. {remedy}")
    run.state.frozen = True
    say(f"The farms have too few photos of {orphans} now, or none, so that is carried over from last season's model.")
    if run.plan.rounds:
        say(f"Rounds would make the model forget it, so this run has none. {remedy}")


def _for_old_classes(old: ModelCard, new: ModelCard) -> dict[str, str]:
    """Aliases that lead from the names that farms use now to last season's classes."""
    olds = dict(zip(map(class_key, unaliased(old.classes, new.aliases)), old.classes, strict=True))
    names = {name: name for name in new.classes} | new.aliases
    return {name: olds[class_key(meant)] for name, meant in names.items() if class_key(meant) in olds}


def _has_final_readout(model: Model) -> bool:
    return model.has_readout and model.weights["readout.weight"].shape[1] > len(model.weights["readout.mean"])
