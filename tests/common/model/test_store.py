from dataclasses import replace

import pytest
from records import harvests, learnt, saved

from farmfed.common.model.file import MODEL_FILE, load_model
from farmfed.common.model.store import save_model


@pytest.fixture
def models(simulated, tmp_path):
    learnt(saved(harvests(), tmp_path / "all.csv"), out=tmp_path / "run")
    return {"photos": load_model(simulated), "table": load_model(tmp_path / "run")}


@pytest.mark.parametrize(("first", "second"), [("photos", "table"), ("table", "photos")])
def test_a_model_never_displaces_one_of_the_other_kind(models, first, second, tmp_path):
    folder = tmp_path / "farm-model"
    files = {first: folder / MODEL_FILE, second: folder / second / MODEL_FILE}
    newer = {kind: replace(model, card=model.card.calibrated(3, 0.5)) for kind, model in models.items()}
    for season in (models, newer):
        written = {kind: save_model(season[kind], folder) for kind in files}
        assert (folder / MODEL_FILE).read_bytes() == season[first].to_bytes()
        assert files[second].read_bytes() == season[second].to_bytes()
        assert written == files
        assert list(folder.rglob("*.onnx")) == [files["photos"].with_suffix(".onnx")]


def test_a_damaged_model_is_replaced_and_leaves_no_onnx_file(models, tmp_path):
    (folder := tmp_path / "farm-model").mkdir()
    (folder / MODEL_FILE).write_text("damaged")
    (folder / "model.onnx").write_text("stale")
    save_model(models["table"], folder)
    assert load_model(folder).card.table
    assert not (folder / "model.onnx").exists()
