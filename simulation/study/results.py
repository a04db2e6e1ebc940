"""From a study's finished runs to its page, its spreadsheets and a few lines."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import Any

from ...common.data.tables.cells import csv_bytes
from ...common.io.files import write_atomically
from ...common.report.pages import figure, page, percent
from ...server.summary import read_summary
from .design import Row, Study
from .figures import Figures, figures_of, mean_of, size_of
from .statistics import Difference, Spread, beyond_chance, paired, spread_of

COMPARED = {
    "accuracy": "Accuracy",
    "before_last_solve": "Accuracy before the last solve",
    "macro_f1": "Macro F1",
    "rmse": "RMSE",
}


@dataclass
class Result:
    row: Row
    seeds: list[Figures]
    size: Figures
    differences: dict[str, Difference] = field(default_factory=dict)
    verdicts: dict[str, str] = field(default_factory=dict)
    """Against the first row of the group."""

    def values(self, key: str) -> list[float]:
        return [figures[key] for figures in self.seeds if key in figures]

    def spread(self, key: str) -> Spread | None:
        return spread_of(values) if (values := self.values(key)) else None


def write_results(study: Study, folders: Sequence[Sequence[Sequence[Path]]], out: Path) -> list[str]:
    """`folders` has each row's runs, seed by seed."""
    results = [
        Result(
            row,
            [mean_of([figures_of(read_summary(run), study.target) for run in runs]) for runs in seeds],
            size_of(row, seeds[0][0]),
        )
        for row, seeds in zip(study.rows, folders, strict=True)
    ]
    groups = {name: list(group) for name, group in groupby(results, lambda result: result.row.group)}
    for group in groups.values():
        _compare(group)
    keys = list(dict.fromkeys(key for result in results for figures in result.seeds for key in figures))
    learning = {
        name: {r.row.name: _curve(r) for r in group if r.row.reference != "alone"} for name, group in groups.items()
    }
    compared = {key: title for key, title in COMPARED.items() if key in keys}
    shown = page("study.html", study=study, groups=groups, keys=keys, compared=compared, learning=learning)
    write_atomically(html := out / f"{study.name}.html", shown)
    write_atomically(
        out / f"{study.name}.csv", csv_bytes(_table(results, [key for key in keys if "round " not in key]))
    )
    each = [
        [
            result.row.group,
            result.row.name,
            seed,
            *(figures.get(key, "") for key in keys),
            " ".join(run.name for run in runs),
        ]
        for result, seeds in zip(results, folders, strict=True)
        for seed, figures, runs in zip(study.seeds, result.seeds, seeds, strict=True)
    ]
    write_atomically(out / f"{study.name}-runs.csv", csv_bytes([["setting", "row", "seed", *keys, "runs"], *each]))
    return [*(_line(result) for result in results), str(html)]


def _compare(group: list[Result]) -> None:
    first, *others = group
    for key in COMPARED:
        whole = [result for result in others if len(result.values(key)) == len(first.values(key)) == len(first.seeds)]
        for result in whole:
            result.differences[key] = paired(result.values(key), first.values(key))
        for result, is_clear in zip(whole, beyond_chance([r.differences[key].p for r in whole]), strict=True):
            is_better = (result.differences[key].spread.mean > 0) != (key == "rmse")
            clear = f"{'better' if is_better else 'worse'} than"
            result.verdicts[key] = f"{clear if is_clear else 'these seeds cannot tell it from'} {first.row.name}"


def _curve(result: Result) -> list[tuple[int, float]]:
    rounds = range(1, result.row.plan.rounds + 1)
    return [(number, fmean(values)) for number in rounds if (values := result.values(f"round {number}"))]


def _table(results: Sequence[Result], keys: Sequence[str]) -> Iterator[list[Any]]:
    yield [
        "setting",
        "row",
        "measure",
        "seeds",
        "mean",
        "sd",
        "low_95",
        "high_95",
        "difference",
        "difference_low_95",
        "difference_high_95",
        "cohens_d",
        "rank_biserial",
        "p",
        "verdict",
    ]
    for result in results:
        for key in keys:
            if spread := result.spread(key):
                cells = [result.row.group, result.row.name, key, len(result.values(key)), *asdict(spread).values()]
                if gap := result.differences.get(key):
                    cells += [
                        gap.spread.mean,
                        gap.spread.low,
                        gap.spread.high,
                        gap.cohens_d,
                        gap.rank_biserial,
                        gap.p,
                        result.verdicts[key],
                    ]
                yield cells
        yield from ([result.row.group, result.row.name, key, 1, value] for key, value in result.size.items())


def _line(result: Result) -> str:
    key, shown = ("rmse", figure) if result.values("rmse") else ("accuracy", percent)
    spread = result.spread(key)
    score = (
        "no score" if not spread else f"{key} {shown(spread.mean)}" + f" ± {shown(spread.sd)}" * (spread.sd is not None)
    )
    name = ", ".join(filter(None, [result.row.group, result.row.name]))
    return "; ".join(filter(None, [f"{name}: {score}", result.verdicts.get(key)]))
