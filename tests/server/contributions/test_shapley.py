"""Shapley values of the farms' data, exact and sampled."""

from functools import partial
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from properties import seeds

from farmfed.common.model.linear import gram_of
from farmfed.server.contributions.shapley import exact_values, sampled_values
from farmfed.server.contributions.utility import SurrogateRidge


def game(seed, sizes):
    rng = np.random.default_rng(seed)
    slopes = np.random.default_rng(0).normal(size=(4, 3))

    def gram(rows):
        terms = rng.normal(size=(rows, 4))
        return gram_of(terms, np.eye(3)[(terms @ slopes + rng.normal(size=(rows, 3))).argmax(axis=1)])

    return np.array([gram(rows) for rows in sizes]), partial(SurrogateRidge(3, 1).explained, validation=gram(200))


@given(seeds, st.lists(st.integers(1, 30), min_size=1, max_size=4))
def test_values_add_up_are_equal_for_twins_and_zero_for_nothing(seed, sizes):
    grams, worth = game(seed, [*sizes, 0])
    grams = np.concatenate([grams, grams[:1]])
    values = exact_values(grams, worth).parts
    np.testing.assert_allclose(values.sum(axis=0), worth(grams.sum(axis=0)), atol=1e-9)
    np.testing.assert_allclose(values[0], values[-1], atol=1e-9)
    np.testing.assert_allclose(values[-2], 0, atol=1e-9)


def test_values_are_the_mean_gain_over_all_orders():
    grams, worth = game(0, [3, 10, 40, 7])
    gains = np.zeros(4)
    for order in map(list, permutations(range(4))):
        gains[order] += np.diff([0, *(worth(total).sum() for total in grams[order].cumsum(axis=0))]) / 24
    np.testing.assert_allclose(exact_values(grams, worth).parts.sum(axis=1), gains)


def test_sampled_values_add_up_and_their_error_bars_hold_the_exact_ones():
    held = []
    for seed in range(12):
        grams, worth = game(seed, range(8, 40, 4))
        exact = exact_values(grams, worth)
        sampled = sampled_values(grams, worth, 60, np.random.default_rng(seed))
        assert sampled.parts.sum() == pytest.approx(exact.parts.sum())
        held += list(np.abs((sampled.parts - exact.parts).sum(axis=1)) / sampled.error)
    assert np.mean(np.less(held, 1)) > 0.88
    assert 0.2 < np.mean(held) < 0.6
