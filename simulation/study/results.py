"""Turn a study's finished runs into its page, its spreadsheets and a few lines for the terminal."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import Any

from ...common.data.tables.cells import csv_bytes
from ...common.io.console import counted
from ...common.io.files import write_atomically
from ...common.report.pages import figure, page, percent
from ...server.runs import read_summary
from .design import Study, StudyRow
from .figures import Figures, figures_of, mean_of, size_of
from .statistics import Difference, MeanEstimate, beyond_chance, paired_difference, spread_of

COMPARED = {
    "accuracy": "Accuracy",
    "before_last_solve": "Accuracy before the last solve",
    "macro_f1": "Macro F1",
    "rmse": "RMSE",
}


@dataclass
class RowResult:
    """What one row of a study gave over all the seeds."""

    row: StudyRow
    seeds: list[Figures]
    """The numbers of each seed's run."""
    size: Figures
    """The size and latency of the first seed's model."""
    differences: dict[str, Difference] = field(default_factory=dict)
    """For each compared score, its difference from that of the first row of the group."""
    verdicts: dict[str, str] = field(default_factory=dict)
    """Those differences in words."""

    def values(self, key: str) -> list[float]:
        """Return the number named `key` from each seed that has it."""
        return [figures[key] for figures in self.seeds if key in figures]

    def spread(self, key: str) -> MeanEstimate | None:
        """Return the mean of that number over the seeds with its uncertainty, or None if no seed has it."""
        return spread_of(values) if (values := self.values(key)) else None


def write_results(study: Study, folders: Sequence[Sequence[Sequence[Path]]], out: Path) -> list[str]:
    """Write the study's page and its two spreadsheets, and return a line for each row and then the page's path.

    Args:
        study: The study, whose runs have all finished.
        folders: The runs' folders, by row and then by seed. A seed has several where each farm ran alone.
        out: The folder to write into.
    """
    results = [
        RowResult(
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
    curves = {
        name: {result.row.name: _learning_curve(result) for result in group if result.row.reference != "alone"}
        for name, group in groups.items()
    }
    compared = {key: title for key, title in COMPARED.items() if key in keys}
    first = read_summary(folders[0][0][0])  # All runs have the same test set.
    content = page("study.html", study=study, run=first, groups=groups, keys=keys, compared=compared, learning=curves)
    write_atomically(html := out / f"{study.name}.html", content)
    final_keys = [key for key in keys if not key.startswith("round ")]
    write_atomically(out / f"{study.name}.csv", csv_bytes(_summary_table(results, final_keys)))
    run_rows = [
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
    write_atomically(out / f"{study.name}-runs.csv", csv_bytes([["setting", "row", "seed", *keys, "runs"], *run_rows]))
    lines = [_describe(result) for result in results]
    if copies := first.get("copies_left_out"):
        lines.append(f"These scores leave out {counted(copies, 'test photo')} of which a farm had a copy.")
    return [*lines, str(html)]


def _compare(group: list[RowResult]) -> None:
    """Fill in each row's differences from the first of its group, for the scores that both have from every seed."""
    first, *others = group
    for key in COMPARED:
        complete = [
            result for result in others if len(result.values(key)) == len(first.values(key)) == len(first.seeds)
        ]
        for result in complete:
            result.differences[key] = paired_difference(result.values(key), first.values(key))
        p_values = [result.differences[key].p for result in complete]
        for result, is_significant in zip(complete, beyond_chance(p_values), strict=True):
            is_better = (result.differences[key].spread.mean > 0) != (key == "rmse")
            clear = f"{'better' if is_better else 'worse'} than"
            result.verdicts[key] = f"{clear if is_significant else 'these seeds cannot tell it from'} {first.row.name}"


def _learning_curve(result: RowResult) -> list[tuple[int, float]]:
    rounds = range(1, result.row.plan.rounds + 1)
    return [(number, fmean(values)) for number in rounds if (values := result.values(f"round {number}"))]


def _summary_table(results: Sequence[RowResult], keys: Sequence[str]) -> Iterator[list[Any]]:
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
                if difference := result.differences.get(key):
                    cells += [
                        difference.spread.mean,
                        difference.spread.low,
                        difference.spread.high,
                        difference.cohens_d,
                        difference.rank_biserial,
                        difference.p,
                        result.verdicts[key],
                    ]
                yield cells
        yield from ([result.row.group, result.row.name, key, 1, value] for key, value in result.size.items())


def _describe(result: RowResult) -> str:
    key = "rmse" if result.values("rmse") else "accuracy"
    shown = figure if key == "rmse" else percent
    spread = result.spread(key)
    if not spread:
        score = "no score"
    elif spread.sd is None:
        score = f"{key} {shown(spread.mean)}"
    else:
        score = f"{key} {shown(spread.mean)} ± {shown(spread.sd)}"
    name = ", ".join(filter(None, [result.row.group, result.row.name]))
    return "; ".join(filter(None, [f"{name}: {score}", result.verdicts.get(key)]))
