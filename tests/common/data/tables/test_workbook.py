"""Workbooks are read as a spreadsheet shows them."""

import zipfile

import pytest
from openpyxl import Workbook
from openpyxl.styles import Font

from farmfed.common.data.images.catalogue import list_photos
from farmfed.common.data.tables.table import read_table
from farmfed.common.errors import UserError

HEADINGS = ["variety", "nitrogen", "yield"]
ROWS = [["alpha", 10, 31], ["beta", 20, 35]]


def workbook(**sheets):
    book = Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book


@pytest.fixture
def read(tmp_path):
    def saved_and_read(book, *wanted):
        book.save(tmp_path / "records.xlsx")
        return read_table(tmp_path / "records.xlsx", wanted)

    return saved_and_read


def words(table, heading):
    names, codes = table.column(heading).levels
    return [names[code] for code in codes]


def test_sheets_with_the_same_headings_are_joined_without_their_titles_and_totals(read):
    upland = [HEADINGS, *ROWS, ["Total", 30, 66]]
    lowland = [["Lowland"], [], ["Yield", "Variety", "Nitrogen"], ["(t)", None, "(kg)"], [40, "gamma", 5]]
    table = read(workbook(Notes=[["Sown by hand"]], Upland=upland, Lowland=lowland, Copy=upland))
    assert table.numbers("yield").tolist() == [31, 35, 40]
    assert words(table, "variety") == ["alpha", "beta", "gamma"]
    assert table.notes[0] == "Joining the sheets 'Upland', 'Lowland'."
    assert "'Notes', 'Copy'" in table.notes[1]


def test_a_bad_cell_is_named_with_its_sheet(read):
    table = read(workbook(Upland=[HEADINGS, *ROWS], Lowland=[["Title"], HEADINGS, ["alpha", "lots", 3]]))
    with pytest.raises(UserError, match="row 3 of the sheet 'Lowland'"):
        table.numbers("nitrogen")


@pytest.mark.parametrize(
    ("other", "wanted"), [(["variety", "nitrogen", "yeild"], []), (["site", "rain", "yield"], ["yield"])]
)
def test_sheets_that_cannot_be_joined_or_chosen_between_are_refused(read, other, wanted):
    with pytest.raises(UserError, match="sheets 'Upland' and 'Lowland'"):
        read(workbook(Upland=[HEADINGS, *ROWS], Lowland=[other, *ROWS]), *wanted)


def test_a_hidden_sheet_is_left_out(read):
    book = workbook(Draft=[HEADINGS, ["alpha", 0, 1]], Trial=[HEADINGS, *ROWS])
    book["Draft"].sheet_state, book.active = "hidden", 1
    book["Draft"]["XFD1"] = "x"
    table = read(book)
    assert table.numbers("yield").tolist() == [31, 35]
    assert table.notes == ("Leaving out hidden sheets: 'Draft'.",)


def test_merged_cells_all_have_the_value(read):
    book = workbook(Trial=[["Trial of 2024"], HEADINGS, *ROWS, *ROWS, ["Sown by hand."]])
    for cells in ("A1:C1", "A3:A4", "A5:A6", "B6:C6", "A7:C7"):
        book["Trial"].merge_cells(cells)
    table = read(book)
    assert words(table, "variety") == ["alpha"] * 4
    assert table.numbers("yield").tolist() == [31, 35, 31, 20]


def test_merged_cells_of_an_opendocument_sheet_all_have_the_value(tmp_path):
    def cell(text, more=""):
        return f'<table:table-cell office:value-type="string" {more}><text:p>{text}</text:p></table:table-cell>'

    rows = [cell("yield") + cell("variety"), cell(31) + cell("alpha", 'table:number-rows-spanned="2"')]
    rows.append(cell(35) + "<table:covered-table-cell/>")
    spaces = [f'xmlns:{one}="urn:oasis:names:tc:opendocument:xmlns:{one}:1.0"' for one in ("office", "table", "text")]
    with zipfile.ZipFile(path := tmp_path / "records.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content {" ".join(spaces)}><table:table table:name="Trial">'
            + "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
            + "</table:table></office:document-content>",
        )
    assert words(read_table(path), "variety") == ["alpha", "alpha"]


def test_a_percentage_is_the_same_number_in_a_workbook_and_in_text(read, tmp_path):
    book = workbook(Trial=[["moisture", "yield"], [0.12, 30], [0.123, 31]])
    for cell in book["Trial"]["A"]:
        cell.number_format = "0.0%"
    (path := tmp_path / "records.csv").write_text("moisture;yield\n12%;30\n12,3 %;31\n")
    assert read(book).numbers("moisture").tolist() == read_table(path).numbers("moisture").tolist() == [0.12, 0.123]
    assert read_table(path).with_whole_percentages().numbers("moisture").tolist() == [12, 12.3]


def test_a_far_cell_is_refused_if_it_is_filled_but_not_if_it_is_only_formatted(read):
    book = workbook(Trial=[HEADINGS, *ROWS])
    book["Trial"]["H1048576"].font = Font(bold=True)
    assert len(read(book)) == 2
    book["Trial"]["H1048576"] = "x"
    with pytest.raises(UserError, match=r"'Trial' .* cell H1048576"):
        read(book)


def test_a_manifest_has_all_its_visible_sheets_and_its_merged_labels(tmp_path):
    for name in "abc":
        (tmp_path / f"{name}.jpg").touch()
    book = workbook(
        Draft=[["file", "label"], ["a.jpg", "blight"]],
        May=[["file", "label"], ["a.jpg", "rust"], ["b.jpg"]],
        June=[["label", "file"], ["healthy", "c.jpg"]],
    )
    book["Draft"].sheet_state, book.active = "hidden", 1
    book["May"].merge_cells("B2:B3")
    book.save(tmp_path / "labels.xlsx")
    assert [file.label for file in list_photos(tmp_path / "labels.xlsx").files] == ["rust", "rust", "healthy"]


def test_a_far_cell_is_refused_in_a_workbook_that_does_not_state_its_size(tmp_path):
    book = Workbook(write_only=True)
    sheet = book.create_sheet("Trial")
    for row in [HEADINGS, *ROWS, *[[]] * 2000, [None] * 4000 + ["x"]]:
        sheet.append(row)
    book.save(tmp_path / "records.xlsx")
    with pytest.raises(UserError, match="cell EWW2004"):
        read_table(tmp_path / "records.xlsx")
