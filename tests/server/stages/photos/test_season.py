"""Building on last season's model."""

import json
import shutil

import pytest
from processes import LIGHT

from farmfed.common.config.plan import Plan
from farmfed.common.data.images.catalogue import list_photos, read_photos
from farmfed.common.errors import UserError
from farmfed.common.model.network.frozen import FrozenNetwork
from farmfed.common.model.onnx.inference import load_onnx_model
from farmfed.field.evaluate import evaluate
from farmfed.field.predict import predict
from farmfed.simulation.simulate import simulate


def run(data, *, by=None, test=None, **keys):
    folder = simulate(data, Plan(**LIGHT | {"farms": 3} | keys), by=by, test=test)
    return folder, json.loads((folder / "summary.json").read_text())


def without(leaves, tmp_path, name):
    return shutil.copytree(leaves / "train", tmp_path / f"no {name}", ignore=shutil.ignore_patterns(name))


def test_a_new_class_costs_only_its_own_photos(leaves, tmp_path, monkeypatch, capsys):
    first, _ = run(without(leaves, tmp_path, "mildew"), recipe="quick")
    passed = []
    real = FrozenNetwork.run
    monkeypatch.setattr(FrozenNetwork, "run", lambda self, part, x: passed.append(len(x)) or real(self, part, x))
    second, summary = run(leaves / "train", recipe="quick", start_from=first, aliases={"rust": "leaf rust"}, farms=4)
    assert sum(passed) == 36 * 2, "each new photo, through two parts"
    assert "New this season: mildew" in capsys.readouterr().err
    assert summary["classes"] == ["blight", "healthy", "leaf rust", "mildew"]
    assert evaluate(load_onnx_model(second), read_photos(list_photos(leaves / "test"), None)).accuracy > 0.85


def test_a_class_whose_farm_has_left_is_kept_or_dropped_aloud(leaves, calibrated, tmp_path, capsys):
    data = without(leaves, tmp_path, "rust")
    kept, summary = run(data, test=leaves / "test", start_from=calibrated, held_out=0.35)
    assert "too few photos of rust now" in capsys.readouterr().err
    assert (summary["classes_carried_over"], summary["rounds"]) == (["rust"], [])
    assert summary["per_class_f1"]["rust"] > 0.9
    before, after = (
        sum(one.sure for one in predict(load_onnx_model(run), list(leaves.glob("test/rust/*"))))
        for run in (calibrated, kept)
    )
    assert after > before / 2 > 1

    _, summary = run(data, start_from=kept, classes=("blight", "healthy", "mildew"), rounds=1)
    assert "Dropping rust" in capsys.readouterr().err
    assert (len(summary["classes"]), len(summary["rounds"])) == (3, 1)
    with pytest.raises(UserError, match="rust are left, and without a solve it would be lost"):
        run(data, start_from=calibrated, recipe="paper", enhance=False)
    with pytest.raises(UserError, match="has image_size = 64"):
        run(data, start_from=calibrated, image_size=96)
