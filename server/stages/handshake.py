"""The first stage of every run: the farms gather, and the task makes the model that they start from."""

from typing import Any

import numpy as np
from pydantic import Field

from ...common.protocol.requests.classes import DivergenceRequest
from ..run import RunContext, Stage
from ..state import RunState, StageState


class HandshakeState(StageState):
    """What the handshake found out."""

    key = "handshake"

    divergences: dict[str, float] = Field(default={})
    """Of each farm's class shares from the federation's."""


class Handshake(Stage):
    """Gets the initial model from the task, and measures how unlike the farms are."""

    name = "handshake"

    def run(self, run: RunContext) -> None:
        state = run.state
        version, class_counts = run.task.initial_model(run)
        state.model = state.initial_model = version
        if class_counts:
            counts = np.array([class_counts[name] for name in state.classes])
            request = DivergenceRequest(plan=run.plan, model=version, shares=tuple(counts / max(counts.sum(), 1)))
            replies = run.federation.collect(dict.fromkeys(run.membership.here(), request), need=0).value
            state.of(HandshakeState).divergences = {farm: reply.divergence for farm, reply in replies.items()}

    def summary(self, state: RunState) -> dict[str, Any]:
        divergences = state.of(HandshakeState).divergences
        return {"farms": {farm: {"js_divergence": divergences.get(farm)} for farm in state.members}}
