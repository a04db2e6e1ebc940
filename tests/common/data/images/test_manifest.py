"""Manifests as people make them."""

import shutil

import openpyxl
import pytest
from folders import tree

from farmfed.common.data.images.catalogue import list_photos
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
