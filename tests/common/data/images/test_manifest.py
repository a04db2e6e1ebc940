"""Manifests as people make them."""

import csv
import json
import shutil

import openpyxl
import pytest
from folders import tree

from farmfed.common.data.images.catalogue import list_photos
from farmfed.common.data.images.manifest import holds_records
from farmfed.common.errors import UserError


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


@pytest.fixture
def manifest(tmp_path):
    """Writes rows as a CSV file, beside `images/a 1.jpg`, `images/b.jpg` and `images/c.jpg`."""
    (tmp_path / "images").mkdir()
    for name in ("a 1.jpg", "b.jpg", "c.jpg", "b.xml"):
        (tmp_path / "images" / name).touch()

    def write(rows):
        with (tmp_path / "list.csv").open("w", newline="") as file:
            cells = ([cell if isinstance(cell, str) else json.dumps(cell) for cell in row] for row in rows)
            csv.writer(file).writerows(cells)
        return tmp_path / "list.csv"

    return write


def split(text):
    return [line.split(",") for line in text.split("; ")]


def found(path):
    return [(file.path.name, file.label) for file in list_photos(path).files if file.path.exists()]


def boxes(*labels):
    return [{"x": 1.5, "y": 2, "rectanglelabels": [label]} for label in labels]


LISTS = {
    "a row for each box": split("filename,class,xmin; a 1.jpg,healthy,1; b.jpg,rust,1; images/b.jpg,Rust,9; b,rust,5"),
    "a column for each class": split("image_id,healthy,rust,scab; a 1,1e0,0,0; b,0.0,1.0,0; c,0,0,0"),
    "Roboflow": split("filename, healthy, rust, Unlabeled; a 1.jpg, 1, 0, 0; b.jpg, 0, 1, 0; c.jpg, 0, 0, 1"),
    "Kaggle": split("id,label; a 1,healthy; b,rust"),
    "names beside numbers": split("image_id,image,class_id,class; 1,a 1.jpg,0,healthy; 2,b.jpg,1,rust"),
    "Label Studio's choices": split(
        "annotation_id,choice,id,image,lead_time; 1,healthy,1,/data/local-files/?d=old/a%201.jpg,2.5; "
        "2,rust,2,/data/upload/3/0a1b2c3d-b.jpg,1.5"
    ),
    "Label Studio's own field": split("id,image,state; 1,s3://farm/a%201.jpg,healthy; 2,s3://farm/b.jpg,rust"),
    "Label Studio's boxes": [
        ["image", "label"],
        [f"https://store.example/a%201.jpg?signature={'f' * 300}", boxes("healthy")],
        ["b.jpg", boxes("rust", "rust")],
    ],
    "VIA": [
        ["filename", "file_size", "file_attributes", "region_count", "region_attributes"],
        ["a 1.jpg", 90, {}, 1, {"state": "healthy"}],
        ["b.jpg", 80, {}, 2, {"size": "3", "disease": {"rust": True}}],
        ["b.jpg", 80, {}, 2, {"size": "5", "disease": {"rust": True, "scab": False}}],
        ["c.jpg", 70, {}, 0, {}],
    ],
    "KoboToolbox": split(
        "Severity,Take a photo,Take a photo_URL,Which disease is it?,_id; "
        "0,a 1.jpg,https://kobo.example/1/,healthy,71; 3,b.jpg,https://kobo.example/2/,rust,72"
    ),
    "ODK": split("leaf-photo,leaf-diagnosis,KEY; a 1.jpg,healthy,uuid:1; b.jpg,rust,uuid:2"),
    "a survey's ticks": split("photo,disease/healthy,disease/rust; a 1.jpg,True,False; b.jpg,False,True"),
}


@pytest.mark.parametrize("kind", LISTS)
def test_the_lists_that_tools_export(manifest, kind):
    path = manifest(LISTS[kind])
    assert not holds_records(path)
    assert found(path) == [("a 1.jpg", "healthy"), ("b.jpg", "rust")]


def test_a_row_may_have_several_photos(manifest):
    path = manifest(split("photo_1,photo_2,disease; a 1.jpg,,healthy; b.jpg,c.jpg,rust"))
    assert found(path) == [("a 1.jpg", "healthy"), ("b.jpg", "rust"), ("c.jpg", "rust")]


@pytest.mark.parametrize(
    "rows", ["file,class; b.jpg,rust; c.jpg,rust; c.jpg,scab", "file,rust,scab; b.jpg,1,0; c.jpg,1,1"]
)
def test_a_photo_with_two_labels_is_skipped_and_named(manifest, rows):
    path = manifest(split(rows))
    assert found(path) == [("b.jpg", "rust")]
    assert "Skipping 1 photo with more than one label: c.jpg has 'rust' and 'scab'." in list_photos(path).notes


def test_a_slip_in_a_class_column_is_named_and_does_not_drop_the_class(manifest):
    path = manifest(split("file,rust,scab,rot; " + "b.jpg,1,0,0; " * 5 + "c.jpg,0,l,0"))
    with pytest.raises(UserError, match=r"Row 7 .* has 'l' under scab, where 1 or 0 is expected"):
        list_photos(path)


def test_every_sheet_of_photos_is_read(manifest, tmp_path):
    book = openpyxl.Workbook()
    for rows in ("file,label; b.jpg,rust", "plot,yield; 1,2", "disease,photo; scab,c.jpg"):
        sheet = book.create_sheet()
        for row in split(rows):
            sheet.append(row)
    book.save(tmp_path / "list.xlsx")
    assert found(tmp_path / "list.xlsx") == [("b.jpg", "rust"), ("c.jpg", "scab")]


@pytest.mark.parametrize(
    "rows",
    [
        "plot,photo,condition,yield; 1,yes,wet,2.5; 2,no,dry,3.1",
        "file,category,yield; 2026-1,organic,2.5; 2026-2,other,3.1",
        "plot,photo,irrigated,rainfed,yield; 1,b.jpg,1,0,2.5; 2,c.jpg,0,1,3.1",
        "plot,photo,state,yield; 1,b.jpg,rust,2.5; 2,c.jpg,healthy,3.1",
        "plot,photo,height; 1,b.jpg,25; 2,c.jpg,31",
        "plot,photo,aphid,leaf area index; 1,b.jpg,25,2; 2,c.jpg,31,3",
        "photo,rust,blight,yield; b.jpg,1,1,2.5; c.jpg,0,0,3.1",
        "id,disease; 1,rust; 2,healthy",
    ],
)
def test_records_are_not_taken_for_a_list_of_photos(manifest, rows):
    assert holds_records(manifest(split(rows)))


def test_guesses_become_labels_only_when_a_person_has_checked_them(manifest):
    rows = split("file,label,confidence,sure,doubt,error,healthy,rust; b.jpg,rust,0.6,no,close call,,0.4,0.6")
    assert not holds_records(manifest(rows))
    with pytest.raises(UserError, match=r"guesses of `farmfed predict`.* delete the columns 'confidence', 'sure' and"):
        list_photos(manifest(rows))
    checked = manifest([row[:2] + row[5:] for row in rows])
    assert not holds_records(checked)
    assert found(checked) == [("b.jpg", "rust")]
