"""Spreading work that releases the interpreter over the cores."""

import ctypes
import os
import platform
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each worker may hold a full-size photo, so their number bounds memory.
WORKERS = min(os.cpu_count() or 1, 8)
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Results in order, with only a few computed ahead of the consumer."""
    with ThreadPoolExecutor(WORKERS) as pool:
        ahead: deque[Future[Result]] = deque()
        for item in items:
            ahead.append(pool.submit(work, item))
            if len(ahead) > 2 * WORKERS:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()


def batches(items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def reuse_memory() -> None:
    """Left alone, glibc keeps a heap for each thread, and has the system zero each model-sized block afresh."""
    if platform.libc_ver()[0] == "glibc":
        for setting in ((M_ARENA_MAX, 1), (M_MMAP_THRESHOLD, 32 * 2**20), (M_TRIM_THRESHOLD, 256 * 2**20)):
            ctypes.CDLL(None).mallopt(*setting)
