"""A farm's parts of the search for common classes and categories."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from ...common.arrays import Arrays
from ...common.class_names import class_key, class_numbers, distinct_classes, resolve_aliases
from ...common.data.tables.headings import heading_key
from ...common.errors import BadMessageError
from ...common.limits import MIN_GROUP_SIZE
from ...common.protocol.requests.names import (
    CLASSES,
    COLUMN,
    HASH_DIGITS,
    NameSizesRequest,
    NameSpellingRequest,
    NamesRequest,
    NameTestsRequest,
    longest_in,
)
from ..consent import DeclinedError
from ..context import Context
from ..task import Handlers


class _Source:
    """One source's names on this farm, as one request sees them."""

    def __init__(self, source: str, request: NamesRequest, context: Context, *, branches: bool = False) -> None:
        cohort = context.cohort(request)
        prefixes = request.prefixes[source]
        self.prefixes = [f"{one}{digit:x}" for one in prefixes for digit in range(16)] if branches else list(prefixes)
        # What one farm alone has in a column may be its own name, in a language that no word list knows.
        is_listed = heading_key(source.removeprefix(COLUMN)) in map(heading_key, request.plan.categories)
        needs_two_farms = source.startswith(COLUMN) and not is_listed and len(cohort.roster.peers) > 1
        self._most = MIN_GROUP_SIZE - needs_two_farms
        self.blinder = cohort.blinder(ascii((source, self.prefixes, self._most, request.classes)))
        self._salt = cohort.shared_bytes(f"salt {source}", 16)
        counts = _counts(source, request, context).items()
        self._counts = {name: count for name, count in counts if len(_encoded(name)) <= longest_in(source)}

    def matching(self) -> Iterator[tuple[int, str, int]]:
        """Yield each name whose hash has one of the prefixes: that one's place, the name, and its examples."""
        place_of = {prefix: place for place, prefix in enumerate(self.prefixes)}
        for name, count in self._counts.items():
            digits = hashlib.blake2b(_encoded(name), key=self._salt, digest_size=HASH_DIGITS // 2).hexdigest()
            if (place := place_of.get(digits[: len(self.prefixes[0])])) is not None:
                yield place, name, count

    def sizes(self) -> np.ndarray:
        """Count the examples behind each prefix."""
        sizes = np.zeros(len(self.prefixes), np.int64)
        for place, _, count in self.matching():
            sizes[place] += count
        return sizes

    def tests(self) -> np.ndarray:
        """Return the farm's part of each prefix's test."""
        return self.blinder.threshold_part(self.sizes().clip(max=self._most), MIN_GROUP_SIZE)


def _tests(request: NameTestsRequest, context: Context) -> Arrays:
    return {name: _Source(name, request, context, branches=request.branches).tests() for name in request.prefixes}


def _sizes(request: NameSizesRequest, context: Context) -> Arrays:
    sizes = {name: _Source(name, request, context).sizes() for name in request.prefixes}
    return {name: counts * context.blur(request).weights(np.zeros_like(counts)) for name, counts in sizes.items()}


def _spelling(request: NameSpellingRequest, context: Context) -> Arrays:
    arrays = {}
    for source_name, hashes in request.prefixes.items():
        source = _Source(source_name, request, context)
        proof = context.attached.get(source_name, np.empty(0)).astype(np.int64)
        if proof.shape != (len(hashes), MIN_GROUP_SIZE) or set(map(len, hashes)) != {HASH_DIGITS}:
            raise BadMessageError("the tests do not fit the names that it asks for")
        counts = source.blinder.proven_counts(proof)
        if counts.min() < MIN_GROUP_SIZE:
            raise DeclinedError("The server asked for a name that too few examples have.")
        texts: list[str | None] = [None] * len(hashes)
        alone_in = []
        for place, name, count in source.matching():
            texts[place] = name
            if source_name == CLASSES and counts[place] <= min(count, MIN_GROUP_SIZE):
                alone_in.append(name)
        _warn_of(alone_in, request, context)
        arrays[source_name] = source.blinder.spelling_part(texts, longest_in(source_name))
    return arrays


def _warn_of(alone_in: Sequence[str], request: NamesRequest, context: Context) -> None:
    if alone_in:
        context.callbacks.on_notice(
            f"No other farm has {request.plan.noun}s of {', '.join(sorted(alone_in))}. The server is not told whose "
            "they are, but it could tell if this farm left and the class vanished."
        )


def _counts(source: str, request: NamesRequest, context: Context) -> dict[str, int]:
    """Count the farm's examples of each name that may leave it."""
    if source.startswith(COLUMN):
        return context.task.categories(source.removeprefix(COLUMN))
    written = Counter(filter(None, context.task.labels))
    meant = resolve_aliases(list(written), request.plan.aliases)
    counts = Counter[str]()
    for name, number, count in zip(meant, class_numbers(meant, request.classes), written.values(), strict=True):
        if number >= 0 or not request.classes:
            counts[class_key(name) if source == CLASSES else distinct_classes([name])[0]] += count
    return counts


def _encoded(name: str) -> bytes:
    return name.encode(errors="replace")


HANDLERS: Handlers = {NameTestsRequest: _tests, NameSizesRequest: _sizes, NameSpellingRequest: _spelling}
