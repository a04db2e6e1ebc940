"""One table, dealt out to virtual farms."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ..client.task import Task
from ..client.tasks.tables import TableTask
from ..common.class_names import distinct_classes
from ..common.config.plan import Plan
from ..common.data.tables.cells import heading_key
from ..common.data.tables.examples import Examples, examples_in, read_for
from ..common.data.tables.table import Table
from ..common.errors import UserError
from ..common.io.console import counted, say
from ..common.io.hashing import short_hash
from ..field.tables import table_test_set
from .partition import dirichlet_partition, partition_by
from .source import PartitionedData, Source
from .troubles import Idle, chosen_farms, idle_farms

QUARTILES = (25, 50, 75)


class _IdleTask(Idle, TableTask):
    pass


def partition_table(source: Source, plan: Plan) -> PartitionedData:
    table = read_for(plan, source.data)
    for heading in (*plan.columns, *plan.exclude, *plan.categories):
        table.column(heading)
    # The column that names the farm is no input, unless the plan asks for it.
    is_unasked = source.by and heading_key(source.by) not in map(heading_key, [*plan.columns, *plan.categories])
    if is_unasked:
        plan = plan.model_copy(update={"exclude": (*plan.exclude, source.by)})
    examples = examples_in(table, plan)
    table, labels = examples.table, examples.labels
    say(*examples.notes, f"{source.data}: {counted(len(table), 'row')}.")
    if source.by:
        names, places = table.column(source.by).levels
        if "" in names:
            raise UserError(
                f"Row {table.rows[places == names.index('')][0]} of {source.data} has no {source.by}, "
                "so it belongs to no farm. Fill it in."
            )
        partition = {farm: np.flatnonzero(np.isin(places, own)) for farm, own in partition_by(names).items()}
    else:
        kinds = labels if labels[0] else _kinds(examples)
        dealt = dirichlet_partition(kinds, np.arange(len(table)), plan.farms, source.alpha, plan.seed)
        partition = {farm: np.array(rows) for farm, rows in dealt.items()}
    table = replace(table.only([*examples.inputs, plan.target or "", *plan.hold_out_by]), notes=())
    idle = idle_farms(plan, {farm: len(rows) for farm, rows in partition.items()})

    def tasks(scratch: Path) -> dict[str, Task]:
        spoilt, shares = _troubled(table, partition, plan)
        chosen = (
            source.chosen({farm: rows.tolist() for farm, rows in shares.items()})
            if source.pooled or source.alone
            else shares
        )
        return {
            farm: (_IdleTask if farm in idle else TableTask)(partial(_share, spoilt, np.asarray(rows)), _teller(farm))
            for farm, rows in chosen.items()
        }

    holdings = source.chosen({farm: table.rows[rows].tolist() for farm, rows in partition.items()})
    return PartitionedData(
        plan=plan,
        key=short_hash(
            b"/".join(rows.tobytes() for rows in (examples.fingerprints, *map(np.array, holdings.values())))
        ),
        holdings=holdings,
        tasks=tasks,
        classes=distinct_classes(set(labels) - {""}),
        test=table_test_set(source.test, plan) if source.test else None,
    )


def _share(table: Table, rows: np.ndarray, plan: Plan) -> Table:
    return table.take(rows)


def _teller(farm: str) -> Callable[..., None]:
    return lambda *lines: say(*(f"{farm}: {line}" for line in lines))


def _kinds(examples: Examples) -> list[str]:
    """The first input's quarters stand in for classes. The target's would give a farm alone an unfair hint."""
    if not (heading := next(iter(examples.inputs), None)):
        return [""] * len(examples.table)
    places = examples.table.column(heading).levels[1]
    return np.searchsorted(np.percentile(places, QUARTILES), places).astype(str).tolist()


def _troubled(table: Table, partition: dict[str, np.ndarray], plan: Plan) -> tuple[Table, dict[str, np.ndarray]]:
    """A wrong label is another row's target."""
    sizes = {farm: len(rows) for farm, rows in partition.items()}
    shares = dict(partition)
    donors = np.arange(len(table))
    for number, trouble in enumerate(plan.troubles):
        if trouble.kind not in ("wrong-labels", "copies", "no-training") or trouble.of or trouble.to:
            raise UserError("A table's troubles are wrong-labels, copies and no-training, for all classes alike.")
        rng = np.random.default_rng([plan.seed, number])
        for farm in chosen_farms(trouble, sizes):
            hit = rng.permutation(partition[farm])[: round(trouble.share * sizes[farm])]
            if trouble.kind == "wrong-labels":
                donors[hit] = rng.integers(len(table), size=len(hit))
            elif trouble.kind == "copies":
                shares[farm] = np.concatenate([shares[farm], np.tile(hit, trouble.times - 1)])
    key = heading_key(plan.target or "")
    return replace(table, columns=table.columns | {key: table.columns[key].take(donors)}), shares
