import numpy as np
import pytest
import safetensors.torch
import timm
import torch

from farmfed.common.config.plan import Plan
from farmfed.common.errors import UserError
from farmfed.common.model.model import Model
from farmfed.common.model.network import frozen
from farmfed.common.model.network.hybrid import Hybrid, network_of
from farmfed.common.model.network.pooling import texture
from farmfed.common.model.network.pretrained import card_for, fresh_layers, hub_file, pretrained_backbone
from farmfed.common.model.network.speed import tuned_for_training
from farmfed.common.model.onnx import export
from farmfed.common.model.onnx.export import export_onnx
from farmfed.common.model.onnx.inference import OnnxModel

PIXELS = np.random.default_rng(0).integers(256, size=(3, 96, 96, 3), dtype=np.uint8)


def card(**keys):
    return card_for(Plan(image_size=96, views=1, **keys), tuple("abcdefg"))


def starting_model(**keys):
    return Model(card(**keys), pretrained_backbone(Plan(**keys)) | fresh_layers(card(**keys)))


def stirred(model):
    """With the blocks no longer the identity."""
    rng = np.random.default_rng(0)
    idle = {name: a for name, a in model.weights.items() if not a.any() and not name.startswith("readout.")}
    return Model(model.card, model.weights | {n: rng.normal(0, 0.05, a.shape).astype("f") for n, a in idle.items()})


def test_the_size_is_the_published_one():
    assert sum(p.numel() for p in Hybrid(card()).parameters()) == pytest.approx(4_774_167, rel=0.01)
    assert fresh_layers(card())["readout.mean"].shape == (15_344,)


def test_each_block_can_be_left_out():
    def size(**blocks):
        return sum(p.numel() for p in Hybrid(card(**blocks)).parameters())

    assert size() - size(cbam=False, esa=False) == pytest.approx(204_900, rel=0.01)
    assert size() - size(mobilevit=False) == pytest.approx(552_752, rel=0.05)
    assert size(mobilevit=False, cbam=False, esa=False) == 4_007_548 + 1281 * 7


@pytest.mark.parametrize(
    ("backbone", "why"),
    [("resnet5", "did you mean resnet50"), ("vit_tiny_patch16_224", "cannot serve"), ("convnext_xlarge", "too much")],
)
def test_what_is_no_usable_backbone_is_refused(backbone, why):
    with pytest.raises(UserError, match=why):
        pretrained_backbone(Plan(backbone=backbone))


def test_a_backbones_name_cannot_point_to_another_host():
    with pytest.raises(ValueError, match="pattern"):
        Plan(backbone="hf-hub:someone/model")


@pytest.mark.parametrize("backbone", ["efficientnet_b0", "mobilenetv2_100", "resnet34", "resnet50"])
def test_a_new_hybrid_gives_the_pretrained_features(backbone):
    plain = timm.create_model(backbone).eval()
    plain.load_state_dict(safetensors.torch.load_file(hub_file(backbone)))
    x = (torch.tensor(PIXELS) / 255 - torch.tensor(plain.default_cfg["mean"])) / torch.tensor(plain.default_cfg["std"])
    network = network_of(starting_model(backbone=backbone))
    with torch.no_grad():
        expected = plain.forward_features(x.permute(0, 3, 1, 2)).mean((2, 3))
        torch.testing.assert_close(network.upper(network.trunk(torch.tensor(PIXELS))), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("backbone", ["efficientnet_b0", "resnet34", "convnext_atto", "hrnet_w18_small"])
def test_the_frozen_pass_and_the_fast_form_agree_with_pytorch(backbone):
    """HRNet is no chain of stages, and so runs whole."""
    model = stirred(starting_model(backbone=backbone, pretrained=backbone in ("efficientnet_b0", "resnet34")))
    passes = frozen.FrozenNetwork(model)
    maps, lower = passes.run("trunk", PIXELS)
    features = np.hstack([lower, *passes.run("upper", maps)[::-1]])
    assert features.shape == (3, *model.weights["readout.mean"].shape)
    with torch.no_grad():
        np.testing.assert_allclose(model.logits(features), network_of(model)(torch.tensor(PIXELS)), atol=0.01)
    fast = OnnxModel(export_onnx(model).SerializeToString(), backbone)
    np.testing.assert_allclose([fast(one).probabilities for one in PIXELS], model.diagnosis(features)[0], atol=0.01)


def test_the_heat_of_a_texture_adds_up_to_its_part_of_the_score():
    one, slopes, kept = (
        torch.arange(315.0).sin().reshape(1, 9, 5, 7),
        torch.arange(20.0).cos()[None],
        export._Kept(texture),
    )
    added, count = kept.by_place(one, slopes)
    torch.testing.assert_close(added.mean(), (kept(one).flatten(1) * slopes[:, -count:]).sum())
    torch.testing.assert_close(texture(one)[0, 1, 2], (one[0, 1] * one[0, 6]).mean())


def test_the_pass_that_cuda_takes_agrees_with_onnx_runtime(monkeypatch):
    model = stirred(starting_model())
    expected = frozen.FrozenNetwork(model).run("trunk", PIXELS)
    monkeypatch.setattr(frozen, "_recent", {})
    monkeypatch.setattr(frozen, "_onnx_pass", lambda module, _: frozen.torch_pass(module, torch.device("cpu")))
    for found, wanted in zip(frozen.FrozenNetwork(model).run("trunk", PIXELS), expected, strict=True):
        assert found.dtype == wanted.dtype
        assert np.linalg.norm(found.astype(float) - wanted) < 0.02 * np.linalg.norm(wanted.astype(float))


def test_every_block_learns_and_the_speed_ups_leave_gradients_alone():
    model, gradients = stirred(starting_model()), []
    for network in (network_of(model), tuned_for_training(network_of(model))):
        network(torch.tensor(PIXELS)).square().sum().backward()
        gradients.append({name: parameter.grad for name, parameter in network.named_parameters()})
    for name, plain in gradients[0].items():
        assert plain.norm() > 0, name
        assert (plain - gradients[1][name]).norm() < 0.01 * plain.norm() + 1e-6, name


def test_weights_of_another_backbone_are_refused():
    with pytest.raises(UserError, match="does not hold resnet34's weights"):
        pretrained_backbone(Plan(backbone="resnet34", weights=hub_file("efficientnet_b0")))
