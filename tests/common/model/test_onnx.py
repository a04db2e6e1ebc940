"""The ONNX export and the frozen passes, against PyTorch."""

import numpy as np
import pytest
import torch
from models import PIXELS, starting_model, stirred

from farmfed.common.model.network import frozen
from farmfed.common.model.network.hybrid import network_of
from farmfed.common.model.network.pooling import texture
from farmfed.common.model.onnx.export import export_onnx
from farmfed.common.model.onnx.heat import RecordingPool
from farmfed.common.model.onnx.inference import OnnxModel


@pytest.mark.parametrize("backbone", ["efficientnet_b0", "resnet34", "convnext_atto", "hrnet_w18_small"])
def test_the_frozen_pass_and_the_onnx_export_agree_with_pytorch(backbone):
    """HRNet is no chain of stages, and so runs whole."""
    model = stirred(starting_model(backbone=backbone, pretrained=backbone in ("efficientnet_b0", "resnet34")))
    passes = frozen.FrozenNetwork(model)
    features = passes.features(*passes.run("trunk", PIXELS))
    assert features.shape == (3, *model.weights["readout.mean"].shape)
    with torch.no_grad():
        np.testing.assert_allclose(model.logits(features), network_of(model)(torch.tensor(PIXELS)), atol=0.01)
    exported = OnnxModel(export_onnx(model).SerializeToString(), backbone)
    probabilities = [exported(one).probabilities for one in PIXELS]
    np.testing.assert_allclose(probabilities, model.classify(features).probabilities, atol=0.01)


def test_the_heat_of_a_texture_adds_up_to_its_part_of_the_score():
    one = torch.arange(315.0).sin().reshape(1, 9, 5, 7)
    slopes = torch.arange(20.0).cos()[None]
    pool = RecordingPool(texture)
    added, count = pool.by_place(one, slopes)
    torch.testing.assert_close(added.mean(), (pool(one).flatten(1) * slopes[:, -count:]).sum())
    torch.testing.assert_close(texture(one)[0, 1, 2], (one[0, 1] * one[0, 6]).mean())


def test_the_pass_that_cuda_takes_agrees_with_onnx_runtime(monkeypatch):
    model = stirred(starting_model())
    expected = frozen.FrozenNetwork(model).run("trunk", PIXELS)
    monkeypatch.setattr(frozen, "_passes", {})
    monkeypatch.setattr(frozen, "_onnx_pass", lambda module, _: frozen.torch_pass(module, torch.device("cpu")))
    for found, wanted in zip(frozen.FrozenNetwork(model).run("trunk", PIXELS), expected, strict=True):
        assert found.dtype == wanted.dtype
        assert np.linalg.norm(found.astype(float) - wanted) < 0.02 * np.linalg.norm(wanted.astype(float))
