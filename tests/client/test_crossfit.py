import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from properties import seeds
from sklearn.linear_model import Ridge

from farmfed.client.crossfit import DesignMatrix, cross_fit
from farmfed.common.model import readout


@given(seeds, st.integers(2, 30), st.integers(1, 20) | st.just(1500), st.sampled_from([1, 2]))
def test_a_cross_fit_equals_refitting_without_each_unit(seed, rows, columns, kinds):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(rows, columns))
    y = rng.normal(size=(rows, 3))
    units = np.arange(rows) % 4
    terms = DesignMatrix(features, magnitudes=kinds == 2)
    z = readout.terms(terms.moments, features, kinds * columns)
    fit = cross_fit(terms, y, units, 2)
    ridge = Ridge(alpha=2, fit_intercept=False)
    np.testing.assert_allclose(fit.weights, ridge.fit(z, y).coef_, atol=1e-4)
    expected = ridge.fit(z[units > 0], y[units > 0]).predict(z[units == 0])
    np.testing.assert_allclose(fit.held_out[units == 0], expected, atol=1e-6)
