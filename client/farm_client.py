"""A farm as Flower's `NumPyClient`: the answer to each of the server's asks."""

from functools import lru_cache, partial
from typing import Protocol

import numpy as np
from flwr.client import NumPyClient
from flwr.common import NDArrays, Scalar

from ..common.arrays import Arrays
from ..common.class_names import class_numbers, unaliased
from ..common.config.plan import Plan
from ..common.errors import BadMessageError, UserError
from ..common.metrics.scores import jensen_shannon
from ..common.model.model import Model
from ..common.model.patches import MAX_MODEL_BYTES
from ..common.protocol import messages
from ..common.protocol.compression import pack, unpack
from ..common.protocol.messages import ASK, AboutModel, DatasetInfo, from_flower_arrays, to_flower_arrays
from ..common.secagg.neighbourhood import Masking
from .callbacks import Callbacks
from .consent import Consent, DeclinedError
from .handlers import readout
from .handlers.rounds import Updates
from .handlers.scoring import Scoring
from .handlers.solving import Solving
from .secagg import SecAggClient, StaleSessionError
from .state import ClientState
from .task import Split, Task

LEFT_OUT_OF_A_RETAKE = 0.1
Metrics = dict[str, Scalar]


# Virtual farms get the same ask in turn.
_parsed = lru_cache(1)(ASK.validate_json)
_attached = lru_cache(1)(partial(unpack, limit=MAX_MODEL_BYTES))


class Patches(Protocol):
    def add(self, patch: bytes) -> str: ...
    def first_missing(self, version: str) -> str | None: ...
    def model(self, version: str) -> Model: ...


class FarmClient(NumPyClient):
    def __init__(
        self,
        task: Task,
        patches: Patches,
        notebook: ClientState,
        onlooker: Callbacks,
        consent: Consent,
        masker: SecAggClient,
    ) -> None:
        self._task = task
        self._patches = patches
        self._notebook = notebook
        self._onlooker = onlooker
        self._consent = consent
        self._masker = masker
        self._updates = Updates(task, notebook, onlooker.working)
        self._solving = Solving(task, notebook, onlooker)
        self._scoring = Scoring(task, notebook, onlooker)

    def fit(self, parameters: NDArrays, config: dict[str, Scalar]) -> tuple[NDArrays, int, Metrics]:
        ask = _parsed(str(config.get("ask")))
        masking = Masking.model_validate_json(str(config["masking"])) if "masking" in config else None
        reply = b""
        metrics: Metrics
        try:
            reply, metrics = self._reply(ask, from_flower_arrays(parameters), masking)
        except DeclinedError as error:
            self._onlooker.dismissed(error.for_the_farm)
            metrics = {"declined": str(error)}
        except StaleSessionError:
            metrics = {"stale": True}
        return to_flower_arrays(reply), int(metrics.pop("trained_on", 0)), metrics

    def _reply(self, ask: messages.Ask, payload: bytes, masking: Masking | None) -> tuple[bytes | bytearray, Metrics]:
        if isinstance(ask, messages.Keys | messages.Share | messages.Reveal):
            return self._masker.answer(ask, payload), {}
        if isinstance(ask, messages.Dismiss):
            self._onlooker.dismissed(ask.reason)
        elif isinstance(ask, messages.Store):
            self._patches.add(payload)
        else:
            self._consent.require(ask, masking)
            self._onlooker.invited(ask.plan)
            self._task.prepare(ask.plan)
            if isinstance(ask, AboutModel) and (missing := self._patches.first_missing(ask.model)):
                return b"", {"missing": missing}
            metrics: Metrics = {"examples": 0 if ask.plan.epsilon else len(self._task.labels)}
            if isinstance(ask, messages.SumAsk):
                return self._part_of_sum(ask, payload, masking), metrics
            return b"", metrics | self._told_openly(ask)
        return b"", {}

    def _holdings(self, plan: Plan) -> DatasetInfo:
        holdings = DatasetInfo(examples=0, classes=()) if plan.epsilon else self._task.holdings()
        return holdings.model_copy(update={"trusting": self._consent.fewest_farms == 1})

    def _told_openly(self, ask: messages.Planned) -> Metrics:
        """All that the server learns about this farm alone, as `Consent.notice` lists it."""
        if not isinstance(ask, AboutModel):
            return {"holdings": self._holdings(ask.plan).model_dump_json()}
        model, split = self._opened(ask)
        if isinstance(ask, messages.Train):
            return {"trained_on": len(split.training), "per_class_f1": self._updates.per_class_f1(ask, model, split)}
        if isinstance(ask, messages.Mix):
            counts = np.bincount(split.labels[split.labels >= 0], minlength=len(model.card.classes))
            return {"divergence": round(jensen_shannon(counts, np.array(ask.shares)), 3)}
        if isinstance(ask, messages.Compare):
            self._scoring.compare(ask, model, split)
        elif isinstance(ask, messages.Finish):
            own = self._updates.own_layers(ask.plan, ask.last_kept)
            self._onlooker.finished(model, ask.verdict, Model(model.card, model.weights | own) if own else None)
            self._notebook.keep_learnt(self._task.keys)
            self._notebook.clear()
        return {}

    def _part_of_sum(self, ask: messages.SumAsk, payload: bytes, masking: Masking | None) -> bytes | bytearray:
        if isinstance(ask, messages.Powers | messages.Levels | messages.OfTable):
            arrays = self._of_table(ask, payload)
        else:
            arrays = self._counts(ask) if isinstance(ask, messages.Count) else self._arrays(ask, payload, masking)
        noise_needs = ask.plan.noise_quorum if ask.plan.epsilon else 0
        reply = self._masker.masked(arrays, masking, noise_needs) if masking else pack(arrays)
        if self._consent.ledger:
            self._consent.ledger.charge(ask)
        return reply

    def _of_table(self, ask: messages.Powers | messages.Levels | messages.OfTable, payload: bytes) -> Arrays:
        from .handlers import table_fit, table_schema
        from .tasks import tables  # A farm with photos does without these libraries.

        if not isinstance(table := self._task, tables.TableTask):
            raise BadMessageError("it asks about columns in a run on photos")
        try:
            if isinstance(ask, messages.Powers):
                return table_schema.powers(ask, table.examples, ~self._left_out(ask))
            if isinstance(ask, messages.Levels):
                return table_schema.levels(ask, table.examples, ~self._left_out(ask))
            return table_fit.part_of_sum(ask, table, *self._opened(ask), _attached(payload), self._onlooker.compared)
        except UserError as error:
            raise tables.unfit(error) from None

    def _counts(self, ask: messages.Count) -> Arrays:
        self._onlooker.alone_in(ask.alone_in)
        numbers = np.array(class_numbers(unaliased(self._task.labels, ask.plan.aliases), list(ask.places)))
        places = np.array(list(ask.places.values()), int)[numbers[(numbers >= 0) & ~self._left_out(ask)]]
        return {"counts": np.bincount(places.clip(max=ask.classes), minlength=ask.classes).astype(np.int64)}

    def _arrays(self, ask: AboutModel, payload: bytes, masking: Masking | None) -> Arrays:
        model, split = self._opened(ask)
        if isinstance(ask, messages.Sizes):
            return self._updates.sizes(ask, model, split)
        if isinstance(ask, messages.Update):
            return self._updates.update(ask, model, split, masking and masking.quantizers)
        if isinstance(ask, messages.Score):
            return self._scoring.score(ask, model, split)
        if isinstance(ask, messages.Statistics):
            return readout.statistics(self._task, model, ask.plan, split)
        if isinstance(ask, messages.Review):
            return self._scoring.review(ask, model, self._patches.model(ask.first_model), split)
        return self._solving.part_of_sum(ask, model, split, _attached(payload), is_masked=bool(masking))

    def _opened(self, ask: AboutModel) -> tuple[Model, Split]:
        model = self._patches.model(ask.model)
        split = self._task.split(model.card, ask.plan)
        self._onlooker.asked(ask, model, split)
        too_rare = np.isin(split.labels, ask.without if isinstance(ask, messages.InSolve) else ())
        return model, split.without(too_rare | self._left_out(ask))

    def _left_out(self, ask: messages.Planned) -> np.ndarray:
        """Else a sum less its retake would be exactly the lost farm's message."""
        examples = len(self._task.labels)
        if not (isinstance(ask, messages.Summed) and ask.retake) or ask.plan.epsilon:
            return np.zeros(examples, bool)
        return self._notebook.secret_lots(ask.retake, examples) < LEFT_OUT_OF_A_RETAKE
