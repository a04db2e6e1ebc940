import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from properties import seeds

from farmfed.client.handlers.readout import FeatureRows, product
from farmfed.common.io.console import no_progress
from farmfed.common.model import readout
from farmfed.common.model.card import ModelCard
from farmfed.common.model.model import Model


@given(seeds, st.integers(0, 150), st.sampled_from([1, 2]), st.booleans())
def test_a_farms_product_is_that_of_the_read_outs_terms(seed, rows, kinds, gradient):
    rng = np.random.default_rng(seed)
    features, directions, (mean, scale), (bias,) = (
        rng.uniform(0.5, 2, shape).astype("f") for shape in ((rows + 5, 20), (3, 20 * kinds), (2, 20), (1, 3))
    )
    weights = {"readout.mean": mean, "readout.scale": scale, "head.bias": bias, "readout.bias": bias}
    model = Model(ModelCard(architecture={"backbone": "x"}, classes=tuple("abc")), weights)
    labels = rng.integers(3, size=rows + 5)
    found = product(FeatureRows([features], labels, "", no_progress), rows, model, directions, gradient=gradient)
    z = readout.terms(weights, features[:rows].astype(float), 20 * kinds)
    expected = (z @ directions.T - gradient * (np.eye(3)[labels[:rows]] - bias)).T @ z
    np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())
