"""Agreeing on a run's classes, from those that the farms have enough examples of between them."""

from collections.abc import Sequence

from pydantic import Field

from ...common.class_names import MAX_CLASSES, class_numbers, distinct_classes, resolve_aliases, unknown_classes
from ...common.errors import UserError
from ...common.io.console import say
from ...common.typos import typo_notices
from ..run import RunContext
from ..state import StageState
from .names import common_classes


class HeldClassesState(StageState):
    """What the searches for classes have found."""

    key = "held_classes"

    by_cohort: dict[str, tuple[str, ...]] = Field(default={})


def agree_on_classes(run: RunContext, advice: str, known: Sequence[str] = ()) -> tuple[str, ...]:
    """Set the run's classes, and return those of them that the farms have enough examples of.

    A class of the plan's stays even without examples, for a farm that joins late.

    Args:
        run: The run's context.
        advice: What the operator should check if there are too few or too many classes.
        known: Last season's classes, which keep their spelling and stay however rare they are.
    """
    plan = run.plan
    listed = distinct_classes(resolve_aliases(plan.classes, plan.aliases))
    held = listed
    if run.privacy.shows_datasets:
        held = run.membership.retry_on_dropout(lambda farms: _held(run, farms, listed))
    classes = distinct_classes(resolve_aliases(listed or [*known, *held], {name: name for name in known}))
    fewest = run.privacy.min_class_examples
    if not 2 <= len(classes) <= MAX_CLASSES:
        enough = f" with {fewest} {plan.noun}s or more" if fewest > 1 else ""
        raise UserError(
            f"A model needs 2 to {MAX_CLASSES} classes, and the farms have {len(classes):,}{enough}. {advice}."
        )
    say(*typo_notices(classes))
    if unheld := ", ".join(unknown_classes(classes, [*held, *known])):
        lack = f"The farms have fewer than {fewest}" if fewest > 1 else "No farm has"
        say(f"{lack} {plan.noun}s of {unheld} yet. Check the spelling in the plan's classes.")
    run.state.classes = classes
    run.membership.recheck()
    return held


def too_rare(run: RunContext, farms: Sequence[str]) -> tuple[int, ...]:
    """Return the numbers of the model's classes that these farms have too few examples of to be summed."""
    if run.privacy.min_class_examples == 1:
        return ()
    classes = run.state.classes
    return tuple(number for number, place in enumerate(class_numbers(classes, _held(run, farms, classes))) if place < 0)


def _held(run: RunContext, farms: Sequence[str], among: Sequence[str]) -> tuple[str, ...]:
    """Return the classes that these farms have enough examples of. A search looks only `among` these, if any."""
    if run.privacy.shows_classes:
        named = [name for farm in farms for name in run.state.members[farm].dataset.classes]
        return distinct_classes(resolve_aliases(named, run.plan.aliases))
    found = run.state.of(HeldClassesState).by_cohort
    if (cohort := run.federation.seating.roster_of(farms).digest) not in found:
        found[cohort] = common_classes(run, farms, among)
    return found[cohort]
