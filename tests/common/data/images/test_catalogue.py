import shutil

import pytest
from PIL import Image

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
