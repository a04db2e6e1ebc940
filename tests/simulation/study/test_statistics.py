import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from properties import seeds
from scipy import stats

from farmfed.simulation.study.statistics import beyond_chance, paired_difference


@given(seeds, st.integers(3, 12))
def test_paired_differences_are_scipys(seed, count):
    one, other = np.random.default_rng(seed).normal(size=(2, count))
    found = paired_difference(one, other)
    expected = stats.ttest_rel(one, other)
    assert (found.p, found.cohens_d) == pytest.approx((expected.pvalue, expected.statistic / count**0.5))
    assert (found.spread.low, found.spread.high) == pytest.approx(tuple(expected.confidence_interval()))
    above = stats.wilcoxon(one, other, alternative="greater").statistic
    assert found.rank_biserial == pytest.approx(4 * above / (count * (count + 1)) - 1)


def test_one_seed_or_one_lucky_row_of_many_proves_nothing():
    assert paired_difference([0.9], [0.1]).p == paired_difference([0.9, 0.8], [0.8, 0.7]).p == 1
    assert beyond_chance([0.04, 0.001, 0.03]) == [False, True, False]
