"""Typed views of a model's named arrays, so that each stored name is spelt in one place."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

type Array = Any
"""A NumPy array, or a PyTorch tensor in training and while the ONNX graph is traced."""


@dataclass(frozen=True, eq=False)
class TensorGroup:
    """The arrays of one part of a model. Each field is stored as `PREFIX` and its name, and is None if absent."""

    PREFIX: ClassVar[str]

    @classmethod
    def read(cls, weights: Mapping[str, Array]) -> Self:
        """Pick this part out of a model's weights, without copying."""
        return cls(**{field.name: weights.get(cls.PREFIX + field.name) for field in fields(cls)})

    def named(self, *only: str) -> dict[str, Array]:
        """Return the fields that are present under their stored names: all of them, or `only` those listed."""
        names = only or [field.name for field in fields(self)]
        return {self.PREFIX + name: value for name in names if (value := getattr(self, name)) is not None}
