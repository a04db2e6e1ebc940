"""What a handler has at hand while it answers one request."""

from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Protocol, Self

import numpy as np
from cachetools import LRUCache

from ..common.arrays import Arrays
from ..common.config.plan import SELECTION_KEYS, Plan
from ..common.model.model import Model
from ..common.model.patches import MAX_MODEL_BYTES
from ..common.privacy import policy_of
from ..common.protocol.compression import unpack
from ..common.protocol.request import ModelRequest, PlanRequest, SumRequest
from ..common.protocol.requests.scoring import HeldOutRequest
from ..common.secagg.crypto import Cryptography, derive_key
from ..common.secagg.masking import Masking
from .callbacks import Callbacks
from .consent import Consent
from .feature_rows import FeatureRows
from .protection.batches import Batches
from .protection.blur import Blur, SecretBlur
from .protection.cohort import Cohort, CohortClient, StaleSessionError
from .protection.ledger import Ledger
from .protection.secagg import SecAggClient
from .state import ClientState
from .task import Split, Task

# Virtual farms get the same payload in turn.
_unpacked = lru_cache(1)(partial(unpack, limit=MAX_MODEL_BYTES))


class Patches(Protocol):
    """Where a farm keeps its models. The methods are those of `PatchStore`."""

    def add(self, patch: bytes) -> str: ...
    def first_missing(self, version: str) -> str | None: ...
    def model(self, version: str) -> Model: ...


@dataclass(frozen=True)
class Context[AnyTask: Task]:
    """The parts of a farm, and what came with the current request."""

    task: AnyTask
    patches: Patches
    state: ClientState
    callbacks: Callbacks
    consent: Consent
    cohorts: CohortClient
    secagg: SecAggClient
    batches: Batches
    payload: bytes = b""
    masking: Masking | None = None
    _feature_rows: LRUCache[tuple[str, str], FeatureRows] = field(default_factory=partial(LRUCache, 1))

    @classmethod
    def of_farm(
        cls,
        task: AnyTask,
        patches: Patches,
        folder: Path,
        callbacks: Callbacks,
        consent: Consent,
        crypto: Cryptography,
        *,
        survives_restarts: bool = True,
        seed: bytes | None = None,
    ) -> Self:
        """Put a farm together.

        Args:
            task: Its data.
            patches: Its models.
            folder: Where it keeps its notes and its ledger.
            callbacks: Tell whoever runs it what is happening.
            consent: What it agrees to.
            crypto: For its keys and masks.
            survives_restarts: Whether the secrets of a sum under way are kept on disk too.
            seed: The secret behind its lasting key, if it is not to be drawn at random.
        """
        state = ClientState(folder)
        ledger = Ledger(folder, is_veteran=state.has_finished_a_run, seed=seed)
        sessions = folder if survives_restarts else None
        cohorts = CohortClient(crypto, ledger, sessions)
        secagg = SecAggClient(crypto, sessions, consent, cohorts)
        return cls(task, patches, state, callbacks, consent, cohorts, secagg, Batches(folder))

    @property
    def attached(self) -> Arrays:
        """The arrays that came with a `SumRequest`."""
        return _unpacked(self.payload)

    def revision(self, plan: Plan) -> str:
        """Return what changes with the examples in the farm's sums, if the privacy policy lets the server know."""
        if not policy_of(plan).shows_datasets:
            return ""
        return self.cohorts.ledger.secret_hash(self.task.content_key + plan.model_dump_json(include=SELECTION_KEYS))

    def cohort(self, request: SumRequest) -> Cohort:
        """Return a sum's cohort. Raises `StaleSessionError` unless the farm is seated in it with its present data."""
        cohort = self.cohorts.current()
        if request.cohort != cohort.roster.digest or cohort.me.revision != self.revision(request.plan):
            raise StaleSessionError
        return cohort

    def cohort_number(self, plan: Plan, cohort: str) -> int:
        """Return the farm's own number for a cohort, which is 0 for its first, and where the policy guards none."""
        number = self.cohorts.ledger.number_of(cohort)
        return number if policy_of(plan).guards_cohorts else 0

    def blur(self, request: SumRequest, part: str = "") -> Blur:
        """Return the blur of a sum over all the farm's examples, or over the `part` of them that this names."""
        number = self.cohort_number(request.plan, request.cohort)
        if not (number or (part and policy_of(request.plan).guards_cohorts)):
            return Blur()
        # The data is the secret, so that a simulation can repeat a real farm's first run.
        secret = derive_key(self.task.content_key.encode(), f"blur {number} {part}")
        return SecretBlur(secret, self.cohort(request), is_first_cohort=not number)

    def model_and_split(self, request: ModelRequest) -> tuple[Model, Split]:
        """Return the request's model, and the farm's examples as that model parts them."""
        model = self.patches.model(request.model)
        split = self.task.split(model.card, request.plan)
        self.callbacks.on_model(request.plan, model, split)
        return model, split

    def model_and_sample(self, request: HeldOutRequest) -> tuple[Model, Split]:
        """Do as `model_and_split`, but with only those of the held-out examples that a score may count."""
        model, split = self.model_and_split(request)
        is_counted = self.blur(request).counted(split.labels)
        return model, replace(split, held_out=split.held_out[is_counted[split.held_out]])

    def feature_rows(self, request: PlanRequest, model: Model, split: Split) -> FeatureRows:
        """Return the split's features. They are computed once, and serve every step of a solve."""
        key = (model.features_key, split.key)
        if key not in self._feature_rows:
            self._feature_rows.clear()  # Now, so that two sets never share the disk.
            rows = np.concatenate([split.training, split.held_out])
            with self.callbacks.working("Passing photos through the model") as on_progress:
                batches = self.task.features(model, request.plan, rows)
                self._feature_rows[key] = FeatureRows(batches, split, self.state.folder, on_progress)
        return self._feature_rows[key]
