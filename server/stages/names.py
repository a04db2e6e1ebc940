"""The server's half of the search for common names, which `common/protocol/requests/names.py` describes."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ...common.arrays import Arrays
from ...common.class_names import class_key, distinct_classes
from ...common.data.tables.schema import MAX_LEVELS
from ...common.protocol.requests.names import (
    CLASSES,
    COLUMN,
    HASH_DIGITS,
    MOST_PREFIXES,
    SPELLINGS,
    NameSizesRequest,
    NameSpellingRequest,
    NamesRequest,
    NameTestsRequest,
)
from ...common.secagg.blinding import is_reached, texts_in
from ..run import RunContext

Prefixes = dict[str, list[str]]


def common_classes(run: RunContext, farms: Sequence[str], among: Sequence[str] = ()) -> tuple[str, ...]:
    """Return the classes that these farms have enough examples of: all, or those `among` these.

    Each is spelt as enough of its examples are, or else in lower case.
    """
    sources = [CLASSES] if among else [CLASSES, SPELLINGS]
    found = _Search(run, farms, tuple(among)).names(sources, MOST_PREFIXES)
    spelt = {class_key(name): name for name in distinct_classes(among or found.get(SPELLINGS, ()))}
    return tuple(spelt.get(key, key) for key in found.get(CLASSES, ()))


def common_categories(run: RunContext, farms: Sequence[str], headings: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Return the names of the common categories, for each of these columns that has any."""
    found = _Search(run, farms, ()).names([COLUMN + heading for heading in headings], MAX_LEVELS)
    return {source.removeprefix(COLUMN): names for source, names in found.items()}


class _Search:
    def __init__(self, run: RunContext, farms: Sequence[str], classes: tuple[str, ...]) -> None:
        self._run = run
        self._farms = farms
        self._classes = classes

    def names(self, sources: Sequence[str], most: int) -> dict[str, tuple[str, ...]]:
        """Return, for each source that has common names, the `most` commonest of them in sorted order."""
        hashes = self._common_hashes(sources)
        proofs = self._sum(partial(NameTestsRequest, branches=False), hashes)
        names = {source: texts_in(total) for source, total in self._sum(NameSpellingRequest, hashes, proofs).items()}
        for source, sizes in self._sizes(hashes, most).items():
            names[source] = _commonest(names[source], sizes, most)
        return {source: tuple(sorted(filter(None, found))) for source, found in names.items()}

    def _common_hashes(self, sources: Sequence[str]) -> Prefixes:
        prefixes: Prefixes = {source: [""] for source in sources}
        for _ in range(HASH_DIGITS):
            tests = self._sum(partial(NameTestsRequest, branches=True), prefixes)
            reached = {source: np.flatnonzero(is_reached(total)) for source, total in tests.items()}
            prefixes = {
                source: [f"{prefixes[source][at // 16]}{at % 16:x}" for at in places]
                for source, places in reached.items()
                if len(places)
            }
            for source, sizes in self._sizes(prefixes, MOST_PREFIXES).items():
                prefixes[source] = _commonest(prefixes[source], sizes, MOST_PREFIXES)
        return prefixes

    def _sizes(self, prefixes: Prefixes, most: int) -> Arrays:
        """Count the examples behind the prefixes of each source that has more than `most`."""
        return self._sum(NameSizesRequest, {source: ones for source, ones in prefixes.items() if len(ones) > most})

    def _sum(self, kind: Callable[..., NamesRequest], prefixes: Prefixes, attached: Arrays | None = None) -> Arrays:
        if not prefixes:
            return {}
        request = kind(plan=self._run.plan, prefixes=prefixes, classes=self._classes)
        return self._run.federation.sum(dict.fromkeys(self._farms, request), attached).value


def _commonest(names: Sequence[str], sizes: np.ndarray, most: int) -> list[str]:
    return [name for _, name in sorted(zip(-sizes.round(), names, strict=True))[:most]]
