"""Sums of which the server learns less than the total: a threshold's test, a text, an order, or nothing.

Farms disguise their parts with numbers that they draw from their group secret. All but the order work modulo a prime,
where a secret multiple of any number but zero is uniform.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

PRIME = 2**20 - 3
"""Above any two bytes, and low enough that a thousand residues add up in four."""
LARGEST_FACTOR = 1e4
TIED_WITHIN = 1e-8


@dataclass(frozen=True)
class Blinder:
    """Makes one farm's parts of one blinded sum.

    Args:
        draw: Gives so many secret bytes for a purpose, the same on every farm, and others for every other sum.
        seat: This farm's place among the `farms`.
    """

    draw: Callable[[str, int], bytes]
    seat: int
    farms: int

    def threshold_part(self, counts: np.ndarray, fewest: int) -> np.ndarray:
        """Hide counts so that their total shows only whether it `is_reached`. The result has a last axis of `fewest`.

        Along it are secret multiples of the total less 0, 1, 2 and so on, in a secret rotation.
        """
        factors, offsets = self._tests(counts.shape, fewest)
        return self._padded(factors * (np.minimum(counts, fewest)[..., None] - offsets * (self.seat == 0)))

    def proven_counts(self, total: np.ndarray) -> np.ndarray:
        """Return the counts behind a total of `threshold_part`, each farm's capped at the threshold.

        A count is 0 if the total is not true. To replace a zero in it, the server would need a factor that it lacks.
        """
        factors, offsets = self._tests(total.shape[:-1], total.shape[-1])
        counts = (total % PRIME * _inverse(factors) + offsets) % PRIME
        return np.where(np.ptp(counts, axis=-1) == 0, counts[..., 0], 0)

    def spelling_part(self, texts: Sequence[str | None], longest: int) -> np.ndarray:
        """Hide texts of up to `longest` bytes so that the total shows each, and not how many farms gave it.

        A farm gives None for a text that it lacks.
        """
        rows = np.zeros((len(texts), spelling_width(longest)), np.int64)
        for row, text in zip(rows, texts, strict=True):
            if text is not None:
                row[:] = [1, *np.frombuffer(text.encode(errors="replace").ljust(2 * len(row) - 2, b"\0"), "<u2")]
        return self._padded(self._residues(f"factors {self.seat}", (len(texts), 1), lowest=1) * rows)

    def sealed_part(self, residues: np.ndarray) -> np.ndarray:
        """Hide residues so that only the farms can read their total, by `unsealed`."""
        return self._padded(residues + self._residues("seal", residues.shape) * (self.seat == 0))

    def unsealed(self, total: np.ndarray) -> np.ndarray:
        """Read a total of `sealed_part`."""
        return (total - self._residues("seal", total.shape)) % PRIME

    def order_part(self, values: np.ndarray) -> np.ndarray:
        """Hide values so that their totals show only `ranks_in`: each pair's difference has a secret factor."""
        first, second = np.triu_indices(len(values), 1)
        return (values[first] - values[second]) * LARGEST_FACTOR ** (self._residues("factors", first.shape) / PRIME)

    def _tests(self, shape: tuple[int, ...], fewest: int) -> tuple[np.ndarray, np.ndarray]:
        offsets = (self._residues("rotation", (*shape, 1)) + np.arange(fewest)) % fewest
        return self._residues("factors", offsets.shape, lowest=1), offsets

    def _padded(self, part: np.ndarray) -> np.ndarray:
        """Add pads that cancel over the farms. Without them, how often the total passes the prime would tell."""
        own, following = (self._residues(f"pad {seat % self.farms}", part.shape) for seat in (self.seat, self.seat + 1))
        return (part + own - following) % PRIME

    def _residues(self, purpose: str, shape: tuple[int, ...], lowest: int = 0) -> np.ndarray:
        drawn = np.frombuffer(self.draw(purpose, 8 * prod(shape)), "<i8")
        return (drawn % (PRIME - lowest) + lowest).reshape(shape)


def is_reached(total: np.ndarray) -> np.ndarray:
    """Tell, from a total of `threshold_part`, which counts reach the threshold."""
    return (total % PRIME).all(axis=-1)


def spelling_width(longest: int) -> int:
    """Return how many numbers `spelling_part` takes for a text."""
    return 1 + -(-longest // 2)


def texts_in(total: np.ndarray) -> list[str]:
    """Read a total of `spelling_part`. A text is empty if no farm gave it, or if two gave different ones."""
    residues = total.astype(np.int64) % PRIME
    rows = residues[:, 1:] * _inverse(residues[:, :1]) % PRIME
    return [
        row.astype("<u2").tobytes().rstrip(b"\0").decode(errors="replace") * bool(row.max() < 2**16) for row in rows
    ]


def ranks_in(total: np.ndarray, values: int) -> np.ndarray:
    """Return, from a total of `order_part`, how many of the values lie below each."""
    differences = np.zeros((values, values))
    differences[np.triu_indices(values, 1)] = total
    return (differences - differences.T > TIED_WITHIN).sum(axis=1)


def _inverse(residues: np.ndarray) -> np.ndarray:
    """Invert modulo the prime, and leave zeros as they are."""
    return np.reshape([pow(residue, PRIME - 2, PRIME) for residue in residues.ravel().tolist()], residues.shape)
