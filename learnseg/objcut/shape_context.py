"""Shape contexts: which point of one outline is which point of another.

Points are (row, column). Matching ignores position and size, but not rotation or mirroring.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.special import xlogy

_SECTORS = 12
_RING_EDGES = np.geomspace(0.125, 2, 5)[:-1]  # In mean distances between the shape's points.
_UNMATCHED_COST = 0.45


def match_shapes(
    source: np.ndarray, target: np.ndarray, n_rounds: int = 2, stiffness: float = 1.0
) -> "Match":
    """Match two sets of points one to one by their shape contexts.

    Parameters
    ----------
    source, target : (N, 2) and (M, 2) arrays
    n_rounds : int, default 2
        Each round after the first matches the source as the round before warped it. The cost is
        the mean over the rounds, so that a shape which has to be bent far costs more.
    stiffness : float, default 1.0
        The warp's regularisation; see `fit_warp`.

    Returns
    -------
    Match

    References
    ----------
    S. Belongie, J. Malik and J. Puzicha. Shape matching and object recognition using shape
    contexts. IEEE PAMI 24(4), 2002.

    Examples
    --------
    >>> points = outline_points(np.tri(40, dtype=bool), 30)
    >>> match = match_shapes(points, 2 * points + 5)
    >>> match.cost < 0.02, bool(np.allclose(match.warp(points), 2 * points + 5))
    (True, True)
    """
    if n_rounds < 1:
        raise ValueError(f"n_rounds must be at least 1, not {n_rounds}")
    source, target = np.asarray(source, float), np.asarray(target, float)
    wanted, moved, total = np.sqrt(shape_contexts(target)), source, 0.0
    for _ in range(n_rounds):
        # The squared Hellinger distance is close to chi-squared, and is one matrix product.
        costs = (1 - np.sqrt(shape_contexts(moved)) @ wanted.T).clip(0, _UNMATCHED_COST)
        rows, columns = linear_sum_assignment(costs)
        total += float(costs[rows, columns].mean())
        good = costs[rows, columns] < _UNMATCHED_COST
        if good.sum() >= 3:
            rows, columns = rows[good], columns[good]
        warp = fit_warp(source[rows], target[columns], stiffness)
        moved = warp(source)
    return Match(np.column_stack([rows, columns]), total / n_rounds, warp)


def outline_points(mask: np.ndarray, n_points: int = 80) -> np.ndarray:
    """Space points evenly along the outer outlines of a mask.

    Parameters
    ----------
    mask : (H, W) array
    n_points : int, default 80

    Returns
    -------
    (n_points, 2) array

    Examples
    --------
    >>> outline_points(np.tri(20), 30).shape
    (30, 2)
    """
    contours, _ = cv2.findContours(
        (np.asarray(mask) != 0).astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE
    )
    if not contours:
        raise ValueError("an empty mask has no outline")
    points = np.concatenate(contours)[:, 0, ::-1].astype(float)
    lengths = np.cumsum(np.linalg.norm(points - np.roll(points, 1, 0), axis=1).clip(1, 2**0.5))
    return points[np.searchsorted(lengths, np.linspace(0, lengths[-1], n_points, endpoint=False))]


def shape_contexts(points: np.ndarray) -> np.ndarray:
    """Describe each point by the log-polar histogram of the other points.

    Parameters
    ----------
    points : (N, 2) array
        At least 3.

    Returns
    -------
    (N, 60) array
        Five rings of twelve sectors. Each row sums to 1.

    Examples
    --------
    >>> shape_contexts(outline_points(np.tri(20), 30)).shape
    (30, 60)
    """
    points = np.asarray(points, float)
    if points.ndim != 2 or points.shape[1] != 2 or len(points) < 3:
        raise ValueError(f"a shape is at least 3 points, (N, 2), but got shape {points.shape}")
    if not np.isfinite(points).all():
        raise ValueError("the points hold NaN or infinite values")
    count, n_bins = len(points), _SECTORS * (len(_RING_EDGES) + 1)
    down, across = (axis[None] - axis[:, None] for axis in points.T)
    distances = np.hypot(down, across)
    rings = np.searchsorted(_RING_EDGES * distances.mean(), distances)
    # No sector ends on an axis or a diagonal, where rounding would decide for many pixels.
    turns = np.arctan2(down, across) / (2 * np.pi)
    sectors = np.floor(turns * _SECTORS + 0.49).astype(int) % _SECTORS
    bins = np.arange(count)[:, None] * n_bins + rings * _SECTORS + sectors
    histograms = np.bincount(bins[~np.eye(count, dtype=bool)], minlength=count * n_bins)
    return histograms.reshape(count, n_bins) / (count - 1)


@dataclass(frozen=True, eq=False)
class Match:
    """A one-to-one matching of two shapes' points.

    Attributes
    ----------
    pairs : (N, 2) int array
        Indices into the source and the target. Points with no good partner are left out.
    cost : float
        From 0 for the same shape to 0.45 for shapes with nothing in common.
    warp : Warp
        Takes points of the source's plane to the target's.
    """

    pairs: np.ndarray
    cost: float
    warp: "Warp"


@dataclass(frozen=True, eq=False)
class Warp:
    """A thin-plate spline. Call it on (N, 2) points to move them."""

    centre: np.ndarray
    size: float
    knots: np.ndarray
    weights: np.ndarray

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return _spline_basis((points - self.centre) / self.size, self.knots) @ self.weights


def fit_warp(source: np.ndarray, target: np.ndarray, stiffness: float = 1.0) -> Warp:
    """Fit a thin-plate spline to pairs of points.

    Parameters
    ----------
    source, target : (N, 2) arrays
    stiffness : float, default 1.0
        The spline is exact at 0, and nearly affine at 1000.

    Returns
    -------
    Warp

    Examples
    --------
    >>> points = outline_points(np.tri(20), 30)
    >>> bool(np.allclose(fit_warp(points, points + 3)(points), points + 3))
    True
    """
    centre = source.mean(axis=0)
    size = float(np.linalg.norm(source - centre, axis=1).mean()) or 1.0
    knots = (source - centre) / size
    basis, count = _spline_basis(knots, knots), len(knots)
    system = np.block([[basis], [basis[:, count:].T, np.zeros((3, 3))]])
    # The small terms keep repeated and collinear points solvable.
    system += np.diag(np.repeat([stiffness + 1e-9, -1e-9], [count, 3]))
    weights = np.linalg.solve(system, np.vstack([target, np.zeros((3, 2))]))
    return Warp(centre, size, knots, weights)


def _spline_basis(points: np.ndarray, knots: np.ndarray) -> np.ndarray:
    squares = cdist(points, knots, "sqeuclidean")
    return np.column_stack([xlogy(squares, squares) / 2, np.ones(len(points)), points])
