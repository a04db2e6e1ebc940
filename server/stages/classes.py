"""Agreeing on a run's classes, from how many examples of each the farms have between them."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ...common.class_names import MAX_CLASSES, class_numbers, distinct_classes, resolve_aliases
from ...common.errors import UserError
from ...common.io.console import say
from ...common.protocol.requests.classes import ClassCountsRequest
from ...common.typos import typo_notices
from ..run import RunContext


def agree_on_classes(run: RunContext, advice: str, known: Sequence[str] = ()) -> dict[str, int]:
    """Set the run's classes, and return the examples of each class that was considered.

    Args:
        run: The run's context.
        advice: What the operator should check if there are too few or too many classes.
        known: Last season's classes, which keep their spelling and stay however rare they are.
    """
    plan = run.plan

    def count(farms: list[str]) -> dict[str, int]:
        named = [name for farm in farms for name in run.state.members[farm].dataset.classes]
        wanted = resolve_aliases(plan.classes or [*known, *named], plan.aliases)
        classes = distinct_classes(resolve_aliases(wanted, {name: name for name in known}))
        if len(classes) > MAX_CLASSES:
            _require_usable(len(classes), advice)
        say(*typo_notices(classes))
        return dict(zip(classes, _class_counts(run, farms, classes).tolist(), strict=True))

    if run.privacy.allows(ClassCountsRequest):
        counts = run.membership.retry_on_dropout(count)
        run.state.classes = _learnable(run, counts, known)
    else:
        counts = {}
        run.state.classes = distinct_classes(resolve_aliases(plan.classes, plan.aliases))
    _require_usable(len(run.state.classes), advice)
    run.membership.recheck()
    return counts


def too_rare(run: RunContext, farms: Sequence[str]) -> tuple[int, ...]:
    """Return the numbers of the model's classes that these farms have too few examples of to be summed."""
    fewest = run.privacy.min_class_examples
    if fewest == 1:
        return ()
    counts = _class_counts(run, farms, run.state.classes)
    return tuple(np.flatnonzero(counts < fewest).tolist())


def _class_counts(run: RunContext, farms: Sequence[str], classes: Sequence[str]) -> np.ndarray:
    """Count the examples of each class. Under masks, this also tells each farm of the classes that it alone holds."""
    places = {}
    for farm in farms:
        names = resolve_aliases(run.state.members[farm].dataset.classes, run.plan.aliases)
        numbered = zip(names, class_numbers(names, classes), strict=True)
        places[farm] = {name: place for name, place in numbered if place >= 0}
    holders = Counter(place for held in places.values() for place in set(held.values()))
    requests = {
        farm: ClassCountsRequest(
            plan=run.plan,
            places=held,
            classes=len(classes),
            alone_in=tuple(name for name, place in held.items() if holders[place] == 1 and run.privacy.is_masked),
        )
        for farm, held in places.items()
    }
    return run.federation.sum(requests).value["counts"].astype(int)


def _learnable(run: RunContext, counts: dict[str, int], known: Sequence[str]) -> tuple[str, ...]:
    """Drop the new classes that are too rare. One of the plan's that no farm has stays, for a farm that joins late."""
    fewest = run.privacy.min_class_examples
    noun = run.plan.noun
    new = {name: count for name, count in counts.items() if name not in known}
    if rare := [name for name, count in new.items() if 0 < count < fewest]:
        say(f"Leaving out {', '.join(rare)}: a masked run needs {fewest} {noun}s of a class, among all farms.")
    if unheld := [name for name, count in new.items() if not count]:
        say(f"No farm has {noun}s of {', '.join(unheld)} yet. Check the spelling in the plan's classes.")
    return tuple(name for name in counts if name not in rare)


def _require_usable(classes: int, advice: str) -> None:
    if not 2 <= classes <= MAX_CLASSES:
        raise UserError(f"A model needs 2 to {MAX_CLASSES} classes, and the farms have {classes:,}. {advice}.")
