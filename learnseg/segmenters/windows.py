"""Detection windows: checking them, moving them, and the grid that a class's windows share.

A window is `(x0, y0, x1, y1)` in pixels, half-open, and may stick out of its image.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from learnseg._checks import require
from learnseg.features.geometry import Box, Roi, as_box
from learnseg.io.storage import storable

MAX_WINDOWS = 10_000
"""The most windows that one image may have."""

# A window's side may be this many times the image's longer side.
_LARGEST = 10
# Detectors' normalised coordinates overshoot 1 a little.
_NORMALISED = 1.5
# A detector's errors: shifts as shares of the width and the height, and the range of scales.
_SHIFTS = (0.15, 0.08)
_SCALES = (0.9, 1.22)
# The background around a window, on each side, as shares of its width and of its height.
_MARGINS = (0.25, 0.14)


def check_window(window: Any, shape: tuple[int, ...]) -> Box:
    """Return `window` as four floats, or all of an image of `shape` for None.

    Parameters
    ----------
    window : (x0, y0, x1, y1) or None
        In pixels, half-open. It may be fractional and stick out of the image.
    shape : tuple of int
        The image's.

    Returns
    -------
    (x0, y0, x1, y1)

    Raises
    ------
    ValueError
        If it is empty, reversed, not finite, normalised to 0–1, outside the image or far larger.

    Examples
    --------
    >>> check_window([-5, 10, 40.5, 90], (100, 200))
    (-5.0, 10.0, 40.5, 90.0)
    """
    height, width = shape[:2]
    if window is None:
        return 0.0, 0.0, float(width), float(height)
    try:
        x0, y0, x1, y1 = np.asarray(window, float).reshape(4).tolist()
    except (OverflowError, TypeError, ValueError):
        raise ValueError(
            f"a window is four numbers (x0, y0, x1, y1), not {window!r:.80}; "
            "segment_instances takes several"
        ) from None
    box = x0, y0, x1, y1
    if problem := _problem(box, height, width):
        raise ValueError(f"the window {describe_window(box)} {problem}")
    return box


def check_windows(windows: Any, shape: tuple[int, ...]) -> list[Box]:
    """Return `check_window` of each of an image's windows, of which there may be none."""
    if isinstance(windows, str | Mapping) or not isinstance(windows, Iterable):
        raise TypeError(f"windows must be a list, not {type(windows).__name__}")
    windows = list(windows)
    check_window_count(len(windows))
    checked = []
    for index, window in enumerate(windows):
        if np.isscalar(window):
            raise ValueError("windows must be a list of windows; wrap a single one as [window]")
        try:
            checked.append(check_window(window, shape))
        except ValueError as error:
            raise ValueError(f"windows[{index}]: {error}") from None
    return checked


def check_window_count(count: int) -> None:
    """Refuse more than `MAX_WINDOWS` in one image."""
    if count > MAX_WINDOWS:
        raise ValueError(f"{count} windows are over the limit of {MAX_WINDOWS} an image")


def describe_window(window: Sequence[float]) -> str:
    """A window as messages show it."""
    return f"({', '.join(f'{side:.7g}' for side in window)})"


def split_input(item: Any) -> tuple[Any, Any]:
    """Return the image and the window, or None, of an image or an (image, window) pair."""
    is_pair = isinstance(item, tuple | list) and len(item) == 2 and np.ndim(item[0]) != 1
    return (item[0], item[1]) if is_pair else (item, None)


@storable(name="Frame")
@dataclass(frozen=True)
class CanonicalWindow:
    """A window with a margin around it, stretched to `height` × `width` cells.

    The margins are shares of the window's width and height, on each side.
    """

    height: int
    width: int
    side_margin: float = _MARGINS[0]
    top_margin: float = _MARGINS[1]

    def __post_init__(self) -> None:
        sized = all(isinstance(side, int) and 1 <= side <= 1024 for side in self.shape)
        require(sized and 0 <= self.side_margin <= 1 and 0 <= self.top_margin <= 1, "bad grid")

    @classmethod
    def around(cls, windows: Sequence[Box], n_cells: int) -> "CanonicalWindow":
        """Return a grid of about `n_cells`, which are square for the median window."""
        aspect = median_aspect(windows) * (1 + 2 * _MARGINS[0]) / (1 + 2 * _MARGINS[1])
        width = np.sqrt(n_cells * np.clip(aspect, 0.2, 5))
        return cls(4 * round(n_cells / width / 4), 4 * round(width / 4))

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    def extent(self, window: Box) -> Box:
        """The window with its margins."""
        return widened(window, self.side_margin, self.top_margin)

    def window_at(self, window: Box, box: Box) -> Box:
        """The window whose extent is `box`, which is in shares of this `window`'s extent."""
        low, high = np.reshape(self.extent(window), (2, 2))
        start, stop = np.reshape(box, (2, 2))
        corners = low + start * (high - low) + (np.reshape(window, (2, 2)) - low) * (stop - start)
        return as_box(corners)

    def roi(self, window: Box) -> Roi:
        """The window with its margins, on this grid."""
        return Roi(self.extent(window), self.shape)

    def crop(self, array: np.ndarray, window: Box) -> np.ndarray:
        """Resample an image, a mask or a map, as `Roi.crop` does."""
        return self.roi(window).crop(array)

    def inside(self, window: Box, shape: tuple[int, ...]) -> np.ndarray:
        """Return which cells lie in an image of `shape`."""
        return self.roi(window).inside(shape)


def widened(box: Box, share: float, top_share: float | None = None) -> Box:
    """Add a share of a box's width to each side, and that or `top_share` of its height."""
    x0, y0, x1, y1 = box
    across, down = share * (x1 - x0), (share if top_share is None else top_share) * (y1 - y0)
    return x0 - across, y0 - down, x1 + across, y1 + down


def box_iou(first: Box, second: Box) -> float:
    """Two boxes' intersection over their union."""
    width = max(min(first[2], second[2]) - max(first[0], second[0]), 0)
    shared = width * max(min(first[3], second[3]) - max(first[1], second[1]), 0)
    areas = sum((x1 - x0) * (y1 - y0) for x0, y0, x1, y1 in (first, second))
    return shared / max(areas - shared, 1e-9)


def median_aspect(boxes: Sequence[Box]) -> np.floating:
    """The usual ratio of width to height."""
    x0, y0, x1, y1 = np.transpose(boxes)
    return np.median((x1 - x0) / (y1 - y0))


def shifted_and_scaled(box: Box, shift: np.ndarray, scale: float | np.ndarray) -> Box:
    """Shift a box by (x, y) shares of its size, and scale it about its centre."""
    corners = np.reshape(box, (2, 2))
    size = corners[1] - corners[0]
    centre, half = corners.mean(axis=0) + shift * size, size / 2 * scale
    return as_box(np.append(centre - half, centre + half))


def jittered(window: Box, rng: np.random.Generator, amount: float = 1.0) -> Box:
    """Return a window that errs as a detector does, or `amount` times as much."""
    shift = amount * rng.uniform(-1, 1, 2) * _SHIFTS
    return shifted_and_scaled(window, shift, rng.uniform(*_SCALES, 2) ** amount)


def _problem(box: Box, height: int, width: int) -> str | None:
    x0, y0, x1, y1 = box
    if not np.isfinite(box).all():
        return "holds NaN or an infinite value"
    if x1 < x0 or y1 < y0:
        return (
            "is reversed, and so empty; give its corners (x0, y0, x1, y1), not a width and height"
        )
    if x1 == x0 or y1 == y0:
        return "is empty"
    if max(map(abs, box)) <= _NORMALISED < max(height, width):
        return f"looks normalised to 0–1; multiply it by the image's size, {width}×{height}"
    if x1 <= 0 or y1 <= 0 or x0 >= width or y0 >= height:
        return f"lies wholly outside the {width}×{height} image"
    if min(x1 - x0, y1 - y0) < 1:
        return "is less than a pixel across, and so empty"
    if max(x1 - x0, y1 - y0) > _LARGEST * max(height, width):
        return f"is over {_LARGEST} times as large as the {width}×{height} image"
    return None
