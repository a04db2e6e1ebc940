"""What the hybrid network and the rounds need from a backbone."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from ..card import Architecture

if TYPE_CHECKING:  # The server asks which layers train, and does without PyTorch for that.
    from torch import Tensor, nn

BACKBONE = "backbone."
"""How the names of a backbone's arrays begin in a model. Its own methods take them without that."""


class Pooling(NamedTuple):
    """The ways to turn a map, as photos x channels x rows x columns, into features. Each is a mean over places."""

    mean: Callable[[Tensor], Tensor]
    texture: Callable[[Tensor], Tensor]


class Backbone(ABC):
    """One family of timm's networks: how it gives features, and which of its layers train.

    A backbone runs in two parts. The trunk is frozen, so farms cache its output. The upper part takes that on.
    Each part returns its last map and a list of features, the means first, which it must make with the given `Pooling`
    so that the heat map can follow them.
    """

    def __init__(self, architecture: Architecture) -> None:
        self.architecture = architecture

    @classmethod
    @abstractmethod
    def describe(cls, name: str) -> Architecture:
        """Find the parts of timm's network `name`. Raises `UserError` if it is not of this family."""

    @abstractmethod
    def trunk(self, network: nn.Module, photos: Tensor, pooling: Pooling) -> tuple[Tensor, list[Tensor]]:
        """Run the lower part of timm's `network` on normalised photos."""

    @abstractmethod
    def upper(self, network: nn.Module, trunk_map: Tensor, pooling: Pooling) -> tuple[Tensor, list[Tensor]]:
        """Run the rest of timm's `network` on the trunk's map."""

    @abstractmethod
    def trains(self, name: str, shape: tuple[int, ...]) -> bool:
        """Tell whether `layers = "upper"` trains this parameter, which lies above the trunk."""

    def in_trunk(self, name: str) -> bool:
        """Tell whether this array belongs to the trunk."""
        return f"{name}.".startswith(tuple(f"{stage}." for stage in self.architecture.trunk))
