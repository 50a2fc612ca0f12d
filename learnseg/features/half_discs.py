"""The χ² distance between the histograms of a neighbourhood's two halves, at every pixel.

Martin, Fowlkes and Malik, "Learning to detect natural image boundaries using local brightness,
color, and texture cues", 2004. Any shape's count is a signed sum of an integral image at its
corners, so discs in an image and spheres in a clip share one kernel.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from learnseg._jit import kernel
from learnseg._parallel import blocks, thread_each

_ROWS_TOGETHER = 48
_PIXELS_TOGETHER = 1024
_PAIRS_A_PASS = 4
_LARGEST_COUNT = 2**15 - 1  # Counts wrap around in 16 bits, which is exact for sums up to this.
_CELLS_ACROSS = 7


@dataclass(frozen=True, eq=False)
class Cuts:
    """A neighbourhood, and the ways to cut it in two.

    Attributes
    ----------
    support : (T, h, w) bool array
        `h` and `w` are odd, and the middle is the pixel itself. `T` is the number of frames.
    sides : (n_cuts, T, h, w) int array
        1 and −1 for the halves; 0 on the dividing line, which they share, and off the support.
        Each cut is computed from the one before, so similar cuts should be neighbours.
    """

    support: np.ndarray
    sides: np.ndarray

    def __post_init__(self) -> None:
        odd = self.support.ndim == 3 and all(side % 2 for side in self.support.shape[1:])
        if not odd or self.sides.shape[1:] != self.support.shape:
            raise ValueError("support must be (T, h, w) with odd sides, and sides (n, T, h, w)")
        if not 0 < self.support.sum() <= _LARGEST_COUNT:
            raise ValueError(f"a neighbourhood must hold 1 to {_LARGEST_COUNT} pixels")

    @cached_property
    def corners(self) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of (frame, row, column) to add and subtract, and where each step's pairs start.

        The steps are the support, then the change in twice the positive half at each cut.
        """
        # Twice the positive half, with the line counted once, is the support plus the sides.
        shapes = np.array([self.support, *(self.support + self.sides)], int)
        steps = np.pad(np.diff(shapes, axis=0, prepend=0), [(0, 0), (0, 0), (1, 1), (1, 1)])
        pairs = []
        for signs in np.diff(np.diff(steps, axis=2), axis=3):
            added, taken = (
                np.repeat(np.argwhere(part > 0), part[part > 0], axis=0) for part in (signs, -signs)
            )
            spare = -len(added) % _PAIRS_A_PASS
            pairs.append(np.pad(np.stack([added, taken], axis=1), [(0, spare), (0, 0), (0, 0)]))
        return np.concatenate(pairs), np.cumsum([0, *map(len, pairs)])


@cache
def half_discs(radius: int, n_orientations: int = 8, boxes: bool = False) -> Cuts:
    """Return a disc cut across each of the normals `k * π / n_orientations`.

    With `boxes`, the disc is built from at most 7×7 upright boxes, whatever its radius.
    """
    if radius < 1 or n_orientations < 1:
        raise ValueError("the radius and the number of orientations must be at least 1")
    cell = -(-(2 * radius + 1) // _CELLS_ACROSS) | 1 if boxes else 1
    reach = radius // cell
    y, x = np.repeat(np.repeat(np.mgrid[-reach : reach + 1, -reach : reach + 1], cell, 1), cell, 2)
    support = np.hypot(x, y) * cell <= radius + 0.25
    angles = normal_angles(n_orientations)[:, None, None]
    sides = np.sign((x * np.cos(angles) + y * np.sin(angles)).round(6)).astype(int) * support
    return Cuts(support[None], sides[:, None])


def normal_angles(n_orientations: int) -> np.ndarray:
    return np.arange(n_orientations) * np.pi / n_orientations


@cache
def value_bins(n_bins: int, softness: float = 0.0) -> np.ndarray:
    """Return how much each of 256 values belongs to each of `n_bins` even bins.

    `softness` is the σ, in bins, of the Gaussian over which a value spreads.
    """
    distances = (np.arange(256)[:, None] + 0.5) * n_bins / 256 - (np.arange(n_bins) + 0.5)
    if not softness:
        return ((distances >= -0.5) & (distances < 0.5)).astype(float)
    spread = np.exp(-0.5 * (distances / softness) ** 2)
    return spread / spread.sum(axis=1, keepdims=True)


def histogram_gradients(
    codes: np.ndarray, bins: np.ndarray, cuts: Cuts, n_jobs: int | None = 1
) -> np.ndarray:
    """Compare the histograms on the two sides of each cut.

    Parameters
    ----------
    codes : (H, W) or (T, H, W) uint8 array
        Values or textons. The border is mirrored.
    bins : (n_codes, n_bins) array
        Each code's share in each bin: `value_bins`, or an identity matrix for textons.
    cuts : Cuts

    Returns
    -------
    (n_cuts, H, W) float32 array in [0, 1]

    Examples
    --------
    >>> step = np.repeat([[0, 0, 0, 0, 255, 255, 255, 255]], 8, axis=0).astype(np.uint8)
    >>> histogram_gradients(step, value_bins(8), half_discs(3, 2))[:, 4, 4].round(1)
    array([0.7, 0. ], dtype=float32)
    """
    frames = codes[None] if codes.ndim == 2 else codes
    depth, tall, wide = cuts.support.shape
    if codes.dtype != np.uint8 or frames.ndim != 3 or len(frames) != depth:
        raise ValueError(
            f"the codes must be {depth} uint8 frame(s), not {codes.dtype}{codes.shape}"
        )
    if not int(codes.max()) < len(bins) <= 256:
        raise ValueError("bins must have a row for each code, and at most 256")
    size = int(cuts.support.sum())
    unit = min(_LARGEST_COUNT // size, 255) / bins.max()
    weights = np.zeros((bins.shape[1], 256), np.uint16)
    weights[:, : len(bins)] = np.rint(bins.T * unit)
    padded = np.pad(frames, [(0, 0), (tall // 2,) * 2, (wide // 2,) * 2], "symmetric")
    corners, starts = cuts.corners
    distances = np.empty((len(cuts.sides), *frames.shape[1:]), np.float32)

    def compare(rows: slice) -> None:
        strip = np.ascontiguousarray(padded[:, rows.start : rows.stop + tall - 1])
        height, stride = strip.shape[1] + 1, strip.shape[2] + 1
        offsets = (corners @ [height * stride, stride, 1]).astype(np.uint64)
        sums = np.zeros((len(distances), rows.stop - rows.start, stride), np.float32)
        occupied = weights @ np.bincount(strip.ravel(), minlength=256) > 0
        _add_distances(strip, weights[occupied], offsets, starts, sums.reshape(len(sums), -1))
        np.divide(sums[..., : frames.shape[2]], np.float32(size * unit), out=distances[:, rows])

    thread_each(compare, blocks(frames.shape[1], _ROWS_TOGETHER), n_jobs)
    return np.minimum(distances, 1, out=distances)


@kernel
def _add_distances(
    strip: np.ndarray,
    weights: np.ndarray,
    offsets: np.ndarray,
    starts: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Rows are laid end to end, so that every loop is long; what falls between them is unused."""
    depth, height, width = strip.shape
    table = np.zeros((depth * (height + 1) + 1) * (width + 1), np.uint16)
    counts, totals = np.empty(_PIXELS_TOGETHER, np.uint16), np.empty(_PIXELS_TOGETHER, np.uint16)
    inverses = np.empty(_PIXELS_TOGETHER, np.float32)
    for bin_ in range(len(weights)):
        _integrate(strip, weights[bin_], table)
        for first in range(0, sums.shape[1], _PIXELS_TOGETHER):
            length = min(_PIXELS_TOGETHER, sums.shape[1] - first)
            counts[:] = 0
            _add_corners(table, first, offsets, starts[0], starts[1], length, counts)
            most = np.uint16(0)
            for i in range(length):
                totals[i], most = counts[i], max(most, counts[i])
                inverses[i] = np.float32(1) / max(np.float32(counts[i]), np.float32(1))
            for cut in range(len(sums) if most else 0):
                _add_corners(
                    table, first, offsets, starts[cut + 1], starts[cut + 2], length, counts
                )
                for i in range(length):
                    difference = np.float32(np.int16(counts[i] - totals[i]))
                    sums[cut, np.uint64(first + i)] += difference * difference * inverses[i]


@kernel
def _integrate(strip: np.ndarray, weights: np.ndarray, table: np.ndarray) -> None:
    depth, height, width = strip.shape
    row = np.empty(width, np.uint16)
    for frame in range(depth):
        for y in range(height):
            running = np.uint16(0)
            for x in range(width):
                running = np.uint16(running + weights[strip[frame, y, x]])
                row[x] = running
            above = (frame * (height + 1) + y) * (width + 1) + 1
            for x in range(width):
                table[np.uint64(above + width + 1 + x)] = table[np.uint64(above + x)] + row[x]


@kernel
def _add_corners(
    table: np.ndarray,
    first: int,
    offsets: np.ndarray,
    start: int,
    stop: int,
    length: int,
    counts: np.ndarray,
) -> None:
    for k in range(start, stop, _PAIRS_A_PASS):
        a, b, c, d = offsets[k, 0], offsets[k + 1, 0], offsets[k + 2, 0], offsets[k + 3, 0]
        e, f, g, h = offsets[k, 1], offsets[k + 1, 1], offsets[k + 2, 1], offsets[k + 3, 1]
        for i in range(length):
            p = np.uint64(first + i)
            added = table[p + a] + table[p + b] + table[p + c] + table[p + d]
            counts[i] += added - (table[p + e] + table[p + f] + table[p + g] + table[p + h])
