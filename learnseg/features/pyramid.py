"""Box means of a uint8 plane at several sizes, each at the lowest resolution that suits it."""

import cv2
import numpy as np

from learnseg._jit import kernel

# How often each level halves the image, and the side of its box there. That gives boxes of
# 1, 3, 6, 10, 20, 40 and 80 pixels.
HALVINGS = np.array([0, 0, 1, 1, 2, 3, 4])
BOXES = np.array([1, 3, 3, 5, 5, 5, 5])
N_LEVELS = len(BOXES)


def level_sizes(shape: tuple[int, ...]) -> np.ndarray:
    """Return the number of cells in each level of an image of `shape`."""
    return -(-shape[0] >> HALVINGS) * -(-shape[1] >> HALVINGS)


def at_full_size(plane: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return a plane that may have been halved at its image's size."""
    if plane.shape == shape:
        return plane
    return np.ascontiguousarray(cv2.resize(plane, None, fx=2, fy=2)[: shape[0], : shape[1]])


def write_levels(
    plane: np.ndarray, shape: tuple[int, ...], levels: np.ndarray, cells: np.ndarray
) -> None:
    """Write the rising `levels` of a plane, which may have been halved, one after another."""
    if HALVINGS[levels[0]] == 0:
        plane = at_full_size(plane, shape)
    _write_levels(plane, int(plane.shape != shape), levels, cells)


@kernel
def _write_levels(plane: np.ndarray, halvings: int, levels: np.ndarray, cells: np.ndarray) -> None:
    start = 0
    for level in levels:
        while halvings < HALVINGS[level]:
            plane, halvings = halve(plane), halvings + 1
        _box_means(plane, BOXES[level], cells[start:])
        start += plane.size


@kernel
def halve(plane: np.ndarray) -> np.ndarray:
    """Return the means of 2×2 blocks, repeating the last row or column of an odd size."""
    height, width = plane.shape
    halved = np.empty(((height + 1) // 2, (width + 1) // 2), np.uint8)
    sums = np.empty(width + 1, np.uint16)
    for y in range(len(halved)):
        below = min(2 * y + 1, height - 1)
        for x in range(width):
            sums[x] = np.uint16(plane[2 * y, x]) + np.uint16(plane[below, x])
        sums[width] = sums[width - 1]
        for x in range(halved.shape[1]):
            halved[y, x] = np.uint16(sums[2 * x] + sums[2 * x + 1] + np.uint16(2)) >> np.uint16(2)
    return halved


@kernel
def _box_means(plane: np.ndarray, box: int, means: np.ndarray) -> None:
    """Means over 1, 3 or 5 pixels a side, with the border repeated."""
    height, width = plane.shape
    sums = np.empty(width + 4, np.uint16)
    for y in range(height):
        top, up = max(y - 2, 0), max(y - 1, 0)
        down, bottom = min(y + 1, height - 1), min(y + 2, height - 1)
        row = means[y * width :]
        # Loops of their own for each size let the compiler divide by a constant, in 16 bits.
        if box == 1:
            for x in range(width):
                row[x] = plane[y, x]
            continue
        for x in range(width):
            sums[x + 2] = plane[up, x] + plane[y, x] + plane[down, x]
        if box == 5:
            for x in range(width):
                sums[x + 2] += plane[top, x] + plane[bottom, x]
        sums[0] = sums[1] = sums[2]
        sums[width + 2] = sums[width + 3] = sums[width + 1]
        if box == 3:
            for x in range(width):
                total = np.uint16(sums[x + 1] + sums[x + 2] + sums[x + 3] + np.uint16(4))
                row[x] = total // np.uint16(9)
        else:
            for x in range(width):
                ends = sums[x] + sums[x + 4] + np.uint16(12)
                total = np.uint16(sums[x + 1] + sums[x + 2] + sums[x + 3] + ends)
                row[x] = total // np.uint16(25)
