"""Comparing headings, and finding the row that holds them."""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from itertools import islice, pairwise
from typing import NamedTuple

from ...class_names import class_key, plain_words
from .missing import MISSING

ROWS_ABOVE_HEADER = 50
LONGEST_HEADING = 255
"""A model keeps this many characters of a heading."""
_LETTER = re.compile(r"[^\W\d_]")
_MISSING = re.compile(MISSING, re.IGNORECASE)
_AMOUNT = re.compile(r"\d+([.,]\d+)?")
_PERIOD = re.compile(r"(\d\d?[-/.]){0,2}(18|19|20)\d\d([-/\u2013]\d{1,4}){0,2}\*?")


class Header(NamedTuple):
    """The row that holds a table's headings."""

    number: int
    """The row's number, from 1."""
    headings: list[str]
    """Its cells, up to the last that is filled."""
    wanted: int
    """How many of the headings that were looked for it has."""
    likeness: int
    """How much it looks like headings: its words and its series of numbers, less its other cells."""

    @property
    def keys(self) -> tuple[str, ...]:
        """The `heading_key` of each heading, sorted."""
        return tuple(sorted(map(heading_key, filter(None, self.headings))))


@lru_cache(4096)
def heading_key(heading: str) -> str:
    """Return the form in which headings are compared, which is the same for `Rain (mm)` and `rain_mm`."""
    kept = re.sub(r"^(\d+)\.0$", r"\1", heading[:LONGEST_HEADING])
    return "".join(plain_words(kept)) or class_key(kept)


def find_header(rows: Iterable[list[str]], wanted: Collection[str] = ()) -> Header | None:
    """Return the top row that has most of the wanted keys, and among equals looks most like headings, or None."""
    top = list(islice(rows, ROWS_ABOVE_HEADER))
    filled = [[cell for cell in row if cell] for row in top]
    words = [{cell for cell in row if _is_word(cell)} for row in filled]
    scores = []
    for index, row in enumerate(filled):
        others = [cell for cell in row if not _is_word(cell)]
        starts_table = all(len(above) < len(row) - 1 for above in filled[:index])
        sign = 1 if starts_table and _is_series(others, has_words=bool(words[index])) else -1
        scores.append((len({*map(heading_key, row)} & {*wanted}), len(words[index]) + sign * len(others)))
    if not top or max(max(scores)) <= 0:
        return None
    best = scores.index(max(scores))
    # A record whose numbers are all missing looks more like headings than a header with numbers in it does.
    if not scores[best][0]:
        for index in reversed(range(best)):
            if len(filled[index]) < len(filled[best]) or len(words[index]) < len(words[best]):
                break
            if any(len(below) >= len(filled[index]) for below in filled[index + 1 :]):
                best = index
    last = max(index for index, cell in enumerate(top[best]) if cell)
    return Header(best + 1, top[best][: last + 1], *max(scores))


def _is_word(cell: str) -> bool:
    return bool(_LETTER.search(cell)) and not _MISSING.fullmatch(cell)


def _is_series(cells: Sequence[str], *, has_words: bool) -> bool:
    """Return whether cells are different years or dates, or rising numbers such as weeks or doses."""
    if len(set(cells)) < max(len(cells), 2):
        return False
    if all(map(_PERIOD.fullmatch, cells)):
        return True
    if not has_words or len(cells) < 3 or not all(map(_AMOUNT.fullmatch, cells)):
        return False
    return all(before < after for before, after in pairwise(float(cell.replace(",", ".")) for cell in cells))
