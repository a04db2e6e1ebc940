"""Partition one table's rows among virtual farms."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ...client.task import Task
from ...client.tasks.tables import TableTask
from ...common.class_names import distinct_classes
from ...common.config.plan import Plan
from ...common.data.tables.examples import Examples, examples_in, read_table_for
from ...common.data.tables.headings import heading_key
from ...common.data.tables.personal import why_sensitive, why_withheld
from ...common.data.tables.table import Table
from ...common.errors import UserError
from ...common.io.console import counted, say
from ...common.io.hashing import short_hash
from ...field.tables import table_test_set
from ..troubles import IdleMixin, chosen_farms, idle_farms
from .partition import dirichlet_partition, partition_by
from .source import PartitionedData, Source

QUARTILES = (25, 50, 75)


class _IdleTask(IdleMixin, TableTask):
    pass


def partition_table(source: Source, plan: Plan) -> PartitionedData:
    """Read the source's table, and partition its rows by its column `by` or else by Dirichlet draws.

    The plan's corruptions are applied later, when the farms' tasks are built.
    """
    table = read_table_for(plan, source.data)
    for heading in (*plan.columns, *plan.exclude, *plan.categories):
        table.column(heading)
    # The column that names the farm is no input, unless the plan asks for it.
    is_unasked = source.by and heading_key(source.by) not in map(heading_key, [*plan.columns, *plan.categories])
    if is_unasked:
        plan = plan.model_copy(update={"exclude": (*plan.exclude, source.by)})
    left_out = _unapproved(table, plan)
    examples = examples_in(table, plan.model_copy(update={"exclude": (*plan.exclude, *left_out)}))
    table = examples.table
    labels = examples.labels
    say(*examples.notes, f"{source.data}: {counted(len(table), 'row')}.")
    if source.by:
        names, places = table.column(source.by).levels
        if "" in names:
            raise UserError(
                f"Row {table.row_name(int(np.argmax(places == names.index(''))))} of {source.data} has no {source.by}, "
                "so it belongs to no farm. Fill it in."
            )
        partition = {
            farm: np.flatnonzero(np.isin(places, name_numbers)) for farm, name_numbers in partition_by(names).items()
        }
    else:
        strata = labels if labels[0] else _quartile_strata(examples)
        drawn = dirichlet_partition(strata, np.arange(len(table)), plan.farms, source.alpha, plan.seed)
        partition = {farm: np.array(rows) for farm, rows in drawn.items()}
    table = replace(table.only([*examples.inputs, plan.target or "", *plan.hold_out_by]), notes=())
    idle = idle_farms(plan, {farm: len(rows) for farm, rows in partition.items()})

    def tasks(scratch: Path) -> dict[str, Task]:
        corrupted, rows_by_farm = _corrupt(table, partition, plan)
        if source.pooled or source.alone:
            rows_by_farm = source.participants({farm: rows.tolist() for farm, rows in rows_by_farm.items()})
        return {
            farm: (_IdleTask if farm in idle else TableTask)(
                partial(_farm_table, corrupted, np.asarray(rows)), _farm_reporter(farm), table.has
            )
            for farm, rows in rows_by_farm.items()
        }

    examples_by_farm = source.participants({farm: table.rows[rows].tolist() for farm, rows in partition.items()})
    return PartitionedData(
        plan=plan,
        key=short_hash(
            b"/".join(rows.tobytes() for rows in (examples.fingerprints, *map(np.array, examples_by_farm.values())))
        ),
        examples_by_farm=examples_by_farm,
        tasks=tasks,
        classes=distinct_classes(set(labels) - {""}),
        test=table_test_set(source.test, plan) if source.test else None,
    )


def _unapproved(table: Table, plan: Plan) -> list[str]:
    """List the columns that real farms would keep back, and say so. One that the plan names counts as approved."""
    named = set(map(heading_key, [plan.target or "", *plan.columns, *plan.categories, *plan.hold_out_by]))
    excluded = set(map(heading_key, plan.exclude))
    left_out = []
    for key, column in table.columns.items():
        if why_withheld(column) or not (why := why_sensitive(column.heading)):
            continue
        if key in named:
            say(f"Real farms must approve the column {column.heading} with --allow-columns, since {why}.")
        elif key not in excluded and not plan.columns:
            say(f"Leaving out {column.heading}, as real farms do, since {why}. List it in columns to use it.")
            left_out.append(column.heading)
    return left_out


def _farm_table(table: Table, rows: np.ndarray, plan: Plan) -> Table:
    """Return one farm's rows. `TableTask` passes a plan, which is not needed for a table that is already read."""
    return table.take(rows)


def _farm_reporter(farm: str) -> Callable[..., None]:
    """Return a `say` that starts each line with the farm's name."""
    return lambda *lines: say(*(f"{farm}: {line}" for line in lines))


def _quartile_strata(examples: Examples) -> list[str]:
    """Label each row by its quartile of the first input, for a Dirichlet partition of a table without classes.

    The target's quartiles would give a farm alone an unfair hint.
    """
    if not (heading := next(iter(examples.inputs), None)):
        return [""] * len(examples.table)
    places = examples.table.column(heading).levels[1]
    return np.searchsorted(np.percentile(places, QUARTILES), places).astype(str).tolist()


def _corrupt(table: Table, partition: dict[str, np.ndarray], plan: Plan) -> tuple[Table, dict[str, np.ndarray]]:
    """Return the table and each farm's rows after the plan's corruptions. A wrong label is another row's target."""
    sizes = {farm: len(rows) for farm, rows in partition.items()}
    rows_by_farm = dict(partition)
    donors = np.arange(len(table))
    for number, trouble in enumerate(plan.troubles):
        if trouble.kind not in ("wrong-labels", "copies", "no-training") or trouble.of or trouble.to:
            raise UserError("A table's troubles are wrong-labels, copies and no-training, for all classes alike.")
        rng = np.random.default_rng([plan.seed, number])
        for farm in chosen_farms(trouble, sizes):
            affected = rng.permutation(partition[farm])[: round(trouble.share * sizes[farm])]
            if trouble.kind == "wrong-labels":
                donors[affected] = rng.integers(len(table), size=len(affected))
            elif trouble.kind == "copies":
                rows_by_farm[farm] = np.concatenate([rows_by_farm[farm], np.tile(affected, trouble.times - 1)])
    key = heading_key(plan.target or "")
    return replace(table, columns=table.columns | {key: table.columns[key].take(donors)}), rows_by_farm
