"""Getting the products of all parties' columns, with no column in the clear."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate, combinations

import numpy as np

from ..common.io.console import progress
from . import requests
from .block import Block
from .keys import Asker
from .links import Link
from .sealed import Sealer, keys_at_once


def common_keys(asker: Asker, link: Link, key_columns: int) -> set[str]:
    offer, response = link.ask(requests.Match(key_columns=key_columns), [asker.request])
    return asker.common(offer, response)


def joint_gram(own: Block, counts: Mapping[str, int], links: Sequence[Link]) -> tuple[np.ndarray, list[slice]]:
    """The farm's columns come first, and then each partner's, at the places that are returned."""
    grams = [link.arrays(requests.Join(), [json.dumps(counts).encode()])["gram"][1:, 1:] for link in links]
    ends = list(accumulate(map(len, grams), initial=own.width))
    places, gram = list(map(slice, ends, ends[1:])), np.zeros((ends[-1], ends[-1]))
    sealer, sums, first = Sealer(), own.sums(), slice(0, own.width)
    gram[first, first] = own.gram()

    def seal_own(start: int) -> list[bytes]:
        return [sealer.public_key, *sealer.sealed(sums[start:][: keys_at_once(own.width)])]

    def seal_by(link: Link, start: int) -> list[bytes]:
        return link.ask(requests.Seal(start=start))

    for link, place, theirs in zip(links, places, grams, strict=True):
        gram[place, place] = theirs
        gram[first, place] = sealer.opened(_multiplied(seal_own, own.width, link, len(counts)), own.width) * own.step**2
    for (one, here), (other, there) in combinations(zip(links, places, strict=True), 2):
        products = _multiplied(partial(seal_by, one), 1 + here.stop - here.start, other, len(counts))
        gram[here, there] = one.arrays(requests.Open(), products)["products"][1:] * own.step**2
    return np.triu(gram) + np.triu(gram, 1).T, places


def _multiplied(seal: Callable[[int], list[bytes]], width: int, link: Link, keys: int) -> list[bytes]:
    products = []
    with progress(f"Multiplying under encryption with {link.name}") as on_progress:
        for start in range(0, keys, keys_at_once(width)):
            on_progress(start / keys)
            products = link.ask(requests.Multiply(start=start, width=width), seal(start))
    return products
