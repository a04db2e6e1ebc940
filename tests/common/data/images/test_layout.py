"""Folders of photos as people make them."""

import pytest
from folders import tree

from farmfed.common.data.images.catalogue import list_photos
from farmfed.common.errors import UserError


def labels(listing):
    return ", ".join(sorted({file.label for file in listing.files}))


@pytest.mark.parametrize(
    ("folders", "layout", "classes"),
    [
        ("a, b, __MACOSX/a, .thumbnails", None, "a, b"),
        ("a, a/x, b/y, c", None, "a, b, c"),
        ("healthy/x, cmd/y", None, "cmd, healthy"),
        ("a/2026-05-01, b/north field", None, "a, b"),
        ("a/images, b/Images", None, "a, b"),
        ("bean rust/x, bean rust/y", None, "bean rust"),
        ("cmd/north field, cmd/south field", None, "cmd"),
        ("export/a, export/b", None, "a, b"),
        ("export 2026/Photos/healthy/day 1, export 2026/Photos/rust", None, "healthy, rust"),
        ("leaf blight study/healthy, leaf blight study/blight", None, "blight, healthy"),
        ("train/a, Valid/b, test/c", None, "a, b, c"),
        ("set/train/a, set/test/a, set/train/b", None, "a, b"),
        ("a/train, a/test, b/train", None, "a, b"),
        ("maize/healthy, maize/rust", None, "maize/healthy, maize/rust"),
        ("maize/train/x, Beans/train/y/north", None, "Beans/y, maize/x"),
        ("photos/fonio/healthy, photos/enset/x", None, "enset/x, fonio/healthy"),
        ("train/玉米/健康, train/水稻/健康", None, "水稻/健康, 玉米/健康"),
        ("maize/healthy, weeds", None, "maize/healthy, weeds"),
        ("maize/a, maize/b", "disease", "a, b"),
        ("cmd/x, cmd/y", "disease", "cmd"),
        ("fonio/healthy/x, fonio/rust", "crop/disease", "fonio/healthy, fonio/rust"),
        ("all/a/x, all/b/y", "disease", "a, b"),
        ("all/a/x, all/b/y", "crop/disease", "a/x, b/y"),
        ("north field/rust, south field/rust", "batch/disease", "rust"),
    ],
)
def test_layouts(tmp_path, folders, layout, classes):
    assert labels(list_photos(tree(tmp_path / "data", folders), layout)) == classes


@pytest.mark.parametrize("folders", ["a/x, b/y", "all/a/x, all/b/x", "north field/rust, south field/healthy"])
def test_a_layout_that_can_be_read_two_ways_is_not_guessed(tmp_path, folders):
    with pytest.raises(UserError, match="--layout crop/disease"):
        list_photos(tree(tmp_path / "data", folders))


def test_a_wrappers_paperwork_and_circular_links_change_nothing(tmp_path):
    data = tree(tmp_path / "data", "export/a, export/b")
    (data / "README.txt").touch()
    (data / "export" / "a" / "again").symlink_to(data / "export")
    (data / "export" / "c").symlink_to(tree(tmp_path / "elsewhere", "x"))
    listing = list_photos(data)
    assert (labels(listing), len(listing.files)) == ("a, b, c", 3)
    assert "--layout crop/disease" in listing.notes[0]


def test_a_test_set_is_scored_on_and_never_learnt_from(tmp_path):
    listing = list_photos(tree(tmp_path / "data", "train/a, val/b, test/c"))
    assert (labels(listing.for_learning()), labels(listing.for_testing())) == ("a, b", "c")
