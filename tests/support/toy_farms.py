"""Farms with the real client and a few numbers for data, and a server that a test plays step by step."""

import secrets
from types import SimpleNamespace

import numpy as np

from farmfed.client.callbacks import Callbacks
from farmfed.client.consent import Consent
from farmfed.client.context import Context
from farmfed.client.farm_client import FarmClient
from farmfed.client.handlers import SHARED_HANDLERS
from farmfed.client.task import Split
from farmfed.common.config.plan import Plan
from farmfed.common.privacy import Trust
from farmfed.common.protocol.request import PrivacyLevel, SumRequest, from_flower_arrays, to_flower_arrays
from farmfed.common.protocol.requests.control import DatasetInfo, HandshakeRequest
from farmfed.common.protocol.requests.rounds import MarkReply, MarkRequest, UpdateRequest
from farmfed.common.protocol.requests.secagg import (
    ConfirmRequest,
    GroupSecretRequest,
    KeysRequest,
    RosterRequest,
    SharesRequest,
    UnmaskRequest,
)
from farmfed.common.protocol.specs import ArraySpec
from farmfed.common.secagg.crypto import BOX_BYTES, SEED_BYTES, TAG_BYTES, Cryptography
from farmfed.common.secagg.masking import PLACE_BYTES, PUBLIC_BYTES, Masking, add_own_mask, add_pair_masks, binding_of
from farmfed.common.secagg.neighbourhood import Ring
from farmfed.common.secagg.quantization import QuantizedMessage, Quantizer
from farmfed.common.secagg.roster import Peer, Roster
from farmfed.strategies.local import Training

WIDTH = 64
PLAN = Plan(strategy="fedavg")
CRYPTO = Cryptography()


class TotalRequest(SumRequest):
    """Sum the rows, times `factor` and any attached `factor`."""

    kind = "total"
    sums = "rows"

    factor: float = 1

    def reply_specs(self, scope):
        return {"x": ArraySpec((1, WIDTH), 1e4, 1e-6)}


class TolerantRequest(TotalRequest):
    kind = "tolerant"
    tolerates_dropouts = True


class NoisyTotalRequest(TolerantRequest):
    kind = "noisy_total"
    privacy_levels = frozenset({PrivacyLevel.DIFFERENTIAL_PRIVACY})

    @property
    def privacy_cost(self):
        return 1e-3


def _total(request, context):
    weights = context.blur(request).weights(np.zeros(len(context.task.rows), int))
    attached = context.attached["factor"] if context.payload and context.attached else 1
    return {"x": request.factor * attached * (weights[None] @ context.task.rows)}


class ToyTask:
    """A task and its learner. A round's update is the mean of half of the rows, which the order chooses."""

    handlers = SHARED_HANDLERS | dict.fromkeys((TotalRequest, TolerantRequest, NoisyTotalRequest), _total)
    columns = {}  # noqa: RUF012
    labels = ("",) * 20

    def __init__(self, number):
        self.rows = np.random.default_rng(number).normal(size=(20, WIDTH))
        self.total = self.rows.sum(axis=0)
        self.stamp = self.content_key = f"{number:x}"
        self.updates = []

    def prepare(self, plan): ...

    def identities(self):
        return np.arange(20, dtype=np.uint64)

    def split(self, card, plan):
        return Split(np.zeros(20, int), np.arange(20), np.arange(0))

    def learner(self, model, plan):
        return self

    def load(self, arrays): ...

    def train(self, split, learning_rate, correction, rng, on_progress):
        self.updates.append(learning_rate * rng.permutation(self.rows)[:10].mean(axis=0))
        return Training({"x": self.updates[-1][None].astype(np.float32)}, 1, {})


class RefusalError(Exception):
    """A farm has declined, or has answered that the step is stale."""


def masking_with(step=1e-7, width=4, **fields):
    return Masking(quantizers={"x": Quantizer(shape=(1, WIDTH), bound=1e4, step=step, width=width)}, **fields)


class PlayedServer:
    """Sends whatever a test likes to farms that do not trust it. Farms are numbers, and the first are seated."""

    def __init__(self, folder, farms, plan=PLAN):
        self.folder = folder
        self.plan = plan
        self.tasks = [ToyTask(number) for number in range(farms)]
        self.restart_farms()
        handshake = HandshakeRequest(plan=plan, rho_left=0)
        self.datasets = {}
        self.datasets = {farm: DatasetInfo.from_metrics(self.ask(farm, handshake)[1]) for farm in range(farms)}
        self.seat(farms)

    def restart_farms(self):
        model = SimpleNamespace(card=SimpleNamespace(classes=()), weights={})
        patches = SimpleNamespace(first_missing=lambda version: None, model=lambda version: model)
        self.contexts = [
            Context.of_farm(
                task, patches, self.folder / str(n), Callbacks(), Consent(Trust()), CRYPTO, seed=bytes([n]) * SEED_BYTES
            )
            for n, task in enumerate(self.tasks)
        ]

    def ask(self, farm, request, payload=b"", masking=None):
        config = {"kind": request.kind, "request": request.model_dump_json()}
        config |= {"revision": self.datasets[farm].revision} if self.datasets else {}
        config |= {"masking": masking.model_dump_json()} if masking else {}
        arrays, _, metrics = FarmClient(self.contexts[farm]).fit(to_flower_arrays(payload), config)
        if "declined" in metrics or "stale" in metrics:
            raise RefusalError(metrics.get("declined", "stale"))
        return from_flower_arrays(arrays), metrics

    def seat(self, farms):
        self.farms = range(farms)
        told = [self.datasets[farm].model_dump(include={"key", "revision", "examples"}) for farm in self.farms]
        roster = Roster(peers=[Peer(name=str(farm), **own) for farm, own in enumerate(told)])
        boxes = self.ask(0, GroupSecretRequest(roster=roster))[0]
        for farm in self.farms:
            self.ask(farm, RosterRequest(roster=roster), boxes[farm * BOX_BYTES :][:BOX_BYTES])
        self.cohort = roster.digest

    def start(self, *, recoverable, session=None, forge=lambda farm, keys: keys):
        """Exchange keys and shares. `forge` takes a farm and all the keys to those that the farm is shown."""
        self.session = session or secrets.token_hex(16)
        request = KeysRequest(session=self.session, cohort=self.cohort, recoverable=recoverable)
        replies = [self.ask(farm, request)[0] for farm in self.farms]
        self.ring = Ring(np.array([int.from_bytes(one[:PLACE_BYTES]) for one in replies]), recoverable=recoverable)
        self.keys = b"".join(one[PLACE_BYTES:][:PUBLIC_BYTES] for one in replies)
        tags = self._stacked(dict(enumerate(one[PLACE_BYTES + PUBLIC_BYTES :] for one in replies)), TAG_BYTES)
        request = SharesRequest(session=self.session, absent=())
        self.boxes = {
            farm: self.ask(farm, request, forge(farm, self.keys) + self.ring.addressed_to(farm, tags).tobytes())[0]
            for farm in self.farms
        }
        self.messages, self.bindings, self.tags = {}, {}, {}

    def mask(self, farms, request, masking=None, attached=b""):
        request = request.model_copy(update={"cohort": self.cohort})
        masking = (masking or masking_with()).model_copy(update={"session": self.session})
        for farm in farms:
            self.messages[farm] = self.ask(farm, request, attached, masking)[0]
            self.bindings[farm] = binding_of(CRYPTO, request, attached, masking, self.keys)
        self.masking = masking

    def mask_updates(self, weights, last_kept=None, masking=None, **fields):
        """Have the seated farms mask their updates. Unless `masking` has other weights, they are shown the true."""
        fields = {"plan": self.plan, "model": "0" * 64, "round": 1, "learning_rate": 1} | fields
        own = [fields | {"last_kept": last_kept[farm] if last_kept else 0} for farm in self.farms]
        marks = [MarkReply.from_metrics(self.ask(farm, MarkRequest(**own[farm]))[1]).mark for farm in self.farms]
        masking = masking or masking_with()
        masking = masking.model_copy(update={"weights": masking.weights or tuple(weights), "marks": tuple(marks)})
        for farm in self.farms:
            self.mask([farm], UpdateRequest(**own[farm], weight=weights[farm], mark=marks[farm]), masking)

    def confirm(self, farms, lost=()):
        self.tags |= {farm: self.ask(farm, ConfirmRequest(session=self.session, lost=lost))[0] for farm in farms}

    def seeds(self, farms):
        """Get these farms' shares, and return the one seed of each farm that they give."""
        boxes, tags = self._stacked(self.boxes, BOX_BYTES), self._stacked(self.tags, TAG_BYTES)
        request = UnmaskRequest(session=self.session)
        payloads = {farm: tags[:, farm].tobytes() + self.ring.addressed_to(farm, boxes).tobytes() for farm in farms}
        revealed = self._stacked({farm: self.ask(farm, request, payloads[farm])[0] for farm in farms}, SEED_BYTES)
        seeds = {}
        for owner in self.farms:
            holders = self.ring.neighbourhood(owner).tolist()
            shares = [share.tobytes() for share in self.ring.addressed_to(owner, revealed)]
            held = [(slot, shares[slot]) for slot, holder in enumerate(holders) if holder in farms]
            is_told = owner in farms
            seeds[owner] = (
                shares[holders.index(owner)] if is_told else CRYPTO.combine(dict(held[: self.ring.threshold]))
            )
        return seeds

    def added(self, farms, seeds=None, lost=()):
        """Add up these farms' messages, less the masks that the seeds give, and return the numbers unchecked."""
        total = QuantizedMessage(self.masking.quantizers)
        for farm in farms:
            total.add(self.messages[farm])
            if seeds:
                add_own_mask(CRYPTO, total, seeds[farm], undo=True)
            for other in set(lost) & set(self.ring.neighbourhood(farm)):
                add_pair_masks(CRYPTO, total, seeds[other], other, np.array([farm]), self.keys, self.bindings[farm])
        return self.numbers_in(total)

    def numbers_in(self, message):
        quantizer = self.masking.quantizers["x"]
        return np.frombuffer(message.content, f"<i{quantizer.width}", WIDTH, offset=8) * quantizer.step

    def opened(self, lost=(), confirming=None):
        """Open the sum without the `lost` farms, with the help of all the others or of those `confirming`."""
        in_sum = [farm for farm in self.farms if farm not in lost]
        self.confirm(confirming or in_sum, lost)
        return self.added(in_sum, self.seeds(confirming or in_sum), lost)

    def updates_summed(self, weights, lost=(), confirming=None, **keys):
        self.start(recoverable=True)
        self.mask_updates(weights, **keys)
        return self.opened(lost, confirming)

    def _stacked(self, replies, size):
        blank = bytes(len(next(iter(replies.values()))))
        content = b"".join(replies.get(farm, blank) for farm in self.farms)
        return np.frombuffer(content, np.uint8).reshape(len(self.farms), -1, size)
