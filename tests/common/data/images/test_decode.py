import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from farmfed.common.data.images.catalogue import list_photos, pixels_of, read_photos
from farmfed.common.data.images.decode import UnreadablePhotoError, decode, upright
from farmfed.common.io.cache import Cache

# Four coloured quarters, 64 wide and 96 high. As a phone does, pillow-heif stored them on their side, with the turn
# both in the container and as EXIF orientation 6. It must be applied once.
HEIC = Path(__file__).with_name("turned.heic")
QUARTERS = [[(220, 30, 30), (30, 200, 30)], [(30, 30, 220), (240, 240, 240)]]


@pytest.mark.parametrize("folder", ["same-leaf", "same-leaf-grey"])
def test_every_phone_format_gives_the_upright_picture(shared, folder):
    reference = decode(shared / "photos" / folder / "reference.png", 64).astype(float)
    errors = {path.name: np.abs(decode(path, 64) - reference).mean() for path in (shared / "photos" / folder).iterdir()}
    assert max(errors.values()) < 4, errors


def test_an_enormous_picture_is_refused(tmp_path):
    Image.new("1", (16_000, 16_000)).save(tmp_path / "huge.png")
    with pytest.raises(UnreadablePhotoError, match="250 megapixels"):
        decode(tmp_path / "huge.png", 64)


def test_a_turned_heic_file_is_decoded_upright():
    assert upright(HEIC, 64).size == (64, 96)
    np.testing.assert_allclose(decode(HEIC, 64)[16::32, 16::32], QUARTERS, atol=6)


def test_a_heic_file_is_read_from_a_class_folder(tmp_path):
    (folder := tmp_path / "photos" / "rust").mkdir(parents=True)
    shutil.copy(HEIC, folder / "IMG_0001.HEIC")
    (photo,) = read_photos(list_photos(tmp_path / "photos"), Cache())
    assert photo.label == "rust"
    np.testing.assert_allclose(pixels_of(photo, 64, Cache())[16::32, 16::32], QUARTERS, atol=6)
