"""The sensitivity of what a farm releases under differential privacy."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from farmfed.client.handlers import dp
from farmfed.client.handlers.readout import FeatureRows
from farmfed.common.io.console import no_progress
from farmfed.common.model.card import Architecture, ModelCard
from farmfed.common.model.model import Model


@given(
    st.integers(0, 2**32 - 1), st.sampled_from(["moments", "gradient", "score"]), st.integers(-30, 30), st.booleans()
)
def test_one_example_moves_a_release_by_at_most_one(seed, what, exponent, is_held_out):
    rng = np.random.default_rng(seed)

    def draw(*shape, scale=1):
        return rng.normal(0, scale, shape).astype(np.float32)

    weights = {"readout.mean": draw(40), "readout.scale": np.abs(draw(40)), "head.bias": draw(3)}
    weights |= {"readout.weight": draw(3, 40, scale=10.0**exponent), "readout.bias": draw(3)}
    model = Model(ModelCard(architecture=Architecture(backbone="resnet34"), classes=tuple("abc")), weights)
    features = draw(100, 40)
    labels = rng.integers(3, size=100)
    row = 90 if is_held_out else 5
    features[row] *= 10.0 ** rng.integers(-9, 9)

    def release(kept):
        rows = FeatureRows([features[kept]], labels[kept], "", no_progress)
        with np.errstate(all="ignore"):
            return dp.total(what, rows, int(kept[:80].sum()), model, weights["readout.weight"])

    change = release(np.ones(100, bool)) - release(np.arange(100) != row)
    assert np.linalg.norm(change) <= 1.001
