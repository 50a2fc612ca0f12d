"""Gaussian blur and smoothed derivatives."""

import cv2
import numpy as np

from learnseg._jit import kernel

# Along columns and along rows.
Slopes = tuple[np.ndarray, np.ndarray]

_HALF = np.float32(0.5)  # A plain literal would turn the kernel's arithmetic into float64.


def blur(plane: np.ndarray, sigma: float) -> np.ndarray:
    """Return a Gaussian blur that reaches `2.5 * sigma` pixels, with mirrored borders."""
    size = 2 * int(np.ceil(2.5 * sigma)) + 1
    return cv2.GaussianBlur(plane, (size, size), sigma, borderType=cv2.BORDER_REFLECT)


def derivatives(plane: np.ndarray, sigma: float) -> Slopes:
    """Return the float32 slopes along columns and rows of a 2-D array, at scale `sigma`."""
    return _central_differences(blur(plane.astype(np.float32), sigma))


@kernel
def _central_differences(plane: np.ndarray) -> Slopes:
    height, width = plane.shape
    across, down = np.empty_like(plane), np.empty_like(plane)
    for y in range(height):
        above, below = max(y - 1, 0), min(y + 1, height - 1)
        for x in range(width):
            down[y, x] = _HALF * (plane[below, x] - plane[above, x])
        for x in range(width - 2):
            across[y, x + 1] = _HALF * (plane[y, x + 2] - plane[y, x])
        across[y, 0] = _HALF * (plane[y, min(1, width - 1)] - plane[y, 0])
        across[y, width - 1] = _HALF * (plane[y, width - 1] - plane[y, max(width - 2, 0)])
    return across, down


def magnitude(across: np.ndarray, down: np.ndarray) -> np.ndarray:
    """OpenCV's is no quicker, and its last bit varies from call to call."""
    lengths = np.empty(across.shape, across.dtype)
    _write_lengths(across.ravel(), down.reshape(across.shape).ravel(), lengths.ravel())
    return lengths


@kernel
def _write_lengths(across: np.ndarray, down: np.ndarray, lengths: np.ndarray) -> None:
    for i in range(len(lengths)):
        lengths[i] = np.sqrt(across[i] * across[i] + down[i] * down[i])
