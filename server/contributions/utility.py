"""The utility of a coalition: the score of the surrogate model that its farms' Gram matrices give."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from ...common.model.linear import centred, squared_errors

# A farm with three rows can make a model that is wrong without bound, and must not swamp every other difference.
LOWEST_EXPLAINED = -1


@dataclass(frozen=True)
class SurrogateRidge:
    """A ridge regression that is fitted from a Gram matrix, and so is cheap enough to fit for every coalition.

    A Gram matrix here is that of `linear.gram_of`, whose last `outputs` columns are the targets.
    """

    outputs: int
    penalty: float

    def fit(self, gram: np.ndarray) -> np.ndarray:
        """Return the weights, with a row for each output and the bias first, or zeros if there is no solution."""
        size = len(gram) - self.outputs
        system = gram[:size, :size] + np.diag(np.r_[1e-9, np.full(size - 1, self.penalty)])
        try:
            factor = scipy.linalg.cho_factor(system, overwrite_a=True, check_finite=False)
        except np.linalg.LinAlgError:
            return np.zeros((self.outputs, size))
        return scipy.linalg.cho_solve(factor, gram[:size, size:], check_finite=False).T

    def explained(self, gram: np.ndarray, validation: np.ndarray) -> np.ndarray:
        """Return how much of the targets' variance a coalition's model explains, in one part for each output.

        For a number this is R². For classes the parts add up to the mean over the classes of the squared correlation. A
        correlation ignores the coalition's class shares, which would count against a farm that is rich in one class.

        Args:
            gram: The Gram matrix of the rows that the coalition learns from.
            validation: The Gram matrix of the rows that it is scored on.
        """
        products = centred(validation)[1]
        target_squares = products.diagonal()[-self.outputs :]
        weights = self.fit(gram)
        if gram[0, 0] < 0.5 or not (varies := target_squares > 1e-6).any():
            return np.zeros(self.outputs)
        if self.outputs == 1:
            return (1 - squared_errors(validation, weights) / target_squares).clip(LOWEST_EXPLAINED)
        slopes = weights[:, 1:]
        terms = slice(-self.outputs)
        agreement = (slopes * products[-self.outputs :, terms]).sum(axis=1).clip(0)
        scatter = (slopes @ products[terms, terms] * slopes).sum(axis=1)
        return agreement**2 / np.maximum(scatter * target_squares, 1e-9) / varies.sum()

    def accuracy(self, gram: np.ndarray, terms: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return the accuracy of a coalition's model, in one part for each class. An empty coalition guesses.

        Args:
            gram: The Gram matrix of the rows that the coalition learns from.
            terms: The examples that it is scored on.
            targets: Their one-hot classes.
        """
        if gram[0, 0] < 0.5:
            return targets.mean(axis=0) / self.outputs
        weights = self.fit(gram)
        predicted = (terms @ weights[:, 1:].T + weights[:, 0]).argmax(axis=1)
        return np.bincount(predicted, targets[np.arange(len(predicted)), predicted], self.outputs) / len(predicted)
