"""Bringing the checkpoints of earlier releases up to the current format.

A migration spells out every name that it reads or writes, so that later changes to the code cannot alter it.
"""

from collections.abc import Callable
from typing import Any

from ..common.arrays import Arrays, add_prefix

Checkpoint = tuple[dict[str, Any], Arrays]
"""A run's state as parsed JSON, and its arrays."""


def _give_stages_their_parts(state: dict[str, Any], arrays: Arrays) -> Checkpoint:
    """Format 1 kept every stage's fields in one flat record."""
    plan = state["plan"]
    members = state["members"]
    stage_names = {"census": "handshake", "home": "novelty"}
    stage = state.pop("stage")
    state["activity"] = stage_names.get(stage, stage)
    if state["finished"]:
        state["activity"] = "handing out the model"
    elif stage == "rounds":
        state["activity"] = f"round {min(len(state['rounds']) + 1, plan['rounds'])} of {plan['rounds']}"
    state["stages_done"] = [stage_names.get(name, name) for name in state["stages_done"]]
    state["initial_model"] = state.pop("first_model")
    state["rho_spent"] = state["descent"].pop("rho_spent")

    def by_farm(field: str) -> dict[str, Any]:
        return {farm: value for farm, member in members.items() if (value := member.pop(field)) is not None}

    state["stages"] = {
        "handshake": {
            "classes": {farm: member["holdings"]["classes"] for farm, member in members.items()},
            "divergences": by_farm("js_divergence"),
        },
        "season": {"model": state.pop("last_season"), "skips_rounds": state.pop("frozen")},
        "rounds": {
            "history": state.pop("rounds"),
            "strategy_memory": state.pop("strategy_memory"),
            "last_kept": by_farm("last_kept"),
            "idle_rounds": by_farm("idle_rounds"),
            "model": state.pop("after_rounds"),
            "test_scores": state.pop("test_scores_after_rounds"),
        },
        "coverage": {"unheld": state.pop("unheld"), "carried": state.pop("carried")},
        "noisy_solve": state.pop("descent"),
        "table": {"description": state.pop("table")},
        "contributions": {"findings": state.pop("contributions")},
    }
    for member in members.values():
        member["dataset"] = member.pop("holdings")
        member["dropouts"] = member.pop("losses")
        member["away"] = True  # A new handshake then gives the revision of its data.
    return state, add_prefix("noisy_solve/" if plan["epsilon"] else "rounds/", arrays)


MIGRATIONS: dict[int, Callable[[dict[str, Any], Arrays], Checkpoint]] = {1: _give_stages_their_parts}
"""For each old format, the step to the next."""
