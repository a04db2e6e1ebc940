import json

import numpy as np
import pytest
from records import harvests, learnt, saved


def test_predictions_what_ifs_and_scores_from_the_shell(machine, tmp_path):
    frame = harvests().assign(variety=lambda frame: frame.variety.replace("Comet", "=comet"))
    user = machine()
    learnt(saved(frame, tmp_path / "all.csv"), out=user.folder / "run")
    new = saved(frame[:3].assign(rain=[1000, 9000, 1200], variety=["AMBER", "Amber", "Dawn"]), tmp_path / "new.csv")

    def answer(*words):
        return json.loads(user.start("farmfed", *words, "--json").succeeds().output)

    rows = answer("predict", "run", new)
    assert [(one["row"], one["outside"]) for one in rows] == [(1, []), (2, ["rain"]), (3, ["variety"])]
    assert all(one["low"] < one["prediction"] < one["high"] for one in rows)
    tried = answer("predict", "run", new, "--vary", "Rain=1000:1400:200")[:3]
    assert [one["value"] for one in tried] == [1000, 1200, 1400]
    assert tried[0]["prediction"] == pytest.approx(rows[0]["prediction"])
    assert tried[1]["prediction"] - tried[0]["prediction"] == pytest.approx(1, rel=0.15)
    answer("predict", "run", new, "--vary", "variety", "--csv", "tried.csv")
    assert "'=comet" in (user.folder / "tried.csv").read_text()
    errors = np.array([one["prediction"] for one in rows]) - frame.harvest[:3]
    assert answer("evaluate", "run", new)["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert answer("check", new)["columns"]["rain"]["range"] == [1000, 9000]
    user.start("farmfed", "predict", "run", saved(frame.drop(columns="rain"), new)).fails("has no column 'rain'")
    user.start("farmfed", "export", "run", "--out", "model.onnx").fails("is a model for tables")
