"""Class names as people type them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Annotated

from pydantic import StringConstraints

MAX_CLASSES = 256
ClassName = Annotated[str, StringConstraints(min_length=1, max_length=255)]


def class_key(name: str) -> str:
    """The same for `Leaf Blight`, `leaf_blight` and `leaf-blight `."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def distinct_classes(names: Iterable[str]) -> tuple[str, ...]:
    """Each class once, in its commonest spelling."""
    spellings: dict[str, str] = {}
    for name, _ in Counter(sorted(names)).most_common():
        spellings.setdefault(class_key(name), name)
    return tuple(spellings[key] for key in sorted(spellings))


def class_numbers(labels: Sequence[str], classes: Sequence[str]) -> list[int]:
    """Each label's place among `classes`, or -1."""
    places = {class_key(name): place for place, name in enumerate(classes)}
    numbers = {label: places.get(class_key(label), -1) for label in set(labels)}
    return [numbers[label] for label in labels]


def unknown_classes(labels: Sequence[str], classes: Sequence[str]) -> tuple[str, ...]:
    """Those among `labels` that `classes` lacks."""
    numbers = class_numbers(labels, classes)
    return distinct_classes(label for label, number in zip(labels, numbers, strict=True) if number < 0)
