"""Finding the categories that are common, without learning the rare ones or who has which.

Farms add up their rows by the first byte of each category's hash. Where enough rows and farms share a beginning they go
on to the next byte, and only for a whole hash that is still common do they add up the letters.
"""

import numpy as np

from ....common.data.tables.cells import heading_key
from ....common.data.tables.schema import LONGEST_LEVEL, MAX_LEVELS
from ....common.limits import MIN_GROUP_SIZE
from ....common.protocol.messages import HASH_BYTES, MOST_PREFIXES, Levels
from ....common.secagg.quantization import ArraySpec
from ...run import RunContext


def common_levels(run: RunContext, farms: list[str], headings: list[str]) -> dict[str, tuple[str, ...]]:
    prefixes = {heading: [""] for heading in headings}
    rows = run.examples(farms)
    listed = set(map(heading_key, run.plan.categories))

    def summed(known_bytes: int, shape: tuple[int, ...], most: int) -> dict[str, np.ndarray]:
        ask = Levels(plan=run.plan, prefixes=prefixes, known_bytes=known_bytes)
        terms = {
            f"of {heading}": ArraySpec.of_counts((len(found), *shape), most) for heading, found in prefixes.items()
        }
        total = run.federation.sum(dict.fromkeys(farms, ask), terms).value if terms else {}
        return {heading: total[f"of {heading}"] for heading in prefixes}

    for known in range(HASH_BYTES):
        longer = {}
        for heading, total in summed(known, (256, 2), rows).items():
            # What one farm alone has may be its own name, in a language that no word list knows.
            fewest_farms = 1 if heading_key(heading) in listed else min(2, len(farms))
            common = np.argwhere((total[..., 0] >= MIN_GROUP_SIZE) & (total[..., 1] >= fewest_farms))
            commonest = sorted(common.tolist(), key=lambda at: -total[*at, 0])[
                : MAX_LEVELS if known == HASH_BYTES - 1 else MOST_PREFIXES
            ]
            longer[heading] = [f"{prefixes[heading][prefix]}{byte:02x}" for prefix, byte in commonest]
        prefixes = {heading: found for heading, found in longer.items() if found}
    spelt = summed(HASH_BYTES, (LONGEST_LEVEL + 1,), 256 * len(farms))
    return {heading: tuple(sorted(filter(None, map(_text, total)))) for heading, total in spelt.items()}


def _text(total: np.ndarray) -> str:
    """From the number of farms that wrote it, and the sums of their bytes."""
    letters = total[1:] / max(total[0], 1)
    is_sound = np.all((letters % 1 == 0) & (letters >= 0) & (letters < 256))
    return letters.astype(np.uint8).tobytes().rstrip(b"\0").decode(errors="replace") if is_sound else ""
