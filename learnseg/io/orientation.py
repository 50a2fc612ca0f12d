"""EXIF rotation: turning pixels and windows, and telling which way up a label was drawn."""

from collections.abc import Sequence

import numpy as np

_WORKING_SIDE = 512
# In standard deviations of the match that the borders have when they are shifted at random.
_CLEAR_MATCH = 4
_CLEAR_LEAD = 3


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
    return np.ascontiguousarray(array)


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


def is_drawn_as_stored(label: np.ndarray, stored: np.ndarray, orientation: int) -> bool | None:
    """Whether a label's borders follow the edges of the stored pixels or of the upright ones.

    Both have the label's size. None means that the edges do not tell.
    """
    import cv2

    if np.array_equal(label, upright(label, orientation)):
        return False
    zoom = min(1, _WORKING_SIDE / max(label.shape))
    size = [max(1, round(zoom * side)) for side in label.shape[::-1]]

    def steps(plane: np.ndarray) -> np.ndarray:
        small = cv2.resize(np.ascontiguousarray(plane, "f4"), size, interpolation=cv2.INTER_AREA)
        return cv2.morphologyEx(small, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))

    edges = np.sum([steps(plane) for plane in np.moveaxis(stored, 2, 0)], axis=0)
    # Relative to their surroundings, or any label would seem to belong on the busiest texture.
    edges /= cv2.GaussianBlur(edges, (0, 0), 6) + 0.1 * edges.mean() + 1e-12
    borders = steps(label)
    spectrum = np.fft.rfft2(borders > 0.25 * borders.max()).conj()

    def match(plane: np.ndarray) -> float:
        at_shifts = np.fft.irfft2(np.fft.rfft2(plane - plane.mean()) * spectrum, plane.shape)
        return float(at_shifts[0, 0] / (at_shifts.std() + 1e-6))

    as_is, turned = match(edges), match(upright(edges, orientation))
    if max(as_is, turned) < _CLEAR_MATCH or abs(as_is - turned) < _CLEAR_LEAD:
        return None
    return as_is > turned
