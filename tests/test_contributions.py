import json
import re
from fractions import Fraction
from functools import partial
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from records import harvests, learnt, saved
from test_recipes import run

from farmfed.client.tools.quality import flaw_of
from farmfed.common.config.plan import Plan
from farmfed.common.config.plan_file import load_plan
from farmfed.common.data.images.catalogue import list_photos, read_photos
from farmfed.common.data.images.decode import decode
from farmfed.common.errors import UserError
from farmfed.common.model.linear import gram_of
from farmfed.server.contributions.rewards import reward, shares_of
from farmfed.server.contributions.shapley import exact_values, sampled_values
from farmfed.server.contributions.utility import SurrogateRidge
from farmfed.simulation.corruptions import corrupt_photos

seeds = st.integers(0, 2**32 - 1)
VALUED = {"privacy": "trusted-server", "contributions": True}


def game(seed, sizes):
    rng, slopes = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(4, 3))

    def gram(rows):
        terms = rng.normal(size=(rows, 4))
        return gram_of(terms, np.eye(3)[(terms @ slopes + rng.normal(size=(rows, 3))).argmax(axis=1)])

    return np.array([gram(rows) for rows in sizes]), partial(SurrogateRidge(3, 1).explained, judge=gram(200))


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
        exact, sampled = exact_values(grams, worth), sampled_values(grams, worth, 60, np.random.default_rng(seed))
        assert sampled.parts.sum() == pytest.approx(exact.parts.sum())
        held += list(np.abs((sampled.parts - exact.parts).sum(axis=1)) / sampled.error)
    assert np.mean(np.less(held, 1)) > 0.88
    assert 0.2 < np.mean(held) < 0.6


@given(st.integers(0, 10**12), st.lists(st.floats(-1, 1), min_size=1, max_size=30), st.fractions(0, 1))
def test_shares_add_up_to_the_cent_and_follow_the_values(cents, values, base):
    paid = shares_of(cents, dict(enumerate(values)), base)
    assert sum(paid.values()) == cents
    assert min(paid.values()) >= int(cents * base / len(values)) >= 0
    assert all(paid[a] >= paid[b] - 1 for a in paid for b in paid if values[a] >= values[b])


def test_the_masked_default_is_never_weakened():
    with pytest.raises(UserError, match="trusted-server"):
        load_plan(None, {"contributions": True})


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
    spoilt = values({"kind": "wrong-labels", "farms": ["farm-3"]})["farms"]
    assert min(spoilt, key=lambda farm: spoilt[farm]["value"]) == "farm-3"


def test_photos_are_spoilt_as_the_plan_says(leaves, tmp_path):
    photos = read_photos(list_photos(leaves / "test"), None)

    def spoilt(kind, **keys):
        shares = corrupt_photos(
            {"big": photos[5:], "small": photos[:5]}, Plan(troubles=[{"kind": kind, "largest": 1} | keys]), tmp_path
        )
        assert shares["small"] == photos[:5]
        return shares["big"]

    for kind in ("blurred", "dark"):
        assert {flaw_of(decode(photo.path, 224)) for photo in spoilt(kind)} == {kind}
    assert sum(photo not in photos for photo in spoilt("noisy", share=0.4)) == 14
    swapped = {
        (old.label, new.label)
        for old, new in zip(photos[5:], spoilt("wrong-labels", of="rust", to="blight"), strict=True)
        if old != new
    }
    assert swapped == {("rust", "blight")}
    with pytest.raises(UserError, match="names the class 'smut'"):
        spoilt("wrong-labels", of="smut")


def test_from_a_tables_run_to_rewards_statements_and_next_seasons_draw(machine, browser, tmp_path):
    frame, user = harvests(1200), machine()
    frame["site"] = np.array(["=Hill", "<b>Vale</b>", "../Fen", "Moor", "Dale"])[frame.index % 5]
    data = saved(frame, tmp_path / "all.csv")
    troubles = [{"kind": "wrong-labels", "farms": ["Moor"]}, {"kind": "no-training", "farms": ["Dale"]}]
    keys = {"by": "site", "troubles": troubles, "network": True, **VALUED}
    _, summary = learnt(data, out=user.folder / "spring", rounds=2, **keys)
    assert [farm for farm, one in summary["contributions"]["farms"].items() if one["likely_harmful"]] == ["Moor"]

    paid = json.loads(
        user.start("farmfed", "rewards", "spring", "--budget", "1000,01", "--base", "10%", "--json").succeeds().output
    )
    paid = {one["farm"]: round(100 * one["amount"]) for one in paid}
    assert (sum(paid.values()), paid["Moor"]) == (100_001, 2000)
    assert "'=Hill" in (user.folder / "spring" / "rewards.csv").read_text()
    user.start("farmfed", "rewards", "spring", "--budget", "1,000").fails("at most two decimals")
    page, shown = browser.new_page(), []
    for statement in (user.folder / "spring" / "statements").iterdir():
        page.goto(statement.as_uri())
        (farm,) = [farm for farm in paid if farm in page.inner_text("body")]
        assert page.inner_text("h1") == f"{farm} receives {paid[farm] / 100:.2f}"
        assert len(re.findall(rb"/Type\s*/Page\b", page.pdf())) == 1
        shown.append(farm)
    assert sorted(shown) == sorted(paid)
    page.goto((user.folder / "spring" / "report.html").as_uri())
    harm, idleness = page.locator(".notice").all_inner_texts()
    assert harm.startswith("Moor is likely to be doing harm")
    assert idleness.startswith("Dale sent no change in 2 rounds")

    favour = {"favour": user.folder / "rewards-record.json", "fraction": 0.2, "rounds": 60, "epochs": 1}
    _, later = learnt(data, out=user.folder / "autumn", **keys | favour)
    assert sum("Moor" in one["weights"] for one in later["rounds"]) < 7
    reward(user.folder / "autumn", 500, Fraction(0), None)
    assert "spring" in next(Path(user.folder / "autumn" / "statements").iterdir()).read_text()
