from functools import cache

import pytest
import torch

from farmfed.common.model.network import device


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

    return install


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
