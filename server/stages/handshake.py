"""The first stage of every run: the farms gather, and the task makes the model that they start from."""

from functools import partial
from typing import Any

from pydantic import Field

from ...common.protocol.requests.classes import ClassCountsRequest, DivergenceRequest
from ..run import RunContext, Stage
from ..state import RunState, StageState


class HandshakeState(StageState):
    """What the farms have told the server of their classes, which they do only if they trust it."""

    key = "handshake"

    classes: dict[str, tuple[str, ...]] = Field(default={})
    divergences: dict[str, float] = Field(default={})
    """Of each farm's class shares from the federation's."""


class Handshake(Stage):
    """Gets the initial model from the task, and has a trusted server measure how unlike the farms are."""

    name = "handshake"

    def run(self, run: RunContext) -> None:
        state = run.state
        state.model = state.initial_model = run.task.initial_model(run)
        if state.classes and run.privacy.allows(DivergenceRequest):
            told = state.of(HandshakeState)
            told.classes = {farm: member.dataset.classes for farm, member in state.members.items()}
            told.divergences = run.membership.retry_on_dropout(partial(_divergences, run))

    def summary(self, state: RunState) -> dict[str, Any]:
        told = state.of(HandshakeState)
        farms = {
            farm: {
                "classes": told.classes.get(farm, member.dataset.classes),
                "js_divergence": told.divergences.get(farm),
            }
            for farm, member in state.members.items()
        }
        return {"farms": farms}


def _divergences(run: RunContext, farms: list[str]) -> dict[str, float]:
    about = {"plan": run.plan, "model": run.state.model}
    counts = run.federation.sum(dict.fromkeys(farms, ClassCountsRequest(**about))).value["counts"]
    request = DivergenceRequest(**about, shares=tuple(counts / max(counts.sum(), 1)))
    replies = run.federation.collect(dict.fromkeys(farms, request), need=0).value
    return {farm: reply.divergence for farm, reply in replies.items()}
