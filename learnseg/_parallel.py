"""Threads for kernels that release the GIL.

`thread_map` streams long items, such as images. `thread_each` and `together` share out the steps
within one, which may take well under a millisecond.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from multiprocessing import current_process
from typing import Any, TypeVar

import numpy as np
from joblib import effective_n_jobs
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

# Enough queued work to ride out one slow item, and little enough to bound memory.
_QUEUED_PER_THREAD = 4
# Helpers start only when none is idle, so this is no more than a bound.
_MOST_HELPERS = 256

# Once glibc has seen a block this large freed, it keeps one item's memory for the next. Faulting it
# in again would take a fifth of the fast detector's time, and a seventh of the benchmark's.
np.empty(30_000_000, np.uint8)


def thread_count(n_jobs: int | None) -> int:
    """Resolve `n_jobs` as scikit-learn does: None is one thread and -1 is every core."""
    # In a pool's worker process, joblib would also answer 1, but with a warning about itself.
    return 1 if n_jobs == 1 or current_process().daemon else int(effective_n_jobs(n_jobs))


def thread_map(
    function: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None
) -> Iterator[Result]:
    """Yield `function(item)` in order, reading only a few items ahead."""
    threads = thread_count(n_jobs)
    if threads == 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Result]] = deque()
    interrupted = False
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= _QUEUED_PER_THREAD * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except KeyboardInterrupt:
        interrupted = True
        raise
    finally:
        # A thread cannot be stopped, so after Ctrl-C the items in progress finish unattended.
        pool.shutdown(wait=not interrupted, cancel_futures=True)


def thread_each(
    function: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None
) -> list[Result]:
    """Return `function(item)` for every item. Threads take the items in order.

    The calling thread works too, and its helpers outlive the call: starting a thread costs as much
    as a short step. It never waits for a helper that has not begun, so calls may nest.
    """
    waiting = deque(enumerate(items))
    threads = min(thread_count(n_jobs), len(waiting))
    if threads <= 1:
        return [function(item) for _, item in waiting]
    results: list[Any] = [None] * len(waiting)

    def work() -> None:
        try:
            while taken := _take(waiting):
                results[taken[0]] = function(taken[1])
        finally:
            waiting.clear()

    helpers = [_helpers().submit(work) for _ in range(threads - 1)]
    try:
        work()
    except Exception:  # After Ctrl-C, the items in progress finish unattended.
        wait([helper for helper in helpers if not helper.cancel()])
        raise
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return results


def together(*steps: Callable[[], Any], n_jobs: int | None) -> list[Any]:
    """Return the results of steps that do not depend on one another. Put the longest first."""
    return thread_each(lambda step: step(), steps, n_jobs)


def _take(waiting: deque[Item]) -> Item | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None


@cache
def _helpers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MOST_HELPERS, "learnseg")


if hasattr(os, "register_at_fork"):  # A forked child has none of its parent's threads.
    os.register_at_fork(after_in_child=_helpers.cache_clear)


def blocks(length: int, size: int) -> list[slice]:
    """Cut `range(length)` into consecutive slices of at most `size`."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def shares(length: int, n_jobs: int | None) -> list[slice]:
    """Cut `range(length)` into one slice a thread."""
    return blocks(length, max(1, -(-length // thread_count(n_jobs))))


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


def one_blas_thread() -> Any:
    """The products are too small to share out, and their bits could depend on how they were."""
    return _libraries().limit(limits=1, user_api="blas")
