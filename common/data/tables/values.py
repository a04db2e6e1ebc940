"""Parsing numbers and dates, however a column spells them. What could be read two ways is never guessed."""

import re
from collections.abc import Sequence
from datetime import date, datetime
from typing import Literal, NamedTuple

import polars as pl
from dateutil import parser

DecimalMark = Literal[".", ","]

LARGEST = 1e12
"""A number of this size or more is taken for an identifier."""
DAYS_A_YEAR = 365.2425
EPOCH = date(2000, 1, 1)

_DATE = re.compile(
    r"(?P<day>(\d{4}[-/.]\d\d?[-/.]\d\d?)|(\d\d?[-/.] ?\d\d?[-/.] ?(\d{4}|\d\d))"
    r"|([a-z]+,? )?(\d\d?(st|nd|rd|th|\.)?[- ][a-z]{3,}\.?|[a-z]{3,}\.? \d\d?(st|nd|rd|th)?),?[- ](\d{4}|\d\d))"
    r"(,?[ t]\d\d?:\d\d.*)?",
    re.IGNORECASE,
)


class ParsedCells(NamedTuple):
    """The result of parsing cells as numbers, or as dates."""

    values: pl.Series
    """Null where a cell cannot be parsed."""
    ambiguous: pl.Series
    """True where a cell could also be read as another value."""


def _parse_with_mark(cells: pl.Series, mark: DecimalMark) -> pl.Series:
    """Parse cells as numbers with this decimal mark, giving null for those that do not fit it."""
    other = "," if mark == "." else "."
    grouped = rf"[1-9]\d{{0,2}}((\{other}\d{{3}})+|(,\d\d)+,\d{{3}})" if mark == "." else r"[1-9]\d{0,2}(\.\d{3})+"
    fits = cells.str.contains(rf"^[+-]?(\d+|{grouped})?(\{mark}\d*)?([eE][+-]?\d+)?$")
    plain = cells.str.replace_all(other, "", literal=True).str.replace(mark, ".", literal=True)
    return plain.cast(pl.Float64, strict=False).set(~fits.fill_null(False), None)


def _parse_with_both_marks(cells: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Parse cells with a decimal point and with a decimal comma, ignoring currency signs.

    A percentage is a fraction, as it is in a workbook: 12% is 0.12.
    """
    bare = (
        cells.str.normalize("NFKC")
        .str.replace_all(r"[\u2212\u2013]", "-")
        .str.replace_all(r"^'|\s*(\p{Sc}|%)\s*", "")
        .str.replace_all(r"[\s'\u2019](\d{3})", "${1}")
        .str.replace(r"^\((.+)\)$|^(.+)-$", "-${1}${2}")
    )
    bare = bare.zip_with(~are_percentages(cells), bare + "e-2")
    return _parse_with_mark(bare, "."), _parse_with_mark(bare, ",")


def are_percentages(cells: pl.Series) -> pl.Series:
    """Return a mask of the cells that have a percent sign."""
    return cells.str.contains("[%\\uff05]").fill_null(False)


def decimal_mark(cells: pl.Series) -> DecimalMark | None:
    """Return the decimal mark with which more of these cells can be read, or None on a tie."""
    return _evident_mark(*_parse_with_both_marks(cells))


def _evident_mark(by_point: pl.Series, by_comma: pl.Series) -> DecimalMark | None:
    lead = by_comma.null_count() - by_point.null_count()
    return "." if lead > 0 else "," if lead < 0 else None


def numbers_in(cells: pl.Series, usual: DecimalMark | None) -> ParsedCells:
    """Parse cells as numbers.

    Args:
        cells: The text to parse.
        usual: The decimal mark of the rest of the table, for a column whose own cells do not show theirs.
    """
    by_point, by_comma = _parse_with_both_marks(cells)
    mark = _evident_mark(by_point, by_comma) or usual
    first, second = (by_comma, by_point) if mark == "," else (by_point, by_comma)
    return ParsedCells(first.fill_null(second), ((by_point != by_comma) & (mark is None)).fill_null(False))


def dates_in(cells: Sequence[str]) -> ParsedCells:
    """Parse cells as dates in fractional years, so that 2024.5 is midsummer."""
    days = [match["day"] if (match := _DATE.fullmatch(cell)) else "" for cell in cells]
    both_orders = {day: (_parse_date(day, day_first=True), _parse_date(day, day_first=False)) for day in set(days)}
    # With a first part above 12 the day must come first, and with a second one the month.
    parts = [[int(part) for part in re.findall(r"\d+", day)] for day in both_orders if re.match(r"\d\d?[-/.] ?\d", day)]
    day_first = any(first > 12 for first, *_ in parts) or any(re.match(r"\d\d?\.", day) for day in both_orders)
    month_first = any(second > 12 for _, second, *_ in parts)
    chosen = [both_orders[day][month_first] for day in days]
    years = [parsed_date and EPOCH.year + (parsed_date - EPOCH).days / DAYS_A_YEAR for parsed_date in chosen]
    ambiguous = [day_first == month_first and both_orders[day][0] != both_orders[day][1] for day in days]
    return ParsedCells(pl.Series(years, dtype=pl.Float64), pl.Series(ambiguous, dtype=pl.Boolean))


def date_of(years: float) -> date:
    """Return the date that a fractional year from `dates_in` stands for."""
    return date.fromordinal(max(EPOCH.toordinal() + round((min(years, 9999) - EPOCH.year) * DAYS_A_YEAR), 1))


def _parse_date(text: str, *, day_first: bool) -> date | None:
    try:
        year_first = bool(re.match(r"\d{4}", text))
        return parser.parse(text, dayfirst=day_first and not year_first, default=datetime(2000, 1, 1)).date()
    except ValueError, OverflowError:
        return None
