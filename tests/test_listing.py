"""Folders and manifests as people make them."""

import csv
import io
import shutil

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from farmfed.common.class_names import class_key, named_like
from farmfed.common.data.images.catalogue import Photo, list_photos
from farmfed.common.data.images.holdout import held_out_order
from farmfed.common.data.tables.cells import csv_bytes
from farmfed.common.errors import UserError
from farmfed.common.typos import look_alikes


def tree(root, folders):
    for folder in folders.split(", "):
        (root / folder).mkdir(parents=True, exist_ok=True)
        (root / folder / "a.jpg").touch()
    return root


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


@pytest.mark.parametrize(
    "content",
    [
        b"file,label,plant\nrust/a.jpg,rust,1\nsaud\xc3\xa1vel/a.jpg,saud\xc3\xa1vel,2\n",
        "Season 2026;;\r\n;;\r\nPlant ID;Disease;File Name\r\n1;rust;rust\\a.jpg\r\n;;\r\n2;saudável;a.jpg".encode(
            "cp1252"
        ),
        "img\tclassname\tsubject\nA\trust\t1\nC:\\Old\\saudável\\A.JPG\tsaudável\t2\nb.jpg\tNA\t3\n".encode("utf-16"),
        None,
    ],
    ids=["clean", "from Excel in Europe", "other names", "workbook"],
)
def test_manifests(tmp_path, content):
    data = tree(tmp_path / "data", "rust, saudável")
    if content:
        (path := data / "labels.CSV").write_bytes(content)
    else:
        book = openpyxl.Workbook()
        sheet = book.create_sheet("photos")
        for row in (["Our photos"], [], ["file", "label", "group"], ["a.jpg", "rust", 1.0], ["a.jpg", "saudável", 2]):
            sheet.append(row)
        book.save(path := data / "labels.xlsx")
    found = [(file.path, file.label, file.group) for file in list_photos(path).files]
    assert found == [(data / "rust/a.jpg", "rust", "1"), (data / "saudável/a.jpg", "saudável", "2")]


@pytest.mark.parametrize(
    ("content", "by", "message"),
    [
        ("a,b\nx/a.jpg,rust", None, "no row of headings"),
        ("file,label\n", None, "names no photo"),
        ("file,label\nz/a.jpg,rust", None, "names no photo"),
        ("file,label\na.jpg,rust", None, "row 2 .* may be"),
        ("file,label,Label\nx/a.jpg,a,b", None, "two columns"),
        ("file,label\nx/a.jpg,rust, early", None, "Row 2 .* does not fit"),
        ('file,label\nx/a.jpg,"rust\ny/a.jpg,rust', None, "Row 2 .* does not fit"),
        ("file,label\nx/a.jpg,rust", "plot", "no column 'plot'"),
        ("file,label,plot\nx/a.jpg,rust,", "plot", "Row 2 .* has no plot"),
    ],
)
def test_a_bad_manifest_is_explained(tmp_path, content, by, message):
    (path := tree(tmp_path / "data", "x, y") / "labels.csv").write_text(content)
    with pytest.raises(UserError, match=message):
        list_photos(path, by=by)
    with pytest.raises(UserError, match="not a workbook"):
        list_photos(shutil.copy(path, path.with_suffix(".xlsx")))


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 60)), min_size=1, max_size=60))
def test_groups_and_copies_are_held_out_whole(members):
    photos = [Photo(None, "rust", f"plant {group}", key="", thumbnail=b"") for group, _ in members]
    order = held_out_order(photos, np.array([picture / 61 for _, picture in members]))
    for one, place in zip(members, order, strict=True):
        assert {o for other, o in zip(members, order, strict=True) if other[0] == one[0] or other[1] == one[1]} == {
            place
        }


def test_a_few_groups_still_leave_one_to_score_on():
    photos = [Photo(None, "rust", f"plot {number % 4}", key="", thumbnail=b"") for number in range(40)]
    assert (held_out_order(photos, np.arange(40) / 40) < 0.1).sum() == 10


@pytest.mark.parametrize(
    "spellings",
    [("Ржавчина листа", "ржавчина_ЛИСТА"), ("\uff32\uff35\uff33\uff34\u200e", "rust"), ("KÜLLİ", "ku\u0308lli")],
)
def test_one_class_in_any_script(spellings):
    assert len(set(map(class_key, spellings))) == 1


def test_typos_are_pointed_out_and_different_names_are_not():
    typos = [("grasshoper", "grasshopper"), ("leaf blight", "leaf bilght"), ("saudável", "saudavel")]
    typos += [("leafspot", "leaf spot"), ("maize/healthy", "healthy")]
    different = ["early blight", "late blight", "potato/rot", "tomato/rot", "stage 1", "stage 2", "type a", "type b"]
    assert look_alikes([*(name for pair in typos for name in pair), *different]) == typos


def test_one_crops_labels_find_their_classes():
    classes = ["maize/healthy", "maize/rust", "beans/healthy"]
    assert named_like(["rust", "Healthy"], classes) == ["maize/rust", "maize/Healthy"]
    assert named_like(["healthy"], classes) == ["healthy"]
    assert named_like(["maize/rust"], ["rust", "healthy"]) == ["rust"]
    assert named_like(["beans/rust", "beans/healthy"], classes[:2]) == ["beans/rust", "beans/healthy"]


def test_text_stays_text_in_a_spreadsheet():
    (row,) = csv.reader(io.StringIO(csv_bytes([["=1+1", " @a", "a,b", -0.5]]).decode("utf-8-sig")))
    assert row == ["'=1+1", "' @a", "a,b", "-0.5"]
