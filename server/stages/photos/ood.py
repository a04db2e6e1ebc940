"""Learning where the federation's photos lie, so that the model can tell when a photo is not one of their kind."""

from ....common.io.console import say
from ....common.model import ood
from ....common.model.readout import SKETCH
from ....common.protocol.compression import quantize_rows
from ....common.protocol.messages import Distances, Spread
from ....common.secagg.quantization import ArraySpec
from ...run import RunContext
from ..classes import too_rare
from .season import last_homes


def find_home(run: RunContext) -> None:
    def find(farms: list[str]) -> str:
        plan, version, examples, without = run.plan, run.state.model, run.examples(farms), too_rare(run, farms)
        asks = dict.fromkeys(farms, Spread(plan=plan, model=version, without=without))
        shape = ood.shape_of_home(run.federation.sum(asks, ood.spread_terms(examples)).value)
        shaped = run.patched(
            version, shape | quantize_rows("readout.home_directions", shape["readout.home_directions"])
        )
        asks = dict.fromkeys(farms, Distances(plan=plan, model=shaped, without=without))
        term = ArraySpec.of_counts((len(run.state.classes), len(ood.DISTANCES)), examples)
        counts = run.federation.sum(asks, {"distances": term}).value
        found = run.patched(shaped, ood.limit_of_home(counts["distances"]))
        if not run.state.carried:
            return found
        # No photo of a carried class has been seen this season, and they must not all become strange.
        return run.patched(found, ood.joined_homes(run.model(found).weights, last_homes(run)))

    if len(run.model().weights["readout.mean"]) < SKETCH:
        say(f"{run.plan.backbone} has too few features to tell unfamiliar photos, so its answers are never sure.")
    else:
        run.state.model = run.membership.retry_on_dropout(find)
