"""The stage that fits the out-of-distribution detector, so that the model can tell an unfamiliar photo."""

from dataclasses import replace
from functools import partial

from ....common.io.console import say
from ....common.model.ood import SKETCH_WIDTH, OodDetector, fit_limits
from ....common.protocol.compression import quantize_rows
from ....common.protocol.requests.ood import DistancesRequest, SketchMomentsRequest
from ...run import RunContext, Stage
from ..classes import too_rare
from .season import last_detector
from .solve import CoverageState


class OodFit(Stage):
    """Finds the region of the farms' training photos, and then its limits from their held-out ones."""

    name = "novelty"

    def is_wanted(self, run: RunContext) -> bool:
        return run.privacy.allows(SketchMomentsRequest)

    def run(self, run: RunContext) -> None:
        if run.model().readout.width < SKETCH_WIDTH:
            say(f"{run.plan.backbone} has too few features to tell unfamiliar photos, so its answers are never sure.")
        else:
            run.state.model = run.membership.retry_on_dropout(partial(_with_detector, run))


def _with_detector(run: RunContext, farms: list[str]) -> str:
    without = too_rare(run, farms)
    moments = SketchMomentsRequest(plan=run.plan, model=run.state.model, without=without)
    region = OodDetector.from_moments(run.federation.sum(dict.fromkeys(farms, moments)).value)
    [directions] = region.named("directions").items()
    version = run.patched(run.state.model, region.named("centre") | quantize_rows(*directions))

    distances = DistancesRequest(plan=run.plan, model=version, without=without)
    limit = fit_limits(run.federation.sum(dict.fromkeys(farms, distances)).value["distances"])
    version = run.patched(version, replace(region, limit=limit).named("limit"))
    if not run.state.of(CoverageState).carried:
        return version
    # No photo of a carried class has been seen this season, and they must not all become unfamiliar.
    return run.patched(version, OodDetector.union(run.model(version).classifier.detector, last_detector(run)).named())
