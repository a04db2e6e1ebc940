"""Photos as a farm's task."""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np
from torch import Tensor

from ..common.cache import Cache
from ..common.classes import class_key, distinct_classes
from ..common.messages import Holdings
from ..common.model.anatomy import trained_arrays
from ..common.model.file import FLIPS, Card, Model
from ..common.model.hybrid import network_of
from ..common.model.speed import quickened
from ..common.parallel import WORKERS, batches, in_parallel
from ..common.photos.augment import augmented
from ..common.photos.catalogue import Photo
from ..common.photos.copies import picture_lots
from ..common.photos.features import Extractor
from ..common.photos.holdout import held_out_order
from ..common.plan import Plan
from .consent import DeclinedError
from .task import Learner, Split
from .training import NetworkLearner


class PhotoTask:
    def __init__(self, photos: Sequence[Photo], cache: Cache, pictures: np.ndarray | None = None) -> None:
        """`pictures` is the photos' `picture_lots`, if the caller has them."""
        self.labels: Sequence[str] = [photo.label for photo in photos]
        self.keys: Sequence[str] = [photo.key for photo in photos]
        self._pictures = picture_lots(photos) if pictures is None else pictures
        self._lots = held_out_order(photos, self._pictures)
        self.stamp = hashlib.sha256(ascii([(p.key, class_key(p.label)) for p in photos]).encode()).hexdigest()
        self._photos = photos
        self._cache = cache

    def prepare(self, plan: Plan) -> None:
        if plan.target:
            raise DeclinedError(f"The plan is for tables with a column {plan.target}, and this farm has photos.")

    def holdings(self) -> Holdings:
        return Holdings(examples=len(self.labels), classes=distinct_classes(self.labels))

    def split(self, card: Card, plan: Plan) -> Split:
        # Differential privacy needs each example's side to depend on no other example.
        lots = np.array([int(key[:8], 16) / 2**32 for key in self.keys]) if plan.epsilon else self._lots
        return Split.by_lot(np.array(card.numbers(self.labels)), lots, plan.held_out)

    def originals(self) -> np.ndarray:
        return np.unique(self._pictures, return_index=True)[1]

    def features(self, model: Model, plan: Plan, rows: np.ndarray) -> Iterator[np.ndarray]:
        return self._extractor(model, plan).features([self._photos[row] for row in rows])

    def learner(self, model: Model, plan: Plan) -> Learner:
        extractor, network = self._extractor(model, plan), network_of(model, with_readout=model.has_readout)

        def maps(rows: np.ndarray, rng: np.random.Generator | None) -> list[np.ndarray]:
            views = rng.integers(len(FLIPS), size=len(rows)) if rng and plan.flips else np.zeros_like(rows)
            wanted = [(self._photos[row], view) for row, view in zip(rows, views.tolist(), strict=True)]
            shares = batches(wanted, -(-len(wanted) // WORKERS))
            outputs = in_parallel(lambda share: extractor.maps(*zip(*share, strict=True)), shares)
            return [np.concatenate(parts) for parts in zip(*outputs, strict=True)]

        def pixels(rows: np.ndarray, rng: np.random.Generator | None) -> list[np.ndarray]:
            return [np.stack(list(in_parallel(extractor.pixels, [self._photos[row] for row in rows])))]

        def features(rows: np.ndarray, rng: np.random.Generator | None) -> list[np.ndarray]:
            return [np.concatenate(list(self.features(model, plan, rows)))]

        def whole(batch: Tensor) -> Tensor:
            return network(augmented(batch, flips=plan.flips) if network.training else batch)

        ways = {"head": (features, network.answer), "upper": (maps, network.classify), "all": (pixels, whole)}
        inputs, forward = ways[plan.layers]
        return NetworkLearner(quickened(network), forward, inputs, trained_arrays(model, plan.layers), plan)

    def _extractor(self, model: Model, plan: Plan) -> Extractor:
        return Extractor(model, self._cache, keep_maps=plan.rounds > 0 and plan.layers == "upper")
