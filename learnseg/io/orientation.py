"""EXIF rotation: turning pixels and windows."""

from collections.abc import Sequence

import numpy as np


def is_turned(orientation: int) -> bool:
    """Whether the orientation moves any pixel."""
    return orientation in range(2, 9)


def swaps_sides(orientation: int) -> bool:
    """Whether the orientation exchanges width and height."""
    return orientation in (5, 6, 7, 8)


def upright(array: np.ndarray, orientation: int) -> np.ndarray:
    """Turn stored pixels the way a viewer shows them, given their EXIF orientation."""
    if swaps_sides(orientation):
        array = array.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        array = array[:, ::-1]
    if orientation in (3, 4, 7, 8):
        array = array[::-1]
    return np.require(array, requirements="C")


def as_stored(array: np.ndarray, orientation: int) -> np.ndarray:
    """Undo `upright`."""
    return upright(array, {6: 8, 8: 6}.get(orientation, orientation))


def upright_window(
    window: Sequence[float], orientation: int, shape: tuple[int, ...]
) -> tuple[float, ...]:
    """Turn a window on the stored pixels with them. `shape` is the upright image's."""
    x0, y0, x1, y1 = window
    if swaps_sides(orientation):
        x0, y0, x1, y1 = y0, x0, y1, x1
    if orientation in (2, 3, 6, 7):
        x0, x1 = shape[1] - x1, shape[1] - x0
    if orientation in (3, 4, 7, 8):
        y0, y1 = shape[0] - y1, shape[0] - y0
    return x0, y0, x1, y1
