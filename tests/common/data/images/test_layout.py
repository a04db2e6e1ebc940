"""Folders of photos as people make them."""

import re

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
        ("color/Corn___rust, grayscale/Corn___rust, segmented/Pepper___healthy", None, "Corn___rust, Pepper___healthy"),
        ("Original images/maize/rust, Augmented/maize/rust, Augmented/rice/x", None, "maize/rust, rice/x"),
        ("maize/color/rust, maize/gray/rust, maize/gray/healthy", None, "maize/healthy, maize/rust"),
        ("maize/color/rust, maize/gray/rust, maize/gray/healthy", "disease", "healthy, rust"),
        ("maize/images/rust, beans/images/rust", None, "beans/rust, maize/rust"),
        ("raw/day 1, ripe/day 1", None, "raw, ripe"),
        ("Tomato leaves/healthy, Corn (maize)/rust", None, "Corn (maize)/rust, Tomato leaves/healthy"),
        ("healthy, cmd, set/healthy, set/cmd", None, "cmd, healthy"),
        ("set/healthy, set/rust, set/set/healthy, set/set/rust", None, "healthy, rust"),
        ("set/train/a, set/test/b, set/set/train/a, set/set/test/b", None, "a, b"),
        ("set/healthy, set/rust, set (1)/healthy, set - Copy/rust", None, "healthy, rust"),
        ("maize/maize/rust, beans/beans/rust", None, "beans/rust, maize/rust"),
        ("healthy, healthy (1), rust", None, "healthy, rust"),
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


@pytest.mark.parametrize(
    ("folders", "layout", "classes"),
    [
        ("Ama/healthy, Ama/rust, Kofi/healthy", "batch/disease", "healthy, rust"),
        ("set/healthy, set/rust, set 2/healthy, set 2/rust", "batch/disease", "healthy, rust"),
        ("maize/healthy, maize/rust, backup/rust", "batch/disease", "healthy, rust"),
        ("maize/healthy, maize2/healthy", "batch/disease", "healthy"),
        ("healthy, rust, more/healthy, more/blight", "batch/disease", "blight, healthy, rust"),
        ("healthy, diseased/rust, diseased/blight", "batch/disease", "blight, healthy, rust"),
        ("2025/north/rust, 2026/north/rust, 2026/south/healthy", "batch/disease", "healthy, rust"),
        ("Ama/maize/rust, Kofi/maize/rust, Kofi/rice/rust", "batch/crop/disease", "maize/rust, rice/rust"),
        ("maize/Ama/rust, maize/Kofi/rust, rice/Kofi/rust", "crop/batch/disease", "maize/rust, rice/rust"),
        ("maize/Ama/rust, maize/Kofi/healthy", "crop/batch/disease", "maize/healthy, maize/rust"),
        ("a, b, x/set/a, x/set/b", "batch/disease", "a, b"),
        ("maize/healthy, old maize/healthy", "batch/disease", "healthy"),
        ("maize/Ama/a, maize/Kofi/a, maize/Kofi/b", "crop/batch/disease", "maize/a, maize/b"),
        ("ulluco/healthy, oca/healthy", "crop/disease", "oca/healthy, ulluco/healthy"),
    ],
)
def test_a_level_that_may_be_no_crop_is_asked_about_and_the_answer_works(tmp_path, folders, layout, classes):
    data = tree(tmp_path / "data", folders)
    with pytest.raises(UserError, match=re.escape(f"'{classes.split(', ')[0]}'") + f"[^.]* give --layout {layout}"):
        list_photos(data)
    assert labels(list_photos(data, layout)) == classes


def test_a_tree_that_is_too_deep_is_refused(tmp_path):
    assert labels(list_photos(tree(tmp_path / "deep", "/".join(["rust", *["x"] * 49])))) == "rust"
    with pytest.raises(UserError, match="limit of 50"):
        list_photos(tree(tmp_path / "deeper", "/".join(["rust", *["x"] * 50])))


@pytest.mark.parametrize(
    ("photos", "given"), [(".", "."), ("images", "."), ("images", "images"), ("upload/1", "."), ("upload/1", "upload")]
)
def test_a_folder_without_classes_is_refused_with_the_list_that_has_its_labels(tmp_path, photos, given):
    data = tree(tmp_path / "data", photos)
    (data / photos / "b.jpg").touch()
    (data / "answers.csv").write_text("file,label,confidence,sure,doubt\na.jpg,rust,0.9,yes,\nb.jpg,rust,0.9,yes,")
    (data / "harvest.csv").write_text("plot,yield\n1,2.5")
    (data / "sample.csv").write_text("file,label\na.jpg,rust")
    (data / "train.csv").write_text("file,label\na.jpg,rust\nb.jpg,healthy")
    with pytest.raises(UserError, match=r"train\.csv has labels for 2 photos"):
        list_photos(data / given)


def test_a_list_that_agrees_with_the_folders_changes_nothing(tmp_path):
    data = tree(tmp_path / "data", "cmd, cbb")
    (data / "train.csv").write_text("file,label\ncmd/a.jpg,0\ncbb/a.jpg,1")
    assert labels(list_photos(data)) == "cbb, cmd"
