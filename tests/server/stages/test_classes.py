import shutil

import pytest
from photo_runs import run

from farmfed.common.errors import UserError


def test_one_class_is_no_task(leaves, tmp_path):
    shutil.copytree(leaves / "test" / "rust", tmp_path / "photos" / "rust")
    with pytest.raises(UserError, match="needs 2 to 256 classes"):
        run(tmp_path / "photos")
