"""Arrays computed from images, kept on disk as one HDF5 file an entry."""

import io
import logging
import os
import re
import time
import uuid
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import Any, Self

import cv2
import h5py
import numpy as np

from learnseg import __version__
from learnseg._temporaries import temporary_path
from learnseg.io.digests import digest
from learnseg.io.files import PathLike

# Entries, and unfinished entries. No other file in the folder is ever counted or deleted.
_OWN = re.compile(r"learnseg-[0-9a-f]{64}\.(h5|[0-9a-f]{32}\.tmp)")
# Every writer appends the size of what it adds, so that none has to list the folder to know it.
_LEDGER = "learnseg-cache.ledger"
_ABANDONED_AFTER_SECONDS = 60
# Eviction frees a margin, so that a full cache is not listed at each write.
_KEPT_SHARE = 0.9
_SEAL_BYTES = 4

# Each process lists a folder at its first write, for what a killed one left there.
_listed: set[Path] = set()
logger = logging.getLogger("learnseg")

FORMAT_VERSION = 2

Arrays = dict[str, np.ndarray]

_counting = Lock()
_reported: set[Path] = set()


class FeatureCache:
    """A folder of features, which any number of threads and processes can share.

    Parameters
    ----------
    folder : path
        Made at the first write. Other files in it are left alone.
    max_bytes : int
        Beyond this size, the entries that were used longest ago are deleted.

    Attributes
    ----------
    hits, misses : int
        The fetches through this object that were read, and that were computed.

    Examples
    --------
    >>> import tempfile
    >>> image = np.eye(3)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     cache = FeatureCache(folder)
    ...     for _ in range(3):
    ...         found = cache.fetch(image, "sums", {"axis": 0}, lambda: {"sums": image.sum(0)})
    >>> found, cache.hits, cache.misses
    ({'sums': array([1., 1., 1.])}, 2, 1)
    """

    def __init__(self, folder: PathLike, max_bytes: float = 10_000_000_000) -> None:
        if not isinstance(max_bytes, int | float | np.number) or not max_bytes > 0:
            raise ValueError(f"max_bytes must be a positive number, not {max_bytes!r}")
        # Absolute, for workers that start in another folder.
        self.folder: Path = Path(folder).expanduser().absolute()
        self.max_bytes: float = max_bytes
        if os.path.isfile(self.folder):  # noqa: PTH113 (pathlib raises if it may not look)
            raise NotADirectoryError(f"the cache must be a folder, but {folder} is a file")
        self.hits: int = 0
        self.misses: int = 0

    def fetch(
        self,
        pixels: np.ndarray,
        name: str,
        parameters: Any,
        compute: Callable[[], Mapping[str, np.ndarray]],
    ) -> Arrays:
        """Return what `compute()` gives, from the folder if it is there.

        Parameters
        ----------
        pixels : array
            The image.
        name : str
            What is computed.
        parameters : dict
            Every other value that the result depends on: numbers, text, arrays, and containers or
            dataclasses of them. Include a version number, and raise it when `compute` changes.
        compute : callable
            Returns a dict of numeric arrays. It is no part of the key.

        Returns
        -------
        dict of C-contiguous arrays
        """
        versions = FORMAT_VERSION, __version__, np.__version__, cv2.__version__
        key = digest(versions, np.asanyarray(pixels), name, parameters)
        stored = self._store.read(key)
        with _counting:
            self.hits += stored is not None
            self.misses += stored is None
        if stored is not None:
            # Only bytes that passed their checksum get here: damage can crash or hang HDF5.
            with h5py.File(io.BytesIO(stored), "r") as file:
                # In older h5py, the file itself lists its arrays by name and not in order.
                return {label: dataset[...] for label, dataset in file["/"].items()}
        arrays = _checked(compute())
        try:
            self._store.write(key, _as_hdf5(arrays))
        except OSError as error:
            if self.folder not in _reported:
                _reported.add(self.folder)
                logger.warning("Features are not being kept in %s: %s", self.folder, error)
        return arrays

    @property
    def size(self) -> int:
        """The bytes that the entries take, unfinished ones included."""
        return sum(size for _, size, _ in self._store.files())

    def clear(self) -> None:
        """Delete every entry."""
        self._store.clear()

    @property
    def _store(self) -> "CacheFolder":
        return CacheFolder(self.folder, self.max_bytes)

    def __sklearn_clone__(self) -> Self:
        return self  # The clones of an estimator share its cache and the counters.

    def __repr__(self) -> str:
        return f"FeatureCache({str(self.folder)!r}, max_bytes={self.max_bytes})"


CacheLike = FeatureCache | str | os.PathLike[str] | None


def as_cache(cache: CacheLike) -> FeatureCache | None:
    """Return the cache that a `cache` parameter names: None, a folder or a `FeatureCache`.

    Parameters
    ----------
    cache : None, path or FeatureCache

    Returns
    -------
    FeatureCache or None

    Examples
    --------
    >>> as_cache("features").folder.name, as_cache(None)
    ('features', None)
    """
    if cache is None or isinstance(cache, FeatureCache):
        return cache
    if not isinstance(cache, str | os.PathLike) or cache == "":
        raise ValueError(f"cache must be None, a folder or a FeatureCache, not {cache!r}")
    return FeatureCache(cache)


def _checked(arrays: Mapping[str, np.ndarray]) -> Arrays:
    """Refuse what would not come back from a file as it went in."""
    if not isinstance(arrays, Mapping):
        raise TypeError(f"compute must return a dict of arrays, not a {type(arrays).__name__}")
    for label, array in arrays.items():
        if not isinstance(label, str) or label in ("", ".") or {"/", "\0"} & set(label):
            raise ValueError(f"an array's name must be text without a slash, not {label!r}")
        if np.ma.isMaskedArray(array) or np.asarray(array).dtype.kind not in "biufc":
            raise TypeError(f"{label!r} is not a plain numeric array")
    return {label: np.asarray(array, order="C") for label, array in arrays.items()}


def _as_hdf5(arrays: Arrays) -> memoryview:
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", track_order=True) as file:
        for label, array in arrays.items():
            file.create_dataset(label, data=array)
    return buffer.getbuffer()


@dataclass(frozen=True)
class CacheFolder:
    """Checksummed entries under a size cap, which many processes share without locks."""

    path: Path
    max_bytes: float

    def read(self, key: str) -> bytes | None:
        """Return an entry and mark it as used, or None if it is missing or damaged."""
        entry = self._entry(key)
        try:
            stored = entry.read_bytes()
        except OSError:
            return None
        if stored[-_SEAL_BYTES:] != _seal(key, memoryview(stored)[:-_SEAL_BYTES]):
            return None
        _mark_used(entry)
        return stored

    def write(self, key: str, contents: memoryview) -> None:
        """Store an entry whole or not at all. The seal makes up for not waiting on the disk."""
        size = len(contents) + _SEAL_BYTES
        if size > self.max_bytes:
            raise OSError(f"an entry of {size} bytes is larger than max_bytes")
        self.path.mkdir(parents=True, exist_ok=True)
        entry = self._entry(key)
        with temporary_path(entry.with_suffix(f".{uuid.uuid4().hex}.tmp")) as unfinished:
            with unfinished.open("xb") as stream:
                stream.writelines([contents, _seal(key, contents)])
            _mark_used(unfinished)
            with suppress(FileNotFoundError):  # Another process has cleared the folder.
                unfinished.replace(entry)
        # A loop, because others may write while this process evicts.
        while self._record(size) > self.max_bytes or self.path not in _listed:
            _listed.add(self.path)
            size = self._evict()

    def files(self) -> list[tuple[int, int, Path]]:
        """Return the time of last use in nanoseconds, size and path of each, oldest first."""
        found = []
        for file in self.path.glob("learnseg-*"):
            if _OWN.fullmatch(file.name):
                with suppress(FileNotFoundError):
                    status = file.lstat()
                    found.append((status.st_mtime_ns, status.st_size, file))
        return sorted(found)

    def clear(self) -> None:
        (self.path / _LEDGER).unlink(missing_ok=True)
        for _, _, file in self.files():
            file.unlink(missing_ok=True)

    def _entry(self, key: str) -> Path:
        return self.path / f"learnseg-{key}.h5"

    def _record(self, size: int) -> float:
        """Add to the ledger, and return its total."""
        with (self.path / _LEDGER).open("a+b", buffering=0) as ledger:
            ledger.write(size.to_bytes(8, "little"))
            ledger.seek(0)
            sizes = ledger.read()
        return np.inf if len(sizes) % 8 else float(np.frombuffer(sizes, "<u8").sum(dtype=float))

    def _evict(self) -> int:
        """Delete abandoned writes and what is over the cap, and return the bytes left."""
        # The ledger restarts before the listing, so that no entry written meanwhile is missed.
        (self.path / _LEDGER).unlink(missing_ok=True)
        files, long_ago = self.files(), time.time_ns() - _ABANDONED_AFTER_SECONDS * 10**9
        total = sum(size for _, size, _ in files)
        share = _KEPT_SHARE if total > self.max_bytes else 1
        for position, (used, size, file) in enumerate(files, 1):
            allowed = self.max_bytes * (1 if position == len(files) else share)
            if total > allowed or (file.suffix == ".tmp" and used < long_ago):
                file.unlink(missing_ok=True)
                total -= size
        return total


def _seal(key: str, contents: memoryview) -> bytes:
    """A checksum that also tells an entry from another one under its name."""
    return zlib.crc32(contents, zlib.crc32(key.encode())).to_bytes(_SEAL_BYTES, "little")


def _mark_used(file: Path) -> None:
    with suppress(OSError):  # A read-only cache still serves.
        os.utime(file, ns=(time.time_ns(),) * 2)
