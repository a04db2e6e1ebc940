"""The stage that asks each farm for its own statistics, once, and values them."""

from functools import partial
from typing import Any

import numpy as np

from ...common.io.console import say
from ...common.model.linear import from_upper_triangle
from ...common.model.surrogate import surrogate_of
from ...common.protocol.requests.scoring import SurrogateGramsRequest
from ..run import RunContext, Stage
from ..stages.rounds.state import RoundsState
from ..state import RunState, StageState
from .findings import Contributions


class ContributionsState(StageState):
    """What the valuation found."""

    key = "contributions"

    findings: Contributions | None = None


class Valuation(Stage):
    """Gives each farm its Shapley value under the surrogate model, and names those that seem to do harm."""

    name = "contributions"

    def is_wanted(self, run: RunContext) -> bool:
        return run.privacy.allows(SurrogateGramsRequest)

    def run(self, run: RunContext) -> None:
        # Importing SciPy would double the time of a small table's run.
        from .utility import SurrogateRidge
        from .valuation import Evidence, value_farms

        version, grams = run.membership.retry_on_dropout(partial(_grams, run))
        model = run.model(version)
        examples = run.test.examples(model) if run.test else None
        evidence = Evidence(np.array(list(grams.values())), examples if examples and len(examples[0]) else None)
        if evidence.validation[0, 0] < 2:
            say(f"Too few {run.plan.noun}s are held out to value the farms. Give a test set with --test.")
            return
        ridge = SurrogateRidge(model.card.outputs, surrogate_of(model).penalty)
        findings = value_farms(list(grams), run.state.classes, ridge, evidence, run.plan.seed)
        for farm, contribution in findings.farms.items():
            contribution.idle_rounds = run.state.of(RoundsState).idle_rounds.get(farm, 0)
        run.state.of(ContributionsState).findings = findings
        if harmful := [farm for farm, contribution in findings.farms.items() if contribution.likely_harmful]:
            say(f"Likely to be doing harm: {', '.join(harmful)}. The report has the evidence.")

    def summary(self, state: RunState) -> dict[str, Any]:
        return {"contributions": state.of(ContributionsState).findings}


def _grams(run: RunContext, farms: list[str]) -> tuple[str, dict[str, np.ndarray]]:
    """Return the model that the surrogate reads, and each farm's two Gram matrices."""
    version = run.task.model_for_valuation(run, farms)
    parts = run.federation.collect_parts(dict.fromkeys(farms, SurrogateGramsRequest(plan=run.plan, model=version)))
    return version, {farm: from_upper_triangle(part["grams"]) for farm, part in parts.value.items()}
