import shutil

import pytest
from PIL import ExifTags, Image

from farmfed.common.data.images.catalogue import list_photos, pixels_of, read_photos
from farmfed.common.errors import UserError
from farmfed.common.io.cache import Cache
from farmfed.simulation.data.leaves import draw_folder


def test_unreadable_files_are_named_and_system_files_ignored(leaves, tmp_path, capsys):
    folder = shutil.copytree(leaves / "test", tmp_path / "photos")
    whole = next((folder / "rust").iterdir()).read_bytes()
    bad = {"cut.jpg": whole[: len(whole) // 2], "empty.jpg": b"", "page.jpg": b"<html>"}
    for name, content in (bad | {"._a.jpg": b"x", "Thumbs.db": b"x"}).items():
        (folder / "rust" / name).write_bytes(content)
    assert len(read_photos(list_photos(folder), None)) == 40
    said = capsys.readouterr().err
    assert all(name in said for name in bad)
    assert "3 skipped" in said


def test_the_cache_follows_content(tmp_path):
    draw_folder(tmp_path / "photos", {"rust": 1}, seed=0)
    (before,) = read_photos(list_photos(tmp_path / "photos"), Cache())
    moved = before.path.rename(before.path.with_name("moved.jpg"))
    (renamed,) = read_photos(list_photos(tmp_path / "photos"), Cache())
    Image.new("RGB", (99, 99), "red").save(moved)
    (edited,) = read_photos(list_photos(tmp_path / "photos"), Cache())
    assert before.key == renamed.key != edited.key
    with pytest.raises(UserError, match="changed"):
        pixels_of(renamed, 64, Cache())


def taken(folder, name, exif=b""):
    """The time of a photo with this name and EXIF, which must be the same when it comes from the cache."""
    (folder / "photos" / "rust").mkdir(parents=True)
    Image.new("RGB", (99, 99), "red").save(folder / "photos" / "rust" / name, exif=exif)
    (first,), (again,) = (read_photos(list_photos(folder / "photos"), Cache()) for _ in range(2))
    assert first == again
    return first.taken and str(first.taken)


@pytest.mark.parametrize(
    "name",
    [
        "IMG_20240131_154507",
        "IMG20240131154507",
        "PXL_20240131_154507123.MP",
        "20240131-154507-0",
        "DJI_20240131154507_0001_D",
        "WIN_20240131_15_45_07_Pro",
        "2024-01-31 15.45.07",
        "photo_2024-01-31_15-45-07",
        "plot 7 2024-01-31T154507",
        "WhatsApp Image 2024-01-31 at 3.45.07 PM (1)",
        "WhatsApp Image 2024-01-31 at 15.45.07",
        "FB_IMG_1706715907123",
    ],
)
def test_the_time_is_read_from_the_usual_names(tmp_path, name):
    assert taken(tmp_path, f"{name}.jpg") == "2024-01-31 15:45:07"


@pytest.mark.parametrize("name", ["IMG_2024", "DSC20241331_154507", "20240131", "a1706715907123f", "leaf blight933_"])
def test_other_numbers_are_no_time(tmp_path, name):
    assert taken(tmp_path, f"{name}.jpg") is None


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize(
    ("tag", "time"),
    [
        ("2023:05:06 07:08:09", "2023-05-06 07:08:09"),
        *((tag, "2024-01-31 00:00:00") for tag in ("0000:00:00 00:00:00", "", 7, (1, 2), b"\xff\xfe")),
    ],
)
def test_the_exif_time_comes_before_the_name_unless_it_is_mistyped(tmp_path, suffix, tag, time):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: tag}
    assert taken(tmp_path, f"IMG-20240131-WA0007.{suffix}", exif.tobytes()) == time
