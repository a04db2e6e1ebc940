"""Parties with different columns."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
from processes import free_address
from records import saved
from sklearn.linear_model import Ridge
from sklearn.preprocessing import scale

from farmfed.common.config.plan import Plan
from farmfed.common.errors import UserError
from farmfed.common.metrics.calibration import calibration_error

pytest.importorskip("tenseal", reason="The vertical extra is not installed.")

from farmfed.vertical import lead
from farmfed.vertical.links import PartnerLink, simulated_links
from farmfed.vertical.partner import Partner
from farmfed.vertical.parts import stored_parts
from farmfed.vertical.requests import PartialPredictionRequest

KEYS = ["site", "year"]


def parties(sites=8, seed=0):
    rng = np.random.default_rng(seed)
    keys = pd.MultiIndex.from_product([[f"Site {n}" for n in range(sites)], range(1927, 1937)], names=KEYS)
    weather, soil = (keys.to_frame(index=False) for _ in range(2))
    weather[["rain", "heat"]] = rng.normal(size=(len(keys), 2)).round(2)
    soil["clay"] = rng.normal(size=len(keys)).round(2)
    farm = weather.merge(soil).sample(6 * len(keys), replace=True, random_state=seed).reset_index(drop=True)
    farm["seed"] = rng.normal(size=len(farm)).round(2)
    farm["variety"] = rng.choice(["amber", "comet"], len(farm))
    farm["harvest"] = (2 * farm.rain + farm.clay + farm.seed + rng.normal(size=len(farm))).round(2)
    return farm.drop(columns=["rain", "heat", "clay"]), {"weather": weather, "soil": soil}


def fitted(folder, farm, others, rows=None, disclosed=("all",), **keys):
    plan = Plan(**{"target": "harvest"} | keys)
    partners = {
        name: Partner(saved(one, folder / f"{name}.csv"), KEYS, plan, folder / name, disclosed)
        for name, one in others.items()
    }
    data = saved(farm, folder / "farm.csv")
    links = partial(simulated_links, partners)
    summary = lead.train(data, KEYS, plan, links, folder / "run", None)
    return summary, lead.predict(folder / "run", data if rows is None else saved(rows, folder / "new.csv"), links)


def pooled(joined, target, summary, theirs):
    inputs = summary["table"]["inputs"]
    hot = [joined[one["name"]].str.lower() == level for one in inputs for level in one["levels"]]
    numbers = [one["name"] for one in inputs if one["kind"] == "number"]
    terms = scale(np.column_stack([joined[[*numbers, *theirs]], *hot]))
    return Ridge(summary["table"]["penalty"]).fit(terms, joined[target]).predict(terms)


def barley(shared):
    return (pd.read_csv(shared / "tables" / f"barley-{name}.csv") for name in ("farm", "weather-bureau"))


def test_barley_joins_and_gives_the_pooled_fit(shared, tmp_path, monkeypatch):
    monkeypatch.setattr("farmfed.vertical.partner.STEPS_PER_SPREAD", 2**20)
    farm, weather = barley(shared)
    summary, answers = fitted(tmp_path, farm, {"weather": weather}, disclosed=(), target="yield", penalty=100)
    assert (summary["joined_rows"], summary["joined_keys"]) == (647, 57)
    expected = pooled(farm.merge(weather), "yield", summary, weather.columns[2:])
    np.testing.assert_allclose([one["prediction"] for one in answers if "error" not in one], expected, atol=1e-3)


def test_training_again_gives_the_same_model_and_no_new_sum(shared, tmp_path):
    farm, weather = barley(shared)
    runs = [
        fitted(tmp_path, rows, {"weather": weather}, farm, disclosed=(), target="yield")[1]
        for rows in (farm, farm, farm.drop(farm[(farm.site == "Waseca") & (farm.year == 1930)].index[0]))
    ]
    assert runs[0] == runs[1] != runs[2]
    assert len(list((tmp_path / "weather").iterdir())) == 3
    assert len(stored_parts(tmp_path / "weather")) == 1


def test_three_processes_come_close_to_the_pooled_fit_however_the_keys_are_spelt(machine, tmp_path):
    farm, others = parties()
    host = machine()
    address = free_address()
    joined = farm.merge(others["weather"]).merge(others["soil"][5:])
    others["weather"] = (
        others["weather"].assign(site=lambda one: one.site.str.upper().str.replace(" ", "")).astype({"year": float})
    )
    others["soil"] = others["soil"][5:]
    codes = {name: host.invite(name) for name in others}

    def together(*words):
        leader = host.start("farmfed", "vertical", *words, "--listen", address, "--json").says("Listening")
        options = ["vertical", "join", "--keys", *KEYS, "--server", address, "--disclose", "all", "--data"]
        joins = [
            machine(n).start("farmfed", *options, saved(t, tmp_path / f"{n}.csv"), "--invite", codes[n])
            for n, t in others.items()
        ]
        for process in (*joins, leader):
            process.succeeds()
        return json.loads(leader.output)

    data = saved(farm, tmp_path / "farm.csv")
    summary = together(
        "train",
        "--data",
        data,
        "--target",
        "harvest",
        "--keys",
        *KEYS,
        "--partners",
        *others,
        "--out",
        "run",
        "--penalty",
        "1",
    )
    answers = [one["prediction"] for one in together("predict", "run", data) if "error" not in one]
    np.testing.assert_allclose(answers, pooled(joined, "harvest", summary, ["rain", "heat", "clay"]), atol=0.06)
    assert summary["estimated_error"] == pytest.approx(1, rel=0.15)
    assert summary["estimated_error_alone"] > 2
    assert "clay" not in "".join(path.read_text() for path in (host.folder / "run").iterdir())


def test_a_partner_is_sent_no_key_that_it_lacks(tmp_path, monkeypatch):
    farm, others = parties()
    sent = []
    send = PartnerLink.ask
    monkeypatch.setattr(
        PartnerLink, "ask", lambda link, *given: sent.extend(b"".join(a) for a in given[1:]) or send(link, *given)
    )
    fitted(tmp_path, farm, {"weather": others["weather"][10:]})
    assert b"site1\\t1927" in b"".join(sent)
    assert b"site0" not in b"".join(sent)


def test_scores_for_classes_are_calibrated_on_new_keys(tmp_path):
    farm, others = parties(sites=60)
    farm["harvest"] = np.where(farm.harvest > 1, "Outbreak", "None")
    new = farm[farm.year > 1930]
    _, answers = fitted(tmp_path, farm[farm.year <= 1930], others, new)
    right = new.harvest.to_numpy() == [one["prediction"] for one in answers]
    assert right.mean() > 0.83
    assert calibration_error(np.array([one["confidence"] for one in answers]), right) < 0.035


def test_nothing_is_opened_that_could_single_out_a_key(tmp_path):
    farm, others = parties()
    one_key = (farm.site == "Site 1") & (farm.year == 1930)
    farm.loc[one_key, "variety"] = "heirloom"
    summary, _ = fitted(tmp_path, farm, others)
    # Alone in the pool, the rare variety would show as what the other two leave over.
    assert {one["name"]: one["levels"] for one in summary["table"]["inputs"]}["variety"] in (["amber"], ["comet"])
    with pytest.raises(UserError, match="value unlike any other key's"):
        fitted(tmp_path, farm.assign(hail=one_key.astype(int)), others)
    with pytest.raises(UserError, match="share 19 keys"):
        fitted(tmp_path, farm, {"weather": others["weather"][:19]})
    with pytest.raises(UserError, match=r"Rows 2 and 82 .* have the same site and year"):
        fitted(tmp_path, farm, {"soil": pd.concat([others["soil"], others["soil"].assign(clay=9)])})


def test_small_spreads_beside_large_sizes_change_no_prediction(tmp_path):
    farm, others = parties()
    (again := tmp_path / "again").mkdir()
    _, plain = fitted(again, farm, others)
    farm = farm.assign(seed=1.7e9 + farm.seed, harvest=5_700_000 + farm.harvest, dose=[0.3, 0.1 + 0.2] * 240)
    others["soil"]["clay"] = 52.123456 + 1e-6 * others["soil"].clay
    summary, shifted = fitted(tmp_path, farm, others)
    assert "dose" not in [one["name"] for one in summary["table"]["inputs"]]
    expected = [5_700_000 + one["prediction"] for one in plain]
    np.testing.assert_allclose([one["prediction"] for one in shifted], expected, rtol=0, atol=1e-3)


def test_the_farms_copy_of_the_target_is_left_out(tmp_path, capsys):
    farm, others = parties()
    summary, _ = fitted(tmp_path, farm.assign(kilos=(1000 * farm.harvest).mask(farm.index % 9 == 0)), others)
    assert summary["estimated_error"] == pytest.approx(1, rel=0.15)
    assert "Leaving out kilos, which only repeats harvest" in capsys.readouterr().err


def test_a_partner_that_cannot_hide_a_column_names_it_and_may_disclose_it(tmp_path):
    farm, others = parties()
    with pytest.raises(UserError, match=r"could work out rain from .* add --disclose rain\."):
        fitted(tmp_path, farm, {"weather": others["weather"]}, disclosed=())
    assert not (tmp_path / "weather").exists()
    summary, _ = fitted(tmp_path, farm, {"weather": others["weather"]}, disclosed=["Rain"])
    assert summary["estimated_error"] < 0.75 * summary["estimated_error_alone"]


def test_a_farm_without_columns_of_its_own_learns_from_its_partners(tmp_path):
    farm, others = parties()
    farm = farm.assign(site=farm.site + farm.year.astype(str), year=1)[[*KEYS, "harvest"]]
    others = {name: one.assign(site=one.site + one.year.astype(str), year=1) for name, one in others.items()}
    summary, _ = fitted(tmp_path, farm, others)
    assert not summary["table"]["inputs"]
    assert summary["estimated_error"] == pytest.approx(2**0.5, rel=0.15)


def test_a_stored_part_of_one_column_answers_only_with_consent(tmp_path):
    soil = parties()[1]["soil"]
    part = {"format_version": 1, "model": "0" * 32, "keys": KEYS, "inputs": [{"name": "clay"}], "weights": [[0.3]]}
    (folder := tmp_path / "parts" / part["model"]).mkdir(parents=True)
    (folder / "part.json").write_text(json.dumps(part))

    def answer(rows, *disclosed):
        data = saved(soil[:rows], tmp_path / "soil.csv")
        with simulated_links({"soil": Partner(data, KEYS, Plan(target="y"), folder.parent, disclosed)}) as [link]:
            return link.request_arrays(PartialPredictionRequest(model=part["model"]), [b'{"site0\\t1927": 1}'])

    for rows in (1, 80):
        with pytest.raises(UserError, match=r"The model is unharmed.* --disclose clay"):
            answer(rows)
        assert answer(rows, "clay")["answers"].item() == 0.3 * soil.clay[0]


@pytest.mark.parametrize("kind", ["number", "spelt", "numbered"])
def test_a_partners_copy_of_the_target_is_refused(tmp_path, kind):
    farm, others = parties()
    soil = others["soil"]
    grades = pd.qcut(soil.clay, 3, labels=["poor", "fair", "good"])
    farm = farm.drop(columns="harvest").merge(soil[KEYS].assign(harvest=3 * soil.clay if kind == "number" else grades))
    if kind != "number":
        soil["grade"] = grades if kind == "spelt" else grades.cat.codes
    with pytest.raises(UserError, match="A column of soil only repeats harvest"):
        fitted(tmp_path, farm, others)
