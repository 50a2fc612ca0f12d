"""Normalized cuts (Shi and Malik, 2000) with intervening contours, and repulsion."""

from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike
from scipy.cluster.vq import kmeans, vq

from learnseg.grouping.affinities import Affinities, intervening_contours
from learnseg.grouping.evidence import (
    as_lines,
    resize_labels,
    shrink_lines,
    usual_peak,
    working_shape,
)
from learnseg.grouping.spectral import spectral_embedding
from learnseg.inference.energy import overlap

MAX_SEGMENTS = 100
_PIXELS = 46_000
_RADIUS = 5
_SAMPLES = 4000


def normalized_cuts(
    boundaries: ArrayLike,
    n_segments: int = 6,
    *,
    occlusions: ArrayLike | None = None,
    repulsion: float = 0.005,
    scale: float = 0.1,
    random_state: int | np.random.Generator | None = 0,
) -> np.ndarray:
    """Split an image into segments that few open lines of sight join.

    Parameters
    ----------
    boundaries : (H, W) array
        Any detector's map, in [0, 1]. Pixels attract unless a boundary lies between them.
    n_segments : int
    occlusions : (H, W) array, optional
        Pixels on opposite sides of these boundaries repel. It may be `boundaries` again.
    repulsion : float
        The weight across a strong occlusion, where free attraction is 1.
    scale : float
        A boundary this share as strong as the map's strongest divides attraction by e.
    random_state : int, Generator or None

    Returns
    -------
    (H, W) int32 array
        At most `n_segments` segments, numbered from 1. One need not be connected.

    Examples
    --------
    >>> wall = np.zeros((20, 31))
    >>> wall[:, 10] = 1
    >>> labels = normalized_cuts(wall, 2)
    >>> np.unique(labels[:, :10]).tolist(), np.unique(labels[:, 11:]).tolist()
    ([1], [2])
    """
    if not isinstance(n_segments, Integral) or not 1 <= n_segments <= MAX_SEGMENTS:
        raise ValueError(f"n_segments must be from 1 to {MAX_SEGMENTS}, not {n_segments!r}")
    if not 0 <= repulsion < np.inf:
        raise ValueError(f"repulsion must be finite and 0 or more, not {repulsion!r}")
    lines = as_lines(boundaries)
    if min(lines.shape) < 2:
        raise ValueError(f"the map must be at least 2×2, not {lines.shape}")
    affinities = intervening_contours(_reduced(lines), _RADIUS, scale)
    if occlusions is not None:
        pushes = repulsive_contours(_reduced(as_lines(occlusions, lines.shape)), _RADIUS)
        weights = affinities.weights + np.float32(repulsion) * pushes.weights
        affinities = Affinities(affinities.offsets, weights)
    values, vectors = spectral_embedding(affinities, n_segments)
    # As in gPb, the cheapest cuts count most.
    points = vectors.reshape(len(vectors), -1).T / np.sqrt(values + values.mean() / 10 + 1e-12)
    points /= np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-30)
    rng = np.random.default_rng(random_state)
    some = rng.choice(points, min(_SAMPLES, len(points)), replace=False)
    labels = vq(points, kmeans(some, len(values), seed=rng)[0])[0]
    _, firsts, labels = np.unique(labels, return_index=True, return_inverse=True)
    in_raster_order = firsts.argsort().argsort()[labels] + 1
    return resize_labels(in_raster_order.reshape(vectors.shape[1:]), lines.shape)


def repulsive_contours(occlusions: ArrayLike, radius: int = 5) -> Affinities:
    """Part pixels within `radius` by −b, b being how far a boundary between them tops both.

    A pixel on a boundary belongs to neither side, and so repels neither.

    Examples
    --------
    >>> repulsive_contours([[0, 1.0, 0, 0]], radius=2).weights[:2, 0, 0].round(2).tolist()
    [0.0, -1.0]
    """
    lines = as_lines(occlusions)
    between = intervening_contours(lines, radius, scale=1.0)
    weights = np.zeros_like(between.weights)
    for weight, openness, offset in zip(weights, between.weights, between.offsets, strict=True):
        one, other = overlap(lines.shape, offset)
        excess = np.log(openness[one]) + np.maximum(lines[one], lines[other])
        weight[one] = np.where(excess < -1e-6, excess, 0)
    return Affinities(between.offsets, weights)


def _reduced(lines: np.ndarray) -> np.ndarray:
    small = shrink_lines(lines, working_shape(lines.shape, _PIXELS))
    return np.minimum(small / np.float32(usual_peak(small) or 1), 1)
