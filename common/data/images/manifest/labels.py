"""Reading the labels in a manifest's cell, which holds a plain name or the JSON of a labelling tool."""

import json
import re
from functools import lru_cache

from ...tables.headings import heading_key
from ...tables.missing import MISSING

LABEL_HEADINGS = (
    *("label", "class", "classname", "disease", "diagnosis", "condition", "category", "labels"),
    *("labelname", "classes", "choice", "choices", "regionattributes", "fileattributes"),
)
"""In order of preference. Label Studio writes `choice`, and VIA the last two."""
_TICKS = {"true": True, "yes": True, "x": True, "false": False, "no": False, "": False}
_WHOLE = re.compile(r"(\d+)[.,]0+")
_MISSING = re.compile(MISSING, re.IGNORECASE)


@lru_cache(4096)
def plain_cell(cell: str) -> str:
    """Normalise a cell: any way of writing nothing becomes "", and `7.0`, as the plot `7` may be saved, becomes `7`."""
    if _MISSING.fullmatch(cell):
        return ""
    return whole[1] if (whole := _WHOLE.fullmatch(cell)) else cell


@lru_cache(4096)
def labels_in(cell: str) -> tuple[str, ...]:
    """Return the labels in a cell. JSON that does not tell which of its parts is the label has none."""
    if cell.startswith(("[", "{")):
        try:
            return tuple(_labels_of(json.loads(cell)))
        except ValueError, RecursionError:
            pass
    return tuple(filter(None, [plain_cell(cell)]))


@lru_cache(4096)
def tick_in(cell: str) -> bool | None:
    """Return whether a cell says yes, as 1 does, or no, as 0 and a blank do. Return None if it says something else."""
    text = plain_cell(cell).lower()
    try:
        return {0.0: False, 1.0: True}.get(float(text))
    except ValueError:
        return _TICKS.get(text)


def _labels_of(value: object) -> list[str]:
    """Return the labels in parsed JSON: a name, a list of regions, ticked boxes, or a region's attributes."""
    if isinstance(value, list):
        return [label for part in value for label in _labels_of(part)]
    if not isinstance(value, dict):
        return [] if value is None else list(filter(None, [plain_cell(str(value).strip())]))
    if all(isinstance(ticked, bool) for ticked in value.values()):
        return [name for name, ticked in value.items() if ticked]
    parts = {heading_key(name): part for name, part in value.items()}
    # Label Studio names them for the region's shape, as in `rectanglelabels`.
    names = [name for name in (*LABEL_HEADINGS, *parts) if name in LABEL_HEADINGS or name.endswith("labels")]
    chosen = [parts[name] for name in (*names, "type", "name") if name in parts]
    return _labels_of(chosen[:1] or (list(parts.values()) if len(parts) == 1 else []))
