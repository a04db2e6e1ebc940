"""Writing `report.html` from a run's summary."""

from pathlib import Path
from typing import Any

from ..io.files import write_atomically
from .pages import page

REPORT_FILE = "report.html"
MIX_UPS_SHOWN = 5
ROUNDS_SHOWN = 30


def write_report(folder: Path, summary: dict[str, Any]) -> Path:
    """Write the report of a run's summary into its folder, and return the file's path."""
    rounds = summary.get("rounds", [])
    roc = summary.get("roc", {})
    content = page(
        "vertical.html" if "partners" in summary else "run.html",
        run=summary,
        plan=summary["plan"],
        name=folder.resolve().name,
        noun="row" if summary["plan"].get("target") else "photo",
        mix_ups=_mix_ups(summary.get("confusion", {})),
        learning={
            title: [(record["round"], record.get(key)) for record in rounds]
            for title, key in (("Right answers", "accuracy"), ("Macro F1", "macro_f1"), ("RMSE", "rmse"))
        },
        weights=_weights(rounds),
        shown_rounds=rounds[::-1][:: -(-len(rounds) // ROUNDS_SHOWN) or 1][::-1],
        curves={name: roc[name]["points"] for name in sorted(roc, key=lambda name: roc[name]["auc"])},
    )
    write_atomically(folder / REPORT_FILE, content)
    return folder / REPORT_FILE


def _mix_ups(confusion: dict[str, list[int]]) -> list[tuple[int, str, str, int]]:
    """Return the commonest mistakes: how many, the true class, the predicted one, and the true class's size."""
    mistakes = [
        (count, true, predicted, sum(row))
        for true, row in confusion.items()
        for predicted, count in zip(confusion, row, strict=True)
        if count and predicted != true
    ]
    return sorted(mistakes, key=lambda mistake: -mistake[0])[:MIX_UPS_SHOWN]


def _weights(rounds: list[dict[str, Any]]) -> dict[str, list[tuple[int, float]]]:
    """Return each farm's (round, aggregation weight) points, with the heaviest farms first."""
    by_farm: dict[str, list[tuple[int, float]]] = {}
    for record in rounds:
        for farm, weight in record["weights"].items():
            by_farm.setdefault(farm, []).append((record["round"], weight))
    return dict(sorted(by_farm.items(), key=lambda item: -sum(weight for _, weight in item[1])))
