"""Sharing work out: to threads, or to a Dask cluster."""

import pickle
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any

import cv2
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

import learnseg
from learnseg._parallel import thread_count
from learnseg.compare.methods import FILE_MODULE_PREFIX

Work = Callable[[Any], Any]

_QUEUED_PER_THREAD = 2

_unpacked: dict[str, Work] = {}  # On a cluster's worker: the latest work, kept warm.


@contextmanager
def open_workers(n_jobs: int | None, scheduler: Any) -> Iterator["Workers"]:
    """Threads, or the cluster of a scheduler's address or of a `distributed.Client`."""
    if scheduler is None:
        yield Workers(n_jobs)
        return
    try:
        from distributed import Client
    except ImportError:
        raise ValueError('a cluster needs Dask: pip install "learnseg[dask]"') from None
    if isinstance(scheduler, Client):
        yield _Cluster(scheduler)
    else:
        with Client(scheduler, set_as_default=False) as client:
            yield _Cluster(client)


class Workers:
    """Threads of this process. With one thread, everything runs on the calling one."""

    remote = False
    client: Any = None

    def __init__(self, n_jobs: int | None) -> None:
        self.n_jobs = n_jobs

    def map(
        self, work: Work, read: Work, keys: Iterable[Any], thread_safe: bool
    ) -> Iterator[tuple[Any, Any]]:
        """Yield `key, work(read(key))` as each is finished."""
        n_jobs = (self.n_jobs or 1) if thread_safe else 1
        parallel = Parallel(n_jobs, "threading", return_as="generator_unordered")
        return parallel(delayed(lambda key: (key, work(read(key))))(key) for key in keys)

    def share(self, work: Work) -> Work:
        """Return a function that threads can call, and that waits for `work` to be done."""
        return work

    def width(self) -> int:
        """How many calls at once keep the workers busy."""
        return thread_count(self.n_jobs)


class _Cluster(Workers):
    """A Dask cluster. `read` runs here, so its workers need no access to the files."""

    remote = True

    def __init__(self, client: Any) -> None:
        self.client = client

    def map(
        self, work: Work, read: Work, keys: Iterable[Any], thread_safe: bool
    ) -> Iterator[tuple[Any, Any]]:
        from distributed import as_completed

        call = self._submitter(work)
        waiting, running = iter(keys), as_completed(loop=self.client.loop)
        try:
            while True:
                # Only a few items are read ahead, and more as the cluster grows.
                room = self.width()
                for key in islice(waiting, max(room - running.count(), 0)):
                    running.add(call(key, _pack(read(key))))
                if running.is_empty():
                    return
                key, result = next(running).result()
                yield key, pickle.loads(result)
        finally:
            running.clear()

    def share(self, work: Work) -> Work:
        call = self._submitter(work)
        return lambda argument: pickle.loads(call(None, _pack(argument)).result()[1])

    def width(self) -> int:
        return _QUEUED_PER_THREAD * max(sum(self.client.nthreads().values()), 1)

    def _submitter(self, work: Work) -> Callable[[Any, bytes], Any]:
        # Sent once, as a task's result: unlike scattered data, that outlives a worker.
        token = uuid.uuid4().hex
        packed = self.client.submit(bytes, _pack(work), key=f"learnseg-{token}")
        return partial(self.client.submit, _run, packed, learnseg.__version__, token, pure=False)


@contextmanager
def one_thread_each() -> Iterator[None]:
    """Keep OpenCV, BLAS and OpenMP from adding threads to an item that is being timed."""
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        cv2.setNumThreads(threads)


def _pack(value: Any) -> bytes:
    """Pickle with the code of a `file.py:name`, which no worker could import."""
    import cloudpickle

    for name, module in list(sys.modules.items()):
        if name.startswith(FILE_MODULE_PREFIX):
            cloudpickle.register_pickle_by_value(module)
    return bytes(cloudpickle.dumps(value))


def _run(packed: bytes, version: str, token: str, key: Any, argument: bytes) -> tuple[Any, Any]:
    if version != learnseg.__version__:
        raise ValueError(f"a worker has learnseg {learnseg.__version__}, and not {version}")
    work = _unpacked.get(token)
    if work is None:
        cv2.setNumThreads(1)  # Dask itself limits BLAS and OpenMP.
        _unpacked.clear()
        work = _unpacked[token] = pickle.loads(packed)
    return key, _pack(work(pickle.loads(argument)))
