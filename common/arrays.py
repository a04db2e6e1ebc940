"""Checking, selecting and stacking NumPy arrays, which are mostly kept in dictionaries by name."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from .errors import BadMessageError

Arrays = dict[str, np.ndarray]
Shapes = Mapping[str, tuple[int, ...]]


def require_shapes(arrays: Arrays, shapes: Shapes) -> None:
    """Raise a `BadMessageError` unless the arrays have exactly these names and shapes."""
    for name in sorted(arrays.keys() | shapes.keys()):
        shape = arrays[name].shape if name in arrays else None
        if shape != shapes.get(name):
            raise BadMessageError(f"{name} has the shape {shape} where {shapes.get(name)} is expected")


def is_statistic(name: str) -> bool:
    """Return whether the name is a batch norm's running mean or variance, which is measured and has no gradient."""
    return ".running_" in name


def split_statistics[ValueT](arrays: Mapping[str, ValueT]) -> tuple[dict[str, ValueT], dict[str, ValueT]]:
    """Return the batch-norm statistics, and the rest."""
    statistics = {name: value for name, value in arrays.items() if is_statistic(name)}
    return statistics, {name: value for name, value in arrays.items() if name not in statistics}


def add_prefix[ValueT](prefix: str, arrays: Mapping[str, ValueT]) -> dict[str, ValueT]:
    """Return the arrays with a prefix put before each name."""
    return {prefix + name: value for name, value in arrays.items()}


def select_prefix(prefix: str, arrays: Arrays) -> Arrays:
    """Return the arrays whose names start with a prefix, with that prefix taken off."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def stack_batches(parts: Iterable[np.ndarray], rows: int, on_progress: Callable[[float], None]) -> np.ndarray:
    """Join batches along their first axis, in half the memory that `np.concatenate` takes.

    Args:
        parts: The batches, each of which is copied into the result as it comes.
        rows: The number of rows in all of them together.
        on_progress: Called after each batch with the fraction that is done.
    """
    stacked = np.empty(0)
    done = 0
    for batch in parts:
        if not done:
            stacked = np.empty((rows, *batch.shape[1:]), batch.dtype)
        stacked[done : done + len(batch)] = batch
        done += len(batch)
        on_progress(done / rows)
    return stacked
