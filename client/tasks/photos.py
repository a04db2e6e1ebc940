"""Photos as a farm's task."""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np
from torch import Tensor

from ...common.class_names import class_key, distinct_classes
from ...common.config.plan import Plan
from ...common.data.images.catalogue import Photo
from ...common.data.images.copies import picture_hashes
from ...common.data.images.features import FeatureExtractor
from ...common.data.images.holdout import held_out_order
from ...common.io.cache import Cache
from ...common.model.card import FLIPS, ModelCard
from ...common.model.model import Model
from ...common.model.network.hybrid import network_of
from ...common.model.network.speed import tuned_for_training
from ...common.model.trainable import trainable_arrays
from ...common.parallel import WORKERS, batches, in_parallel
from ...common.protocol.messages import DatasetInfo
from ..consent import DeclinedError
from ..task import Learner, Split
from ..training.augment import augmented
from ..training.learner import NetworkLearner


class PhotoTask:
    def __init__(self, photos: Sequence[Photo], cache: Cache, pictures: np.ndarray | None = None) -> None:
        """`pictures` is the photos' `picture_lots`, if the caller has them."""
        self.labels: Sequence[str] = [photo.label for photo in photos]
        self.keys: Sequence[str] = [photo.key for photo in photos]
        self._pictures = picture_hashes(photos) if pictures is None else pictures
        self._lots = held_out_order(photos, self._pictures)
        self.stamp = hashlib.sha256(ascii([(p.key, class_key(p.label)) for p in photos]).encode()).hexdigest()
        self._photos = photos
        self._cache = cache

    def prepare(self, plan: Plan) -> None:
        if plan.target:
            raise DeclinedError(f"The plan is for tables with a column {plan.target}, and this farm has photos.")

    def holdings(self) -> DatasetInfo:
        return DatasetInfo(examples=len(self.labels), classes=distinct_classes(self.labels))

    def split(self, card: ModelCard, plan: Plan) -> Split:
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
        return NetworkLearner(tuned_for_training(network), forward, inputs, trainable_arrays(model, plan.layers), plan)

    def _extractor(self, model: Model, plan: Plan) -> FeatureExtractor:
        return FeatureExtractor(model, self._cache, keep_maps=plan.rounds > 0 and plan.layers == "upper")
