"""A farm's terms in the sums that agree on scales and categories."""

import numpy as np

from ...common.arrays import Arrays
from ...common.data.tables.cells import heading_key
from ...common.data.tables.examples import Examples, hashed
from ...common.data.tables.personal import may_leave
from ...common.data.tables.schema import LONGEST_LEVEL, Input
from ...common.data.tables.terms import levels_of, numbers_of
from ...common.protocol import messages

OTHER_UNITS = 1.7
FEWEST_TO_COMPARE = 5


def powers(ask: messages.Powers, examples: Examples, kept: np.ndarray) -> Arrays:
    found: Arrays = {"present": np.zeros(len(ask.inputs), np.int64)}
    for place, one in enumerate(ask.inputs):
        z = (_offered(examples, one)[kept] - one.mean) / one.scale
        z = z[~np.isnan(z)]
        found["present"][place] = len(z)
        found[str(place)] = np.array([z.sum(), z @ z if ask.squares else np.abs(z).sum()]) / ask.rows
    return found


def levels(ask: messages.Levels, examples: Examples, kept: np.ndarray) -> Arrays:
    found = {}
    for heading, prefixes in ask.prefixes.items():
        is_last, place_of = ask.known_bytes == messages.HASH_BYTES, {prefix: at for at, prefix in enumerate(prefixes)}
        total = found[f"of {heading}"] = np.zeros(
            (len(prefixes), LONGEST_LEVEL + 1) if is_last else (len(prefixes), 256, 2), np.int64
        )
        if not examples.offered.has(heading):
            continue
        names, places = levels_of(examples.table, heading)
        for name, rows in zip(names, np.bincount(places[kept], minlength=len(names)), strict=True):
            digest = hashed(name).to_bytes(8)
            if rows and may_leave(name) and (at := place_of.get(digest[: ask.known_bytes].hex())) is not None:
                if is_last:
                    total[at] += [1, *name.encode().ljust(LONGEST_LEVEL, b"\0")]
                else:
                    total[at, digest[ask.known_bytes]] = total[at, digest[ask.known_bytes], 0] + rows, 1
    return found


def unit_notices(examples: Examples, inputs: list[Input], all_rows: int) -> list[str]:
    """Where this farm's numbers are several times the others', and lie apart from theirs."""
    notices = []
    for one in (one for one in inputs if one.kind == "number"):
        own = _offered(examples, one)
        own = own[~np.isnan(own)]
        if min(len(own), others := all_rows - len(own)) < FEWEST_TO_COMPARE:
            continue
        mean = (all_rows * one.mean - own.sum()) / others
        spread = np.sqrt(
            max((all_rows * one.scale**2 - np.square(own - one.mean).sum()) / others - (mean - one.mean) ** 2, 0)
        )
        ratio = own.mean() / mean if mean else 1
        is_apart = abs(own.mean() - mean) > 2.5 * min(spread, own.std()) + 1e-9 and own.std() > 0
        # One farm in other units spoils the others' average for all, and widens its spread more than it moves it.
        is_odd_one = ratio > 1 or 1.2 * spread < abs(own.mean() - mean)
        if is_apart and is_odd_one and not 1 / OTHER_UNITS < ratio < OTHER_UNITS:
            notices.append(
                f"Is {one.name} in other units here? It averages {own.mean():.4g}, and {mean:.4g} on the other farms."
            )
    return notices


def _offered(examples: Examples, one: Input) -> np.ndarray:
    is_target = heading_key(one.name) == heading_key(examples.plan.target or "")
    return numbers_of(examples.table if is_target else examples.offered, one)
