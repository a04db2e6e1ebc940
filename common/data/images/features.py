"""What the frozen network makes of photos, computed once and then read from the cache."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache as remembered

import numpy as np
from safetensors.numpy import load, save

from ...arrays import stack_batches
from ...io.cache import Cache
from ...io.console import progress
from ...model.card import FLIPS
from ...model.model import Model
from ...model.network.frozen import FrozenNetwork
from ...parallel import batches, in_parallel
from .catalogue import Photo, pixels_of
from .enhancement import enhanced


class FeatureExtractor:
    def __init__(self, model: Model, cache: Cache | None = None, *, keep_maps: bool = False) -> None:
        """`keep_maps` caches the trunk's output too, which is large and only worth it for training."""
        self._frozen = FrozenNetwork(model)
        self._features_key = model.features_key
        self._preprocessing = model.card.preprocessing
        self._cache = cache
        self._map_cache = cache if keep_maps else None
        self.batch_size = 4 if self._frozen.device.type == "cpu" else 32

    def pixels(self, photo: Photo) -> np.ndarray:
        pixels = pixels_of(photo, self._preprocessing.image_size, self._cache)
        return enhanced(pixels) if self._preprocessing.enhance else pixels

    def features(self, photos: Sequence[Photo]) -> Iterator[np.ndarray]:
        """In batches, a row for each photo."""
        return in_parallel(self._features, batches(photos, self.batch_size))

    def each(self, photos: Sequence[Photo], measure: Callable[[np.ndarray], np.ndarray] = np.asarray) -> np.ndarray:
        """Every photo's features, or what `measure` makes of them, while showing progress."""
        with progress("Passing photos through the model") as on_progress:
            return stack_batches(map(measure, self.features(photos)), len(photos), on_progress)

    def maps(self, photos: Sequence[Photo], views: Sequence[int]) -> list[np.ndarray]:
        """The trunk's map and features for one view of each photo."""
        return self._cached_trunk(photos, views, self.pixels)

    def _features(self, photos: Sequence[Photo]) -> np.ndarray:
        def compute(absent: list[int]) -> list[bytes]:
            some, pixels = [photos[i] for i in absent], remembered(self.pixels)
            trunks = (self._cached_trunk(some, [view] * len(some), pixels) for view in range(self._preprocessing.views))
            return [row.tobytes() for row in np.mean([self._frozen.features(*trunk) for trunk in trunks], axis=0)]

        rows = _through(self._cache, [f"features {self._features_key} {photo.key}" for photo in photos], compute)
        return np.stack([np.frombuffer(row, np.float32) for row in rows])

    def _cached_trunk(
        self, photos: Sequence[Photo], views: Sequence[int], pixels: Callable[[Photo], np.ndarray]
    ) -> list[np.ndarray]:
        def compute(absent: list[int]) -> list[bytes]:
            flipped = [np.flip(pixels(photos[i]), FLIPS[views[i]]) for i in absent]
            outputs = self._frozen.run("trunk", np.stack(flipped))
            return [save({"map": m, "features": f}) for m, f in zip(*outputs, strict=True)]

        keys = [f"map {self._frozen.trunk_key} {view} {p.key}" for p, view in zip(photos, views, strict=True)]
        entries = [load(entry) for entry in _through(self._map_cache, keys, compute)]
        return [np.stack([entry[part] for entry in entries]) for part in ("map", "features")]


def _through(cache: Cache | None, keys: list[str], compute: Callable[[list[int]], list[bytes]]) -> list[bytes]:
    """The value of each key. `compute` gets the places of those that the cache lacks."""
    values = [(cache.get(key) if cache else None) or b"" for key in keys]
    if absent := [place for place, value in enumerate(values) if not value]:
        for place, value in zip(absent, compute(absent), strict=True):
            values[place] = value
            if cache:
                cache.put(keys[place], value)
    return values
