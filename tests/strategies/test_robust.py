import numpy as np
import pytest

from farmfed.strategies.robust import ROBUST_AGGREGATORS


def test_robust_combiners_on_a_case_worked_by_hand():
    updates = {farm: {"w": np.array([x, 0.0])} for farm, x in zip("abcde", (1, 2, 3, 5, -100), strict=True)}
    weights = dict(zip("abcde", (0.1, 0.1, 0.2, 0.4, 0.2), strict=True))
    found = {name: combine(updates, weights, 1)[0]["w"][0] for name, combine in ROBUST_AGGREGATORS.items()}
    assert found == pytest.approx({"clip": 1.5, "median": 2, "trimmed-mean": 2, "krum": 2.9 / 0.8})
