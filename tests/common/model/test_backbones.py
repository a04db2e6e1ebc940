import pytest

from farmfed.common.config.plan import Plan
from farmfed.common.errors import UserError
from farmfed.common.model.network.pretrained import hub_file, pretrained_backbone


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


def test_weights_of_another_backbone_are_refused():
    with pytest.raises(UserError, match="does not hold resnet34's weights"):
        pretrained_backbone(Plan(backbone="resnet34", weights=hub_file("efficientnet_b0")))
