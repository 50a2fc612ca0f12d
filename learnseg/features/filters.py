"""Filters: Gaussian blur and derivatives, Gabor energy, and smoothing that stops at edges.

The last is after Gastal and Oliveira, "Domain transform for edge-aware image and video
processing", 2011.
"""

from functools import cache, partial, reduce

import cv2
import numpy as np

from learnseg._jit import kernel
from learnseg.features.gradients import Slopes, central_differences

_SQUARE = np.ones((2, 2), np.uint8)
_HOLDING_STEP = 30  # Grey levels.


def blur(plane: np.ndarray, sigma: float, out: np.ndarray | None = None) -> np.ndarray:
    """Return a Gaussian blur that reaches `2.5 * sigma` pixels, with mirrored borders."""
    size = 2 * int(np.ceil(2.5 * sigma)) + 1
    return cv2.GaussianBlur(plane, (size, size), sigma, out, borderType=cv2.BORDER_REFLECT)


def derivatives(plane: np.ndarray, sigma: float) -> Slopes:
    """Return the float32 slopes along columns and rows of a 2-D array, at scale `sigma`."""
    return central_differences(blur(plane.astype(np.float32), sigma))


def magnitude(across: np.ndarray, down: np.ndarray) -> np.ndarray:
    """Return each vector's length. OpenCV's is no quicker, and its last bit varies."""
    lengths = np.empty(across.shape, across.dtype)
    _write_lengths(across.ravel(), down.reshape(across.shape).ravel(), lengths.ravel())
    return lengths


@kernel
def _write_lengths(across: np.ndarray, down: np.ndarray, lengths: np.ndarray) -> None:
    for i in range(len(lengths)):
        lengths[i] = np.sqrt(across[i] * across[i] + down[i] * down[i])


def gabor_energy(plane: np.ndarray, wavelength: int, angle: float) -> np.ndarray:
    """Return, as uint8, how strongly a uint8 plane oscillates along the direction `angle`."""
    filtered = partial(cv2.sepFilter2D, plane.astype(np.float32), -1, borderType=cv2.BORDER_REFLECT)
    even, odd = (
        reduce(cv2.add, (filtered(*term) for term in terms))
        for terms in _gabor_filters(wavelength, angle)
    )
    return cv2.convertScaleAbs(magnitude(even, odd), alpha=10)


@cache
def _gabor_filters(wavelength: int, angle: float) -> list[list[tuple[np.ndarray, np.ndarray]]]:
    """Return the even and the odd filter, each as a sum of separable terms."""
    offsets = np.arange(-wavelength, wavelength + 1)
    y, x = np.meshgrid(offsets, offsets, indexing="ij")
    envelope = np.exp(-(x**2 + y**2) / (2 * (0.4 * wavelength) ** 2))
    envelope /= envelope.sum()
    wave = np.exp(2j * np.pi / wavelength * (x * np.cos(angle) + y * np.sin(angle)))
    # Without its mean the filter ignores plain brightness.
    complete = envelope * (wave - (envelope * wave).sum())
    filters = []
    for part in complete.real, complete.imag:
        down, strengths, along_row = np.linalg.svd(part)
        terms = np.flatnonzero(strengths > 1e-6 * strengths[0])
        filters.append([(along_row[i] * strengths[i], down[:, i].copy()) for i in terms])
    return filters


def domain_transform_filter(values: np.ndarray, passage: np.ndarray) -> np.ndarray:
    """Average a float32 map along rows and columns, twice over.

    `passage`, from 0 to 1, is the share of a value's influence that crosses each pixel.

    Examples
    --------
    >>> walled = np.array([[1, 1, 0, 1, 1]], np.float32)
    >>> domain_transform_filter(np.array([[1, 0, 0, 0, 0]], np.float32), walled).tolist()
    [[0.5, 0.5, 0.0, 0.0, 0.0]]
    """
    if values.shape != passage.shape:
        raise ValueError(f"the map has shape {values.shape} but the passage {passage.shape}")
    sideways = cv2.transpose(passage)
    for turned in sideways, passage, sideways, passage:
        values = _along_columns(cv2.transpose(values), turned)
    return values


def snap_to_colours(values: np.ndarray, pixels: np.ndarray, reach: float) -> np.ndarray:
    """Move the steps of an enlarged map, by about `reach` pixels, onto those of its uint8 image."""
    steps = np.zeros(values.shape, np.uint8)
    for channel in np.moveaxis(pixels, 2, 0):
        cv2.max(steps, cv2.morphologyEx(channel, cv2.MORPH_GRADIENT, _SQUARE), steps)
    passage = np.exp(-1 / reach - np.arange(256) / _HOLDING_STEP).astype(np.float32)
    return domain_transform_filter(values, cv2.LUT(steps, passage))


@kernel
def _along_columns(values: np.ndarray, passage: np.ndarray) -> np.ndarray:
    height, width = values.shape
    sums, counts = values.copy(), np.ones_like(values)
    for y in range(1, height):
        for x in range(width):
            share = min(passage[y, x], passage[y - 1, x])
            sums[y, x] += share * sums[y - 1, x]
            counts[y, x] += share * counts[y - 1, x]
    later_sums, later_counts = np.zeros((2, width), np.float32)
    for y in range(height - 1, -1, -1):
        for x in range(width):
            share = min(passage[y, x], passage[max(y - 1, 0), x])
            sums[y, x] = (sums[y, x] + later_sums[x]) / (counts[y, x] + later_counts[x])
            later_sums[x] = share * (later_sums[x] + values[y, x])
            later_counts[x] = share * (later_counts[x] + np.float32(1))
    return sums
