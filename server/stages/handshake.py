"""The first stage of every run: the farms gather, and the task makes the model that they start from."""

from functools import partial
from typing import Any

from pydantic import Field

from ...common.protocol.requests.classes import ClassCountsRequest, DivergenceRequest
from ..run import RunContext, Stage
from ..state import RunState, StageState


class HandshakeState(StageState):
    """What the handshake found out."""

    key = "handshake"

    divergences: dict[str, float] = Field(default={})
    """Of each farm's class shares from the federation's."""


class Handshake(Stage):
    """Gets the initial model from the task, and has a trusted server measure how unlike the farms are."""

    name = "handshake"

    def run(self, run: RunContext) -> None:
        state = run.state
        state.model = state.initial_model = run.task.initial_model(run)
        if state.classes and run.privacy.allows(DivergenceRequest):
            state.of(HandshakeState).divergences = run.membership.retry_on_dropout(partial(_divergences, run))

    def summary(self, state: RunState) -> dict[str, Any]:
        divergences = state.of(HandshakeState).divergences
        return {"farms": {farm: {"js_divergence": divergences.get(farm)} for farm in state.members}}


def _divergences(run: RunContext, farms: list[str]) -> dict[str, float]:
    about = {"plan": run.plan, "model": run.state.model}
    counts = run.federation.sum(dict.fromkeys(farms, ClassCountsRequest(**about))).value["counts"]
    request = DivergenceRequest(**about, shares=tuple(counts / max(counts.sum(), 1)))
    replies = run.federation.collect(dict.fromkeys(farms, request), need=0).value
    return {farm: reply.divergence for farm, reply in replies.items()}
