"""Finding a manifest's headings, and telling from them and the cells below what each column is for."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

from ....class_names import plain_words
from ....errors import UserError
from ...tables.cells import CellSource, cell_sources, row_name
from ...tables.headings import ROWS_ABOVE_HEADER, heading_key
from ..vocabulary import names_a_condition
from .labels import LABEL_HEADINGS, labels_in, plain_cell, tick_in

HEADINGS = {
    "file": (
        *("file", "filename", "filepath", "path", "image", "img", "photo", "picture", "imagepath", "imagename"),
        *("imagefile", "imagefilename", "imgpath", "imgname", "photoname"),
    ),
    "label": LABEL_HEADINGS,
    "group": ("group", "plant", "plot", "field", "person", "subject"),
    "crop": ("crop",),
    "split": ("split", "set"),
}
"""The headings that are accepted for each role, in order of preference. Any may end in `id`."""
FILE_WORDS = {
    "file",
    "image",
    "img",
    "photo",
    "photograph",
    "picture",
    "foto",
    "imagen",
    "imagem",
    "picha",
    "id",
    "url",
}
LABEL_WORDS = {"label", "disease", "diseases", "diagnosis", "pest", "enfermedad", "maladie", "doenca", "ugonjwa"}
"""Words that give a role to a longer heading, such as a survey's question."""
SAMPLE_ROWS = 500
_PHOTO = re.compile(r"\.(jpe?g|jfif|png|hei[cf]|webp|avif|tiff?|bmp|gif)($|[?&])", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[\d.,]+ ?%?")
_BOOKKEEPING = re.compile(
    r"_.*|(.*[\W_])?(id|latitude|longitude|altitude|precision|accuracy)|[xy]_?(min|max|\d)?|lat|lon|index|date|start|end"
    r"|annotator|lead_time|file_size|region_count|submitter.*|attachments.*|edits|formversion",
    re.IGNORECASE,
)


@dataclass(frozen=True, eq=False)
class ManifestColumn:
    """A column's place and heading, with the first cells below it."""

    index: int
    text: str
    cells: Sequence[str]

    @cached_property
    def key(self) -> str:
        """The heading as it is compared, which is the same for `Plant ID` and `plant`."""
        return _role_key(self.text)

    @cached_property
    def photo_share(self) -> float:
        """The share of the cells that end as a photo's name does."""
        return sum(bool(_PHOTO.search(cell)) for cell in self.cells) / max(len(self.cells), 1)

    @cached_property
    def is_ticks(self) -> bool:
        """Whether the cells say yes or no, as 1 and 0 do, but for a few slips."""
        filled = list(filter(None, self.cells))
        return sum(tick_in(cell) is not None for cell in filled) > 0.75 * len(filled)

    @cached_property
    def is_numbers(self) -> bool:
        """Whether the filled cells are all numbers."""
        filled = list(filter(plain_cell, self.cells))
        return bool(filled) and all(map(_NUMBER.fullmatch, filled))

    @cached_property
    def names_conditions(self) -> bool:
        """Whether the cells are mostly short names of diseases, and not remarks or files."""
        names = [name for cell in self.cells for name in labels_in(cell)]
        conditions = {name for name in set(names) if len(name.split()) <= 5 and names_a_condition(name)}
        return not self.photo_share and 2 * sum(name in conditions for name in names) > len(self.cells)

    def mentions(self, words: Collection[str]) -> bool:
        """Return whether the heading has any of these words."""
        return any(word.rstrip("0123456789") in words for word in plain_words(self.text))


@dataclass(frozen=True, eq=False)
class ManifestHeader:
    """The row of headings of one sheet, and the roles of its columns."""

    source: CellSource
    number: int
    """The row's number, as a spreadsheet shows it."""
    cells: list[str]
    columns: list[ManifestColumn]

    def named(self, names: Iterable[str]) -> list[ManifestColumn]:
        """Return the columns that have these headings, in the order of the headings. `class` precedes `class_id`."""
        columns = sorted(self.columns, key=lambda column: column.key != heading_key(column.text))
        return [column for name in names for column in columns if column.key == _role_key(name)]

    @cached_property
    def files(self) -> list[ManifestColumn]:
        """The column that names the photos, or several such as `photo 1` and `photo 2`."""
        named = self.named(HEADINGS["file"])
        with_photos = [column for column in (*named, *self.columns) if column.photo_share]
        likely = [column for column in with_photos if column in named or column.mentions(FILE_WORDS)]
        if not likely and not named and self.named(LABEL_HEADINGS):
            likely = with_photos or [column for column in self.named(["id"]) if len(self.columns) == 2]
        if not (first := next(iter(likely or named), None)):
            return []
        stem = first.key.rstrip("0123456789")
        return [
            c for c in self.columns if c is first or (c.photo_share and re.fullmatch(rf"{re.escape(stem)}\d+", c.key))
        ]

    @cached_property
    def label(self) -> ManifestColumn | None:
        """The column of labels, unless there is none or each class has a column."""
        named = self.named(LABEL_HEADINGS)
        words = [c for c in self.columns if not (c in self.files or c.photo_share or c.is_numbers or c.is_ticks)]
        ticks = [column for column in self.columns if column.is_ticks]
        # In `image, healthy, disease` the last column is one class's.
        if named and named[0] in ticks and named[0].key != "label" and len(ticks) > 1 and _one_tick_a_row(ticks):
            return None
        candidates = [*named, *(column for column in words if column.mentions(LABEL_WORDS))]
        if filled := [column for column in candidates if any(map(labels_in, column.cells))]:
            return filled[0]
        by_content = [column for column in words if column.names_conditions]
        return by_content[0] if len(by_content) == 1 else next(iter(named), None)

    @cached_property
    def classes(self) -> list[ManifestColumn]:
        """The columns that each stand for a class, and are ticked for its photos."""
        others = [*self.files, *self.named([*HEADINGS["group"], *HEADINGS["split"], "id"])]
        ticks = [column for column in self.columns if column.is_ticks and column not in others]
        if self.label or len(ticks) < 2:
            return []
        alone = len(ticks) + len(others) >= len(self.columns)
        return ticks if alone or _one_tick_a_row(ticks) or any(names_a_condition(c.text) for c in ticks) else []

    @property
    def has_labels(self) -> bool:
        """Whether the labels were found, in one column or in one for each class."""
        return bool(self.label or self.classes)

    @property
    def names_its_labels(self) -> bool:
        """Whether the headings themselves say that there are labels."""
        if self.label:
            return self.label.key in LABEL_HEADINGS or self.label.mentions(LABEL_WORDS)
        return any(names_a_condition(column.text) for column in self.classes) and _one_tick_a_row(self.classes)

    @property
    def has_measurements(self) -> bool:
        """Whether any column holds numbers that could be a farm's records, and not a tool's bookkeeping."""
        used = [*self.files, self.label, *self.classes, *self.named([*HEADINGS["group"], *HEADINGS["split"]])]
        if len(photo_size := self.named(["width", "height"])) > 1 and self.has_labels:
            used += photo_size
        rest = [column for column in self.columns if column not in used]
        return any(column.is_numbers and not _BOOKKEEPING.fullmatch(column.text) for column in rest)

    @property
    def is_of_predictions(self) -> bool:
        """Whether this is the header that `farmfed predict --csv` writes."""
        return len(self.named(["confidence", "sure", "doubt"])) > 1

    def rows(self, path: Path, read: Collection[ManifestColumn]) -> Iterator[tuple[str, list[str]]]:
        """Yield the name and cells of each row below the headings, checking the columns that will be `read`."""
        keys = [heading_key(column.text) for column in self.columns]
        if repeated := [column for column in read if keys.count(heading_key(column.text)) > 1]:
            raise UserError(f"{path} has two columns named '{repeated[0].text}'. Rename or remove one.")
        width = len(self.cells)
        indices = [column.index for column in read]
        for number, row in islice(enumerate(self.source.rows(), 1), self.number, None):
            name = row_name(number, self.source.sheets)
            cells = row + [""] * (width - len(row))
            if any(row[width:]) or any("\n" in cells[i] and not cells[i].endswith(("]", "}")) for i in indices):
                raise UserError(f"Row {name} of {path} does not fit the headings. Check its separators and quotes.")
            if any(row) and row != self.cells:
                yield name, cells


def find_headers(path: Path) -> list[ManifestHeader]:
    """Return the header of each sheet that has a column of photos. Those without labels come only if none has any."""
    headers = [header for source in cell_sources(path) if (header := _header_of(source))]
    headers = [header for header in headers if header.has_labels] or headers
    if headers and headers[0].source.separator:
        return [max(headers, key=lambda header: len(header.columns))]
    return headers


def _header_of(source: CellSource) -> ManifestHeader | None:
    """Return the first row that heads a column of photos and labels, or failing that one of photos alone."""
    top = list(islice(source.rows(), ROWS_ABOVE_HEADER + SAMPLE_ROWS))
    found = []
    for number, row in enumerate(top[:ROWS_ABOVE_HEADER], 1):
        if any(map(_PHOTO.search, row)) and found:
            break
        if sum(map(bool, row)) < 2 or not any(map(_may_head_a_role, row)):
            continue
        below = [cells for cells in top[number:] if any(cells) and cells != row]
        columns = [
            ManifestColumn(index, text, [cells[index] if index < len(cells) else "" for cells in below])
            for index, text in enumerate(row)
            if text
        ]
        if (header := ManifestHeader(source, number, row, columns)).files:
            if header.names_its_labels:
                return header
            found.append(header)
    return max(found, key=lambda header: len(header.columns), default=None)


def _may_head_a_role(cell: str) -> bool:
    known = _role_key(cell) in (*HEADINGS["file"], *LABEL_HEADINGS) or ManifestColumn(0, cell, []).mentions(FILE_WORDS)
    return known and not _PHOTO.search(cell)


def _one_tick_a_row(columns: Sequence[ManifestColumn]) -> bool:
    rows = zip(*(column.cells for column in columns), strict=True)
    return all(sum(bool(tick_in(cell)) for cell in row) == 1 for row in rows)


def _role_key(heading: str) -> str:
    return heading_key(heading).removesuffix("id") or heading_key(heading)
