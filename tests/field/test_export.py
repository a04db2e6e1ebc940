import re
import shutil

import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from properties import seeds
from repository import ROOT

from farmfed.common.model.onnx.inference import load_onnx_model
from farmfed.field.export import to_int8
from farmfed.field.predict import predict


@pytest.fixture
def model(simulated):
    return load_onnx_model(simulated)


def test_the_int8_file_runs_as_the_manual_shows(machine, simulated, model, leaves, monkeypatch, capsys):
    field = machine()
    field.start("farmfed", "export", simulated, "--int8", "--out", "model.onnx").succeeds()
    assert (field.folder / "model.onnx").stat().st_size < 6e6
    session = onnxruntime.InferenceSession(field.folder / "model.onnx")
    files = sorted(leaves.glob("test/*/*"))
    outputs = [session.run(["probabilities", "sure"], {"pixels": np.asarray(Image.open(f))[None]}) for f in files]
    pairs = list(zip(outputs, predict(model, files), strict=True))
    assert np.mean([model.card.classes[small.argmax()] == full.label for (small, _), full in pairs]) >= 0.95
    assert np.mean([sure[0] == full.sure for (_, sure), full in pairs]) >= 0.85

    monkeypatch.chdir(field.folder)
    sure_of_rust = (full for (_, sure), full in pairs if sure[0] and full.label == "rust")
    shutil.copy(next(sure_of_rust).file, "leaf.jpg")
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/field.md").read_text(), re.S)[1], {})
    assert capsys.readouterr().out.strip() == "rust"


@given(seeds, st.sampled_from([(5, 70), (2, 3, 40), (6, 30, 1, 1)]))
def test_int8_weights_are_within_a_step_and_keep_their_sums(seed, shape):
    weights = np.random.default_rng(seed).standard_t(3, shape).astype(np.float32)
    levels, step = to_int8(weights)
    error = (levels * step - weights) / step
    assert np.abs(error).max() < 1
    assert np.abs(error.sum(axis=1 if len(shape) == 4 else -1)).max() < 0.501
