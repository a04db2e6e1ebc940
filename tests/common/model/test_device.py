from functools import cache
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from models import PIXELS, starting_model

from farmfed.common.data.images.features import FeatureExtractor
from farmfed.common.io.cache import Cache
from farmfed.common.model.network import device, frozen


@pytest.fixture
def card(monkeypatch):
    """Pretends that there is a CUDA card, which fails with the given error, and gives the messages about it."""

    def install(error):
        def ones(*shape, device):
            if error:
                raise error
            return torch.zeros(*shape)

        said = []
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch, "ones", ones)
        monkeypatch.setattr(device, "say", said.append)
        monkeypatch.setattr(device, "best_device", cache(device.best_device.__wrapped__))
        return said

    yield install
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize(
    ("error", "why"),
    [
        (RuntimeError("CUDA error: no kernel image is available for execution on the device\nHints"), "too old"),
        (RuntimeError("CUDA error: out of memory\nHints"), "out of memory"),
        (torch.cuda.DeferredCudaCallError("CUDA call failed lazily"), "failed lazily"),
    ],
)
def test_a_card_that_cannot_compute_gives_way_to_the_cpu(card, error, why):
    said = card(error)
    assert device.best_device().type == device.best_device().type == "cpu"
    (message,) = said
    assert why in message
    assert "Hints" not in message


def test_a_card_that_computes_is_used(card):
    said = card(None)
    assert (device.best_device().type, said) == ("cuda", [])


def test_a_card_is_held_to_deterministic_kernels(card):
    card(None)
    device.best_device()
    assert torch.are_deterministic_algorithms_enabled()


class SwayedByBatchSize(torch.nn.Module):
    """Stands for CUDA's kernels, which round in another way for each size of batch."""

    def forward(self, x):
        return [x + len(x)]


@pytest.mark.parametrize("photos", [2, frozen.CUDA_BATCH, 2 * frozen.CUDA_BATCH + 3])
def test_a_photos_features_do_not_depend_on_its_batch(photos):
    run = frozen.torch_pass(SwayedByBatchSize(), torch.device("cpu"))
    batch = np.arange(photos, dtype=np.float32)[:, None]
    np.testing.assert_array_equal(run(batch)[0], [run(photo[None])[0][0] for photo in batch])


def test_a_cache_never_gives_one_device_what_another_computed(monkeypatch):
    model = starting_model()
    photos = [Mock(key="leaf")]
    monkeypatch.setattr(FeatureExtractor, "pixels", lambda *_: PIXELS[0])
    cache = Cache()
    on_cpu = FeatureExtractor(model, cache, keep_maps=True).each(photos)

    def shifted(module, device):
        return lambda batch: [1 + output.detach().numpy() for output in module(torch.tensor(batch))]

    monkeypatch.setattr(frozen, "_passes", {})
    monkeypatch.setattr(frozen, "best_device", lambda: torch.device("cuda"))
    monkeypatch.setattr(frozen, "torch_pass", shifted)
    afresh = FeatureExtractor(model).each(photos)
    assert not np.array_equal(afresh, on_cpu)
    np.testing.assert_array_equal(FeatureExtractor(model, cache, keep_maps=True).each(photos), afresh)
