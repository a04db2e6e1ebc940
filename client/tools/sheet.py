"""Showing `check`'s findings to a person: as a few lines, and as a contact sheet in one offline file."""

from importlib.resources import files
from pathlib import Path

import jinja2

from ...common.data.images.catalogue import Photo
from ...common.data.images.decode import data_url, preview
from ...common.io.console import counted, printable
from ...common.io.files import shown_within
from ...common.parallel import in_parallel
from ...common.typos import typo_notices
from .check import Findings

SIDE = 200
MOST_SHOWN = 300
MOST_OF_A_GROUP = 6


def summary_lines(findings: Findings) -> list[str]:
    """Return lines for the terminal, with each class's size and a count of each kind of finding."""
    width = len(f"{max(findings.classes.values()):,}")
    counts = [
        (findings.unreadable, "file", "that cannot be read"),
        (findings.conflicts, "picture", "filed under more than one class"),
        (findings.duplicates, "picture", "saved more than once in one class"),
        (findings.blurred, "photo", "blurred"),
        (findings.dark, "photo", "too dark"),
        (findings.wrong_labels, "photo", "whose label is likely to be wrong"),
        (findings.unfamiliar, "photo", "unlike those that the model learnt from"),
    ]
    return [
        *(f"{count:{width},}  {name}" for name, count in findings.classes.items()),
        "",
        *(f"{counted(len(items), noun)} {description}" for items, noun, description in counts if items is not None),
        *typo_notices(list(findings.classes)),
        *filter(None, [findings.drift]),
    ]


def contact_sheet(source: Path, findings: Findings) -> bytes:
    """Return an HTML page that shows the photos in the findings. They are named relative to `source`."""
    suspects = findings.wrong_labels or []
    sections = [
        ("One picture, several classes", "Keep it in the right class alone.", findings.conflicts),
        ("Likely wrong labels", "The likeliest come first. The model may err too.", [[p] for p, _ in suspects]),
        ("Unlike the model's photos", "The model is not sure about these.", [[p] for p in findings.unfamiliar or []]),
        ("Blurred", "Take them again if the marks cannot be seen.", [[photo] for photo in findings.blurred]),
        ("Dark", "Take them again in better light.", [[photo] for photo in findings.dark]),
        ("Duplicates", "They do little harm: copies are never used to score each other.", findings.duplicates),
    ]
    shown: list[Photo] = [
        p for *_, groups in sections for group in groups[:MOST_SHOWN] for p in group[:MOST_OF_A_GROUP]
    ]
    pictures = dict(zip(shown, in_parallel(lambda photo: data_url(preview(photo.path, SIDE)), shown), strict=True))
    template = jinja2.Template(files(__package__ or "").joinpath("sheet.html").read_text("utf-8"), autoescape=True)
    page = template.render(
        source=source,
        findings=findings,
        typos=typo_notices(list(findings.classes)),
        sections=[section for section in sections if section[2]],
        pictures=pictures,
        looks_like=dict(suspects),
        name_of=lambda path: printable(shown_within(source, path)),
        most_shown=MOST_SHOWN,
        most_of_a_group=MOST_OF_A_GROUP,
    )
    return page.encode(errors="backslashreplace")
