"""Small untrained models, and pixels to feed them."""

import numpy as np

from farmfed.common.config.plan import Plan
from farmfed.common.model.model import Model
from farmfed.common.model.network.pretrained import card_for, fresh_layers, pretrained_backbone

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
