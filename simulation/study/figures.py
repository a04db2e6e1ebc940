"""Extract the numbers that a study compares from each run."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from .design import StudyRow

Figures = dict[str, float]
"""A run's numbers by name: its scores, its costs, and its accuracy after each round."""

SCORES = (
    "accuracy",
    "macro_f1",
    "weighted_precision",
    "weighted_recall",
    "weighted_f1",
    "focus_recall",
    "rmse",
    "mae",
    "r2",
)


def figures_of(summary: dict[str, Any], target: float) -> Figures:
    """Return the numbers in a run's summary, without those that the run lacks.

    Args:
        summary: The run's summary, as read from its JSON.
        target: The accuracy whose first round gives `rounds_to_target`.
    """
    rounds = summary["rounds"]
    farms = summary["farms"].values()
    divergences = [farm["js_divergence"] for farm in farms if farm["js_divergence"] is not None]
    bytes_up = [record["bytes_up"] / max(len(record["weights"]), 1) for record in rounds]
    figures = {key: summary.get(key) for key in (*SCORES, "seconds")} | {
        "before_last_solve": (summary["before_last_solve"] or {}).get("accuracy"),
        "mean_auc": fmean(curve["auc"] for curve in summary["roc"].values()) if summary.get("roc") else None,
        "rounds_to_target": next(
            (record["round"] for record in rounds if record["kept"] and (record["accuracy"] or 0) >= target), None
        ),
        "bytes_up_a_round": fmean(bytes_up) if rounds else None,
        "bytes_down_a_round": fmean(record["bytes_down"] / len(farms) for record in rounds) if rounds else None,
        "js_divergence": fmean(divergences) if divergences else None,
    }
    contributions = (summary.get("contributions") or {}).get("farms", {})
    figures["farms_likely_harmful"] = (
        sum(entry["likely_harmful"] for entry in contributions.values()) if contributions else None
    )
    figures |= {f"value: {farm}": entry["value"] for farm, entry in contributions.items()}
    figures |= {f"recall: {name}": recall for name, recall in summary.get("per_class_recall", {}).items()}
    earlier = (summary["before_last_solve"] or {}).get("per_class_recall", {})
    figures |= {f"recall before the last solve: {name}": recall for name, recall in earlier.items()}
    figures |= {f"round {record['round']}": record["accuracy"] for record in rounds}
    return {key: value for key, value in figures.items() if value is not None}


def mean_of(runs: Sequence[Figures]) -> Figures:
    """Average the numbers of several runs, such as those of each farm alone.

    A number that only some of the runs have is dropped, since its mean would flatter.
    """
    return {key: fmean(run[key] for run in runs) for key in runs[0] if all(key in run for run in runs)}


def size_of(row: StudyRow, run: Path) -> Figures:
    """Return the size and latency of the model in the folder `run`, or nothing for a reference row or a table."""
    if row.reference or row.plan.target:
        return {}
    from .size import size_and_latency

    return size_and_latency(run)
