"""Class names that are probably one class, typed two ways."""

from collections.abc import Sequence
from itertools import combinations

from rapidfuzz.distance import OSA

from .class_names import crop_of, disease_of, plain_words

SHORTEST_WORD, LONG_WORD = 4, 9


def look_alikes(classes: Sequence[str]) -> list[tuple[str, str]]:
    words = {name: plain_words(name) for name in classes}
    diseases = {name: plain_words(disease_of(name)) for name in classes}
    return [
        (one, other)
        for one, other in combinations(classes, 2)
        if _are_alike(words[one], words[other])
        or (bool(crop_of(one)) != bool(crop_of(other)) and diseases[one] == diseases[other])
    ]


def typo_notices(classes: Sequence[str]) -> list[str]:
    return [
        f"'{one}' and '{other}' look alike, and count as two classes. If they are one, rename a folder, "
        f'or give the plan the alias "{other}" = "{one}".'
        for one, other in look_alikes(classes)
    ]


def _are_alike(one: list[str], other: list[str]) -> bool:
    if "".join(one) == "".join(other) or sorted(one) == sorted(other):
        return True
    return len(one) == len(other) and all(map(_is_slip, one, other))


def _is_slip(word: str, other: str) -> bool:
    """Not for `stage 1` and `stage 2`, nor for `potato` and `tomato`."""
    length = max(len(word), len(other))
    if length < SHORTEST_WORD or any(map(str.isdigit, word + other)):
        return word == other
    return OSA.distance(word, other) <= (2 if length >= LONG_WORD else 1)
