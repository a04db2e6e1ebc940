"""The families of pretrained network that give a model its features."""

from ...errors import UserError
from ..card import CONVOLUTIONAL, Architecture
from .backbone import Backbone
from .convolutional import ConvolutionalBackbone

FAMILIES: dict[str, type[Backbone]] = {CONVOLUTIONAL: ConvolutionalBackbone}


def backbone_of(architecture: Architecture) -> Backbone:
    """Return the backbone that a model's card describes."""
    if architecture.family not in FAMILIES:
        raise UserError(f"This farmfed has no backbones of the family {architecture.family}. Upgrade farmfed.")
    return FAMILIES[architecture.family](architecture)


def describe_backbone(name: str) -> Architecture:
    """Describe timm's network of this name, by the first family that takes it. Raises `UserError` if none does."""
    refusals = []
    for family, backbone in FAMILIES.items():
        try:
            return backbone.describe(name).model_copy(update={"family": family})
        except UserError as refusal:
            refusals.append(refusal)
    raise refusals[0]
