"""The hybrid network: a backbone, and the blocks after it."""

import pytest
import safetensors.torch
import timm
import torch
from models import PIXELS, card, starting_model, stirred

from farmfed.common.model.network.hybrid import Hybrid, network_of
from farmfed.common.model.network.pretrained import fresh_layers, hub_file
from farmfed.common.model.network.speed import tuned_for_training


def test_the_size_is_the_published_one():
    assert sum(p.numel() for p in Hybrid(card()).parameters()) == pytest.approx(4_774_167, rel=0.01)
    assert fresh_layers(card())["readout.mean"].shape == (15_344,)


def test_each_block_can_be_left_out():
    def size(**blocks):
        return sum(p.numel() for p in Hybrid(card(**blocks)).parameters())

    assert size() - size(cbam=False, esa=False) == pytest.approx(204_900, rel=0.01)
    assert size() - size(mobilevit=False) == pytest.approx(552_752, rel=0.05)
    assert size(mobilevit=False, cbam=False, esa=False) == 4_007_548 + 1281 * 7


@pytest.mark.parametrize("backbone", ["efficientnet_b0", "mobilenetv2_100", "resnet34", "resnet50"])
def test_a_new_hybrid_gives_the_pretrained_features(backbone):
    plain = timm.create_model(backbone).eval()
    plain.load_state_dict(safetensors.torch.load_file(hub_file(backbone)))
    x = (torch.tensor(PIXELS) / 255 - torch.tensor(plain.default_cfg["mean"])) / torch.tensor(plain.default_cfg["std"])
    network = network_of(starting_model(backbone=backbone))
    with torch.no_grad():
        expected = plain.forward_features(x.permute(0, 3, 1, 2)).mean((2, 3))
        last_map, _ = network.upper(network.trunk(torch.tensor(PIXELS))[0])
        torch.testing.assert_close(last_map.mean((1, 2)), expected, atol=1e-3, rtol=1e-3)


def test_every_block_learns_and_the_speed_ups_leave_gradients_alone():
    model = stirred(starting_model())
    gradients = []
    for network in (network_of(model), tuned_for_training(network_of(model))):
        network(torch.tensor(PIXELS)).square().sum().backward()
        gradients.append({name: parameter.grad for name, parameter in network.named_parameters()})
    for name, plain in gradients[0].items():
        assert plain.norm() > 0, name
        assert (plain - gradients[1][name]).norm() < 0.01 * plain.norm() + 1e-6, name
