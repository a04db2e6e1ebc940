"""The server's half of the search for common names, which `common/protocol/requests/names.py` describes."""

from collections.abc import Sequence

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

CATEGORY_PREFIXES = 256
"""More than the categories that are kept, since a short prefix may owe its size to many rare ones."""

Prefixes = dict[str, tuple[str, ...]]


def common_classes(run: RunContext, farms: Sequence[str], among: Sequence[str] = ()) -> tuple[str, ...]:
    """Return the classes that these farms have enough examples of: all, or those `among` these.

    Each is spelt as enough of its examples are, or else in lower case.
    """
    sources = [CLASSES] if among else [CLASSES, SPELLINGS]
    found = _Search(run, farms, tuple(among)).names(sources, MOST_PREFIXES, MOST_PREFIXES)
    spelt = {class_key(name): name for name in distinct_classes(among or found.get(SPELLINGS, ()))}
    return tuple(spelt.get(key, key) for key in found.get(CLASSES, ()))


def common_categories(run: RunContext, farms: Sequence[str], headings: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Return the names of the common categories, for each of these columns that has any."""
    found = _Search(run, farms, ()).names([COLUMN + heading for heading in headings], CATEGORY_PREFIXES, MAX_LEVELS)
    return {source.removeprefix(COLUMN): names for source, names in found.items()}


class _Search:
    def __init__(self, run: RunContext, farms: Sequence[str], classes: tuple[str, ...]) -> None:
        self._run = run
        self._farms = farms
        self._classes = classes

    def names(self, sources: Sequence[str], most_prefixes: int, most_names: int) -> dict[str, tuple[str, ...]]:
        """Return the sorted common names of each source that has any."""
        prefixes: Prefixes = dict.fromkeys(sources, ("",))
        for _ in range(HASH_DIGITS):
            longer = {
                source: tuple(f"{prefixes[source][at // 16]}{at % 16:x}" for at in np.flatnonzero(is_reached(tests)))
                for source, tests in self._sum(NameTestsRequest, prefixes, branches=True).items()
            }
            prefixes = self._commonest({source: ones for source, ones in longer.items() if ones}, most_prefixes)
        hashes = self._commonest(prefixes, most_names)
        proofs = self._sum(NameTestsRequest, hashes, branches=False)
        spelt = self._sum(NameSpellingRequest, hashes, proofs)
        return {source: tuple(sorted(filter(None, texts_in(total)))) for source, total in spelt.items()}

    def _commonest(self, prefixes: Prefixes, most: int) -> Prefixes:
        sizes = self._sum(NameSizesRequest, {source: ones for source, ones in prefixes.items() if len(ones) > most})
        return prefixes | {
            source: tuple(prefixes[source][at] for at in np.argsort(-counts.round(1), kind="stable")[:most])
            for source, counts in sizes.items()
        }

    def _sum(
        self, kind: type[NamesRequest], prefixes: Prefixes, attached: Arrays | None = None, **fields: bool
    ) -> Arrays:
        if not prefixes:
            return {}
        request = kind(plan=self._run.plan, prefixes=prefixes, classes=self._classes, **fields)
        return self._run.federation.sum(dict.fromkeys(self._farms, request), attached).value
