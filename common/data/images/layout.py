"""Reading classes from the folders that photos lie in."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from ...class_names import Layout
from ...errors import UserError
from ...io.console import counted
from ..tables.cells import is_table
from .folder import files_under
from .listing import Listed, Listing
from .vocabulary import Part, names_a_batch, names_a_collection, names_a_condition, names_a_crop, part_named

ADVICE = "Put each photo in a folder named for its disease."
NOT_PHOTOS = {".json", ".md", ".pdf", ".xml", ".yaml", ".zip"}

Place = tuple[str, ...]
"""The folders above a file, without `train`, `val` and `test`."""


def list_folder(folder: Path, layout: Layout | None) -> Listing:
    paths = list(files_under(folder))
    above = {parent: _names(parent.relative_to(folder)) for parent in {path.parent for path in paths}}
    places = {parent: tuple(name for name in names if not part_named(name)) for parent, names in above.items()}
    parts: dict[Path, Part] = {parent: _part(names) for parent, names in above.items()}
    # A wrapper's README, or a folder of notes, must not decide the layout.
    telling = {places[path.parent] for path in paths if not _is_paperwork(path)}
    if not any(telling):
        raise UserError(_without_classes(folder, paths))

    wrappers, layout, notes = _reading(folder, telling, layout)
    inner = {parent: place[len(wrappers) :] for parent, place in places.items() if place[: len(wrappers)] == wrappers}
    labels = {parent: _label(place, layout) for parent, place in inner.items()}
    files = [Listed(path, labels[path.parent], part=parts[path.parent]) for path in paths if labels.get(path.parent)]
    if loose := [path for path in paths if not labels.get(path.parent)]:
        notes.append(f"Skipping {counted(len(loose), 'file')} outside the class folders, such as {loose[0]}.")
    return Listing(folder, files, notes)


def _reading(folder: Path, places: set[Place], layout: Layout | None) -> tuple[Place, Layout, list[str]]:
    """The folders that merely wrap the others, the layout within them, and what the user should know of it."""
    wrappers: Place = ()
    while len(tops := _level(places, 0)) == 1 and _is_wrapper(tops[0], places, layout):
        wrappers, places = (*wrappers, tops[0]), {place[1:] for place in places}
    if layout:
        return wrappers, layout, []
    layout = _evident_layout(folder, places)
    if layout == "crop/disease" and len(tops) == 1:
        return wrappers, layout, [f"Taking {tops[0]} for a crop. To leave it out of the names, give --layout disease."]
    if layout == "disease" and wrappers and not names_a_collection(wrappers[-1]):
        note = f"Taking {wrappers[-1]} for a mere wrapper. If it is a crop, give --layout crop/disease."
        return wrappers, layout, [note + " If it is a disease, give --layout disease." * (not _any_condition(tops))]
    return wrappers, layout, []


def _is_wrapper(top: str, places: Collection[Place], layout: Layout | None) -> bool:
    below, further = _level(places, 1), _level(places, 2)
    if not below or (names_a_condition(top) and not _any_condition([*below, *further])):
        return False
    if layout in ("crop/disease", "batch/disease"):
        return bool(further) and not _any_condition(below)
    if layout == "disease":
        return bool(further) or _any_condition(below) or names_a_crop(top) or names_a_collection(top)
    if names_a_crop(top):
        return any(map(names_a_crop, below))
    return bool(further) or _any_condition(below) or not all(map(names_a_batch, below))


def _evident_layout(folder: Path, places: Collection[Place]) -> Layout:
    tops, below = _level(places, 0), _level(places, 1)
    nested = _level([place for place in places if len(place) > 1], 0)
    if not nested or all(map(names_a_collection, below)):
        return "disease"
    in_batches = all(map(names_a_batch, below))
    for_crops = any(map(names_a_crop, nested)) or (_any_condition(below) and not _any_condition(nested))
    if for_crops and not _any_condition(nested):
        # `north field/rust` has the shape of `maize/rust`, but must not part one disease into many.
        if not any(map(names_a_batch, nested)) and not in_batches:
            return "crop/disease"
    elif not for_crops and (_any_condition(tops) or len(nested) < len(tops) or in_batches):
        return "disease"
    example = min(place for place in places if len(place) > 1)
    raise UserError(
        f"{folder} can be read in more than one way. For the class '{example[0]}', give --layout disease; "
        f"for '{example[0]}/{example[1]}', --layout crop/disease; for '{example[1]}', --layout batch/disease."
    )


def _part(names: Place) -> Part:
    for name in names:
        if part := part_named(name):
            return part
    return "train"


def _label(place: Place, layout: Layout) -> str:
    return "/".join({"disease": place[:1], "crop/disease": place[:2], "batch/disease": place[1:2]}[layout])


def _level(places: Iterable[Place], depth: int) -> list[str]:
    return sorted({place[depth] for place in places if len(place) > depth})


def _any_condition(names: Iterable[str]) -> bool:
    return any(map(names_a_condition, names))


def _is_paperwork(path: Path) -> bool:
    return is_table(path) or path.suffix.lower() in NOT_PHOTOS


def _without_classes(folder: Path, paths: list[Path]) -> str:
    holding = f"has {counted(len(paths), 'file')} but no class folders with photos" if paths else "has no photos"
    tables = [f" If {path} lists their labels, give that file instead." for path in paths if is_table(path)]
    return f"{folder} {holding}. {ADVICE}{''.join(tables[:1])}"


def _names(folder: Path) -> Place:
    """A folder's name need not be valid Unicode, and a class's must."""
    return tuple(os.fsencode(name).decode(errors="backslashreplace") for name in folder.parts)
