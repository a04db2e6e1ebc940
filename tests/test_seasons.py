"""Building on a model: the next season, and one farm's own tuning."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from processes import LIGHT

from farmfed.common.config.plan import Plan
from farmfed.common.data.images.catalogue import list_photos, read_photos
from farmfed.common.data.tables.cells import csv_bytes
from farmfed.common.errors import UserError
from farmfed.common.model.file import load_model
from farmfed.common.model.network.frozen import FrozenNetwork
from farmfed.common.model.onnx.inference import load_onnx_model
from farmfed.field.evaluate import evaluate
from farmfed.field.predict import predict
from farmfed.simulation.leaves import draw_folder
from farmfed.simulation.simulate import simulate


def run(data, *, by=None, test=None, **keys):
    folder = simulate(data, Plan(**LIGHT | {"farms": 3} | keys), by=by, test=test)
    return folder, json.loads((folder / "summary.json").read_text())


def without(leaves, tmp_path, name):
    return shutil.copytree(leaves / "train", tmp_path / f"no {name}", ignore=shutil.ignore_patterns(name))


def test_a_new_class_costs_only_its_own_photos(leaves, tmp_path, monkeypatch, capsys):
    first, _ = run(without(leaves, tmp_path, "mildew"), recipe="quick")
    passed, real = [], FrozenNetwork.run
    monkeypatch.setattr(FrozenNetwork, "run", lambda self, part, x: passed.append(len(x)) or real(self, part, x))
    second, summary = run(leaves / "train", recipe="quick", start_from=first, aliases={"rust": "leaf rust"}, farms=4)
    assert sum(passed) == 36 * 2, "each new photo, through two parts"
    assert "New this season: mildew" in capsys.readouterr().err
    assert summary["classes"] == ["blight", "healthy", "leaf rust", "mildew"]
    assert evaluate(load_onnx_model(second), read_photos(list_photos(leaves / "test"), None)).accuracy > 0.85


def test_a_class_whose_farm_has_left_is_kept_or_dropped_aloud(leaves, simulated, tmp_path, capsys):
    data = without(leaves, tmp_path, "rust")
    kept, summary = run(data, test=leaves / "test", start_from=simulated)
    assert "too few photos of rust now" in capsys.readouterr().err
    assert (summary["classes_carried_over"], summary["rounds"]) == (["rust"], [])
    assert summary["per_class_f1"]["rust"] > 0.9
    before, after = (
        sum(one.sure for one in predict(load_onnx_model(run), list(leaves.glob("test/rust/*"))))
        for run in (simulated, kept)
    )
    assert after > before / 2 > 1

    _, summary = run(data, start_from=kept, classes=("blight", "healthy", "mildew"), rounds=1)
    assert "Dropping rust" in capsys.readouterr().err
    assert (len(summary["classes"]), len(summary["rounds"])) == (3, 1)
    with pytest.raises(UserError, match="rust are left, and without a solve it would be lost"):
        run(data, start_from=simulated, recipe="paper", enhance=False)
    with pytest.raises(UserError, match="has image_size = 64"):
        run(data, start_from=simulated, image_size=96)


def test_a_manifest_gives_a_farm_to_each_group(leaves, tmp_path, capsys):
    files = sorted(leaves.glob("train/*/*"))
    spelt = {"rust": ["Rust", "rusts", "roya"]}
    rows = [
        (str(file), spelt.get(file.parent.name, [file.parent.name] * 3)[n % 3], ["../north", "south"][n % 2], n % 24)
        for n, file in enumerate(files)
    ]
    (tmp_path / "photos.csv").write_bytes(csv_bytes([("file", "label", "Plot", "plant"), *rows]))
    _, summary = run(tmp_path / "photos.csv", by="plot", recipe="quick", aliases={"ROYA": "Rust"})
    assert "'Rust' and 'rusts' look alike" in capsys.readouterr().err.partition("Starting")[0]
    assert summary["classes"] == ["blight", "healthy", "mildew", "Rust", "rusts"]
    assert {farm: about["examples"] for farm, about in summary["farms"].items()} == {"../north": 72, "south": 72}
    assert summary["scored_examples"] == 2 * 2 * 6, "two whole plants of each plot"


def test_adapting_helps_keeps_the_better_model_and_forgets_nothing(machine, leaves, simulated):
    farm = machine()
    for seed, (folder, count) in enumerate({"own": 20, "later": 10}.items(), 20):
        draw_folder(farm.folder / folder, dict.fromkeys(("healthy", "mildew", "rust"), count), seed)
        for path in farm.folder.glob(f"{folder}/*/*"):
            Image.fromarray(np.asarray(Image.open(path))[..., ::-1]).save(path)
    result = json.loads(farm.start("farmfed", "adapt", simulated, "own", "--json").succeeds().says("unlike").output)
    assert result["adapted"]
    assert result["after"]["accuracy"] > result["before"]["accuracy"]

    shared, adapted = load_onnx_model(simulated), load_onnx_model(farm.folder / "adapted-model")
    later = read_photos(list_photos(farm.folder / "later"), None)
    before, after = evaluate(shared, later), evaluate(adapted, later)
    assert (after.accuracy, after.sure_share) > (before.accuracy, before.sure_share)
    files = list(leaves.glob("test/*/*"))
    blighted = [[one.label == "blight" for one in predict(model, files)] for model in (shared, adapted)]
    assert blighted[0] == blighted[1] != [False] * len(files)

    farm.start("farmfed", "adapt", simulated, "--data", leaves / "train", "--out", "same").says("as it was").succeeds()
    assert load_model(farm.folder / "same").to_bytes() == load_model(simulated).to_bytes()
