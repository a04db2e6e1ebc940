import numpy as np
from PIL import Image, ImageOps

from farmfed.common.data.images.catalogue import list_photos, read_photos
from farmfed.common.data.images.copies import picture_hashes
from farmfed.simulation.data.leaves import draw_folder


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
