"""Which columns a table's model learns from."""

import numpy as np
import pandas as pd
import pytest
from records import harvests, learnt, saved
from virtual import SecAggClientManager

from farmfed.common.data.tables.table import read_table
from farmfed.common.errors import UserError
from farmfed.field.tables import predict_rows
from farmfed.simulation import simulate as simulation

HONEST = ["nitrogen", "rain", "site", "variety", "year"]
SIZES_AND_STEPS = [(5_700_000, 1), (52.123456, 1e-7), (1.7e9, 1e-3), (-9e11, 0.01), (0, 1e-18)]


@pytest.fixture(autouse=True)
def real_secure_aggregation(monkeypatch):
    monkeypatch.setattr(simulation, "VirtualClientManager", SecAggClientManager)


def names(model):
    return [column.name for column in model.card.columns.inputs]


def graded(classes, rows=300):
    frame = harvests(rows)
    return frame.assign(harvest=pd.qcut(frame.harvest, classes, labels=["poor", "fair", "good"][:classes]))


@pytest.mark.parametrize("privacy", [{}, {"privacy": "trusted-server"}])
@pytest.mark.parametrize(("size", "step"), SIZES_AND_STEPS)
def test_a_small_spread_beside_a_large_size_is_learnt_from_and_predicted(tmp_path, size, step, privacy):
    plot = np.arange(120)
    frame = pd.DataFrame({"reading": size + step * (plot % 37), "nitrogen": plot % 7, "level": float(size)})
    frame["harvest"] = size + step * (plot % 37 + plot % 7)
    model, summary = learnt(saved(frame, tmp_path / "all.csv"), **privacy)
    assert names(model) == ["nitrogen", "reading"]
    assert model.card.columns.inputs[1].scale == pytest.approx(step * (plot % 37).std(), rel=1e-3, abs=0)
    assert summary["r2"] > 0.9999
    answers = [one["prediction"] for one in predict_rows(model, read_table(tmp_path / "all.csv"))]
    np.testing.assert_allclose(answers, frame.harvest, rtol=0, atol=step / 10)


def test_numbers_that_differ_only_by_a_computers_rounding_do_not_vary(tmp_path):
    frame = harvests().assign(dose=[0.3, 0.1 + 0.2] * 150)
    assert names(learnt(saved(frame, tmp_path / "all.csv"))[0]) == HONEST


@pytest.mark.parametrize("farms", [3, 40])
def test_the_target_under_another_heading_is_left_out(tmp_path, capsys, farms):
    frame = harvests()
    frame = frame.assign(again=frame.harvest, bushels=(14.87 * frame.harvest).round(1), deficit=5e6 - frame.harvest)
    model, summary = learnt(saved(frame, tmp_path / "all.csv"), farms=farms)
    assert names(model) == HONEST
    assert summary["r2"] < 0.9
    assert "Leaving out again, bushels, deficit, which only repeat harvest" in capsys.readouterr().err


def test_a_copy_with_gaps_or_in_each_farms_own_units_is_left_out(tmp_path):
    frame = harvests()
    frame["gaps"] = frame.harvest.mask(frame.index % 10 == 0)
    frame["gap"] = frame.harvest.mask(frame.index == frame.harvest.idxmax())
    frame["sacks"] = frame.harvest * frame.site.map({"north": 10, "east": 11, "south": 20})
    assert names(learnt(saved(frame, tmp_path / "all.csv"), by="site")[0]) == ["nitrogen", "rain", "variety", "year"]


@pytest.mark.parametrize("classes", [2, 3])
def test_a_column_that_spells_or_numbers_the_class_is_left_out(tmp_path, classes):
    frame = graded(classes)
    frame["note"] = frame.harvest.map({"poor": "schlecht", "fair": "mittel", "good": "gut"})
    frame["gaps"] = frame.note.mask(frame.index % 10 == 0)
    frame["mark"] = frame.harvest.map({"poor": 5, "fair": 3, "good": 2})
    assert names(learnt(saved(frame, tmp_path / "all.csv"))[0]) == HONEST


def test_strong_predictors_are_kept(tmp_path):
    frame = harvests()
    frame["estimate"] = frame.harvest + np.random.default_rng(1).normal(0, 0.03 * frame.harvest.std(), 300)
    assert "estimate" in names(learnt(saved(frame, tmp_path / "all.csv"))[0])
    frame = graded(3).assign(weight=harvests().harvest)
    frame["guess"] = frame.harvest.mask(frame.index % 50 == 0, "fair")
    frame["sold"] = (frame.harvest != "poor").astype(int)
    assert {"weight", "guess", "sold"} < set(names(learnt(saved(frame, tmp_path / "all.csv"))[0]))


def test_a_copy_alone_is_refused_by_name_unless_the_plan_asks_for_it(tmp_path, capsys):
    frame = harvests()[["harvest"]].assign(kilos=lambda frame: 1000 * frame.harvest)
    with pytest.raises(UserError, match="nothing to learn from but kilos, which only repeats harvest"):
        learnt(saved(frame, tmp_path / "all.csv"))
    assert names(learnt(tmp_path / "all.csv", columns=["Kilos"])[0]) == ["kilos"]
    assert "kilos, which only repeats harvest" in capsys.readouterr().err


def test_predictions_overwrite_only_predictions(machine):
    user = machine()
    records = saved(harvests(), user.folder / "all.csv")
    before = records.read_bytes()
    learnt(records, out=user.folder / "run")
    command = ["farmfed", "predict", "run", saved(harvests(9), user.folder / "new.csv"), "--csv"]
    user.start(*command, "all.csv").fails("all.csv holds something other than predictions")
    assert records.read_bytes() == before
    for _ in range(2):
        user.start(*command, "answers.csv").succeeds()
