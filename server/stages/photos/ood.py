"""The stage that fits the out-of-distribution detector, so that the model can tell an unfamiliar photo."""

from dataclasses import replace
from functools import partial

from ....common.io.console import say
from ....common.model.ood import FEWEST_FEATURES, OodDetector, Regions, fit_limits
from ....common.protocol.compression import quantize_rows
from ....common.protocol.requests.ood import DistancesRequest, SpreadRequest
from ....common.protocol.requests.readout import MomentsRequest
from ...run import RunContext, Stage
from ..classes import too_rare
from .season import last_detector
from .solve import CoverageState


class OodFit(Stage):
    """Finds the region of the farms' training photos, and then its limits from their held-out ones."""

    name = "novelty"

    def is_wanted(self, run: RunContext) -> bool:
        return run.privacy.allows(SpreadRequest)

    def run(self, run: RunContext) -> None:
        if run.model().readout.width < FEWEST_FEATURES:
            say(f"{run.plan.backbone} has too few features to tell unfamiliar photos, so its answers are never sure.")
        else:
            run.state.model = run.membership.retry_on_dropout(partial(_with_detector, run))


def _with_detector(run: RunContext, farms: list[str]) -> str:
    without = too_rare(run, farms)
    moments = MomentsRequest(plan=run.plan, model=run.state.model, without=without)
    total = run.federation.sum(dict.fromkeys(farms, moments)).value
    photos = max(total["counts"].sum(), 1)
    mean = total["sum"] / photos
    region = Regions.from_moments(photos, mean, total["squares"] / photos - mean**2)
    version = run.patched(run.state.model, region.named())

    spread = dict.fromkeys(farms, SpreadRequest(plan=run.plan, model=version, without=without))
    region = region.with_directions(
        photos, lambda along: run.federation.sum(spread, {"directions": along}).value["spread"]
    )
    [directions] = region.named("directions").items()
    version = run.patched(version, quantize_rows(*directions))

    distances = DistancesRequest(plan=run.plan, model=version, without=without)
    limit = fit_limits(run.federation.sum(dict.fromkeys(farms, distances)).value["distances"])
    version = run.patched(version, replace(region, limit=limit).named("limit"))
    if not run.state.of(CoverageState).carried:
        return version
    # No photo of a carried class has been seen this season, and they must not all become unfamiliar.
    return run.patched(version, OodDetector.union(run.model(version).classifier.detector, last_detector(run)).named())
