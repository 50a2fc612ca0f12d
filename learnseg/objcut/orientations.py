"""Oriented edge channels, which the root template and the parts' outlines share."""

import cv2
import numpy as np

from learnseg._jit import kernel

N_ORIENTATIONS = 8


def oriented_edges(pixels: np.ndarray, cell: int = 1) -> np.ndarray:
    """Pool the colour gradient by its direction, as (H // cell, W // cell, 8) float32."""
    strength, angle = cv2.cartToPolar(*_steepest_slopes(np.ascontiguousarray(pixels)))
    return _pooled(strength, angle, cell)[1:-1, 1:-1]


@kernel
def _steepest_slopes(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    height, width, n_channels = pixels.shape
    across, down = np.zeros((height, width), np.float32), np.zeros((height, width), np.float32)
    for y in range(1, height - 1):
        for x in range(1, width - 1):
            most, best_x, best_y = np.int64(-1), np.int64(0), np.int64(0)
            for channel in range(n_channels):
                dx = np.int64(pixels[y, x + 1, channel]) - np.int64(pixels[y, x - 1, channel])
                dy = np.int64(pixels[y + 1, x, channel]) - np.int64(pixels[y - 1, x, channel])
                square = dx * dx + dy * dy
                if square > most:
                    most, best_x, best_y = square, dx, dy
            across[y, x], down[y, x] = best_x, best_y
    return across, down


@kernel
def _pooled(strength: np.ndarray, angle: np.ndarray, cell: int) -> np.ndarray:
    """Share each pixel among two directions and four cells; the result has a rim of one cell."""
    rows, columns = strength.shape[0] // cell, strength.shape[1] // cell
    cells = np.zeros((rows + 2, columns + 2, N_ORIENTATIONS), np.float32)
    step = 1 / cell
    for y in range(rows * cell):
        place = (y + 0.5) * step + 0.5
        row = int(place)
        lower = place - row
        for x in range(columns * cell):
            place = (x + 0.5) * step + 0.5
            column = int(place)
            right = place - column
            turn = angle[y, x] * (N_ORIENTATIONS / np.pi)
            beyond = turn - int(turn)
            for side in range(2):
                channel = (int(turn) + side) & (N_ORIENTATIONS - 1)
                vote = strength[y, x] * step * step * (beyond if side else 1 - beyond)
                cells[row, column, channel] += vote * (1 - lower) * (1 - right)
                cells[row, column + 1, channel] += vote * (1 - lower) * right
                cells[row + 1, column, channel] += vote * lower * (1 - right)
                cells[row + 1, column + 1, channel] += vote * lower * right
    return cells
