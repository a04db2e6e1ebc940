"""Farms with the same columns."""

import sys

import numpy as np
import pandas as pd
import pytest
from opened_sums import KeepingServer
from processes import free_address
from records import harvests, learnt, saved
from sklearn.compose import make_column_transformer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import mean_absolute_error, r2_score, root_mean_squared_error
from sklearn.model_selection import LeaveOneOut, PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from virtual import SecAggClientManager

from farmfed.common.data.tables.schema import LONGEST_LEVEL
from farmfed.common.data.tables.table import read_table
from farmfed.common.errors import UserError
from farmfed.common.model.file import load_model
from farmfed.common.secagg.blinding import spelling_width, texts_in
from farmfed.field.tables import predict_rows
from farmfed.server.aggregation.dispatch import Dispatcher
from farmfed.server.aggregation.federation import Federation
from farmfed.simulation import simulate as simulation


@pytest.fixture(autouse=True)
def real_secure_aggregation(monkeypatch):
    monkeypatch.setattr(simulation, "VirtualClientManager", SecAggClientManager)


def pooled_terms(frame):
    numbers = list(frame.select_dtypes("number"))
    return make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), numbers),
        (MissingIndicator(), numbers),
        (OneHotEncoder(), [name for name in frame if name not in numbers]),
        sparse_threshold=0,
    ).fit_transform(frame)


def require_pooled_fit(path, target, unused, **keys):
    model, summary = learnt(path, target=target, exclude=[name for name in unused if name != keys.get("by")], **keys)
    frame = pd.read_csv(path)
    answers = predict_rows(model, read_table(path))
    terms = pooled_terms(frame.drop(columns=[target, *unused]))
    truth = frame[target]
    penalty = summary["table"]["penalty"]
    if model.card.classes:
        expected = LogisticRegression(alpha=penalty, tol=1e-12, max_iter=10**4).fit(terms, truth).predict_proba(terms)
        np.testing.assert_allclose([list(one["probabilities"].values()) for one in answers], expected, atol=3e-5)
    else:
        expected = Ridge(penalty).fit(terms, truth).predict(terms)
        np.testing.assert_allclose([one["prediction"] for one in answers], expected, atol=1e-6 * truth.std())
    return summary, terms, truth


IMAGE_STACK = (
    "import sys, atexit; atexit.register(lambda: print(*sys.modules)); from farmfed.cli.{} import main; main()"
)


@pytest.mark.parametrize(
    ("file", "target", "unused", "keys"),
    [
        ("corn-soy-by-state", "corn", ["soy", "state"], {"by": "state"}),
        ("cotton-irrigation", "yield", [], {"farms": 10}),
        ("potato-blight", "blight", ["area"], {"privacy": "trusted-server"}),
    ],
)
def test_real_tables_give_the_pooled_fit(shared, file, target, unused, keys):
    require_pooled_fit(shared / "tables" / f"{file}.csv", target, unused, **keys)


@pytest.mark.parametrize(("privacy", "tolerance"), [({"privacy": "trusted-server"}, 1e-6), ({}, 0.04)])
def test_scores_are_those_of_pooled_cross_validation_with_whole_years_held_out(tmp_path, privacy, tolerance):
    frame = harvests().assign(seeds=lambda frame: 3e9 + 1e7 * frame.index)
    frame.loc[frame.site == "east", "rain"] = np.nan
    keys = {"by": "site", "hold_out_by": ["Year"]} | privacy
    summary, terms, truth = require_pooled_fit(saved(frame, tmp_path / "all.csv"), "harvest", ["site"], **keys)

    def held_out(penalty):
        return cross_val_predict(Ridge(penalty), terms, truth, cv=PredefinedSplit(frame.year % 5))

    penalty = summary["table"]["penalty"]
    answers = held_out(penalty)
    expected = [score(truth, answers) for score in (root_mean_squared_error, mean_absolute_error, r2_score)]
    assert [summary["rmse"], summary["mae"], summary["r2"]] == pytest.approx(expected, rel=tolerance)
    others = [root_mean_squared_error(truth, held_out(penalty * times)) for times in (0.1, 10)]
    assert expected[0] <= min(others) * (1 + tolerance / 4)
    assert np.mean(abs(answers - truth) <= summary["table"]["margin"]) == pytest.approx(0.9, abs=0.015)


def test_a_year_that_is_held_out_does_not_help_to_score_itself(tmp_path):
    frame = harvests(600)
    frame["harvest"] = np.random.default_rng(0).normal(size=15)[frame.year - 2010] + frame.rain / 5000
    path = saved(frame, tmp_path / "all.csv")
    assert learnt(path, categories=["year"])[1]["r2"] > 0.95
    assert learnt(path, categories=["year"], hold_out_by=["year"])[1]["r2"] < 0.05


def test_columns_that_only_tell_the_years_apart_get_a_higher_penalty_when_years_are_held_out(tmp_path):
    frame = harvests(600)
    weather = np.random.default_rng(0).normal(size=(15, 12))[frame.year - 2010]
    frame = frame.assign(
        harvest=weather[:, 0] + frame.rain / 500, **{f"month {n}": weather[:, n] for n in range(1, 12)}
    )
    path = saved(frame, tmp_path / "all.csv")
    singly, by_year = (learnt(path, **keys)[1]["table"]["penalty"] for keys in ({}, {"hold_out_by": ["year"]}))
    assert by_year > 30 * singly


def test_scores_and_the_gain_are_close_to_those_of_leaving_each_row_out(tmp_path):
    frame = harvests(150)
    summary, terms, truth = require_pooled_fit(saved(frame, tmp_path / "all.csv"), "harvest", ["site"], by="site")

    def missed(rows):
        ridge = Ridge(summary["table"]["penalty"])
        return cross_val_predict(ridge, terms[rows], truth[rows], cv=LeaveOneOut()) - truth[rows]

    alone = np.concatenate([missed(frame.site == site) for site in frame.site.unique()])
    assert summary["rmse"] == pytest.approx(np.sqrt(np.mean(missed(frame.index) ** 2)), rel=0.01)
    assert summary["gain"]["alone"] == pytest.approx(np.sqrt(np.mean(alone**2)), rel=0.01)


def test_a_later_run_learns_as_well_and_still_notices_copies_and_other_units(tmp_path, capsys):
    frame = harvests(900).assign(kilos=lambda frame: 1000 * frame.harvest)
    frame.loc[frame.site == "east", "rain"] /= 25.4
    server = KeepingServer(tmp_path)
    first = server.run(frame)
    assert "blurred" not in capsys.readouterr().err
    later = server.run(frame)
    told = capsys.readouterr().err
    assert all(words in told for words in ("blurred", "east: Is rain in other units", "Leaving out kilos"))
    new = harvests(3000, seed=1).query("site != 'east'")
    table = read_table(saved(new, tmp_path / "new.csv"))
    answers = ([one["prediction"] for one in predict_rows(run.model, table)] for run in (first, later))
    exact, blurred = (r2_score(new.harvest, predicted) for predicted in answers)
    assert blurred > exact - 0.01


def test_a_column_that_is_the_sum_of_two_others_leaves_the_fit_exact(tmp_path):
    frame = harvests().assign(both=lambda frame: frame.rain + frame.nitrogen)
    require_pooled_fit(saved(frame, tmp_path / "all.csv"), "harvest", ["site"], by="site")


def test_an_inputs_range_ends_just_beyond_the_rows_of_all_farms(tmp_path):
    frame = harvests()
    frame.loc[7, "rain"] = 10**5
    model, _ = learnt(saved(frame, tmp_path / "all.csv"), by="site")
    for column, _ in model.card.columns.ranged():
        ends = frame[column.name].agg(["min", "max"]).to_numpy()
        slack = (column.seen - ends) * [-1, 1]
        assert (slack > 0).all()
        assert (slack < 0.07 * np.hypot(column.scale, ends - column.mean)).all()


def test_three_classes_give_the_pooled_logistic_fit(tmp_path):
    frame = harvests()
    frame["harvest"] = pd.qcut(frame.harvest, 3, labels=["Low", "Middling", "High"])
    summary, *_ = require_pooled_fit(saved(frame, tmp_path / "all.csv"), "harvest", [])
    assert summary["classes"] == ["High", "Low", "Middling"]
    assert summary["accuracy"] > 0.6


def test_a_network_for_classes_is_weighed_by_adaclass(tmp_path):
    frame = harvests(900).assign(harvest=lambda frame: np.where(abs(frame.nitrogen - 2) < 1, "good", "poor"))
    _, summary = learnt(saved(frame, tmp_path / "all.csv"), network=True, rounds=10)
    assert summary["accuracy"] > 0.85 > summary["first_model"]["accuracy"]
    assert summary["rounds"][-1]["hard_classes"]
    assert summary["rounds"][-1]["weights"] != summary["rounds"][0]["weights"]


def test_effects_are_in_the_columns_own_units(tmp_path):
    _, summary = learnt(saved(harvests(3000), tmp_path / "all.csv"))
    effects = {(one["column"], one["level"]): one["effect"] for one in summary["table"]["effects"]}
    assert effects["rain", None] == pytest.approx(1 / 200, rel=0.05)
    assert effects["variety", "comet"] - effects["variety", "amber"] == pytest.approx(2, rel=0.1)


def test_names_identifiers_and_rare_categories_never_reach_the_server(tmp_path, monkeypatch):
    frame = harvests()
    frame["Owner"] = np.where(frame.index % 2, "Wanjiru", "Okello")
    frame["vlasnik"] = frame.site.map({"north": "Horvat", "east": "Kovac", "south": "Babic"})
    frame["plot ID"] = frame.index + 7000
    frame["seen"] = np.where(frame.index % 2, "hail on the lower field that night", "tel 0712 345 678")
    frame.loc[:3, "variety"] = "Heirloom"
    totals = []
    told = []
    call = Dispatcher._call
    add_up = Federation.sum

    def recorded(*arguments):
        told.append(ascii((reply := call(*arguments)).metrics))
        return reply

    def recorded_sum(*given, **named):
        totals.append(add_up(*given, **named))
        return totals[-1]

    monkeypatch.setattr(Dispatcher, "_call", recorded)
    monkeypatch.setattr(Federation, "sum", recorded_sum)
    model, _ = learnt(saved(frame, tmp_path / "all.csv"), by="site")
    assert {one.name: one.levels for one in model.card.table.inputs if one.kind == "category"} == {
        "variety": ("amber", "blue star", "comet")
    }
    spellings = [a for one in totals for a in one.value.values() if a.shape[1:] == (spelling_width(LONGEST_LEVEL),)]
    assert sorted(text for total in spellings for text in texts_in(total)) == ["amber", "blue star", "comet"]
    assert "variety" in "".join(told)
    assert not [word for word in ("Owner", "plot ID", "Horvat", "Heirloom") if word in "".join(told)]
    with pytest.raises(UserError, match="hold names"):
        learnt(tmp_path / "all.csv", target="owner")


def test_a_farm_is_told_of_a_column_in_other_units(tmp_path, capsys):
    frame = harvests()
    frame.loc[frame.site == "east", "rain"] /= 25.4
    learnt(saved(frame, tmp_path / "all.csv"), by="site")
    assert [line[:33] for line in capsys.readouterr().err.splitlines() if "units" in line] == [
        "east: Is rain in other units here"
    ]


def test_real_farms_repeat_the_simulation_and_load_no_image_library(machine, tmp_path):
    frame = harvests()
    coop = machine()
    address = free_address()
    simulated, _ = learnt(saved(frame, tmp_path / "all.csv"), by="site")
    north, east, south = (frame[frame.site == site].drop(columns="site") for site in ("north", "east", "south"))
    saved(north, coop.folder / "north.csv")
    east.iloc[:, ::-1].rename(columns=str.upper).to_csv(coop.folder / "east.csv", sep=";", decimal=",", index=False)
    south.to_excel(coop.folder / "south.xlsx", index=False, startrow=2)
    saved(south.astype(object).replace({south.rain.iloc[4]: "flooded"}), coop.folder / "stray.csv")

    def start(command, *options):
        return coop.start(sys.executable, "-c", IMAGE_STACK.format(command), *options)

    server = start("server", "--listen", address, "--target", "harvest", "--out", "run")
    coop.local_farm("stray", "stray.csv", address).fails("In row 6 of stray.csv, 'flooded' under rain is not a number")
    files = ("north.csv", "east.csv", "south.xlsx")
    farms = [start("client", "--data", f, "--server", address, "--name", f[:-4], "--out", f[:4]) for f in files]
    for process in (server, *farms):
        assert not {"torch", "timm", "PIL", "cv2", "onnxruntime"} & set(process.succeeds().output.split())
    assert "flooded" not in server.log
    assert "a model learnt alone" in farms[0].log
    assert coop.model("nort") == coop.model()
    for name, array in load_model(coop.folder / "run").weights.items():
        np.testing.assert_allclose(array, simulated.weights[name], atol=1e-9)


def test_a_strategy_with_memory_on_both_sides_runs_in_a_deployment(machine, tmp_path):
    frame = harvests()
    coop = machine()
    address = free_address()
    frame["harvest"] = np.where(frame.harvest > 6, "good", "poor")
    keys = {"network": True, "rounds": 3, "strategy": "scaffold", "target": "harvest"}
    simulated, _ = learnt(saved(frame, tmp_path / "all.csv"), by="site", **keys)
    server = coop.server(address, *(word for key, value in keys.items() for word in (f"--{key}", value)))
    for site, rows in frame.groupby("site"):
        coop.local_farm(site, saved(rows.drop(columns="site"), tmp_path / f"{site}.csv"), address)
    server.succeeds()
    assert coop.model() == simulated.to_bytes()


def test_the_column_that_names_the_farms_is_no_input_even_when_held_out_by(tmp_path):
    frame = harvests().assign(field=np.arange(300) % 10)
    model, _ = learnt(saved(frame, tmp_path / "records.csv"), by="field", hold_out_by=["field"])
    assert [one.name for one in model.card.columns.inputs] == ["nitrogen", "rain", "site", "variety", "year"]
