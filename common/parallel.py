"""Spreading work that releases the GIL over the cores, with threads."""

import ctypes
import os
import platform
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")

# Each worker may hold a full-size photo, so their number bounds memory.
WORKERS = min(os.cpu_count() or 1, 8)

# The numbers of `mallopt`'s parameters, from glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
M_ARENA_MAX = -8


def in_parallel(work: Callable[[ItemT], ResultT], items: Sequence[ItemT]) -> Iterator[ResultT]:
    """Yield `work(item)` for each item in order, from threads that run only a few items ahead of the consumer."""
    with ThreadPoolExecutor(WORKERS) as pool:
        ahead: deque[Future[ResultT]] = deque()
        for item in items:
            ahead.append(pool.submit(work, item))
            if len(ahead) > 2 * WORKERS:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()


def batches(items: Sequence[ItemT], size: int) -> list[Sequence[ItemT]]:
    """Split items into consecutive batches of `size`. The last may be shorter."""
    return [items[start : start + size] for start in range(0, len(items), size)]


def reuse_memory() -> None:
    """Make glibc's allocator reuse freed memory. With any other C library, do nothing.

    Left alone, glibc keeps a heap for each thread, and has the system zero each model-sized block afresh.
    """
    if platform.libc_ver()[0] == "glibc":
        for setting in ((M_ARENA_MAX, 1), (M_MMAP_THRESHOLD, 32 * 2**20), (M_TRIM_THRESHOLD, 256 * 2**20)):
            ctypes.CDLL(None).mallopt(*setting)
