import json
import re
from argparse import ArgumentTypeError
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from records import harvests, learnt, saved

from farmfed.cli.rewards import cents as parse_cents
from farmfed.cli.rewards import share
from farmfed.common.errors import UserError
from farmfed.server.contributions.rewards import reward, split_budget

VALUED = {"privacy": "trusted-server", "contributions": True}


@given(st.integers(0, 10**12), st.lists(st.floats(-1, 1), min_size=1, max_size=30), st.fractions(0, 1))
def test_shares_add_up_to_the_cent_and_follow_the_values(cents, values, base):
    paid = split_budget(cents, dict(enumerate(values)), base)
    assert sum(paid.values()) == cents
    assert min(paid.values()) >= int(cents * base / len(values)) >= 0
    assert all(paid[a] >= paid[b] - 1 for a in paid for b in paid if values[a] >= values[b])


def test_from_a_tables_run_to_rewards_statements_and_next_seasons_draw(machine, browser, tmp_path):
    frame = harvests(1200)
    user = machine()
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
    page = browser.new_page()
    shown = []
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


def test_only_a_record_of_rewards_is_overwritten_by_one(tmp_path):
    run = tmp_path / "spring"
    learnt(saved(harvests(), tmp_path / "all.csv"), out=run, **VALUED)
    (tmp_path / "empty.json").write_text("{}")
    (tmp_path / "calendar.json").write_text('{"seasons": {}, "crop": "maize"}')
    for other in (run / "summary.json", tmp_path / "empty.json", tmp_path / "calendar.json", tmp_path / "all.csv"):
        before = other.read_bytes()
        with pytest.raises(UserError, match=f"{other.name} is not a record of rewards"):
            reward(run, 500, Fraction(0), other)
        assert other.read_bytes() == before
    for output in ("rewards.csv", "statements", "statements/record.json"):
        with pytest.raises(UserError, match="Choose another --record"):
            reward(run, 500, Fraction(0), run / output)
    assert reward(run, 500, Fraction(0), run / "record.json") == reward(run, 500, Fraction(0), run / "record.json")


@pytest.mark.parametrize("text", ["1e-999999", "0e999999", "1E+9_999_99%", "0." + "1" * 999, "nan", "1/0", ""])
@pytest.mark.parametrize("parse", [share, parse_cents])
def test_an_outlandish_number_is_refused_without_being_worked_out(parse, text):
    with pytest.raises(ArgumentTypeError, match="write"):
        parse(text)


@pytest.mark.parametrize("text", ["0.2", ",2", "1/5", "20%", "20 %", "2e-1"])
def test_a_share_may_be_written_in_many_ways(text):
    assert share(text) == Fraction(1, 5)
