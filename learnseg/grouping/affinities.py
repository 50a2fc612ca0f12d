"""Affinities between nearby pixels, from the contours that lie between them.

Leung and Malik, "Contour continuity in region based image segmentation", 1998.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.typing import ArrayLike

from learnseg._jit import kernel
from learnseg._parallel import shares, thread_each
from learnseg.io.soft_maps import as_soft_map

_PIXELS_TOGETHER = 1024
# Half a pixel's diagonal: a thinner line could slip through a diagonal contour.
_LINE_REACH = 0.71


@dataclass(frozen=True, eq=False)
class Affinities:
    """A symmetric matrix over the pixels of an image.

    Attributes
    ----------
    offsets : (n, 2) int array
        The (row, column) steps to later pixels in raster order.
    weights : (n, H, W) float32 array
        Between each pixel and the one an offset away; 0 if that is outside. Negative ones repel.
    """

    offsets: np.ndarray
    weights: np.ndarray

    def __post_init__(self) -> None:
        if self.weights.ndim != 3 or self.offsets.shape != (len(self.weights), 2):
            raise ValueError("there must be an (H, W) plane of weights for each offset")
        if (self.steps < 0).any():
            raise ValueError("offsets must lead to later pixels of the image")

    @property
    def steps(self) -> np.ndarray:
        """The offsets, between flat indices."""
        return self.offsets @ [self.weights.shape[2], 1]

    @cached_property
    def degrees(self) -> np.ndarray:
        """The sum of each pixel's absolute weights, flat."""
        ones = np.ones((1, self.weights[0].size), np.float32)
        return Affinities(self.offsets, np.abs(self.weights)).times(ones)[0]

    def times(self, vectors: np.ndarray, n_jobs: int | None = 1) -> np.ndarray:
        """Multiply each row of a `(k, H * W)` float32 array by the matrix."""
        weights, products = self.weights.reshape(len(self.offsets), -1), np.zeros_like(vectors)
        if vectors.shape[1] != weights.shape[1]:
            raise ValueError(f"the vectors must have {weights.shape[1]} entries")
        thread_each(
            lambda some: _multiply(weights, self.steps, vectors[some], products[some]),
            shares(len(vectors), n_jobs),
            n_jobs,
        )
        return products


def intervening_contours(boundaries: ArrayLike, radius: int = 5, scale: float = 0.1) -> Affinities:
    """Join pixels within `radius` by exp(−b / `scale`), b being the strongest boundary between.

    Examples
    --------
    >>> affinities = intervening_contours([[0, 0, 1.0, 0]] * 2, radius=1)
    >>> affinities.offsets.tolist(), affinities.weights[0, 0].round(2).tolist()
    ([[0, 1], [1, 0]], [1.0, 0.0, 0.0, 0.0])
    """
    if radius < 1 or not scale > 0:
        raise ValueError("radius must be at least 1, and scale positive")
    openness = np.exp(np.clip(as_soft_map(boundaries), 0, 1, dtype=np.float32) / -np.float32(scale))
    height, width = openness.shape
    # The floor keeps every pixel joined to the rest; the frame of zeros ends lines that leave.
    framed = np.pad(np.maximum(openness, np.float32(1e-8)), radius + 1)
    lines = [line for line in _lines(radius) if abs(line[0][1]) < width]
    weights = np.ones((len(lines), height, width), np.float32)
    for weight, (_, pixels) in zip(weights, lines, strict=True):
        for row, column in pixels + radius + 1:
            np.minimum(weight, framed[row : row + height, column : column + width], out=weight)
    return Affinities(np.array([offset for offset, _ in lines]), weights)


@cache
def _lines(radius: int) -> list[tuple[tuple[int, int], np.ndarray]]:
    """Each forward offset, with the pixels on the way to it."""
    pixels = np.argwhere(np.ones((2 * radius + 1,) * 2)) - radius
    lines = []
    for end in pixels[len(pixels) // 2 + 1 :]:
        if np.hypot(*end) <= radius:
            nearest = np.outer((pixels @ end / (end @ end)).clip(0, 1), end)
            on_line = np.hypot(*(pixels - nearest).T) <= _LINE_REACH
            lines.append(((int(end[0]), int(end[1])), pixels[on_line]))
    return lines


@kernel
def _multiply(
    weights: np.ndarray, steps: np.ndarray, vectors: np.ndarray, products: np.ndarray
) -> None:
    size = weights.shape[1]
    for first in range(0, size, _PIXELS_TOGETHER):
        last = min(first + _PIXELS_TOGETHER, size)
        for k in range(len(steps)):
            step = np.uint64(steps[k])
            for v in range(len(vectors)):
                for i in range(first, min(last, size - steps[k])):
                    p = np.uint64(i)
                    products[v, p] += weights[k, p] * vectors[v, p + step]
                for i in range(first - min(first, steps[k]), last - steps[k]):
                    p = np.uint64(i)
                    products[v, p + step] += weights[k, p] * vectors[v, p]
