"""A thread pool for kernels that release the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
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
    function: Callable[[Item], object], items: Iterable[Item], n_jobs: int | None
) -> None:
    """Call `function` on every item, for its effect."""
    deque(thread_map(function, items, n_jobs), maxlen=0)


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
