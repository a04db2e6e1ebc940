"""Finding class names that are probably one class, typed two ways."""

from collections.abc import Sequence
from itertools import combinations

from rapidfuzz.distance import OSA

from .class_names import crop_of, disease_of, plain_words

SHORTEST_WORD = 4
LONG_WORD = 9


def look_alikes(classes: Sequence[str]) -> list[tuple[str, str]]:
    """Return the pairs of classes that differ only by typos, spacing or word order, or in that one names no crop."""
    words = {name: plain_words(name) for name in classes}
    diseases = {name: plain_words(disease_of(name)) for name in classes}
    return [
        (first, second)
        for first, second in combinations(classes, 2)
        if _are_alike(words[first], words[second])
        or (bool(crop_of(first)) != bool(crop_of(second)) and diseases[first] == diseases[second])
    ]


def typo_notices(classes: Sequence[str]) -> list[str]:
    """Return a message for the user about each pair of `look_alikes`."""
    return [
        f"'{first}' and '{second}' look alike, and count as two classes. If they are one, rename a folder, "
        f'or give the plan the alias "{second}" = "{first}".'
        for first, second in look_alikes(classes)
    ]


def _are_alike(first: list[str], second: list[str]) -> bool:
    if "".join(first) == "".join(second) or sorted(first) == sorted(second):
        return True
    return len(first) == len(second) and all(map(_is_typo, first, second, strict=False))


def _is_typo(word: str, other: str) -> bool:
    """Return whether two words are equal or a typo apart. `1` and `2` are not, nor are `potato` and `tomato`."""
    length = max(len(word), len(other))
    if length < SHORTEST_WORD or any(map(str.isdigit, word + other)):
        return word == other
    return OSA.distance(word, other) <= (2 if length >= LONG_WORD else 1)
