import pytest
import safetensors.numpy
from safetensors import safe_open

from farmfed.common.errors import UserError
from farmfed.common.model.file import load_model


def test_the_model_file_describes_itself_and_is_written_the_same_each_time(simulated):
    with safe_open(simulated / "model.safetensors", "numpy") as file:
        assert set(file.metadata()) > {"format_version", "architecture", "classes", "preprocessing", "calibration"}
    assert load_model(simulated).to_bytes() == (simulated / "model.safetensors").read_bytes()


def test_a_newer_or_damaged_model_is_explained(simulated, tmp_path):
    safetensors.numpy.save_file({}, tmp_path / "newer", {"format_version": "2"})
    (tmp_path / "cut").write_bytes((simulated / "model.safetensors").read_bytes()[:-9])
    with pytest.raises(UserError, match="Upgrade farmfed"):
        load_model(tmp_path / "newer")
    with pytest.raises(UserError, match="damaged"):
        load_model(tmp_path / "cut")
