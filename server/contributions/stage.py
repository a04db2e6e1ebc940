"""The stage that asks each farm for its own statistics, once, and values them."""

import numpy as np

from ...common.io.console import say
from ...common.model import surrogate
from ...common.model.linear import from_upper_triangle
from ...common.protocol.messages import Statistics
from ...common.secagg.quantization import ArraySpec
from ...common.testset import TestSet
from ..run import RunContext
from ..stages.photos.ridge_fit import standardise
from .utility import SurrogateRidge
from .valuing import Evidence, valued


def contributions(run: RunContext, test: TestSet | None) -> None:
    version, parts = run.membership.retry_on_dropout(lambda farms: _statistics(run, farms))
    model, classes = run.model(version), run.state.classes
    fits = SurrogateRidge(max(len(classes), 1), surrogate.penalty(model))
    examples = test.examples(model) if test else None
    evidence = Evidence(np.array(list(parts.values())), examples if examples and len(examples[0]) else None)
    if evidence.judge[0, 0] < 2:
        say(f"Too few {run.plan.noun}s are held out to value the farms. Give a test set with --test.")
        return
    run.state.contributions = valued(list(parts), classes, fits, evidence, run.plan.seed)
    for farm, one in run.state.contributions.farms.items():
        one.idle_rounds = run.state.members[farm].idle_rounds
    if harmful := [farm for farm, one in run.state.contributions.farms.items() if one.likely_harmful]:
        say(f"Likely to be doing harm: {', '.join(harmful)}. The report has the evidence.")


def _statistics(run: RunContext, farms: list[str]) -> tuple[str, dict[str, np.ndarray]]:
    """Photos are read by the network that the run began with, which owes nothing to any of these farms."""
    version = run.state.model if run.plan.target else standardise(run, run.state.first_model, farms, "all").version
    size = 1 + surrogate.width(run.model(version)) + max(len(run.state.classes), 1)
    asks = dict.fromkeys(farms, Statistics(plan=run.plan, model=version))
    terms = {"grams": ArraySpec((2, size * (size + 1) // 2), np.inf, 0)}
    replies = run.federation.collect_arrays(asks, terms, need=len(farms), patience=run.plan.patience).value
    return version, {farm: from_upper_triangle(reply["grams"]) for farm, reply in replies.items()}
