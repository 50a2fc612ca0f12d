"""Integral channels, from which a window of any size and shape is read as a grid of cells.

P. Dollár, Z. Tu, P. Perona and S. Belongie, "Integral channel features", BMVC 2009.
"""

from functools import cache

import cv2
import numpy as np

from learnseg._jit import kernel
from learnseg.features.geometry import resized
from learnseg.features.views import ChannelCache

# Brightness, two colours, the gradient's size, and its share in each of eight orientations.
_N_CHANNELS = 12
CELL_SIZE = 2 * _N_CHANNELS
"""A cell holds each channel's mean over itself, then over the 2×2 cells that start at it."""

# The channels are summed over squares of this many pixels.
_SHRINK = 2
# Cell borders are rounded to this many steps a pixel, so that sums stay exact in integers.
_STEPS = 16
# The contrast, in grey levels, under which gradients are noise and are not amplified.
_NOISE = 4.0


def integral_channels(pixels: np.ndarray) -> np.ndarray:
    """Return the running sums of an RGB uint8 image's channels, for `read_cells`."""
    directions = gradient_histograms(pixels, _SHRINK, 8, signed=False)
    strength = cv2.transform(directions, np.ones((1, 8), np.float32))
    gain = 110 / (cv2.blur(strength, (7, 7)) + _NOISE)
    whole = pixels[: strength.shape[0] * _SHRINK, : strength.shape[1] * _SHRINK]
    colours = ChannelCache(resized(whole, strength.shape[::-1]))
    plain = [colours.luma, *colours.colours, cv2.convertScaleAbs(np.sqrt(strength), alpha=16)]
    return _running_sums(cv2.merge(plain), directions, gain)


def read_cells(
    sums: np.ndarray, corner: np.ndarray, pitch: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    """Return a `(*shape, CELL_SIZE)` uint8 grid. Channels are 0 outside the image.

    `corner` is the (x, y) of the first cell and `pitch` a cell's width and height, in pixels.
    """
    columns, rows = (
        np.rint((start + step * np.arange(count + 2)) * (_STEPS / _SHRINK)).astype(np.int64)
        for start, step, count in zip(corner, pitch, shape[::-1], strict=True)
    )
    return _cell_means(sums, rows, columns)


def gradient_histograms(pixels: np.ndarray, cell: int, n_bins: int, signed: bool) -> np.ndarray:
    """Return each whole cell's mean gradient in each direction, from an (H, W, 3) uint8 image.

    A pixel votes with its steepest channel, for the two nearest directions. They span a full turn
    if `signed`, and otherwise half of one.
    """
    padded = cv2.copyMakeBorder(pixels, 1, 1, 1, 1, cv2.BORDER_REPLICATE)
    return _vote(padded, cell, n_bins, _angles(signed))


@cache
def _angles(signed: bool) -> np.ndarray:
    """The direction of each gradient from -255 to 255, in 256ths of the span."""
    down, across = np.mgrid[-255:256, -255:256]
    turns = np.arctan2(down, across) / (np.pi * (1 + signed))
    return (np.rint(256 * turns) % 256).astype(np.uint8)


@kernel
def _vote(padded: np.ndarray, cell: int, n_bins: int, angles: np.ndarray) -> np.ndarray:
    height, width = (padded.shape[0] - 2) // cell, (padded.shape[1] - 2) // cell
    votes = np.zeros((height, width, n_bins), np.float32)
    unit = np.float32(1 / (256 * cell * cell))
    for y in range(height * cell):
        above, here, below, row = padded[y], padded[y + 1], padded[y + 2], votes[y // cell]
        for column in range(width):
            for x in range(column * cell, (column + 1) * cell):
                # The square, then both slopes, in one number: a maximum needs no branch.
                steepest = np.int64(0)
                for channel in range(3):
                    dx = np.int64(here[x + 2, channel]) - np.int64(here[x, channel])
                    dy = np.int64(below[x + 1, channel]) - np.int64(above[x + 1, channel])
                    steepest = max(steepest, (dx * dx + dy * dy) << 18 | dy + 255 << 9 | dx + 255)
                size = np.sqrt(np.float32(steepest >> 18)) * unit
                place = np.int64(angles[steepest >> 9 & 511, steepest & 511]) * n_bins
                low, share = place >> 8, place & 255
                row[column, low] += size * np.float32(256 - share)
                row[column, (low + 1) * (low + 1 < n_bins)] += size * np.float32(share)
    return votes


@kernel
def _running_sums(plain: np.ndarray, directions: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """A spare last row and column let `_cell_means` interpolate at the image's far sides."""
    height, width = gain.shape
    sums = np.zeros((height + 2, width + 2, _N_CHANNELS), np.int32)
    for y in range(height):
        running = np.zeros(_N_CHANNELS, np.int32)
        for x in range(width):
            for channel in range(4):
                running[channel] += plain[y, x, channel]
            for channel in range(8):
                running[4 + channel] += np.int32(directions[y, x, channel] * gain[y, x] * 2)
            for channel in range(_N_CHANNELS):
                sums[y + 1, x + 1, channel] = sums[y, x + 1, channel] + running[channel]
    return sums


@kernel
def _cell_means(sums: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The running sums may wrap around, which leaves a cell's sum exact."""
    corners = np.empty((len(rows), len(columns) * _N_CHANNELS), np.int32)
    inside = np.minimum(np.maximum(columns, 0), (sums.shape[1] - 2) * _STEPS)
    first, last = inside[0] // _STEPS, inside[-1] // _STEPS + 2
    line = np.empty((last - first) * _N_CHANNELS, np.int32)
    for i in range(len(rows)):
        y, lower = divmod(min(max(rows[i], 0), (sums.shape[0] - 2) * _STEPS), _STEPS)
        top, bottom = sums[y, first:last].ravel(), sums[y + 1, first:last].ravel()
        for k in range(len(line)):
            line[k] = top[k] * (_STEPS - lower) + bottom[k] * lower
        for j in range(len(columns)):
            x, right = divmod(inside[j], _STEPS)
            source, target = np.uint64((x - first) * _N_CHANNELS), np.uint64(j * _N_CHANNELS)
            for c in range(np.uint64(_N_CHANNELS)):
                near, far = line[source + c], line[source + c + np.uint64(_N_CHANNELS)]
                corners[i, target + c] = near * (_STEPS - right) + far * right
    height, width = len(rows) - 2, len(columns) - 2
    cells = np.empty((height, width, CELL_SIZE), np.uint8)
    means = np.empty(width * _N_CHANNELS, np.uint8)
    for span in range(1, 3):
        shares = np.repeat(1 / (columns[span:] - columns[:-span]), _N_CHANNELS).astype(np.float32)
        for i in range(height):
            share = np.float32(1 / (rows[i + span] - rows[i]))
            a, b = corners[i], corners[i, span * _N_CHANNELS :]
            c, d = corners[i + span], corners[i + span, span * _N_CHANNELS :]
            for k in range(len(means)):
                total = np.float32(np.int32(a[k] - b[k] - c[k] + d[k]))
                means[k] = min(np.int32(total * share * shares[k]), np.int32(255))
            for j in range(width):
                for k in range(_N_CHANNELS):
                    cells[i, j, (span - 1) * _N_CHANNELS + k] = means[j * _N_CHANNELS + k]
    return cells
