"""The sensitivity of what a farm releases under differential privacy."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from properties import seeds

from farmfed.client.feature_rows import FeatureRows
from farmfed.client.handlers import dp
from farmfed.client.task import Split
from farmfed.common.io.console import no_progress
from farmfed.common.model.card import Architecture, ModelCard
from farmfed.common.model.model import Model


def gradient_at_the_models_weights(model, rows):
    return dp.clipped_gradient(model, rows, model.readout.weight)


SUMS = [dp.clipped_moments, gradient_at_the_models_weights, dp.clipped_score]


@given(seeds, st.sampled_from(SUMS), st.integers(-30, 30), st.booleans())
def test_one_example_moves_a_release_by_at_most_one(seed, clipped_sum, exponent, is_held_out):
    rng = np.random.default_rng(seed)

    def draw(*shape, scale=1):
        return rng.normal(0, scale, shape).astype(np.float32)

    weights = {"readout.mean": draw(40), "readout.scale": np.abs(draw(40)), "head.bias": draw(3)}
    weights |= {"head.weight": draw(3, 8)}
    weights |= {"readout.weight": draw(3, 40, scale=10.0**exponent), "readout.bias": draw(3)}
    model = Model(ModelCard(architecture=Architecture(backbone="resnet34"), classes=tuple("abc")), weights)
    features = draw(100, 40)
    labels = rng.integers(3, size=100)
    row = 90 if is_held_out else 5
    features[row] *= 10.0 ** rng.integers(-9, 9)

    def release(kept):
        split = Split(labels, np.arange(80), np.arange(80, 100)).without(~kept)
        rows = FeatureRows([features[kept]], split, "", no_progress)
        with np.errstate(all="ignore"):
            return clipped_sum(model, rows)["total"]

    change = release(np.ones(100, bool)) - release(np.arange(100) != row)
    assert np.linalg.norm(change) <= 1.001
