"""95% confidence intervals of scores, from the totals that the scores come from. Examples count as independent."""

import math
from statistics import NormalDist

Interval = tuple[float, float]
"""The lower and the upper end."""

QUANTILE = 0.975
Z = NormalDist().inv_cdf(QUANTILE)


def share_interval(share: float, count: float, noise: float = 0) -> Interval:
    """Return Wilson's interval for a share, such as an accuracy.

    Args:
        share: The share of the examples that are right.
        count: The number of examples.
        noise: The standard deviation of any noise on the count of right answers, and on that of wrong ones.
    """
    centre = (share * count + Z**2 / 2) / (count + Z**2)
    sampling = Z * math.sqrt(count * share * (1 - share) + Z**2 / 4) / (count + Z**2)
    reach = math.hypot(sampling, Z * noise * math.hypot(share, 1 - share) / count)
    return max(centre - reach, 0), min(centre + reach, 1)


def mean_interval(mean: float, variance: float, count: int) -> Interval:
    """Return Student's interval for the mean of two or more values that are never negative, such as absolute errors.

    It is taken on the scale of logarithms, so it stays above zero and reaches further up than down, as errors do.
    """
    from scipy.special import stdtrit  # A farm with a table starts without SciPy.

    if mean <= 0:
        return 0, 0
    # Rounding in the totals can give a variance that no such values have.
    relative_error = min(math.sqrt(max(variance, 0) / (count - 1)) / mean, 1)
    factor = math.exp(stdtrit(count - 1, QUANTILE) * relative_error)
    return mean / factor, mean * factor


def in_brackets(interval: Interval | None, style: str) -> str:
    """Return the words that follow a score, with the ends formatted in `style`, or nothing without an interval."""
    return f" (95% interval {interval[0]:{style}} to {interval[1]:{style}})" if interval else ""
