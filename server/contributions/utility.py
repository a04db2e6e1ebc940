"""What a coalition is worth: the score of the stand-in that its farms' Gram matrices give."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from ...common.model.linear import centred, squared_errors

# A farm with three rows can make a model that is wrong without bound, and must not swamp every other difference.
LOWEST_EXPLAINED = -1


@dataclass(frozen=True)
class SurrogateRidge:
    outputs: int
    penalty: float

    def fitted(self, gram: np.ndarray) -> np.ndarray:
        size = len(gram) - self.outputs
        system = gram[:size, :size] + np.diag(np.r_[1e-9, np.full(size - 1, self.penalty)])
        try:
            factor = scipy.linalg.cho_factor(system, overwrite_a=True, check_finite=False)
        except np.linalg.LinAlgError:
            return np.zeros((self.outputs, size))
        return scipy.linalg.cho_solve(factor, gram[:size, size:], check_finite=False).T

    def explained(self, gram: np.ndarray, judge: np.ndarray) -> np.ndarray:
        """R² on the rows that made `judge`. For classes, the mean over them of the squared correlation, in parts.

        A correlation ignores the coalition's class shares, which would count against a farm that is rich in one class.
        """
        products = centred(judge)[1]
        spreads, weights = products.diagonal()[-self.outputs :], self.fitted(gram)
        if gram[0, 0] < 0.5 or not (varies := spreads > 1e-6).any():
            return np.zeros(self.outputs)
        if self.outputs == 1:
            return (1 - squared_errors(judge, weights) / spreads).clip(LOWEST_EXPLAINED)
        slopes, terms = weights[:, 1:], slice(-self.outputs)
        agreement = (slopes * products[-self.outputs :, terms]).sum(axis=1).clip(0)
        scatter = (slopes @ products[terms, terms] * slopes).sum(axis=1)
        return agreement**2 / np.maximum(scatter * spreads, 1e-9) / varies.sum()

    def right(self, gram: np.ndarray, terms: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The accuracy on these examples, in one part for each class. Without farms, the answers are guesses."""
        if gram[0, 0] < 0.5:
            return targets.mean(axis=0) / self.outputs
        weights = self.fitted(gram)
        answers = (terms @ weights[:, 1:].T + weights[:, 0]).argmax(axis=1)
        return np.bincount(answers, targets[np.arange(len(answers)), answers], self.outputs) / len(answers)
