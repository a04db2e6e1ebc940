"""The sums that fit a read-out under differential privacy.

One example adds a vector no longer than 1 to each of them. The privacy policy adds the noise.
"""

import math
from abc import abstractmethod

import numpy as np
from pydantic import Field

from ...dp.noise import STEPS_PER_UNIT, noise_width
from ...model.model import Model
from ...privacy import policy_of
from ..request import ModelRequest, PrivacyLevel, Scope, SumRequest
from ..specs import ArraySpec, ArraySpecs

# How an example's moments are scaled to that length.
MOMENTS_LENGTH = 1.15
COUNT_SHARE = 0.1
SCORE_TEMPERATURES = np.geomspace(1 / 4, 32, 9)


class NoisyRequest(ModelRequest, SumRequest):
    """A sum of one array, `total`, with enough noise to cost only `rho`."""

    privacy_levels = frozenset({PrivacyLevel.DIFFERENTIAL_PRIVACY})
    tolerates_dropouts = True

    rho: float = Field(gt=0)
    most_examples: float = Field(gt=0)
    """A bound for all the farms together, since they do not tell their numbers."""

    @abstractmethod
    def shape(self, model: Model) -> tuple[int, ...]:
        """Return the shape of the total."""

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        shape = self.shape(scope.model(self.model))
        noise = noise_width(self.rho, math.prod(shape), policy_of(self.plan).noise_quorum) * math.sqrt(scope.farms)
        return {"total": ArraySpec.of_integers(shape, STEPS_PER_UNIT * self.most_examples + 20 * noise)}

    @property
    def privacy_cost(self) -> float:
        return self.rho


class NoisyMomentsRequest(NoisyRequest):
    """Sum the training photos' standardised features, then their magnitudes, and last count the photos."""

    kind = "noisy_moments"
    sums = "features"

    def shape(self, model: Model) -> tuple[int, ...]:
        return (2 * model.readout.width + 1,)


class NoisyGradientRequest(NoisyRequest):
    """Sum the clipped gradients of the logistic loss at the attached `weights`."""

    kind = "noisy_gradient"
    sums = "gradients"

    def shape(self, model: Model) -> tuple[int, ...]:
        return len(model.card.classes), model.readout.width


class NoisyScoreRequest(NoisyRequest):
    """Count the right and the wrong held-out answers, and sum the training photos' confidence at each temperature."""

    kind = "noisy_score"
    sums = "scores"

    def shape(self, model: Model) -> tuple[int, ...]:
        return (2 + len(SCORE_TEMPERATURES),)
