"""The discrete Gaussian mechanism and its accounting."""

import numpy as np
import pytest
from scipy.stats import chisquare, norm

from farmfed.common.dp.accounting import epsilon_of, rho_for
from farmfed.common.dp.noise import STEPS_PER_UNIT, add_noise, discrete_gaussian


@pytest.mark.parametrize("sigma", [0.8, 3.3])
def test_the_noise_is_a_discrete_gaussian(sigma):
    reach = round(3 * sigma)
    values = discrete_gaussian(sigma, 200_000)
    found = np.bincount(values[np.abs(values) <= reach] + reach)
    expected = np.exp(-(np.arange(-reach, reach + 1) ** 2) / (2 * sigma**2))
    assert chisquare(found, expected * found.sum() / expected.sum()).pvalue > 1e-7
    assert not np.array_equal(values[:99], discrete_gaussian(sigma, 99))


@pytest.mark.parametrize("epsilon", [0.5, 3, 8])
def test_a_quorums_noise_meets_the_gaussian_mechanisms_exact_bound(epsilon):
    rho = rho_for(epsilon, 1e-5)
    assert epsilon * 0.999 < epsilon_of(rho, 1e-5) <= epsilon
    sigma = sum(add_noise(np.zeros(100_000), rho, quorum=4) for _ in range(4)).std() / STEPS_PER_UNIT
    # Balle and Wang 2018, for a sensitivity of 1.
    low, high = norm.cdf(np.array([-1, 1]) / (2 * sigma) - epsilon * sigma)
    assert 1e-7 < high - np.exp(epsilon) * low < 1e-5
