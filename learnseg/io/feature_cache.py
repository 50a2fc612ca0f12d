"""Arrays computed from images, kept on disk as one HDF5 file an entry."""

import io
import logging
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from threading import Lock
from typing import Any, Self

import cv2
import h5py
import numpy as np

from learnseg import __version__
from learnseg.io.cache_folder import CacheFolder
from learnseg.io.fingerprints import code_fingerprint, fingerprint
from learnseg.io.reading import PathLike

logger = logging.getLogger("learnseg")

FORMAT_VERSION = 1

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
        name : str
            What is computed.
        parameters : dict
            Every other value that the result depends on: numbers, text, arrays, functions, and
            containers or dataclasses of them.
        compute : callable
            Returns a dict of numeric arrays. Its code is part of the key, but not the variables
            that it captures.

        Returns
        -------
        dict of C-contiguous arrays
        """
        versions = FORMAT_VERSION, __version__, sys.version, np.__version__, cv2.__version__
        pixels = np.asanyarray(pixels)
        key = fingerprint([versions, pixels, name, parameters, code_fingerprint(compute)])
        stored = self._store.read(key)
        with _counting:
            self.hits += stored is not None
            self.misses += stored is None
        if stored is not None:
            # Only bytes that passed their checksum get here: damage can crash or hang HDF5.
            with h5py.File(io.BytesIO(stored), "r") as file:
                return {label: dataset[...] for label, dataset in file.items()}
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
    def _store(self) -> CacheFolder:
        return CacheFolder(self.folder, self.max_bytes)

    def __sklearn_clone__(self) -> Self:
        return self  # The clones of an estimator share its cache and the counters.

    def __repr__(self) -> str:
        return f"FeatureCache({str(self.folder)!r}, max_bytes={self.max_bytes})"


CacheLike = FeatureCache | str | os.PathLike[str] | None


def as_cache(cache: CacheLike) -> FeatureCache | None:
    """Return the cache that a `cache` parameter names: None, a folder or a `FeatureCache`.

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
