"""A farm's answers in the solves on photos, from features that it computes once."""

import numpy as np

from ...common.arrays import Arrays
from ...common.dp.noise import noisy
from ...common.errors import BadMessageError
from ...common.model.model import Model
from ...common.protocol import messages
from ...common.protocol.compression import quantize_rows
from ...common.protocol.messages import AboutModel
from ..callbacks import Callbacks
from ..state import ClientState
from ..task import Split, Task
from . import dp, readout


class Solving:
    def __init__(self, task: Task, notebook: ClientState, onlooker: Callbacks) -> None:
        self._task = task
        self._notebook = notebook
        self._onlooker = onlooker
        self._rows: dict[object, readout.FeatureRows] = {}

    def part_of_sum(self, ask: AboutModel, model: Model, split: Split, attached: Arrays, *, is_masked: bool) -> Arrays:
        rows, count = self._feature_rows(ask, model, split), len(split.training)
        directions = attached.get("directions", np.empty(0))
        if isinstance(ask, messages.InSolve) and ask.rows == "all":
            count += len(split.held_out)
        match ask:
            case messages.Moments():
                return readout.moments(rows, count, model)
            case messages.Product():
                product = readout.product(rows, count, model, directions, gradient=ask.gradient)
                return (
                    quantize_rows("product", product) if ask.plan.rounding and not is_masked else {"product": product}
                )
            case messages.Spread():
                return readout.spread(rows, count, model)
            case messages.Distances():
                return readout.distances(rows, count, model)
            case messages.Release():
                return noisy(dp.total(ask.what, rows, count, model, directions), ask.rho, ask.plan.noise_quorum)
        raise BadMessageError(f"{type(ask).__name__} is no known ask")

    def _feature_rows(self, ask: AboutModel, model: Model, split: Split) -> readout.FeatureRows:
        """The training rows, then the held-out ones."""
        key = (model.features_key, split.key)
        if key not in self._rows:
            self._rows.clear()
            order = np.concatenate([split.training, split.held_out])
            with self._onlooker.working("Passing photos through the model") as on_progress:
                batches = self._task.features(model, ask.plan, order)
                self._rows[key] = readout.FeatureRows(batches, split.labels[order], self._notebook.folder, on_progress)
        return self._rows[key]
