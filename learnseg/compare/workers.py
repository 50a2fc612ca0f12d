"""Sharing work out through joblib: to threads, or to a Dask cluster."""

import pickle
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import cv2
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

import learnseg
from learnseg.compare.methods import FILE_MODULE_PREFIX

Work = Callable[[Any], Any]

_unpacked: dict[str, Work] = {}  # On a cluster's worker: the latest work, kept warm.


class Threads:
    """This process. With one thread, everything runs on the calling one."""

    remote = False

    def __init__(self, n_jobs: int | None) -> None:
        self.n_jobs = n_jobs

    def map(
        self, work: Work, read: Work, keys: Iterable[Any], thread_safe: bool
    ) -> Iterator[tuple[Any, Any]]:
        """Yield `key, work(read(key))` as each is finished."""
        n_jobs = (self.n_jobs or 1) if thread_safe else 1
        parallel = Parallel(n_jobs, "threading", return_as="generator_unordered")
        return parallel(delayed(lambda key: (key, work(read(key))))(key) for key in keys)


class Cluster(Threads):
    """A Dask cluster. `read` runs here, so its workers need no access to the files."""

    remote = True

    def __init__(self, client: Any) -> None:
        self.client = client

    def map(
        self, work: Work, read: Work, keys: Iterable[Any], thread_safe: bool
    ) -> Iterator[tuple[Any, Any]]:
        from joblib._dask import DaskDistributedBackend

        class Backend(DaskDistributedBackend):
            def effective_n_jobs(self, n_jobs: int) -> int:
                # Given a cluster of one thread, joblib would do the work here instead.
                return max(2, int(super().effective_n_jobs(n_jobs)))

        # Sent once, as a task's result: unlike scattered data, that outlives a worker.
        token = uuid.uuid4().hex
        packed = self.client.submit(bytes, pack(work), key=f"learnseg-{token}")
        backend = Backend(client=self.client)
        parallel = Parallel(-1, backend, return_as="generator_unordered", batch_size=1)
        shipment = learnseg.__version__, token
        calls = (delayed(_run)(packed, *shipment, key, pack(read(key))) for key in keys)
        for key, result in parallel(calls):
            yield key, pickle.loads(result)


@contextmanager
def open_workers(n_jobs: int | None, scheduler: Any) -> Iterator[Threads]:
    """Threads, or the cluster of a scheduler's address or of a `distributed.Client`."""
    if scheduler is None:
        yield Threads(n_jobs)
        return
    try:
        from distributed import Client
    except ImportError:
        raise ValueError('a cluster needs Dask: pip install "learnseg[dask]"') from None
    if isinstance(scheduler, Client):
        yield Cluster(scheduler)
    else:
        with Client(scheduler, set_as_default=False) as client:
            yield Cluster(client)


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


def pack(value: Any) -> bytes:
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
    return key, pack(work(pickle.loads(argument)))
