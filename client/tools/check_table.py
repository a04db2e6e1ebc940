"""How a table is read, and what is wrong with it, before anyone learns from it."""

from typing import Any

import numpy as np

from ...common.data.tables.column import Column
from ...common.data.tables.personal import why_withheld
from ...common.data.tables.table import Table
from ...common.data.tables.terms import levels_of
from ...common.data.tables.values import date_of
from ...common.io.console import counted
from ...common.report.pages import figure

FAR_OUT = 20
"""In gaps between the tenth and the ninetieth percentile. Such a value may be a slip, or a code for nothing."""


def check_table(table: Table) -> dict[str, Any]:
    columns = table.columns.values()
    return {
        "rows": len(table),
        "columns": {column.heading: _described(table, column) for column in columns},
        "problems": [
            *table.notes,
            *(table.describe(column) for column in columns if column.flaw),
            *filter(None, (_far_out(table, column) for column in columns)),
        ],
    }


def table_lines(findings: dict[str, Any]) -> list[str]:
    lines, width = [f"{counted(findings['rows'], 'row')}"], max(map(len, findings["columns"]))
    for heading, one in findings["columns"].items():
        ends = [end if isinstance(end, str) else figure(end, 5).replace(",", "") for end in one.get("range", ())]
        about = [one["kind"], " to ".join(ends), one.get("values") and counted(one["values"], "value")]
        about += [
            one["missing"] and f"{one['missing']:,} missing",
            one["withheld"] and f"stays on the farm, since {one['withheld']}",
        ]
        lines.append(f"  {heading:{width}}  {', '.join(filter(None, about))}")
    return lines + (findings["problems"] or ["Nothing needs mending."])


def _described(table: Table, column: Column) -> dict[str, Any]:
    found: dict[str, Any] = {"kind": column.kind, "withheld": why_withheld(column)}
    if column.kind in ("category", "empty"):
        names, places = levels_of(table, column.heading)
        return found | {"values": len(set(names) - {""}), "missing": int((places == [*names, ""].index("")).sum())}
    ends = [float(np.nanmin(column.numbers)), float(np.nanmax(column.numbers))]
    shown = [str(date_of(end)) for end in ends] if column.kind == "date" else ends
    return found | {
        "range": shown,
        "mean": float(f"{np.nanmean(column.numbers):.10g}"),
        "missing": int(np.isnan(column.numbers).sum()),
    }


def _far_out(table: Table, column: Column) -> str | None:
    if column.kind != "number":
        return None
    low, middle, high = np.nanpercentile(column.numbers, [10, 50, 90])
    if high == low or not len(far := np.flatnonzero(np.abs(column.numbers - middle) > FAR_OUT * (high - low))):
        return None
    return (
        f"Row {table.rows[far[0]]} has {column.numbers[far[0]]:g} under {column.heading}, "
        f"where most have {low:g} to {high:g}. If it means nothing, empty the cell."
    )
