import numpy as np
import pytest

from farmfed.strategies.robust import ROBUST_AGGREGATORS


def test_robust_combiners_on_a_case_worked_by_hand():
    updates = {farm: {"w": np.array([x, 0.0])} for farm, x in zip("abcde", (1, 2, 3, 5, -100), strict=True)}
    weights = dict(zip("abcde", (0.1, 0.1, 0.2, 0.4, 0.2), strict=True))
    found = {name: combine(updates, weights, 1)[0]["w"][0] for name, combine in ROBUST_AGGREGATORS.items()}
    assert found == pytest.approx({"clip": 1.5, "median": 2, "trimmed-mean": 2, "krum": 2.9 / 0.8})


@pytest.mark.parametrize("rule", ROBUST_AGGREGATORS)
@pytest.mark.parametrize(("farms", "hostile"), [(2, 1), (3, 1), (4, 1), (5, 2), (6, 2), (7, 3), (8, 3)])
def test_huge_updates_steer_no_rule_however_few_the_farms(rule, farms, hostile):
    values = [1000] * hostile + list(np.linspace(1, 1.1, farms - hostile))
    updates = {f"farm-{n}": {"w": np.array([x], float)} for n, x in enumerate(values)}
    change, counted = ROBUST_AGGREGATORS[rule](updates, dict.fromkeys(updates, 1.0), hostile)
    assert 1 - 1e-9 <= change["w"][0] <= 1.1 + 1e-9
    assert sum(counted.values()) == pytest.approx(1)


@pytest.mark.parametrize("rule", ROBUST_AGGREGATORS)
def test_a_lone_farms_update_is_kept_whole(rule):
    assert ROBUST_AGGREGATORS[rule]({"a": {"w": np.array([3.0])}}, {"a": 0.5}, 1)[0]["w"] == pytest.approx([3])
