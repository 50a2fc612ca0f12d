"""Resizing arrays with any number of channels."""

from collections.abc import Callable, Sequence
from functools import partial

import cv2
import numpy as np


def in_fours(function: Callable[[np.ndarray], np.ndarray], array: np.ndarray) -> np.ndarray:
    """Apply an OpenCV function, which takes four channels at most and drops a lone one."""
    if array.ndim == 2:
        return function(array)
    return np.dstack([function(array[..., c : c + 4]) for c in range(0, array.shape[2], 4)])


def resized(array: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Return an `(H, W)` or `(H, W, C)` array at `size`, which is (width, height)."""
    shrinking = size[0] * size[1] < array.shape[0] * array.shape[1]
    method = cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR
    return in_fours(partial(cv2.resize, dsize=size, interpolation=method), array)


def zoomed(array: np.ndarray, zoom: float) -> np.ndarray:
    if zoom == 1:
        return array
    return resized(array, [max(1, round(side * zoom)) for side in array.shape[1::-1]])
