import shutil

import numpy as np
import pytest
import safetensors.numpy
from damage import punch_hole
from models import PIXELS
from safetensors import safe_open

from farmfed.common.errors import UserError
from farmfed.common.model.file import load_model
from farmfed.common.model.onnx.inference import load_onnx_model
from farmfed.field.export import export


def test_the_model_file_describes_itself_and_is_written_the_same_each_time(simulated):
    with safe_open(simulated / "model.safetensors", "numpy") as file:
        assert set(file.metadata()) > {"format_version", "architecture", "classes", "preprocessing", "calibration"}
    assert load_model(simulated).to_bytes() == (simulated / "model.safetensors").read_bytes()


def test_a_newer_or_damaged_model_is_explained(simulated, tmp_path):
    safetensors.numpy.save_file({}, tmp_path / "newer", {"format_version": "4"})
    (tmp_path / "cut").write_bytes((simulated / "model.safetensors").read_bytes()[:-9])
    with pytest.raises(UserError, match="Upgrade farmfed"):
        load_model(tmp_path / "newer")
    with pytest.raises(UserError, match="damaged"):
        load_model(tmp_path / "cut")


@pytest.mark.parametrize("name", ["model.safetensors", "model.onnx", "small.onnx"])
def test_a_model_with_a_hole_is_refused_by_name(simulated, tmp_path, name):
    if name == "small.onnx":
        export(simulated, tmp_path / name, int8=True)
    else:
        shutil.copy(simulated / name, tmp_path)
    punch_hole(tmp_path / name, 2**16, at=0.3)
    with pytest.raises(UserError, match=f"{name} is damaged .*checksum"):
        load_onnx_model(tmp_path / name)


def test_a_damaged_onnx_file_beside_a_sound_model_is_made_again(simulated, tmp_path):
    copy = shutil.copytree(simulated, tmp_path / "copy")
    punch_hole(copy / "model.onnx", 2**18)
    np.testing.assert_equal(load_onnx_model(copy)(PIXELS[0]), load_onnx_model(simulated)(PIXELS[0]))


def test_a_half_zeroed_model_without_a_checksum_is_refused(simulated, tmp_path):
    model = load_model(simulated)
    safetensors.numpy.save_file(model.weights, tmp_path / "old", model.card.to_metadata())
    assert load_model(tmp_path / "old").to_bytes() == model.to_bytes()
    punch_hole(tmp_path / "old", 2**30)
    with pytest.raises(UserError, match="old is damaged"):
        load_model(tmp_path / "old")
