import numpy as np
import pytest
from PIL import Image

from farmfed.common.data.images.decode import UnreadablePhotoError, decode


@pytest.mark.parametrize("folder", ["same-leaf", "same-leaf-grey"])
def test_every_phone_format_gives_the_upright_picture(shared, folder):
    reference = decode(shared / "photos" / folder / "reference.png", 64).astype(float)
    errors = {path.name: np.abs(decode(path, 64) - reference).mean() for path in (shared / "photos" / folder).iterdir()}
    assert max(errors.values()) < 4, errors


def test_an_enormous_picture_is_refused(tmp_path):
    Image.new("1", (16_000, 16_000)).save(tmp_path / "huge.png")
    with pytest.raises(UnreadablePhotoError, match="250 megapixels"):
        decode(tmp_path / "huge.png", 64)
