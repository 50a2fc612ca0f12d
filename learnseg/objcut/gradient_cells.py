"""Histograms of gradient directions in small cells, which whole-object templates read."""

import cv2
import numpy as np

from learnseg._jit import kernel

CELL = 5
_DIRECTIONS = 9
CHANNELS = _DIRECTIONS + 1


def mirrored_cells(cells: np.ndarray) -> np.ndarray:
    """Return the cells of the mirror image."""
    return cells[:, ::-1][..., [*(-np.arange(_DIRECTIONS) % _DIRECTIONS), _DIRECTIONS]]


def gradient_cells(image: np.ndarray) -> np.ndarray:
    """Each cell's gradient directions, relative to the contrast nearby, and their total."""
    counts = _count_directions(np.ascontiguousarray(image), _SECTORS)
    energy = cv2.blur(np.einsum("yxc,yxc->yx", counts, counts), (3, 3))
    counts = np.sqrt(np.minimum(counts / (np.sqrt(abs(energy)) + 25)[..., None], np.float32(0.6)))
    total = counts @ np.full((_DIRECTIONS, 1), 1 / _DIRECTIONS, np.float32)
    return np.concatenate([counts - total, 2 * total], axis=2)


def _sector_table() -> np.ndarray:
    steps = np.arange(-255, 256)
    turns = np.arctan2(steps[:, None], steps) / np.pi
    return (np.rint(turns * _DIRECTIONS) % _DIRECTIONS).astype(np.uint8)


_SECTORS = _sector_table()


@kernel
def _count_directions(image: np.ndarray, sectors: np.ndarray) -> np.ndarray:
    """Share the gradient of each pixel's steepest channel among the four nearest cells."""
    rows, columns = image.shape[0] // CELL, image.shape[1] // CELL
    counts = np.zeros((rows + 2, columns + 2, _DIRECTIONS), np.float32)
    for y in range(1, rows * CELL - 1):
        row, down = (y + 3) // CELL, (y + 3) % CELL / CELL
        for x in range(1, columns * CELL - 1):
            steepest, across, along = 0, 0, 0
            for channel in range(image.shape[2]):
                dx = np.int64(image[y, x + 1, channel]) - np.int64(image[y, x - 1, channel])
                dy = np.int64(image[y + 1, x, channel]) - np.int64(image[y - 1, x, channel])
                if dx * dx + dy * dy > steepest:
                    steepest, across, along = dx * dx + dy * dy, dx, dy
            size, sector = np.sqrt(steepest), sectors[along + 255, across + 255]
            column, right = (x + 3) // CELL, size * ((x + 3) % CELL / CELL)
            counts[row, column, sector] += (1 - down) * (size - right)
            counts[row, column + 1, sector] += (1 - down) * right
            counts[row + 1, column, sector] += down * (size - right)
            counts[row + 1, column + 1, sector] += down * right
    return counts[1:-1, 1:-1].copy()
