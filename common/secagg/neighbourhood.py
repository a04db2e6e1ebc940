"""Which farms share masks: the nearest on a ring (Bell et al. 2020), as many as hypergeometric tails call for."""

from functools import cache
from math import comb

import numpy as np

FEWEST_NEIGHBOURS = 32
"""Up to one more than this many farms, each is every other's neighbour."""
EXPOSURE = 2.0**-40
"""The accepted chance that a ring lets the server and fewer than half of the farms learn more than the others' sum."""
DROPOUTS = 0.1
"""The share of the farms that may drop out of a sum on a ring."""
FAILURE = 1e-3
"""The accepted chance that so many dropouts keep a sum from being opened."""


def hypergeometric_tail(population: int, marked: int, drawn: int, at_least: int) -> float:
    """Return the chance of `at_least` so many marked ones among those drawn without replacement."""
    counts = range(at_least, min(marked, drawn) + 1)
    return sum(comb(marked, n) * comb(population - marked, drawn - n) for n in counts) / comb(population, drawn)


def exposure(farms: int, neighbours: int, threshold: int | None) -> float:
    """Bound the chance that the largest colluding minority exposes any farm, or any group of them.

    It can if it holds a `threshold` of some farm's shares. It also can if it cuts the ring in two places, with the help
    of dropouts where there are shares.
    """
    colluding = (farms - 1) // 2
    useless = colluding + (int(DROPOUTS * farms) if threshold else 0)
    cut = comb(farms, 2) * hypergeometric_tail(farms, useless, neighbours, neighbours)
    return cut + (farms * hypergeometric_tail(farms - 1, colluding, neighbours, threshold) if threshold else 0)


def failure(farms: int, neighbours: int, threshold: int) -> float:
    """Bound the chance that dropouts leave any farm with fewer than `threshold` neighbours."""
    return farms * hypergeometric_tail(farms - 1, int(DROPOUTS * farms), neighbours, neighbours - threshold + 1)


@cache
def neighbours_and_threshold(farms: int, *, recoverable: bool) -> tuple[int, int]:
    """Return the fewest neighbours that keep within the bounds, and how many of a neighbourhood must stay.

    Only a `recoverable` sum has shares, and any other needs every farm.
    """
    for neighbours in range(FEWEST_NEIGHBOURS, farms - 1, 2):
        if not recoverable:
            if exposure(farms, neighbours, None) <= EXPOSURE:
                return neighbours, neighbours + 1
            continue
        threshold = neighbours + 1
        # A farm beside a gap in the ring has only itself and half of its neighbours, which must never be enough.
        while threshold > neighbours // 2 + 2 and exposure(farms, neighbours, threshold - 1) <= EXPOSURE:
            threshold -= 1
        if failure(farms, neighbours, threshold) <= FAILURE:
            return neighbours, threshold
    return farms - 1, farms // 2 + 1 if recoverable else farms


class Ring:
    """A cohort's farms on a ring. A set of farms is an array with a truth value for each seat.

    Args:
        places: Each seat's place on the ring.
        recoverable: Whether the sums can be opened without farms that drop out.
    """

    def __init__(self, places: np.ndarray, *, recoverable: bool) -> None:
        self.farms = len(places)
        neighbours, self.threshold = neighbours_and_threshold(self.farms, recoverable=recoverable)
        self.size = neighbours + 1
        """Of a neighbourhood, which is a farm and its neighbours."""
        self._reach = neighbours // 2
        self._places = places
        self._seats = np.argsort(places)

    def neighbourhood(self, seat: int) -> np.ndarray:
        """Return the seats of a farm's neighbourhood, in the order of the ring."""
        return self._seats[(self._places[seat] - self._reach + np.arange(self.size)) % self.farms]

    def addressed_to(self, seat: int, sent: np.ndarray) -> np.ndarray:
        """Pick what a farm's neighbourhood has `sent` it, from an item by each seat for each of its neighbourhood."""
        senders = self.neighbourhood(seat)
        return sent[senders, (self._places[seat] - self._places[senders] + self._reach) % self.farms]

    def holds(self, farms: np.ndarray) -> bool:
        """Tell whether these farms are a majority and each has its threshold among them, which connects them."""
        around = np.roll(farms[self._seats], self._reach)
        running = np.cumsum(np.concatenate([[0], around, around[: self.size - 1]]))
        company = running[self.size :] - running[: self.farms]
        return 2 * farms.sum() > self.farms and company[self._places[farms]].min() >= self.threshold
