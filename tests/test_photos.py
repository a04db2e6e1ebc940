import shutil

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from farmfed.client.training.augment import augmented
from farmfed.common.data.images.catalogue import list_photos, pixels_of, read_photos
from farmfed.common.data.images.copies import picture_hashes
from farmfed.common.data.images.decode import UnreadablePhotoError, decode
from farmfed.common.data.images.enhancement import enhanced
from farmfed.common.errors import UserError
from farmfed.common.io.cache import Cache
from farmfed.simulation.leaves import draw_folder


@pytest.mark.parametrize("folder", ["same-leaf", "same-leaf-grey"])
def test_every_phone_format_gives_the_upright_picture(shared, folder):
    reference = decode(shared / "photos" / folder / "reference.png", 64).astype(float)
    errors = {path.name: np.abs(decode(path, 64) - reference).mean() for path in (shared / "photos" / folder).iterdir()}
    assert max(errors.values()) < 4, errors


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


def test_an_enormous_picture_is_refused(tmp_path):
    Image.new("1", (16_000, 16_000)).save(tmp_path / "huge.png")
    with pytest.raises(UnreadablePhotoError, match="250 megapixels"):
        decode(tmp_path / "huge.png", 64)


def test_copies_share_their_lot_and_other_photos_do_not(tmp_path):
    draw_folder(tmp_path / "photos", {"rust": 30}, seed=0)
    (copies := tmp_path / "photos" / "copies").mkdir()
    original = Image.open(min((tmp_path / "photos" / "rust").iterdir()))
    original.save(copies / "rough.jpg", quality=40)
    original.resize((700, 700)).save(copies / "larger.png")
    ImageOps.mirror(original).save(copies / "mirrored.png")
    original.rotate(90).save(copies / "turned.webp")
    assert len(set(picture_hashes(read_photos(list_photos(tmp_path / "photos"), None)))) == 30


def test_plain_noisy_pictures_are_not_copies(tmp_path):
    (folder := tmp_path / "photos" / "green").mkdir(parents=True)
    for number, noise in enumerate(np.random.default_rng(0).normal(0, 20, (20, 64, 64, 3))):
        Image.fromarray((noise + np.array([90, 160, 90])).astype(np.uint8)).save(folder / f"{number}.png")
    assert len(set(picture_hashes(read_photos(list_photos(tmp_path / "photos"), None)))) == 20


def test_the_maize_copies_are_found(shared):
    photos = read_photos(list_photos(shared / "maize" / "train"), None)
    labels = {}
    for photo, lot in zip(photos, picture_hashes(photos), strict=True):
        labels.setdefault(lot, set()).add(photo.label)
    assert len(photos) == 4347 - 69
    assert sum(len(names) > 1 for names in labels.values()) == 220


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


def test_enhancement_brightens(leaves):
    pixels = decode(next((leaves / "test" / "rust").iterdir()), 96)
    assert enhanced(pixels).mean() > pixels.mean() + 5


@pytest.mark.parametrize(("flips", "mirrored"), [(True, 0.5), (False, 0)])
def test_augmentation_varies_each_photo_and_mirrors_only_if_it_may(flips, mirrored):
    pixels = torch.full((200, 32, 32, 3), 40, dtype=torch.uint8)
    pixels[:, :, :16] = 200
    torch.manual_seed(0)
    varied = augmented(pixels, flips=flips)
    is_mirrored = varied[:, :, :16].mean((1, 2, 3)) < varied[:, :, 16:].mean((1, 2, 3))
    assert is_mirrored.float().mean().item() == pytest.approx(mirrored, abs=0.1 * flips)
    assert len(varied.unique(dim=0)) > 150
    assert 0 < torch.isclose(varied, pixels.float(), atol=0.01).flatten(1).all(1).sum() < 30


def test_augmentation_stays_on_the_batchs_device():
    assert augmented(torch.zeros(4, 8, 8, 3, device="meta")).is_meta
