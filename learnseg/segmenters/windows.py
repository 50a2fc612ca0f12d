"""Checking detection windows, with errors that name the window."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from learnseg.segmenters.boxes import Box

MAX_WINDOWS = 10_000

# A window's side may be this many times the image's longer side.
_LARGEST = 10
# Detectors' normalised coordinates overshoot 1 a little.
_NORMALISED = 1.5


def check_window(window: Any, shape: tuple[int, ...]) -> Box:
    """Return `window` as four floats, or all of an image of `shape` for None.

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
