import csv
import io

from farmfed.common.data.tables.cells import csv_bytes


def test_text_stays_text_in_a_spreadsheet():
    (row,) = csv.reader(io.StringIO(csv_bytes([["=1+1", " @a", "a,b", -0.5]]).decode("utf-8-sig")))
    assert row == ["'=1+1", "' @a", "a,b", "-0.5"]
