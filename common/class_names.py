"""Comparing and matching class names, however people type them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Annotated, Literal

from pydantic import StringConstraints

MAX_CLASSES = 256
LONGEST_NAME = 255
ClassName = Annotated[str, StringConstraints(min_length=1, max_length=LONGEST_NAME)]
Layout = Literal["disease", "crop/disease", "batch/disease", "batch/crop/disease", "crop/batch/disease"]
"""What the folders above a photo name. A batch, such as a field or a day, is no part of the class."""

_SEPARATORS = re.compile(r"[\s_/\-\u2010-\u2015\u2212]+")


@lru_cache(4096)
def class_key(name: str) -> str:
    """Return the form in which class names are compared.

    It is the same for `Leaf Blight`, `leaf_blight` and `leaf-blight `, and for `maize/rust` and `Maize___rust`.
    """
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKD", name).casefold())
    # Phones' keyboards add invisible marks, and Turkish pairs its four i's differently.
    visible = "".join(c for c in folded if unicodedata.category(c) != "Cf")
    return _SEPARATORS.sub(" ", visible.replace("i\u0307", "i").replace("\u0131", "i")).strip()


def plain_words(name: str) -> list[str]:
    """Return a name's words without case, accents or punctuation, for comparing names loosely."""
    bare = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFD", class_key(name)))
    return "".join(" " if unicodedata.category(c).startswith("P") else c for c in bare).split()


def distinct_classes(names: Iterable[str]) -> tuple[str, ...]:
    """Return each class once, in its commonest spelling, sorted by `class_key`."""
    spellings: dict[str, str] = {}
    for name, _ in Counter(sorted(names)).most_common():
        spellings.setdefault(class_key(name), unicodedata.normalize("NFC", name).strip() or name)
    return tuple(spellings[key] for key in sorted(spellings))


def class_numbers(labels: Sequence[str], classes: Sequence[str]) -> list[int]:
    """Return each label's index in `classes`, or -1 if it is not there in any spelling."""
    indices = {class_key(name): index for index, name in enumerate(classes)}
    numbers = {label: indices.get(class_key(label), -1) for label in set(labels)}
    return [numbers[label] for label in labels]


def unknown_classes(labels: Sequence[str], classes: Sequence[str]) -> tuple[str, ...]:
    """Return the distinct classes among `labels` that `classes` lacks."""
    numbers = class_numbers(labels, classes)
    return distinct_classes(label for label, number in zip(labels, numbers, strict=True) if number < 0)


def resolve_aliases(labels: Sequence[str], aliases: Mapping[str, str]) -> list[str]:
    """Replace each label that is a key of `aliases`, in any spelling, with the class that it stands for."""
    meanings = {class_key(alias): name for alias, name in aliases.items()}
    names = {label: meanings.get(class_key(label), label) for label in set(labels)}
    return [names[label] for label in labels]


def crop_of(name: str) -> str:
    """Return the crop in a class name: `maize` for `maize/healthy`, and "" for `healthy`."""
    return name.rpartition("/")[0]


def disease_of(name: str) -> str:
    """Return a class name without its crop: `healthy` for `maize/healthy`."""
    return name.rpartition("/")[2]


def match_crop_prefix(labels: Sequence[str], classes: Sequence[str]) -> list[str]:
    """Add or remove the crop's name on one crop's labels, where only that makes them a model's classes.

    The labels come back unchanged if any matches already, if they name several crops, or if no single change makes most
    of the distinct labels match.
    """
    names = list(set(labels))
    if max(class_numbers(names, classes)) >= 0 or len({class_key(crop_of(name)) for name in names}) > 1:
        return list(labels)
    prefixes = [""] if crop_of(names[0]) else sorted({f"{crop_of(name)}/" for name in classes})
    unmatched = [len(unknown_classes([prefix + disease_of(name) for name in names], classes)) for prefix in prefixes]
    if unmatched.count(min(unmatched)) > 1 or 2 * min(unmatched) >= len(names):
        return list(labels)
    return [prefixes[unmatched.index(min(unmatched))] + disease_of(label) for label in labels]
