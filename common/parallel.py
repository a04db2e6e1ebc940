"""Spreading work that releases the GIL over the cores, with threads, and waiting for them."""

import ctypes
import os
import platform
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

# Each worker may hold a full-size photo, so their number bounds memory.
WORKERS = min(os.cpu_count() or 1, 8)
SECONDS_TO_NOTICE_CTRL_C = 0.2

# The numbers of `mallopt`'s parameters, from glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
M_ARENA_MAX = -8


def in_parallel[ItemT, ResultT](work: Callable[[ItemT], ResultT], items: Sequence[ItemT]) -> Iterator[ResultT]:
    """Yield `work(item)` for each item in order, from threads that run only a few items ahead of the consumer."""
    pool = ThreadPoolExecutor(WORKERS)
    try:
        ahead: deque[Future[ResultT]] = deque()
        for item in items:
            ahead.append(pool.submit(work, item))
            if len(ahead) > 2 * WORKERS:
                yield result_of(ahead.popleft())
        while ahead:
            yield result_of(ahead.popleft())
    finally:
        pool.shutdown(cancel_futures=True)


def result_of[ResultT](future: Future[ResultT]) -> ResultT:
    """Wait for a future's result in short steps, since on Windows Ctrl-C is noticed only once a wait on a lock ends."""
    while not future.done():
        wait([future], SECONDS_TO_NOTICE_CTRL_C)
    return future.result()


def interruptibly[ResultT](call: Callable[[], ResultT]) -> ResultT:
    """Make a call that may block for long, so that Ctrl-C ends the wait on any system. The call itself then runs on."""
    if threading.current_thread() is not threading.main_thread():
        return call()
    outcome: Future[ResultT] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:  # Raised again on the main thread.
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return result_of(outcome)


def batches[ItemT](items: Sequence[ItemT], size: int) -> list[Sequence[ItemT]]:
    """Split items into consecutive batches of `size`. The last may be shorter."""
    return [items[start : start + size] for start in range(0, len(items), size)]


def reuse_memory() -> None:
    """Make glibc's allocator reuse freed memory. With any other C library, do nothing.

    Left alone, glibc keeps a heap for each thread, and has the system zero each model-sized block afresh.
    """
    if platform.libc_ver()[0] == "glibc":
        for setting in ((M_ARENA_MAX, 1), (M_MMAP_THRESHOLD, 32 * 2**20), (M_TRIM_THRESHOLD, 256 * 2**20)):
            ctypes.CDLL(None).mallopt(*setting)
