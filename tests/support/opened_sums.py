"""Reading a table's Gram matrices from the audit's transcripts, over runs with the same farms."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from audit import Transcript, transcript_of
from records import saved

from farmfed.common.config.plan import Plan
from farmfed.common.data.tables.examples import examples_in
from farmfed.common.data.tables.table import read_table
from farmfed.common.data.tables.terms import numbers_of, terms_of
from farmfed.common.model.linear import from_upper_triangle
from farmfed.simulation.data.source import Source
from farmfed.simulation.simulate import partition_data


@dataclass
class Run:
    path: Path
    plan: Plan
    transcript: Transcript

    @property
    def model(self):
        return self.transcript.model

    def totals(self, name):
        return [one.total[name] for one in self.transcript.sums if name in one.total]

    def is_exact(self):
        """Tell whether the fit rests on sums without blur."""
        return any(self.transcript.opened(kind, blurred=False) for kind in ("gram", "logistic_gradient"))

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

    def grams(self):
        """Return each Gram matrix of all rows that was opened, exact or blurred."""
        return from_upper_triangle(np.unique(self.totals("gram"), axis=0))

    def gram(self):
        """Return the best Gram matrix of all rows."""
        if self.model.card.classes or not self.totals("gram"):
            return self.fold_grams().sum(axis=0)
        return from_upper_triangle(self.totals("gram")[-1])


class KeepingServer:
    def __init__(self, folder):
        self._folder = folder
        self._runs = 0

    def run(self, frame, by="site", **keys):
        """Learn from these rows. Each run is a cohort of its own, as if some farm's data had changed."""
        self._runs += 1
        path = saved(frame, self._folder / f"rows-{self._runs}.csv")
        keys = {"target": "harvest", "held_out": 0.1 + self._runs / 1000, "farms": frame[by].nunique()} | keys
        data = partition_data(Source(path, None, 1, by, None), Plan(**keys))
        out, homes = self._folder / f"run-{self._runs}", self._folder / "homes"
        return Run(path, data.plan, transcript_of(data.tasks(homes), data.plan, out, homes))
