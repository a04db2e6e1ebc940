import pytest
from photo_runs import run

from farmfed.common.model.network.frozen import FrozenNetwork


def test_a_second_run_reuses_the_cache(leaves, monkeypatch):
    first, _ = run(leaves / "test", recipe="quick")
    monkeypatch.setattr(FrozenNetwork, "run", lambda *_: pytest.fail("a photo went through the network again"))
    assert run(leaves / "test", recipe="quick")[0].to_bytes() == first.to_bytes()


def test_the_model_does_not_depend_on_room_in_the_cache(leaves, monkeypatch):
    monkeypatch.setenv("FARMFED_CACHE_GB", "0.0002")
    cramped, _ = run(leaves / "test", rounds=1, farms=2)
    monkeypatch.delenv("FARMFED_CACHE_GB")
    assert run(leaves / "test", rounds=1, farms=2)[0].to_bytes() == cramped.to_bytes()
