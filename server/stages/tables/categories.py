"""Finding the categories that are common, without learning the rare ones or who has which.

Farms add up their rows by the first byte of each category's hash. Where enough rows and farms share a beginning they go
on to the next byte, and only for a whole hash that is still common do they add up the letters.
"""

import numpy as np

from ....common.arrays import Arrays
from ....common.data.tables.headings import heading_key
from ....common.data.tables.schema import MAX_LEVELS
from ....common.limits import MIN_GROUP_SIZE
from ....common.protocol.requests.tables import (
    HASH_BYTES,
    MOST_PREFIXES,
    CategoryCountsRequest,
    CategoryNamesRequest,
    CategoryRequest,
)
from ...run import RunContext


def common_categories(run: RunContext, farms: list[str], headings: list[str]) -> dict[str, tuple[str, ...]]:
    """Return the names of the common categories, for each of these columns that has any."""
    prefixes = {heading: [""] for heading in headings}
    listed = set(map(heading_key, run.plan.categories))

    def by_heading(request: CategoryRequest) -> Arrays:
        total = run.federation.sum(dict.fromkeys(farms, request)).value if request.prefixes else {}
        return {heading: total[request.array_name(heading)] for heading in request.prefixes}

    for known in range(HASH_BYTES):
        most = MAX_LEVELS if known == HASH_BYTES - 1 else MOST_PREFIXES
        totals = by_heading(CategoryCountsRequest(plan=run.plan, prefixes=prefixes, known_bytes=known))
        longer = {}
        for heading, total in totals.items():
            rows, holders = np.moveaxis(total, -1, 0)
            # What one farm alone has may be its own name, in a language that no word list knows.
            fewest_farms = 1 if heading_key(heading) in listed else min(2, len(farms))
            common = np.argwhere((rows >= MIN_GROUP_SIZE) & (holders >= fewest_farms)).tolist()
            commonest = sorted(common, key=lambda place: -rows[*place])[:most]
            longer[heading] = [f"{prefixes[heading][prefix]}{byte:02x}" for prefix, byte in commonest]
        prefixes = {heading: hashes for heading, hashes in longer.items() if hashes}
    names = by_heading(CategoryNamesRequest(plan=run.plan, prefixes=prefixes))
    return {heading: tuple(sorted(filter(None, map(_name_from, total)))) for heading, total in names.items()}


def _name_from(total: np.ndarray) -> str:
    """Decode a category's name from the number of farms that wrote it and the sums of their bytes."""
    letters = total[1:] / max(total[0], 1)
    is_sound = np.all((letters % 1 == 0) & (letters >= 0) & (letters < 256))
    return letters.astype(np.uint8).tobytes().rstrip(b"\0").decode(errors="replace") if is_sound else ""
