"""Photos as a farm's task."""

from collections.abc import Iterator, Sequence

import numpy as np
from torch import Tensor

from ...common.class_names import class_key
from ...common.config.plan import Plan
from ...common.data.images.catalogue import Photo
from ...common.data.images.copies import picture_hashes
from ...common.data.images.features import FeatureExtractor
from ...common.data.images.holdout import held_out_order, outing_of
from ...common.io.cache import Cache
from ...common.io.hashing import full_hash
from ...common.model.card import FLIPS, ModelCard
from ...common.model.model import Model
from ...common.model.network.hybrid import network_of
from ...common.model.network.speed import tuned_for_training
from ...common.model.trainable import trainable_arrays
from ...common.parallel import batches, in_parallel
from ...common.privacy import policy_of
from ..consent import DeclinedError
from ..handlers import SHARED_HANDLERS, dp, ood, readout, review
from ..task import Learner, Split, Task
from ..training.augment import augmented
from ..training.learner import NetworkLearner

PHOTO_HANDLERS = {**SHARED_HANDLERS, **readout.HANDLERS, **ood.HANDLERS, **review.HANDLERS, **dp.HANDLERS}


class PhotoTask(Task):
    """A farm's labelled photos.

    Args:
        photos: The readable ones.
        cache: Keeps their features.
        pictures: Their `picture_hashes`, if the caller has them already.
    """

    handlers = PHOTO_HANDLERS
    promise = "No photo or file name leaves this farm."

    def __init__(self, photos: Sequence[Photo], cache: Cache, pictures: np.ndarray | None = None) -> None:
        self._cache = cache
        self._load(photos, picture_hashes(photos) if pictures is None else pictures)

    def _load(self, photos: Sequence[Photo], pictures: np.ndarray) -> None:
        self.labels = [photo.label for photo in photos]
        self.keys = [photo.key for photo in photos]
        filed = ascii([(photo.key, class_key(photo.label)) for photo in photos])
        self.stamp = full_hash((filed + "".join(map(outing_of, photos))).encode())
        self._pictures = pictures
        self._ranks = held_out_order(photos, pictures)
        self._photos = photos
        # A manifest's groups change which photos are held out.
        self.content_key = full_hash(self.stamp.encode() + self._ranks.tobytes())

    def prepare(self, plan: Plan) -> None:
        if plan.target:
            raise DeclinedError(f"The plan is for tables with a column {plan.target}, and this farm has photos.")

    def identities(self) -> np.ndarray:
        filed = (ascii((photo.key, class_key(photo.label))).encode() for photo in self._photos)
        return np.array([int(full_hash(one)[:16], 16) for one in filed], np.uint64)

    def keep_only(self, rows: np.ndarray) -> None:
        self._load([self._photos[row] for row in rows], self._pictures[rows])

    def describe_run(self, card: ModelCard, plan: Plan) -> str:
        return f"Taking part in a {plan.recipe} run on: {', '.join(card.classes)}."

    def split(self, card: ModelCard, plan: Plan) -> Split:
        ranks = self._ranks
        if policy_of(plan).adds_noise:
            # Differential privacy needs each photo's side to depend on no other photo.
            ranks = np.array([int(key[:8], 16) / 2**32 for key in self.keys])
        return Split.by_rank(np.array(card.numbers(self.labels)), ranks, plan.held_out)

    def originals(self) -> np.ndarray:
        return np.unique(self._pictures, return_index=True)[1]

    def features(self, model: Model, plan: Plan, rows: np.ndarray) -> Iterator[np.ndarray]:
        return self._extractor(model, plan).features([self._photos[row] for row in rows])

    def learner(self, model: Model, plan: Plan) -> Learner:
        extractor = self._extractor(model, plan)
        network = network_of(model, with_readout=model.readout.is_fitted)

        def features(rows: np.ndarray, rng: np.random.Generator | None) -> list[np.ndarray]:
            return [np.concatenate(list(self.features(model, plan, rows)))]

        def trunk_outputs(rows: np.ndarray, rng: np.random.Generator | None) -> list[np.ndarray]:
            views = rng.integers(len(FLIPS), size=len(rows)) if rng and plan.flips else np.zeros_like(rows)
            wanted = [(self._photos[row], view) for row, view in zip(rows, views.tolist(), strict=True)]
            shares = batches(wanted, extractor.share_of(len(wanted)))
            outputs = in_parallel(lambda share: extractor.maps(*zip(*share, strict=True)), shares)
            return [np.concatenate(parts) for parts in zip(*outputs, strict=True)]

        def pixels(rows: np.ndarray, rng: np.random.Generator | None) -> list[np.ndarray]:
            return [np.stack(list(in_parallel(extractor.pixels, [self._photos[row] for row in rows])))]

        def logits_from_pixels(batch: Tensor) -> Tensor:
            return network(augmented(batch, flips=plan.flips) if network.training else batch)

        # The fewer layers train, the more of the network's work comes from the cache.
        inputs, forward = {
            "head": (features, network.logits_from_features),
            "upper": (trunk_outputs, network.logits_from_trunk),
            "all": (pixels, logits_from_pixels),
        }[plan.layers]
        return NetworkLearner(tuned_for_training(network), forward, inputs, trainable_arrays(model, plan.layers), plan)

    def _extractor(self, model: Model, plan: Plan) -> FeatureExtractor:
        return FeatureExtractor(model, self._cache, keep_maps=plan.rounds > 0 and plan.layers == "upper")
