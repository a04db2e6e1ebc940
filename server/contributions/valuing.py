"""From the farms' statistics to their values, and to the signs that one does harm."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ...common.io.console import progress
from ...common.model.linear import gram_of, squared_errors
from ...common.model.surrogate import WIDTH
from .findings import Contribution, Contributions
from .shapley import MOST_FOR_EXACT, Worth, exact_values, sampled_values
from .utility import SurrogateRidge

# Fits of the photos' stand-in. A wide table's take longer, and get fewer.
SAMPLED_FITS = 60_000
SUSPECT_MISFIT = 1.3


class Evidence:
    """From each farm's Gram matrices of its training and its held-out rows, and a test set's terms and targets."""

    def __init__(self, grams: np.ndarray, test: tuple[np.ndarray, np.ndarray] | None) -> None:
        self.test = test
        self.own = grams.sum(axis=1)
        self.taught = self.own if test else grams[:, 0]
        """What coalitions learn from."""
        self.judge = gram_of(*test) if test else grams[:, 1].sum(axis=0)

    def judge_of(self, farm: int) -> np.ndarray:
        """A farm's own held-out rows share its faults, and would speak for them."""
        return self.judge - (self.own[farm] - self.taught[farm])


def valued(
    farms: Sequence[str], classes: Sequence[str], fits: SurrogateRidge, evidence: Evidence, seed: int
) -> Contributions:
    def worth_by(judge: np.ndarray) -> Worth:
        if evidence.test and classes:
            return partial(fits.right, terms=evidence.test[0], targets=evidence.test[1])
        return partial(fits.explained, judge=judge)

    worth, total = worth_by(evidence.judge), evidence.taught.sum(axis=0)
    with progress("Valuing the farms") as on_progress:
        if len(farms) <= MOST_FOR_EXACT:
            values = exact_values(evidence.taught, worth, on_progress)
        else:
            pairs = int(SAMPLED_FITS * min(1, (WIDTH / len(total)) ** 2) / len(farms) / 2)
            values = sampled_values(evidence.taught, worth, pairs, np.random.default_rng(seed), on_progress)
    misfits, found = _misfits(fits, evidence), {}
    usual_value = np.median(values.parts.sum(axis=1))
    for place, farm in enumerate(farms):
        others, judge, examples = total - evidence.taught[place], evidence.judge_of(place), evidence.own[place, 0, 0]
        # Accuracy moves by whole examples, so the smoother measure says whether the others do better alone.
        is_spared = fits.explained(others, judge).sum() > fits.explained(total, judge).sum()
        by_chance = 1 + 3 * np.sqrt(2 / max(examples, 1))  # Three standard errors of a mean square.
        is_suspect = len(farms) > 2 and misfits[place] >= max(SUSPECT_MISFIT, by_chance)
        # The only farm with some class fits the others badly too, and they cannot judge it. But its value is high.
        is_suspect &= values.parts[place].sum() < usual_value
        found[farm] = Contribution(
            value=values.parts[place].sum(),
            error=values.error[place],
            by_class=dict(zip(classes, values.parts[place].tolist(), strict=False)),
            distinct_examples=round(examples),
            score_with=worth_by(judge)(total).sum(),
            score_without=worth_by(judge)(others).sum(),
            misfit=misfits[place],
            likely_harmful=bool(is_spared and is_suspect),
        )
    return Contributions(
        measure="accuracy" if evidence.test and classes else "r2",
        scored_on="test" if evidence.test else "held-out",
        is_exact=len(farms) <= MOST_FOR_EXACT,
        score=worth(total).sum(),
        score_of_nobody=worth(0 * total).sum(),
        farms=found,
    )


def _misfits(fits: SurrogateRidge, evidence: Evidence) -> np.ndarray:
    total, pairs = evidence.taught.sum(axis=0), zip(evidence.own, evidence.taught, strict=True)
    errors = np.array(
        [squared_errors(own, fits.fitted(total - taught)).sum() / max(own[0, 0], 1) for own, taught in pairs]
    )
    return errors / max(np.median(errors), 1e-12)
