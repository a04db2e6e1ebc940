import csv
import json
import shutil
import sys
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from farmfed.common.data.images.decode import decode
from farmfed.common.model.card import Architecture, ModelCard
from farmfed.common.model.onnx.inference import load_onnx_model
from farmfed.field.predict import Diagnosis, combine_diagnoses, predict


@pytest.fixture
def model(simulated):
    return load_onnx_model(simulated)


def test_the_model_is_not_sure_of_what_it_has_not_seen(calibrated, leaves, tmp_path):
    model = load_onnx_model(calibrated)
    rng = np.random.default_rng(0)
    for number, noise in enumerate([0, 5, 300] * 3):
        pixels = rng.normal(rng.integers(256, size=3), noise, (90, 120, 3)).clip(0, 255)
        Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / f"{number}.png")
    assert {one.doubt for one in predict(model, list(tmp_path.glob("*.png")))} == {"unfamiliar"}
    sure = [one for one in predict(model, list(leaves.glob("test/*/*"))) if one.sure]
    assert len(sure) > 20
    assert all(Path(one.file).parent.name == one.label for one in sure)


def test_the_heat_is_where_the_disease_is(model, leaves):
    files = sorted((leaves / "test" / "mildew").iterdir())
    marks = [(decode(file, 64).min(axis=2) > 160).reshape(4, 16, 4, 16).mean(axis=(1, 3)) for file in files]
    heats = np.array([model(decode(file, 64)).heat for file in files])
    agreement = [np.corrcoef(np.ravel(marks), np.rot90(heats, k, (1, 2)).ravel())[0, 1] for k in range(4)]
    assert agreement[0] > max(0.6, *agreement[1:])


def test_several_photos_give_one_answer(model):
    def photo(healthy, doubt=None):
        shares = dict.fromkeys(model.card.classes, 0) | {"healthy": healthy, "rust": 1 - healthy}
        return Diagnosis(max(shares, key=shares.get), max(shares.values()), not doubt, doubt, shares, "", 0)

    def verdict(*photos):
        together = combine_diagnoses(photos, model.card)
        return together.doubt or together.label

    assert verdict(photo(0.001), photo(0.4, "close call")) == "rust"
    assert verdict(photo(0.001), photo(0.99, "unfamiliar")) == "partly unfamiliar"
    assert verdict(*[photo(0.3, "close call")] * 9) == "close call"
    assert verdict(*[photo(0.999)] * 5, photo(0.02)) == "photos disagree"
    assert verdict(photo(0.001), *[photo(0.001, "unfamiliar")] * 2) == "unfamiliar"
    assert verdict(*[photo(0.999)] * 2, photo(0.4, "close call")) == "photos disagree"
    assert verdict(*[photo(0.999)] * 11, photo(0.999, "unfamiliar")) == "partly unfamiliar"


@pytest.mark.parametrize("classes", permutations(["sana", "roya", "tizón"]))
@pytest.mark.parametrize("leaning", [(0.3, 0.6, 0.1), (0.4, 0.3, 0.3)], ids=["to one disease", "to either"])
def test_no_number_of_healthy_leaves_outvotes_a_sick_one(classes, leaning):
    def photo(shares, doubt=None):
        by_class = dict(zip(classes, shares, strict=True))
        return Diagnosis(max(by_class, key=by_class.get), max(shares), not doubt, doubt, by_class, "", 0)

    card = ModelCard(architecture=Architecture(backbone="resnet18"), classes=classes)
    few, many = (
        combine_diagnoses([*[photo((0.998, 0.001, 0.001))] * count, photo(leaning, "close call")], card)
        for count in (2, 11)
    )
    assert not few.sure
    assert few == many


def test_a_folder_to_csv_and_heat_maps_without_torch(machine, calibrated, leaves):
    field = machine()
    (field.folder / "=photos").mkdir()
    # One photo in 25 is unfamiliar by design, and would leave the plant's answer in doubt.
    answers = predict(load_onnx_model(calibrated), sorted(leaves.glob("train/rust/*")))
    for one in [one for one in answers if one.doubt != "unfamiliar"][:10]:
        shutil.copy(one.file, field.folder / "=photos")
    (field.folder / "=photos" / "broken.jpg").touch()
    command = [sys.executable, "-X", "importtime", "-m", "farmfed.cli.farmfed", "predict", calibrated, "=photos"]
    done = field.start(*command, "--csv", "out.csv", "--heat-maps", "heat", "--together", "--json").succeeds()
    assert "onnxruntime" in done.log
    assert "torch" not in done.log

    together = json.loads(done.output)
    assert (together["label"], together["sure"], len(together["photos"])) == ("rust", True, 11)
    broken, *rows = csv.DictReader((field.folder / "out.csv").read_text("utf-8-sig").splitlines())
    assert (broken["file"], broken["sure"], bool(broken["error"])) == ("'=photos/broken.jpg", "no", True)
    assert [row["label"] for row in rows] == [one["label"] for one in together["photos"][1:]]
    assert [Image.open(path).size for path in (field.folder / "heat").iterdir()] == [(640, 640)] * 10
