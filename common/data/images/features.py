"""Extracting photos' features with the frozen network, computed once and then read from the cache."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache as memoised

import numpy as np
from safetensors.numpy import load, save

from ...arrays import stack_batches
from ...io.cache import Cache
from ...io.console import progress
from ...model.card import FLIPS
from ...model.model import Model
from ...model.network.frozen import CUDA_BATCH, FrozenNetwork
from ...parallel import WORKERS, batches, in_parallel
from .catalogue import Photo, pixels_of
from .enhancement import enhanced


class FeatureExtractor:
    """Passes photos through a model's frozen network, and caches what comes out.

    Args:
        model: Gives the network and its preprocessing.
        cache: Where results are kept. If None, all are computed afresh.
        keep_maps: Cache the trunk's output too, which is large and only worth it for training.
    """

    def __init__(self, model: Model, cache: Cache | None = None, *, keep_maps: bool = False) -> None:
        self._frozen = FrozenNetwork(model)
        self._features_key = self._frozen.features_key
        self._preprocessing = model.card.preprocessing
        self._cache = cache
        self._map_cache = cache if keep_maps else None
        self.batch_size = 4 if self._frozen.device.type == "cpu" else CUDA_BATCH

    def share_of(self, photos: int) -> int:
        """Return how many of a batch's photos to give each thread. A GPU takes a full batch as quickly as a part."""
        return -(-photos // WORKERS) if self._frozen.device.type == "cpu" else CUDA_BATCH

    def pixels(self, photo: Photo) -> np.ndarray:
        """Return a photo's pixels at the model's size, enhanced if its card says so."""
        pixels = pixels_of(photo, self._preprocessing.image_size, self._cache)
        return enhanced(pixels) if self._preprocessing.enhance else pixels

    def features(self, photos: Sequence[Photo]) -> Iterator[np.ndarray]:
        """Yield the photos' features in batches, with a row for each photo."""
        return in_parallel(self._features, batches(photos, self.batch_size))

    def each(self, photos: Sequence[Photo], measure: Callable[[np.ndarray], np.ndarray] = np.asarray) -> np.ndarray:
        """Return all the photos' features as one array, while showing progress.

        Args:
            photos: The photos, which each get a row.
            measure: Applied to each batch of features, so that only its result is held in memory.
        """
        with progress("Passing photos through the model") as on_progress:
            return stack_batches(map(measure, self.features(photos)), len(photos), on_progress)

    def maps(self, photos: Sequence[Photo], views: Sequence[int]) -> list[np.ndarray]:
        """Return the trunk's feature maps and its pooled features, for one view of each photo.

        Args:
            photos: One batch of photos.
            views: For each photo, an index into `FLIPS`.
        """
        return self._cached_trunk(photos, views, self.pixels)

    def _features(self, photos: Sequence[Photo]) -> np.ndarray:
        """Return one batch's features, averaged over the model's views."""

        def compute(absent: list[int]) -> list[bytes]:
            uncached = [photos[i] for i in absent]
            pixels = memoised(self.pixels)
            views = range(self._preprocessing.views)
            trunks = (self._cached_trunk(uncached, [view] * len(uncached), pixels) for view in views)
            return [row.tobytes() for row in np.mean([self._frozen.features(*trunk) for trunk in trunks], axis=0)]

        rows = _get_or_compute(self._cache, [f"features {self._features_key} {photo.key}" for photo in photos], compute)
        return np.stack([np.frombuffer(row, np.float32) for row in rows])

    def _cached_trunk(
        self, photos: Sequence[Photo], views: Sequence[int], pixels: Callable[[Photo], np.ndarray]
    ) -> list[np.ndarray]:
        def compute(absent: list[int]) -> list[bytes]:
            flipped = [np.flip(pixels(photos[i]), FLIPS[views[i]]) for i in absent]
            outputs = self._frozen.run("trunk", np.stack(flipped))
            return [
                save({"map": feature_map, "features": features}) for feature_map, features in zip(*outputs, strict=True)
            ]

        keys = [f"map {self._frozen.trunk_key} {view} {photo.key}" for photo, view in zip(photos, views, strict=True)]
        entries = [load(entry) for entry in _get_or_compute(self._map_cache, keys, compute)]
        return [np.stack([entry[name] for entry in entries]) for name in ("map", "features")]


def _get_or_compute(cache: Cache | None, keys: list[str], compute: Callable[[list[int]], list[bytes]]) -> list[bytes]:
    """Return each key's value, computing and storing those that the cache lacks. `compute` gets their indices."""
    values = [(cache.get(key) if cache else None) or b"" for key in keys]
    if absent := [index for index, value in enumerate(values) if not value]:
        for index, value in zip(absent, compute(absent), strict=True):
            values[index] = value
            if cache:
                cache.put(keys[index], value)
    return values
