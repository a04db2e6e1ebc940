"""What passes between a strategy's farm half and the farm's training loop."""

from dataclasses import dataclass, field

from ..common.arrays import Arrays


@dataclass(frozen=True)
class Correction:
    """Each step's gradient gains `pull * (weights - the round's first weights) + shift`."""

    pull: float = 0
    shift: Arrays = field(default_factory=dict)
    wants_gradient: bool = False


@dataclass(frozen=True)
class Training:
    change: Arrays
    local_steps: float
    """How many gradients went into the change, each counted by its part in it."""
    gradient: Arrays
    """The mean over the steps, before the correction, if that asked for it."""
