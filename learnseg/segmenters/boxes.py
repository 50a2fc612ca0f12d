"""The geometry of boxes, which are `(x0, y0, x1, y1)` in pixels and half-open."""

from collections.abc import Sequence

import numpy as np

Box = tuple[float, float, float, float]

# A detector's errors: shifts as shares of the width and the height, and the range of scales.
_SHIFTS = (0.15, 0.08)
_SCALES = (0.9, 1.22)


def widened(box: Box, share: float, top_share: float | None = None) -> Box:
    """Add a share of a box's width to each side, and that or `top_share` of its height."""
    x0, y0, x1, y1 = box
    across, down = share * (x1 - x0), (share if top_share is None else top_share) * (y1 - y0)
    return x0 - across, y0 - down, x1 + across, y1 + down


def overlap(first: Box, second: Box) -> float:
    """Two boxes' intersection over their union."""
    width = max(min(first[2], second[2]) - max(first[0], second[0]), 0)
    shared = width * max(min(first[3], second[3]) - max(first[1], second[1]), 0)
    areas = sum((x1 - x0) * (y1 - y0) for x0, y0, x1, y1 in (first, second))
    return shared / max(areas - shared, 1e-9)


def median_aspect(boxes: Sequence[Box]) -> np.floating:
    """The usual ratio of width to height."""
    x0, y0, x1, y1 = np.transpose(boxes)
    return np.median((x1 - x0) / (y1 - y0))


def jittered(window: Box, rng: np.random.Generator, amount: float = 1.0) -> Box:
    """Return a window that errs as a detector does, or `amount` times as much."""
    corners = np.reshape(window, (2, 2))
    size = corners[1] - corners[0]
    centre = corners.mean(axis=0) + amount * size * _SHIFTS * rng.uniform(-1, 1, 2)
    half = size / 2 * rng.uniform(*_SCALES, 2) ** amount
    x0, y0, x1, y1 = np.append(centre - half, centre + half).tolist()
    return x0, y0, x1, y1


def pixel_spans(box: Box, shape: tuple[int, ...]) -> tuple[slice, slice]:
    """The pixels under a box; the nearest one if it is outside."""
    last = np.array(shape[1::-1]) - 1
    left, top = np.floor(box[:2]).clip(0, last).astype(int).tolist()
    right, bottom = (np.ceil(box[2:]) - 1).clip(0, last).astype(int).tolist()
    return slice(top, bottom + 1), slice(left, right + 1)
