"""What a handler has at hand while it answers one request."""

from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Generic, Protocol, TypeVar

import numpy as np
from cachetools import LRUCache

from ..common.arrays import Arrays
from ..common.config.plan import Plan
from ..common.model.model import Model
from ..common.model.patches import MAX_MODEL_BYTES
from ..common.privacy import policy_of
from ..common.protocol.compression import unpack
from ..common.protocol.request import ModelRequest, PlanRequest, SumRequest
from ..common.secagg.neighbourhood import Masking
from .callbacks import Callbacks
from .consent import Consent
from .feature_rows import FeatureRows
from .secagg import SecAggClient
from .state import ClientState
from .task import Split, Task

AnyTask = TypeVar("AnyTask", bound=Task)

WITHHELD_FROM_A_RETAKE = 0.1

# Virtual farms get the same payload in turn.
_unpacked = lru_cache(1)(partial(unpack, limit=MAX_MODEL_BYTES))


class Patches(Protocol):
    """Where a farm keeps its models. The methods are those of `PatchStore`."""

    def add(self, patch: bytes) -> str: ...
    def first_missing(self, version: str) -> str | None: ...
    def model(self, version: str) -> Model: ...


@dataclass(frozen=True)
class Context(Generic[AnyTask]):
    """The parts of a farm, and what came with the current request."""

    task: AnyTask
    patches: Patches
    state: ClientState
    callbacks: Callbacks
    consent: Consent
    secagg: SecAggClient
    payload: bytes = b""
    masking: Masking | None = None
    _feature_rows: LRUCache[tuple[str, str], FeatureRows] = field(default_factory=partial(LRUCache, 1))

    @property
    def attached(self) -> Arrays:
        """The arrays that came with a `SumRequest`."""
        return _unpacked(self.payload)

    def revision(self, plan: Plan) -> str:
        """Return what tells the server that the farm's data has changed, if the plan's privacy policy lets it know."""
        return self.state.secret_hash(self.task.content_key) if policy_of(plan).shows_datasets else ""

    def model_and_split(self, request: ModelRequest) -> tuple[Model, Split]:
        """Return the request's model, and the examples that the reply may rest on."""
        model = self.patches.model(request.model)
        split = self.task.split(model.card, request.plan)
        self.callbacks.on_model(request.plan, model, split)
        return model, split.without(self.withheld(request))

    def withheld(self, request: PlanRequest) -> np.ndarray:
        """Choose the examples to leave out when a sum is repeated without a lost farm.

        Otherwise the difference between the two sums would be that farm's reply.
        """
        examples = len(self.task.labels)
        if isinstance(request, SumRequest) and request.retake and policy_of(request.plan).guards_cohorts:
            return self.state.secret_uniforms(request.retake, examples) < WITHHELD_FROM_A_RETAKE
        return np.zeros(examples, bool)

    def feature_rows(self, request: PlanRequest, model: Model, split: Split) -> FeatureRows:
        """Return the split's features. They are computed once, and serve every step of a solve."""
        key = (model.features_key, split.key)
        if key not in self._feature_rows:
            self._feature_rows.clear()  # Now, so that two sets never share the disk.
            rows = np.concatenate([split.training, split.held_out])
            with self.callbacks.working("Passing photos through the model") as on_progress:
                batches = self.task.features(model, request.plan, rows)
                self._feature_rows[key] = FeatureRows(
                    batches, split.labels[rows], len(split.training), self.state.folder, on_progress
                )
        return self._feature_rows[key]
