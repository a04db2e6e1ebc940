"""A server that keeps every sum that it opens, over runs with the same farms."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from records import learnt, saved

from farmfed.common.config.plan import Plan
from farmfed.common.data.tables.examples import examples_in
from farmfed.common.data.tables.table import read_table
from farmfed.common.data.tables.terms import numbers_of, terms_of
from farmfed.common.model.linear import from_upper_triangle
from farmfed.server.aggregation.federation import Federation
from farmfed.server.checkpoint import RunFolder


@dataclass
class Run:
    path: Path
    plan: Plan
    model: object
    summary: dict
    sums: list
    """Each request with its total."""

    def totals(self, name):
        return [total[name] for _, total in self.sums if name in total]

    def columns(self, path=None):
        """Return the true rows as the run's Gram matrices have them: a one, the terms and the target."""
        schema, classes = self.model.card.columns, self.model.card.classes
        table = read_table(path or self.path)
        if classes:
            target = 2.0 * np.array(self.model.card.numbers(examples_in(table, self.plan).labels)) - 1
        else:
            target = (numbers_of(table, schema.target) - schema.target.mean) / schema.target.scale
        return np.column_stack([np.ones(len(table)), terms_of(table, schema.inputs), target])

    def folds(self):
        return examples_in(read_table(self.path), self.plan).folds

    def fold_grams(self):
        """Return each fold's Gram matrix, which for two classes is in the first Hessians and gradients."""
        if not self.model.card.classes:
            return from_upper_triangle(self.totals("grams")[0]) if self.totals("grams") else None
        hessians = 4 * from_upper_triangle(self.totals("hessians")[0][:5])
        grams = np.pad(hessians, ((0, 0), (0, 1), (0, 1)))
        grams[:, -1, :-1] = grams[:, :-1, -1] = -2 * self.totals("gradients")[0][:5, 0]
        grams[:, -1, -1] = grams[:, 0, 0]
        return grams.sum(axis=0) / 4 - grams

    def gram(self):
        """Return the best Gram matrix of all rows."""
        if self.model.card.classes or not self.totals("gram"):
            return self.fold_grams().sum(axis=0)
        return from_upper_triangle(self.totals("gram")[-1])


class KeepingServer:
    def __init__(self, folder, monkeypatch):
        self.folder = folder
        self._sums = []
        self._runs = 0
        add_up, open_folder, remove = Federation.sum, RunFolder.__init__, shutil.rmtree

        def kept(federation, requests, *given, **named):
            total = add_up(federation, requests, *given, **named)
            self._sums.append((next(iter(requests.values())), total.value))
            return total

        def with_the_same_farms(run_folder, *given, **named):
            open_folder(run_folder, *given, **named)
            run_folder.virtual_farms = self.folder / "farms"

        monkeypatch.setattr(Federation, "sum", kept)
        monkeypatch.setattr(RunFolder, "__init__", with_the_same_farms)
        monkeypatch.setattr(
            shutil, "rmtree", lambda path, **named: path == self.folder / "farms" or remove(path, **named)
        )

    def run(self, frame, **keys):
        """Learn from these rows. Each run is a cohort of its own, as if some farm's data had changed."""
        self._runs += 1
        self._sums = []
        self.folder.mkdir(exist_ok=True)
        path = saved(frame, self.folder / f"rows-{self._runs}.csv")
        keys = {"target": "harvest", "held_out": 0.1 + self._runs / 1000} | keys
        model, summary = learnt(path, out=self.folder / f"run-{self._runs}", **keys)
        if by := keys.pop("by", None):
            keys["exclude"] = [*keys.get("exclude", ()), by]
        return Run(path, Plan(**keys), model, summary, self._sums)
