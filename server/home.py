"""Learning where the federation's photos lie, so that the model can tell when a photo is not one of their kind."""

from ..common.arrays import round_rows
from ..common.messages import Distances, Spread
from ..common.model import home
from .run import Run


def find_home(run: Run) -> None:
    def find(farms: list[str]) -> str:
        plan, version = run.plan, run.state.model
        spread = run.federation.sum(dict.fromkeys(farms, Spread(plan=plan, model=version)), home.SPREAD).value
        shape = home.shape_of_home(spread)
        shaped = run.patched(version, shape | round_rows("readout.home_directions", shape["readout.home_directions"]))
        asks = dict.fromkeys(farms, Distances(plan=plan, model=shaped))
        counts = run.federation.sum(asks, {"distances": home.DISTANCES.shape}).value["distances"]
        found = run.patched(shaped, home.limit_of_home(counts))
        if not run.state.carried:
            return found
        # No photo of a carried class has been seen this season, and they must not all become strange.
        return run.patched(found, home.joined_homes(run.model(found).weights, run.model(run.state.last_season).weights))

    run.state.model = run.membership.persevere(find)
