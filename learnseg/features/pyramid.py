"""Box means of uint8 planes at several sizes, each at the lowest resolution that suits it.

Planes are stacked: a cell holds one byte of each of `STACKED` planes, so one read gives them all.
"""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from learnseg._jit import kernel
from learnseg._vectors import RUN, Vectors, vector_step

# How often each level halves the image, and the side of its box there. That gives boxes of
# 1, 3, 6, 10, 20, 40 and 80 pixels.
HALVINGS = np.array([0, 0, 1, 1, 2, 3, 4])
BOXES = np.array([1, 3, 3, 5, 5, 5, 5])
N_LEVELS = len(BOXES)
STACKED = RUN
_TOGETHER = 2 * RUN


def level_sizes(shape: tuple[int, ...]) -> np.ndarray:
    """Return the number of cells in each level of an image of `shape`."""
    return -(-shape[0] >> HALVINGS) * -(-shape[1] >> HALVINGS)


def at_full_size(plane: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return a plane that may have been halved at its image's size."""
    if plane.shape == shape:
        return plane
    return np.ascontiguousarray(cv2.resize(plane, None, fx=2, fy=2)[: shape[0], : shape[1]])


def write_levels(
    planes: Sequence[np.ndarray], shape: tuple[int, ...], levels: np.ndarray, cells: np.ndarray
) -> None:
    """Write the rising `levels` of a stack one after another, into `(n, STACKED)` cells.

    Each plane is of `shape` or halved. The levels are either all at full size, or all halved.
    """
    halvings = int(HALVINGS[levels[0]] > 0)
    height, width = (-(-side >> halvings) for side in shape)
    rows = np.empty((STACKED, -(-height * width // _TOGETHER) * _TOGETHER), np.uint8)
    for row, plane in zip(rows, planes, strict=False):
        if not halvings:
            plane = at_full_size(plane, shape)
        elif plane.shape == shape:
            plane = halve(plane)
        row[: plane.size] = plane.ravel()
    _write_levels(rows, height, width, halvings, levels, cells.ravel())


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
def _write_levels(
    rows: np.ndarray, height: int, width: int, halvings: int, levels: np.ndarray, cells: np.ndarray
) -> None:
    flat = np.empty(rows.size, np.uint8)
    for first in range(0, rows.shape[1], _TOGETHER):
        _stack(rows, rows.shape[1], first, flat)
    stack, start = flat[: height * width * STACKED].reshape(height, width * STACKED), 0
    for level in levels:
        while halvings < HALVINGS[level]:
            stack, halvings = _halve_stack(stack), halvings + 1
        _box_means(stack, BOXES[level], cells[start:])
        start += stack.size


@vector_step
def _stack(v: Vectors, rows: Any, length: Any, first: Any, cells: Any) -> None:
    planes = [v.load(v.at(v.at(rows, first), length, k), _TOGETHER) for k in range(STACKED)]
    cells = v.at(cells, first, STACKED)
    for cell, pair in enumerate(v.transposed(planes)):
        for half in 0, RUN:
            v.store(v.at(cells, cell + half, STACKED), v.pick(pair, pair, range(half, half + RUN)))


@kernel
def _halve_stack(stack: np.ndarray) -> np.ndarray:
    """`halve` for each plane of a stack."""
    height, length = stack.shape
    halved = np.empty(((height + 1) // 2, (length // STACKED + 1) // 2 * STACKED), np.uint8)
    sums, means = np.empty(length + STACKED, np.uint16), np.empty(length, np.uint8)
    for y in range(len(halved)):
        upper, lower = stack[2 * y], stack[min(2 * y + 1, height - 1)]
        for x in range(length):
            sums[x] = np.uint16(upper[x]) + np.uint16(lower[x])
        for x in range(STACKED):
            sums[length + x] = sums[length - STACKED + x]
        # All pairs of cells, as the compiler would not vectorise every second one.
        for x in range(length):
            means[x] = np.uint16(sums[x] + sums[x + STACKED] + np.uint16(2)) >> np.uint16(2)
        for cell in range(halved.shape[1] // STACKED):
            _copy_cell(means, 2 * cell, halved, y * (halved.shape[1] // STACKED) + cell)
    return halved


@vector_step
def _copy_cell(v: Vectors, source: Any, cell: Any, target: Any, place: Any) -> None:
    v.store(v.at(target, place, STACKED), v.load(v.at(source, cell, STACKED), STACKED))


@kernel
def _box_means(stack: np.ndarray, box: int, means: np.ndarray) -> None:
    """Means over 1, 3 or 5 cells a side, with the border repeated."""
    height, length = stack.shape
    one, two, three, four = STACKED, 2 * STACKED, 3 * STACKED, 4 * STACKED
    sums = np.empty(length + four, np.uint16)
    for y in range(height):
        top, up, level = stack[max(y - 2, 0)], stack[max(y - 1, 0)], stack[y]
        down, bottom = stack[min(y + 1, height - 1)], stack[min(y + 2, height - 1)]
        row = means[y * length :]
        # Loops of their own for each size let the compiler divide by a constant, in 16 bits.
        if box == 1:
            for x in range(length):
                row[x] = level[x]
            continue
        if box == 3:
            for x in range(length):
                sums[x + two] = up[x] + level[x] + down[x]
        else:
            for x in range(length):
                sums[x + two] = top[x] + up[x] + level[x] + down[x] + bottom[x]
        for x in range(STACKED):
            sums[x] = sums[x + one] = sums[x + two]
            sums[length + two + x] = sums[length + three + x] = sums[length + one + x]
        if box == 3:
            for x in range(length):
                total = np.uint16(sums[x + one] + sums[x + two] + sums[x + three] + np.uint16(4))
                row[x] = total // np.uint16(9)
        else:
            for x in range(length):
                ends = sums[x] + sums[x + four] + np.uint16(12)
                total = np.uint16(sums[x + one] + sums[x + two] + sums[x + three] + ends)
                row[x] = total // np.uint16(25)
