"""An image together with the intermediate results that its views share."""

from collections.abc import Callable, Hashable
from threading import Lock
from typing import Any, TypeVar

import cv2
import numpy as np

from learnseg.features.gradients import Slopes, derivatives
from learnseg.features.pyramid import halve
from learnseg.io.feature_cache import Arrays, FeatureCache

Result = TypeVar("Result")

# Brightness, red against green, and yellow against blue.
_OPPONENTS = np.array([[0.299, 0.587, 0.114, 0], [1, -1, 0, 128], [0.4, 0.4, -0.8, 128]])


class Picture:
    """An `(H, W, C)` uint8 image that remembers what has been computed from it.

    Parameters
    ----------
    pixels : (H, W, C) uint8 array
    cache : FeatureCache, optional
        Keeps its views and the results of `fetch` beyond the picture's life.

    Attributes
    ----------
    luma : (H, W) uint8 array
    colours : list of (H, W) uint8 arrays
        Two opponent colours of an RGB image, none of a grey one, otherwise every channel.
    n_channels : int
    """

    def __init__(self, pixels: np.ndarray, cache: FeatureCache | None = None) -> None:
        self._pixels, self.cache = pixels, cache
        self.luma, self.n_channels = brightness(pixels), pixels.shape[2]
        self.colours: list[np.ndarray] = []
        if self.n_channels == 3:
            self.colours += cv2.split(cv2.transform(pixels, _OPPONENTS))[1:]
        elif self.n_channels > 1:
            self.colours += list(np.ascontiguousarray(np.moveaxis(pixels, 2, 0)))
        self._results: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, Lock] = {}

    def remember(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """Return `compute()`, calling it only once for each key, on any number of threads."""
        with self._locks.setdefault(key, Lock()):
            if key not in self._results:
                self._results[key] = compute()
        return self._results[key]

    def knows(self, key: Hashable) -> bool:
        return key in self._results

    def fetch(self, name: str, parameters: Any, compute: Callable[[], Arrays]) -> Arrays:
        """Return `compute()`, by way of the cache if there is one."""
        if self.cache is None:
            return compute()
        return self.cache.fetch(self._pixels, name, parameters, compute)

    def channel(self, index: int, halved: bool = False) -> np.ndarray:
        """Return the luma (0) or a colour (from 1)."""
        plane = [self.luma, *self.colours][index]
        return self.remember(("halved", index), lambda: halve(plane)) if halved else plane

    def slopes(self, index: int, sigma: float, halved: bool = False) -> Slopes:
        """Return the `derivatives` of a channel, with `sigma` in the pixels of its own size."""
        key = "slopes", index, sigma, halved
        return self.remember(key, lambda: derivatives(self.channel(index, halved), sigma))

    def all_slopes(self, sigma: float, halved: bool = False) -> list[Slopes]:
        return [self.slopes(index, sigma, halved) for index in range(1 + len(self.colours))]


def brightness(image: np.ndarray) -> np.ndarray:
    """Return the luma of an RGB uint8 image, or the mean of any other's channels."""
    if image.shape[2] == 3:
        return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    if image.shape[2] == 1:
        return np.ascontiguousarray(image[..., 0])
    return np.rint(image.mean(axis=2, dtype=np.float32)).astype(np.uint8)


def in_three_channels(image: np.ndarray) -> np.ndarray:
    """Return an RGB uint8 image as it is, and any other's `brightness` as RGB."""
    return image if image.shape[2] == 3 else np.dstack([brightness(image)] * 3)
