"""What passes between a strategy and a farm's local training."""

from dataclasses import dataclass, field

from ..common.arrays import Arrays


@dataclass(frozen=True)
class Correction:
    """What a strategy adds to each local step's gradient: `pull * (weights - the round's first weights) + shift`."""

    pull: float = 0
    shift: Arrays = field(default_factory=dict)
    wants_gradient: bool = False
    """Whether training should report its mean gradient."""


@dataclass(frozen=True)
class Training:
    """The outcome of one round of local training on a farm."""

    change: Arrays
    """The trained parameters less those that the round began with."""
    local_steps: float
    """How many gradients went into the change, each counted by its part in it."""
    gradient: Arrays
    """The mean gradient over the steps, before the correction. It is empty unless the correction asked for it."""
