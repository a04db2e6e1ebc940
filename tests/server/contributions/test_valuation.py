"""Contributions in a whole run, with corrupted farms."""

import pytest
from photo_runs import run

VALUED = {"privacy": "trusted-server", "contributions": True}


@pytest.mark.parametrize("test", ["test", None])
def test_a_rare_disease_earns_wrong_labels_cost_and_copies_do_nothing(leaves, test):
    def values(*more):
        troubles = [{"kind": "rare-class", "of": "Mildew", "farms": ["farm-1"]}, *more]
        keys = {"recipe": "quick", "farms": 4, "alpha": 100, "troubles": troubles, "held_out": 0.25, **VALUED}
        return run(leaves / "train", test=test and leaves / test, **keys)[1]["contributions"]

    plain = values()
    assert sum(one["value"] for one in plain["farms"].values()) == pytest.approx(
        plain["score"] - plain["score_of_nobody"]
    )
    mildew = {farm: one["by_class"]["mildew"] for farm, one in plain["farms"].items()}
    assert mildew.pop("farm-1") > 3 * max(mildew.values())
    assert not any(one["likely_harmful"] for one in plain["farms"].values())
    copied = values({"kind": "copies", "farms": ["farm-2"]})["farms"]["farm-2"]
    assert copied["distinct_examples"] == plain["farms"]["farm-2"]["distinct_examples"]
    assert copied["value"] == pytest.approx(plain["farms"]["farm-2"]["value"], abs=0.03)
    corrupted = values({"kind": "wrong-labels", "farms": ["farm-3"]})["farms"]
    assert min(corrupted, key=lambda farm: corrupted[farm]["value"]) == "farm-3"
