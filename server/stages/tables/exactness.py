"""Deciding whether the sum over all rows may be exact, which it may only if no mix of terms singles out a row."""

import numpy as np

from ....common.data.tables.schema import TOTAL_JITTER
from ....common.io.console import say
from ....common.limits import MIN_GROUP_SIZE
from ....common.metrics.leverage import whitening_of
from ....common.model.linear import from_upper_triangle
from ....common.protocol.requests.tables import GramRequest, LevelCountsRequest, LeverageRequest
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
    schema = run.model().card.columns
    if run.examples(farms) < MIN_GROUP_SIZE * (schema.width + 2):
        return False
    whitening = whitening_of(gram_over(run, farms, blurred=True), TOTAL_JITTER)
    leverage = LeverageRequest(plan=run.plan, model=run.state.model)
    if run.federation.sum(dict.fromkeys(farms, leverage), {"whitening": whitening}).value["objections"].any():
        return False
    if not any(column.levels for column in schema.inputs):
        return True
    levels = LevelCountsRequest(plan=run.plan, model=run.state.model)
    counts = run.federation.sum(dict.fromkeys(farms, levels)).value["counts"]
    return not ((counts > 0) & (counts < MIN_GROUP_SIZE)).any()
