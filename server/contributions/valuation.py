"""Turn the farms' statistics into their Shapley values, and into the signs that one does harm."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ...common.io.console import progress
from ...common.model.linear import gram_of, squared_errors
from ...common.model.surrogate import PHOTO_WIDTH
from .findings import Contribution, Contributions
from .shapley import MAX_FARMS_FOR_EXACT, Utility, exact_values, sampled_values
from .utility import SurrogateRidge

# How many fits of the photos' surrogate model sampling may take. A wide table's take longer, and get fewer.
SAMPLED_FITS = 60_000
SUSPECT_MISFIT = 1.3


class Evidence:
    """The Gram matrices that coalitions learn from and are scored on.

    Args:
        grams: For each farm, the Gram matrices of its training rows and of its held-out rows.
        test: A test set's terms and targets, if there is one.
    """

    def __init__(self, grams: np.ndarray, test: tuple[np.ndarray, np.ndarray] | None) -> None:
        self.test = test
        self.all_rows = grams.sum(axis=1)
        """Each farm's Gram matrix of all its rows."""
        self.training = self.all_rows if test else grams[:, 0]
        """Each farm's Gram matrix of the rows that coalitions learn from: all of them, if there is a test set."""
        self.validation = gram_of(*test) if test else grams[:, 1].sum(axis=0)
        """The Gram matrix of the rows that coalitions are scored on: the test set, or all farms' held-out rows."""

    def validation_without(self, farm: int) -> np.ndarray:
        """Return `validation` without the held-out rows of the farm at that place.

        A farm's own held-out rows share its faults, and would speak for them.
        """
        return self.validation - (self.all_rows[farm] - self.training[farm])


def value_farms(
    farms: Sequence[str], classes: Sequence[str], surrogate: SurrogateRidge, evidence: Evidence, seed: int
) -> Contributions:
    """Compute each farm's Shapley value, and flag the farms that are likely to do harm.

    The values are exact for up to `MAX_FARMS_FOR_EXACT` farms, and sampled for more.

    Args:
        farms: The farms' names, in the order of `evidence`.
        classes: The classes' names, or none if the target is a number.
        surrogate: The model that is fitted for each coalition.
        evidence: What it is fitted to and scored on.
        seed: Fixes the sampled orders.
    """

    def utility_on(validation: np.ndarray) -> Utility:
        if evidence.test and classes:
            return partial(surrogate.accuracy, terms=evidence.test[0], targets=evidence.test[1])
        return partial(surrogate.explained, validation=validation)

    utility = utility_on(evidence.validation)
    total = evidence.training.sum(axis=0)
    with progress("Valuing the farms") as on_progress:
        if len(farms) <= MAX_FARMS_FOR_EXACT:
            values = exact_values(evidence.training, utility, on_progress)
        else:
            pairs = int(SAMPLED_FITS * min(1, (PHOTO_WIDTH / len(total)) ** 2) / len(farms) / 2)
            values = sampled_values(evidence.training, utility, pairs, np.random.default_rng(seed), on_progress)
    misfits = _misfits(surrogate, evidence)
    contributions = {}
    median_value = np.median(values.parts.sum(axis=1))
    for place, farm in enumerate(farms):
        others = total - evidence.training[place]
        validation = evidence.validation_without(place)
        examples = evidence.all_rows[place, 0, 0]
        # Accuracy moves by whole examples, so the smoother measure says whether the others do better alone.
        is_better_without = surrogate.explained(others, validation).sum() > surrogate.explained(total, validation).sum()
        by_chance = 1 + 3 * np.sqrt(2 / max(examples, 1))  # Three standard errors of a mean square.
        is_suspect = len(farms) > 2 and misfits[place] >= max(SUSPECT_MISFIT, by_chance)
        # The only farm with some class fits the others badly too, and they cannot judge it. But its value is high.
        is_suspect &= values.parts[place].sum() < median_value
        contributions[farm] = Contribution(
            value=values.parts[place].sum(),
            error=values.error[place],
            by_class=dict(zip(classes, values.parts[place].tolist(), strict=False)),
            distinct_examples=round(examples),
            score_with=utility_on(validation)(total).sum(),
            score_without=utility_on(validation)(others).sum(),
            misfit=misfits[place],
            likely_harmful=bool(is_better_without and is_suspect),
        )
    return Contributions(
        measure="accuracy" if evidence.test and classes else "r2",
        scored_on="test" if evidence.test else "held-out",
        is_exact=len(farms) <= MAX_FARMS_FOR_EXACT,
        score=utility(total).sum(),
        score_of_nobody=utility(0 * total).sum(),
        farms=contributions,
    )


def _misfits(surrogate: SurrogateRidge, evidence: Evidence) -> np.ndarray:
    """Return the mean squared error of the other farms' model on each farm's rows, over the median of those errors."""
    total = evidence.training.sum(axis=0)
    pairs = zip(evidence.all_rows, evidence.training, strict=True)
    errors = np.array(
        [
            squared_errors(all_rows, surrogate.fit(total - training)).sum() / max(all_rows[0, 0], 1)
            for all_rows, training in pairs
        ]
    )
    return errors / max(np.median(errors), 1e-12)
