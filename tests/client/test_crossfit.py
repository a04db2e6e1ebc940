import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from properties import seeds
from sklearn.linear_model import Ridge

from farmfed.client.crossfit import DesignMatrix, cross_fit


@given(seeds, st.integers(2, 30), st.integers(1, 20) | st.just(1500), st.booleans())
def test_a_cross_fit_equals_refitting_without_each_unit(seed, rows, columns, magnitudes):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(rows, columns))
    y = rng.normal(size=(rows, 3))
    units = np.arange(rows) % 4
    design = DesignMatrix(features, magnitudes=magnitudes)
    z = design.readout.terms(features, magnitudes=magnitudes)
    fit = cross_fit(design, y, units, 2)
    ridge = Ridge(alpha=2, fit_intercept=False)
    np.testing.assert_allclose(fit.weights, ridge.fit(z, y).coef_, atol=1e-4)
    expected = ridge.fit(z[units > 0], y[units > 0]).predict(z[units == 0])
    np.testing.assert_allclose(fit.held_out[units == 0], expected, atol=1e-6)
