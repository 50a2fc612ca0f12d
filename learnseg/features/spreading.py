"""Smoothing that stops at edges, after Gastal and Oliveira's domain transform (2011)."""

import cv2
import numpy as np

from learnseg._jit import kernel

_SQUARE = np.ones((2, 2), np.uint8)
_HOLDING_STEP = 30  # Grey levels.


def spread(values: np.ndarray, passage: np.ndarray) -> np.ndarray:
    """Average a float32 map along rows and columns, twice over.

    `passage`, from 0 to 1, is the share of a value's influence that crosses each pixel.

    Examples
    --------
    >>> walled = np.array([[1, 1, 0, 1, 1]], np.float32)
    >>> spread(np.array([[1, 0, 0, 0, 0]], np.float32), walled).tolist()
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
    return spread(values, cv2.LUT(steps, passage))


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
