"""Normalized cuts: segments from the smoothest eigenvectors of a graph of pixels.

Shi and Malik, "Normalized cuts and image segmentation", 2000. Nearby pixels attract unless a
contour lies between them (Leung and Malik, "Contour continuity in region based image segmentation",
1998), and may repel across occlusions. The first eigenvectors are then clustered by k-means.
"""

from __future__ import annotations

import operator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from numbers import Integral

import numpy as np
import scipy
from numpy.typing import ArrayLike
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, eigsh, splu

from learnseg._jit import kernel
from learnseg._parallel import blocks, shares, thread_each
from learnseg.features.filters import blur
from learnseg.features.geometry import budget_shape
from learnseg.grouping.inputs import (
    as_boundary_map,
    resize_labels,
    robust_peak,
    shrink_boundaries,
)
from learnseg.grouping.watershed import basins
from learnseg.inference.energy import pair_slices

_PIXELS_TOGETHER = 1024
# Half a pixel's diagonal: a thinner line could slip through a diagonal contour.
_LINE_REACH = 0.71
_GROUPS = 2500  # Squares of a grid, which contours then split.
_GROUP_PARTS = 4
_SHIFT = 1e-6
_SPARE_VECTORS = 6
_SMOOTHINGS = 6
_DAMPING = 0.85  # A full step would keep patterns that alternate from pixel to pixel.
_DENSE_UP_TO = 400
_MAX_SEGMENTS = 100
_WORKING_PIXELS = 46_000
_RADIUS = 5
_REPULSION = 0.005
_KMEANS_SAMPLES = 4000


def normalized_cuts(
    boundaries: ArrayLike,
    n_segments: int = 6,
    *,
    occlusions: ArrayLike | None = None,
    repulsion: float = _REPULSION,
    scale: float = 0.1,
    random_state: int | np.random.Generator | None = 0,
) -> np.ndarray:
    """Split an image by normalized cuts, with affinities from intervening contours.

    Parameters
    ----------
    boundaries : (H, W) array
        Any detector's map, in [0, 1]. Pixels attract unless a boundary lies between them.
    n_segments : int, default 6
        At most 100.
    occlusions : (H, W) array, optional
        Pixels on opposite sides of these boundaries repel. It may be `boundaries` again.
    repulsion : float, default 0.005
        The weight across a strong occlusion, where free attraction is 1. It needs `occlusions`.
    scale : float, default 0.1
        Attraction is exp(−b / `scale`), b being a boundary's share of the map's strongest.
    random_state : int, Generator or None, default 0
        For k-means on the eigenvectors.

    Returns
    -------
    (H, W) int32 array
        At most `n_segments` segments, numbered from 1. One need not be connected.

    References
    ----------
    Shi and Malik, "Normalized cuts and image segmentation", 2000.

    Leung and Malik, "Contour continuity in region based image segmentation", 1998.

    Examples
    --------
    >>> wall = np.zeros((20, 31))
    >>> wall[:, 10] = 1
    >>> labels = normalized_cuts(wall, 2)
    >>> np.unique(labels[:, :10]).tolist(), np.unique(labels[:, 11:]).tolist()
    ([1], [2])
    """
    if not isinstance(n_segments, Integral) or not 1 <= n_segments <= _MAX_SEGMENTS:
        raise ValueError(f"n_segments must be from 1 to {_MAX_SEGMENTS}, not {n_segments!r}")
    if not 0 <= repulsion < np.inf:
        raise ValueError(f"repulsion must be finite and 0 or more, not {repulsion!r}")
    if occlusions is None and repulsion not in (0, _REPULSION):
        raise ValueError("repulsion acts across occlusions, so give occlusions= too")
    lines = as_boundary_map(boundaries)
    if min(lines.shape) < 2:
        raise ValueError(f"the map must be at least 2×2, not {lines.shape}")
    affinities = intervening_contours(_reduced(lines), _RADIUS, scale)
    if occlusions is not None:
        pushes = repulsive_contours(_reduced(as_boundary_map(occlusions, lines.shape)), _RADIUS)
        weights = affinities.weights + np.float32(repulsion) * pushes.weights
        affinities = Affinities(affinities.offsets, weights)
    values, vectors = spectral_embedding(affinities, n_segments)
    # As in gPb, an eigenvector counts more if its eigenvalue is small.
    points = vectors.reshape(len(vectors), -1).T / np.sqrt(values + values.mean() / 10 + 1e-12)
    points /= np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-30)
    rng = np.random.default_rng(random_state)
    some = rng.choice(points, min(_KMEANS_SAMPLES, len(points)), replace=False)
    labels = scipy.cluster.vq.vq(points, scipy.cluster.vq.kmeans(some, len(values), seed=rng)[0])[0]
    _, firsts, labels = np.unique(labels, return_index=True, return_inverse=True)
    in_raster_order = firsts.argsort().argsort()[labels] + 1
    return resize_labels(in_raster_order.reshape(vectors.shape[1:]), lines.shape)


def _reduced(lines: np.ndarray) -> np.ndarray:
    """Shrink a boundary map to the working size, and scale its strongest stretches to 1."""
    small = shrink_boundaries(lines, budget_shape(lines.shape, _WORKING_PIXELS))
    return np.minimum(small / np.float32(robust_peak(small) or 1), 1)


def intervening_contours(boundaries: ArrayLike, radius: int = 5, scale: float = 0.1) -> Affinities:
    """Join pixels within `radius` by exp(−b / `scale`), b being the strongest boundary between.

    Parameters
    ----------
    boundaries : (H, W) array
        In [0, 1].
    radius : int, default 5
        In pixels.
    scale : float, default 0.1

    Returns
    -------
    Affinities

    References
    ----------
    Leung and Malik, "Contour continuity in region based image segmentation", 1998.

    Examples
    --------
    >>> affinities = intervening_contours([[0, 0, 1.0, 0]] * 2, radius=1)
    >>> affinities.offsets.tolist(), affinities.weights[0, 0].round(2).tolist()
    ([[0, 1], [1, 0]], [1.0, 0.0, 0.0, 0.0])
    """
    if radius < 1 or not scale > 0:
        raise ValueError("radius must be at least 1, and scale positive")
    openness = np.exp(as_boundary_map(boundaries) / -np.float32(scale))
    height, width = openness.shape
    # The floor keeps the graph connected. The zero padding cuts links that leave the image.
    framed = np.pad(np.maximum(openness, np.float32(1e-8)), radius + 1)
    lines = [line for line in _lines_of_sight(radius) if abs(line[0][1]) < width]
    weights = np.ones((len(lines), height, width), np.float32)
    for weight, (_, pixels) in zip(weights, lines, strict=True):
        for row, column in pixels + radius + 1:
            np.minimum(weight, framed[row : row + height, column : column + width], out=weight)
    return Affinities(np.array([offset for offset, _ in lines]), weights)


def repulsive_contours(occlusions: ArrayLike, radius: int = 5) -> Affinities:
    """Make pixels on opposite sides of an occlusion boundary repel each other.

    The weight is −b, where b is how much the strongest boundary between two pixels exceeds the
    values at both. So a pixel on a boundary belongs to neither side, and repels neither.

    Parameters
    ----------
    occlusions : (H, W) array
        In [0, 1].
    radius : int, default 5
        In pixels.

    Returns
    -------
    Affinities
        With the offsets that `intervening_contours` gives for this radius.

    References
    ----------
    Stein and Hebert, "Detecting & Using Object Boundaries" (project page), which proposes this
    step and gives no formulas.

    Examples
    --------
    >>> repulsive_contours([[0, 1.0, 0, 0]], radius=2).weights[:2, 0, 0].round(2).tolist()
    [0.0, -1.0]
    """
    lines = as_boundary_map(occlusions)
    between = intervening_contours(lines, radius, scale=1.0)
    weights = np.zeros_like(between.weights)
    for weight, openness, offset in zip(weights, between.weights, between.offsets, strict=True):
        one, other = pair_slices(lines.shape, offset)
        excess = np.log(openness[one]) + np.maximum(lines[one], lines[other])
        weight[one] = np.where(excess < -1e-6, excess, 0)
    return Affinities(between.offsets, weights)


@cache
def _lines_of_sight(radius: int) -> list[tuple[tuple[int, int], np.ndarray]]:
    """Each forward offset, with the pixels on the way to it."""
    pixels = np.argwhere(np.ones((2 * radius + 1,) * 2)) - radius
    lines = []
    for end in pixels[len(pixels) // 2 + 1 :]:
        if np.hypot(*end) <= radius:
            nearest = np.outer((pixels @ end / (end @ end)).clip(0, 1), end)
            on_line = np.hypot(*(pixels - nearest).T) <= _LINE_REACH
            lines.append(((int(end[0]), int(end[1])), pixels[on_line]))
    return lines


@dataclass(frozen=True, eq=False)
class Affinities:
    """A symmetric matrix over the pixels of an image.

    Attributes
    ----------
    offsets : (n, 2) int array
        The (row, column) steps to later pixels in raster order.
    weights : (n, H, W) float32 array
        Between each pixel and the one an offset away; 0 if that is outside. Negative ones repel.

    Examples
    --------
    >>> row = Affinities(np.array([[0, 1]]), np.float32([[[1, 2, 0]]]))
    >>> row.degrees.tolist()
    [1.0, 3.0, 2.0]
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
        """Multiply vectors by the matrix.

        Parameters
        ----------
        vectors : (k, H * W) float32 array
            One in each row.
        n_jobs : int or None, default 1

        Returns
        -------
        (k, H * W) float32 array
        """
        weights, products = self.weights.reshape(len(self.offsets), -1), np.zeros_like(vectors)
        if vectors.shape[1] != weights.shape[1]:
            raise ValueError(f"the vectors must have {weights.shape[1]} entries")
        thread_each(
            lambda some: _multiply(weights, self.steps, vectors[some], products[some]),
            shares(len(vectors), n_jobs),
            n_jobs,
        )
        return products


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


def spectral_embedding(
    affinities: Affinities, n_vectors: int = 16, n_jobs: int | None = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Solve (D − W) v = λ D v for the least λ, D being the degrees.

    The problem is solved exactly on small groups of pixels that no contour crosses. The vectors are
    then smoothed on the full graph and made orthogonal again, which is far quicker than a direct
    solver.

    Parameters
    ----------
    affinities : Affinities
        The matrix W.
    n_vectors : int, default 16
    n_jobs : int or None, default 1
        Threads; -1 is every core.

    Returns
    -------
    eigenvalues : (n,) array
        Rising. Without repulsion the first is 0, and its vector constant. `n` is `n_vectors`
        unless the image has too few pixels.
    vectors : (n, H, W) float32 array

    References
    ----------
    Shi and Malik, "Normalized cuts and image segmentation", 2000.

    Examples
    --------
    >>> from learnseg.grouping import intervening_contours
    >>> wall = np.zeros((20, 31))
    >>> wall[:, 15] = 1
    >>> _, vectors = spectral_embedding(intervening_contours(wall), 2)
    >>> bool(vectors[1, 0, 0] * vectors[1, 0, -1] < 0)
    True
    """
    # A uint8, such as a label image's maximum, would overflow the size of ARPACK's workspace.
    n_vectors = operator.index(n_vectors)
    shape = affinities.weights.shape[1:]
    degrees = np.maximum(affinities.degrees, np.float32(1e-12))
    groups = _groups(degrees.reshape(shape))
    coarse = _on_groups(affinities, groups, n_vectors + _SPARE_VECTORS, n_jobs)
    vectors, share = coarse.take(groups, axis=1), np.float32(_DAMPING) / degrees

    def damp(pair: tuple[np.ndarray, np.ndarray]) -> None:
        own, pulled = pair
        pulled *= share
        own *= np.float32(1 - _DAMPING)
        own += pulled

    for _ in range(_SMOOTHINGS if groups.max() + 1 < groups.size else 0):
        thread_each(damp, zip(vectors, affinities.times(vectors, n_jobs), strict=True), n_jobs)
    # Rayleigh and Ritz: the best vectors among the mixtures of these.
    pulled = affinities.times(vectors, n_jobs)

    def inner_products(some: slice) -> list[np.ndarray]:
        weighted, exact = vectors[:, some] * degrees[some], vectors[:, some].astype(np.float64)
        return [exact @ one.astype(np.float64).T for one in (weighted - pulled[:, some], weighted)]

    parts = thread_each(inner_products, blocks(len(groups), 4 * _PIXELS_TOGETHER), n_jobs)
    values, mixtures = linalg.eigh(*np.sum(parts, axis=0))
    best = mixtures[:, :n_vectors].T.astype(np.float32) @ vectors
    return values[:n_vectors].clip(0), best.reshape(-1, *shape)


def _groups(degrees: np.ndarray) -> np.ndarray:
    """Number the pixels by watershed basin and grid square. Degrees are least along contours."""
    side = int(np.ceil(np.sqrt(degrees.size / _GROUPS)))
    height, width = degrees.shape
    squares = np.add.outer(np.arange(height) // side * width, np.arange(width) // side)
    labels, count = basins(blur(-np.log(degrees), 0.7))
    return np.unique((squares * count + labels).ravel(), return_inverse=True)[1]


def _on_groups(
    affinities: Affinities, groups: np.ndarray, n_vectors: int, n_jobs: int | None
) -> np.ndarray:
    """Return the eigenvectors among the functions that are constant on each group."""
    count = groups.max() + 1
    weights = affinities.weights.reshape(len(affinities.offsets), -1)
    sum_up = partial(_group_weights, weights, affinities.steps, groups, count)
    # The parts do not depend on the threads, so neither does the rounding.
    parts = blocks(count, -(-count // _GROUP_PARTS))
    *entries, part_sizes = zip(
        *thread_each(lambda some: sum_up(some.start, some.stop), parts, n_jobs), strict=True
    )
    (rows, columns, sums), sizes = map(np.concatenate, entries), np.sum(part_sizes, axis=0)
    joined = sparse.csc_array((sums, (rows, columns)), shape=(count, count))
    scaling = sparse.diags_array(np.maximum(sizes, 1e-12) ** -0.5)
    laplacian = sparse.eye_array(count) - scaling @ (joined + joined.T) @ scaling
    if count <= max(_DENSE_UP_TO, 2 * n_vectors):
        vectors = linalg.eigh(laplacian.toarray())[1][:, :n_vectors]
    else:
        start = np.random.default_rng(0).random(count)
        # The matrix is positive definite. Told so, SuperLU's factors are far sparser.
        shifted = (laplacian + _SHIFT * sparse.eye_array(count)).tocsc()
        factors = splu(shifted, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
        inverse = LinearOperator(shifted.shape, factors.solve, dtype=float)
        vectors = eigsh(laplacian, n_vectors, sigma=-_SHIFT, v0=start, tol=1e-4, OPinv=inverse)[1]
    return np.ascontiguousarray((scaling @ vectors).T, np.float32)


@kernel
def _group_weights(
    weights: np.ndarray, steps: np.ndarray, groups: np.ndarray, count: int, start: int, stop: int
) -> tuple[np.ndarray, ...]:
    """Return the summed weights from some groups to any, and what they add to each one's degree."""
    first, following = np.full(count, -1), np.empty(len(groups), np.int64)
    for pixel in range(len(groups) - 1, -1, -1):
        following[pixel], first[groups[pixel]] = first[groups[pixel]], pixel
    rows, columns, sums = [0], [0], [0.0]
    sizes, entries = np.zeros(count), np.zeros(count, np.int64)
    for group in range(start, stop):
        earliest, pixel = len(rows), first[group]
        while pixel >= 0:
            for k in range(len(steps)):
                if pixel + steps[k] < len(groups):
                    other, weight = groups[pixel + steps[k]], weights[k, pixel]
                    if entries[other] < earliest:
                        entries[other] = len(rows)
                        rows.append(group)
                        columns.append(other)
                        sums.append(0.0)
                    sums[entries[other]] += weight
                    sizes[group] += abs(weight)
                    sizes[other] += abs(weight)
            pixel = following[pixel]
    return np.array(rows), np.array(columns), np.array(sums), sizes
