"""What the classifiers of borders and of objects see of a graph of regions."""

import numpy as np

from learnseg.instances.fragments import ANGLES, N_HEIGHTS, N_MOMENTS, RegionGraph

N_BORDER_CUES, N_REGION_CUES = 36, 12


def border_cues(graph: RegionGraph, borders: np.ndarray) -> np.ndarray:
    """Describe each border and its two sides. No cue is a size, so objects may be of any."""
    sides = graph.sides(borders)
    small, large = graph.sums[sides]
    length, passes = graph.border_sums[borders, :1], graph.passes[borders]
    peaks, reaches = np.split(graph.peaks[sides], [N_HEIGHTS], axis=2)
    lower, higher = peaks.min(axis=0), peaks.max(axis=0)
    # These have the smaller side, the larger one, and both together.
    sums = np.array([small, large, small + large])
    hollows = _hull_area(np.array([*reaches, reaches.max(axis=0)])) - sums[..., :1]
    columns = [
        # The zones along the border, and on either side.
        _zones(graph.border_sums[borders, 1:] / length),
        *(_zones(side[:, N_MOMENTS:] / side[:, :1]) for side in (small, large)),
        # The peaks, and how far the way between them dips.
        *(one[:, :1] for one in (passes, lower, higher)),
        lower - passes,
        higher - passes,
        np.log((passes[:, :1] + 0.02) / (lower[:, :1] + 0.02)),
        # Whether the border is a neck.
        np.log(length / np.sqrt(small[:, :1])),
        length / graph.perimeters[sides].T,
        np.log(small[:, :1] / large[:, :1]),
        # Whether the whole is rounder and more convex than its parts.
        *map(_shape, sums),
        *np.log(0.03 + hollows / sums[..., :1]),
        np.arcsinh(10 * (hollows[2] - hollows[0] - hollows[1]) / small[:, :1]),
    ]
    return np.hstack(columns, dtype=np.float32)


def region_cues(graph: RegionGraph) -> np.ndarray:
    """Describe each region but the background."""
    sums = graph.sums[1:]
    area, on_frame = sums[:, :1], sums[:, N_MOMENTS - 1 : N_MOMENTS]
    columns = [
        area**-0.5,  # Beyond the sizes that were seen, this hardly changes.
        _zones(sums[:, N_MOMENTS:] / area),
        graph.peaks[1:, :N_HEIGHTS],
        _shape(sums),
        on_frame / (on_frame + graph.perimeters[1:, None]),
        on_frame / area,
    ]
    return np.hstack(columns, dtype=np.float32)


def _zones(means: np.ndarray) -> np.ndarray:
    """Leave the depths out of mean cues, as they tell a size."""
    return np.delete(means, np.s_[1:N_HEIGHTS], axis=1)


def _hull_area(reaches: np.ndarray) -> np.ndarray:
    """The area of the polygon that touches a region's pixels from each of `ANGLES`."""
    reaches = reaches + (np.abs(np.sin(ANGLES)) + np.abs(np.cos(ANGLES))) / 2
    beside = np.roll(reaches, 1, axis=-1) + np.roll(reaches, -1, axis=-1)
    lengths = (beside - 2 * np.cos(ANGLES[1]) * reaches) / np.sin(ANGLES[1])
    return (reaches * lengths).sum(axis=-1, keepdims=True) / 2


def _shape(sums: np.ndarray) -> np.ndarray:
    """How far each region is from filling the ellipse of its moments, and that from a circle."""
    y, x, yy, xx, xy = (sums[:, 1:6] / sums[:, :1]).T
    # A pixel is a square, whose own variance is a twelfth.
    yy, xx, xy = yy - y * y + 1 / 12, xx - x * x + 1 / 12, xy - x * y
    spread = np.sqrt(np.maximum(yy * xx - xy * xy, 1 / 144))
    filled = np.minimum(sums[:, 0] / (4 * np.pi * spread), 1)
    return np.log(np.c_[1.02 - filled, (yy + xx) / (2 * spread)])
