"""Checking how a table is read, and what is wrong with it, before anyone learns from it."""

from typing import Any

import numpy as np

from ...common.data.tables.column import Column
from ...common.data.tables.personal import why_sensitive, why_withheld
from ...common.data.tables.table import Table
from ...common.data.tables.terms import levels_of
from ...common.data.tables.values import date_of
from ...common.io.console import counted
from ...common.report.pages import figure

FAR_OUT = 20
"""An outlier is further from the median than this many times the gap between the 10th and 90th percentiles.

Such a value may be a slip, or a code for nothing.
"""


def check_table(table: Table) -> dict[str, Any]:
    """Return a table's number of `rows`, a description of its `columns`, and its `problems`, ready for JSON."""
    columns = table.columns.values()
    return {
        "rows": len(table),
        "columns": {column.heading: _described(table, column) for column in columns},
        "problems": [
            *table.notes,
            *(table.describe(column) for column in columns if column.bad_cell),
            *filter(None, (_outlier_warning(table, column) for column in columns)),
        ],
    }


def table_lines(findings: dict[str, Any]) -> list[str]:
    """Return what `check_table` found as lines for the terminal."""
    lines = [counted(findings["rows"], "row")]
    width = max(map(len, findings["columns"]))
    for heading, column in findings["columns"].items():
        ends = [end if isinstance(end, str) else figure(end, 5).replace(",", "") for end in column.get("range", ())]
        about = [column["kind"]]
        if ends:
            about.append(" to ".join(ends))
        if column.get("values"):
            about.append(counted(column["values"], "value"))
        if column["missing"]:
            about.append(f"{column['missing']:,} missing")
        if column["withheld"]:
            about.append(f"stays on the farm, since {column['withheld']}")
        elif column["needs_approval"]:
            about.append(f"stays on the farm unless approved, since {column['needs_approval']}")
        lines.append(f"  {heading:{width}}  {', '.join(about)}")
    return lines + (findings["problems"] or ["Nothing needs mending."])


def _described(table: Table, column: Column) -> dict[str, Any]:
    """Return a column's kind, why it stays on the farm, its range or number of values, and its missing cells."""
    description: dict[str, Any] = {
        "kind": column.kind,
        "withheld": why_withheld(column),
        "needs_approval": why_sensitive(column.heading),
    }
    if column.kind in ("category", "empty"):
        names, codes = levels_of(table, column.heading)
        return description | {"values": len(set(names) - {""}), "missing": int((codes == [*names, ""].index("")).sum())}
    ends = [float(np.nanmin(column.numbers)), float(np.nanmax(column.numbers))]
    shown = [str(date_of(end)) for end in ends] if column.kind == "date" else ends
    return description | {
        "range": shown,
        "mean": float(f"{np.nanmean(column.numbers):.10g}"),
        "missing": int(np.isnan(column.numbers).sum()),
    }


def _outlier_warning(table: Table, column: Column) -> str | None:
    """Return a warning about a numeric column's first outlier, or None if it has none."""
    if column.kind != "number":
        return None
    low, middle, high = np.nanpercentile(column.numbers, [10, 50, 90])
    if high == low or not len(far := np.flatnonzero(np.abs(column.numbers - middle) > FAR_OUT * (high - low))):
        return None
    return (
        f"Row {table.row_name(far[0])} has {column.numbers[far[0]]:g} under {column.heading}, "
        f"where most have {low:g} to {high:g}. If it means nothing, empty the cell."
    )
