"""The mean of a map over the nearby pixels of each pixel's own colour: a bilateral grid.

J. Chen, S. Paris and F. Durand, "Real-time edge-aware image processing with the bilateral grid",
2007. A cell of the grid holds few of the colours, so only those are blurred and read.
"""

from functools import lru_cache

import cv2
import numpy as np

from learnseg._jit import kernel

CELL = 4
SIGMAS = (8.0, 24.0)
_REACH = round(4 * SIGMAS[1] / CELL)  # As far as OpenCV's Gaussian goes.


def means_of_like(colours: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return a float32 map for each of `SIGMAS`. `colours` numbers each pixel's colour from 0."""
    if colours.shape != values.shape:
        raise ValueError(f"the colours have shape {colours.shape} but the map {values.shape}")
    down, across = (_weights(-(-side // CELL)) for side in values.shape)
    values = np.ascontiguousarray(values, np.float32)
    return _blur_and_read(colours, int(colours.max()) + 1, values, down[0], across[1])


@lru_cache(maxsize=16)
def _weights(size: int) -> list[np.ndarray]:
    """The blurs along a side, with mirrored ends, as [to, from] and as [from, to].

    Each entry is four numbers: under each sigma, the weight for a sum and for a count.
    """
    impulses = np.eye(size, dtype=np.float32)
    blurs = [cv2.GaussianBlur(impulses, (1, 0), 1, sigmaY=sigma / CELL) for sigma in SIGMAS]
    table = np.dstack(blurs).repeat(2, axis=2)
    return [one.reshape(size, 4 * size) for one in (table, table.swapaxes(0, 1))]


@kernel
def _blur_and_read(
    colours: np.ndarray, n_colours: int, values: np.ndarray, down: np.ndarray, across: np.ndarray
) -> np.ndarray:
    (height, width), rows, columns = values.shape, len(down), len(across)
    grid = np.zeros((n_colours, rows, columns, 2), np.float32)
    for y in range(height):
        for x in range(width):
            grid[colours[y, x], y // CELL, x // CELL, 0] += values[y, x]
            grid[colours[y, x], y // CELL, x // CELL, 1] += np.float32(1)
    spread = np.empty((rows, 4 * columns), np.float32)
    for cells in grid:
        spread[:] = 0
        for y in range(rows):
            for x in range(columns):
                if cells[y, x, 1]:
                    near = slice(4 * max(x - _REACH, 0), 4 * (x + _REACH + 1))
                    _add_pair(spread[y, near], across[x, near], cells[y, x, 0], cells[y, x, 1])
        for y in range(rows):
            for x in range(columns):
                if cells[y, x, 1]:
                    a = b = c = d = np.float32(0)
                    for other in range(max(y - _REACH, 0), min(y + _REACH + 1, rows)):
                        i, j, k = np.uint64(other), np.uint64(4 * x), np.uint64(4 * other)
                        one, two, three = np.uint64(1), np.uint64(2), np.uint64(3)
                        a += down[y, k] * spread[i, j]
                        b += down[y, k + one] * spread[i, j + one]
                        c += down[y, k + two] * spread[i, j + two]
                        d += down[y, k + three] * spread[i, j + three]
                    cells[y, x, 0], cells[y, x, 1] = a / b, c / d
    means = np.empty((2, height, width), np.float32)
    for y in range(height):
        for x in range(width):
            means[0, y, x] = grid[colours[y, x], y // CELL, x // CELL, 0]
            means[1, y, x] = grid[colours[y, x], y // CELL, x // CELL, 1]
    return means


@kernel
def _add_pair(out: np.ndarray, weights: np.ndarray, total: np.float32, count: np.float32) -> None:
    for k in range(len(out)):
        out[k] += weights[k] * (count if k & 1 else total)
