import numpy as np
import pytest
import safetensors.torch
import timm
import torch

from farmfed.common.errors import UserError
from farmfed.common.model import frozen
from farmfed.common.model.anatomy import ANATOMIES
from farmfed.common.model.fast import FastModel
from farmfed.common.model.file import Architecture, Card, Model, Preprocessing
from farmfed.common.model.graph import fast_form
from farmfed.common.model.hybrid import Hybrid, network_of
from farmfed.common.model.pretrained import fresh_layers, hub_file, pretrained_backbone
from farmfed.common.model.speed import prepared_for_training

PIXELS = np.random.default_rng(0).integers(256, size=(3, 96, 96, 3), dtype=np.uint8)


def card(backbone="efficientnet_b0"):
    architecture = Architecture(backbone=backbone)
    return Card(architecture=architecture, classes=tuple("abcdefg"), preprocessing=Preprocessing(image_size=96))


def starting_model(backbone="efficientnet_b0"):
    return Model(card(backbone), pretrained_backbone(backbone, None) | fresh_layers(card(backbone)))


def stirred(model):
    """With the blocks no longer the identity."""
    rng = np.random.default_rng(0)
    idle = {name: a for name, a in model.weights.items() if not a.any() and not name.startswith("readout.")}
    return Model(model.card, model.weights | {n: rng.normal(0, 0.05, a.shape).astype("f") for n, a in idle.items()})


def test_the_size_is_the_published_one():
    assert sum(p.numel() for p in Hybrid(card()).parameters()) == pytest.approx(4_774_167, rel=0.01)
    assert fresh_layers(card())["readout.mean"].shape == (10_208,)


@pytest.mark.parametrize("backbone", ANATOMIES)
def test_a_new_hybrid_gives_the_pretrained_features(backbone):
    plain = timm.create_model(backbone).eval()
    plain.load_state_dict(safetensors.torch.load_file(hub_file(backbone)))
    x = (torch.tensor(PIXELS) / 255 - torch.tensor(plain.default_cfg["mean"])) / torch.tensor(plain.default_cfg["std"])
    network = network_of(starting_model(backbone))
    with torch.no_grad():
        expected = plain.forward_features(x.permute(0, 3, 1, 2)).mean((2, 3))
        torch.testing.assert_close(network.upper(network.trunk(torch.tensor(PIXELS))), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("backbone", ANATOMIES)
def test_the_frozen_pass_and_the_fast_form_agree_with_pytorch(backbone):
    model = stirred(starting_model(backbone))
    passes = frozen.Frozen(model)
    maps, lower = passes.run("trunk", PIXELS)
    features = np.hstack([lower, *passes.run("upper", maps)[::-1]])
    assert features.shape == (3, *model.weights["readout.mean"].shape)
    with torch.no_grad():
        np.testing.assert_allclose(model.logits(features), network_of(model)(torch.tensor(PIXELS)), atol=0.01)
    fast = FastModel(fast_form(model).SerializeToString(), backbone)
    np.testing.assert_allclose([fast(one).probabilities for one in PIXELS], model.diagnosis(features)[0], atol=0.01)


def test_the_pass_that_cuda_takes_agrees_with_onnx_runtime(monkeypatch):
    model = stirred(starting_model())
    expected = frozen.Frozen(model).run("trunk", PIXELS)
    monkeypatch.setattr(frozen, "_onnx_pass", lambda module, _: frozen.torch_pass(module, torch.device("cpu")))
    for found, wanted in zip(frozen.Frozen(model).run("trunk", PIXELS), expected, strict=True):
        assert found.dtype == wanted.dtype
        np.testing.assert_allclose(found, wanted, atol=0.01, rtol=0.01)


def test_every_block_learns_and_the_speed_ups_leave_gradients_alone():
    model, gradients = stirred(starting_model()), []
    for network in (network_of(model), prepared_for_training(network_of(model), torch.device("cpu"))):
        network(torch.tensor(PIXELS)).square().sum().backward()
        gradients.append({name: parameter.grad for name, parameter in network.named_parameters()})
    for name, plain in gradients[0].items():
        assert plain.norm() > 0, name
        assert (plain - gradients[1][name]).norm() < 0.01 * plain.norm() + 1e-6, name


def test_weights_of_another_backbone_are_refused():
    with pytest.raises(UserError, match="does not hold resnet34's weights"):
        pretrained_backbone("resnet34", hub_file("efficientnet_b0"))
