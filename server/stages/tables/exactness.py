"""Deciding whether the sum over all rows may be exact, which it may only if no mix of terms singles out a row."""

import numpy as np

from ....common.arrays import Arrays
from ....common.data.tables.schema import JITTER
from ....common.io.console import say
from ....common.limits import MIN_GROUP_SIZE
from ....common.metrics.leverage import whitening_of
from ....common.model.linear import from_upper_triangle
from ....common.protocol.requests.tables import GramRequest, LevelCountsRequest, LeverageRequest
from ....common.secagg.blinding import is_reached
from ...run import RunContext


def gram_over(run: RunContext, farms: list[str], *, blurred: bool) -> np.ndarray:
    """Return the Gram matrix of all rows."""
    request = GramRequest(plan=run.plan, model=run.state.model, blurred=blurred)
    return from_upper_triangle(run.federation.sum(dict.fromkeys(farms, request)).value["gram"])


def needs_blur(run: RunContext, farms: list[str]) -> bool:
    """Tell whether a fit must rest on blurred rows, and if so say it."""
    if not run.privacy.guards_cohorts or _may_be_exact(run, farms):
        return False
    say("The fit rests on slightly blurred sums, since exact ones could give a row away.")
    return True


def _may_be_exact(run: RunContext, farms: list[str]) -> bool:
    if run.examples(farms) < MIN_GROUP_SIZE * (run.model().card.columns.width + 2):
        return False
    whitening = whitening_of(gram_over(run, farms, blurred=True), JITTER)
    if _any_farm_objects(run, farms, {"whitening": whitening.matrix}):
        return False
    # Only now that every farm is known to be in its first cohort may the counts be exact.
    counts = _level_counts(run, farms)
    if any(((one > 0) & (one < MIN_GROUP_SIZE)).any() for one in counts):
        return False
    # Where every row has a level, the levels add up to one. For any other faint mix, each farm must vouch by itself.
    return whitening.faint_mixes <= sum(rest == 0 for rest, *_ in counts) or not _any_farm_objects(run, farms, {})


def _any_farm_objects(run: RunContext, farms: list[str], attached: Arrays) -> bool:
    request = LeverageRequest(plan=run.plan, model=run.state.model)
    return bool(is_reached(run.federation.sum(dict.fromkeys(farms, request), attached).value["objects"]))


def _level_counts(run: RunContext, farms: list[str]) -> list[np.ndarray]:
    if not any(column.levels for column in run.model().card.columns.inputs):
        return []
    request = LevelCountsRequest(plan=run.plan, model=run.state.model)
    return list(run.federation.sum(dict.fromkeys(farms, request)).value.values())
