"""Named arrays as they travel: rounded, entropy-coded, and checked on arrival."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

import numpy as np

from .errors import BadMessageError

Arrays = dict[str, np.ndarray]
Shapes = Mapping[str, tuple[int, ...]]

Value = TypeVar("Value")


def require_shapes(arrays: Arrays, shapes: Shapes) -> None:
    for name in sorted(arrays.keys() | shapes.keys()):
        found = arrays[name].shape if name in arrays else None
        if found != shapes.get(name):
            raise BadMessageError(f"{name} has the shape {found} where {shapes.get(name)} is expected")


def is_statistic(name: str) -> bool:
    """A batch norm's mean or variance, which is measured and has no gradient."""
    return ".running_" in name


def split_statistics(arrays: Mapping[str, Value]) -> tuple[dict[str, Value], dict[str, Value]]:
    """The batch-norm statistics, and the rest."""
    statistics = {name: value for name, value in arrays.items() if is_statistic(name)}
    return statistics, {name: value for name, value in arrays.items() if name not in statistics}


def add_prefix(prefix: str, arrays: Mapping[str, Value]) -> dict[str, Value]:
    return {prefix + name: value for name, value in arrays.items()}


def select_prefix(prefix: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def stack_batches(parts: Iterable[np.ndarray], rows: int, on_progress: Callable[[float], None]) -> np.ndarray:
    """In half the memory that concatenating takes."""
    whole, done = np.empty(0), 0
    for part in parts:
        whole = whole if done else np.empty((rows, *part.shape[1:]), part.dtype)
        whole[done : done + len(part)] = part
        done += len(part)
        on_progress(done / rows)
    return whole
