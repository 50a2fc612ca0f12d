"""The truncated prior of a pictorial structure, from the candidate poses of its parts.

Kumar, Torr and Zisserman, "OBJ CUT", CVPR 2005.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from learnseg._jit import kernel
from learnseg.inference.energy import check_edges
from learnseg.inference.truncated import TruncatedPrior

KINDS = ("linear", "quadratic", "potts")


def pose_prior(
    poses: Sequence[ArrayLike],
    edges: ArrayLike,
    offsets: Sequence[ArrayLike] | np.ndarray,
    ranges: Sequence[ArrayLike] | np.ndarray,
    ceiling: ArrayLike,
    *,
    kind: str = "quadratic",
    periods: ArrayLike | None = None,
) -> TruncatedPrior:
    """List the pairs of poses that lie within range of each other.

    On an edge, poses p of the first part and q of the second are a distance
    d = |(q − p − offset) / range| apart, and are compatible if d < 1.

    Parameters
    ----------
    poses : list of arrays of shape (L_i, D)
        Each part's candidates, such as (x, y, log scale, angle, mirrored). The search is quickest
        if the first coordinate is a position.
    edges : array of shape (m, 2)
    offsets, ranges : for each edge, an array of shape (D,) or (L_first, D)
        The expected q − p, and how far each coordinate may stray (inf: freely). A row for each pose
        of the first part lets them turn, grow and mirror with it.
    ceiling : float or array of shape (m,)
        The cost of an incompatible pair.
    kind : {"linear", "quadratic", "potts"}, default "quadratic"
        A compatible pair costs ceiling × d, ceiling × d², or nothing.
    periods : array of shape (D,), optional
        Such as 2π for an angle, and 0 for a coordinate that does not wrap round.

    Returns
    -------
    TruncatedPrior
        For `Energy.graph` with the same edges.

    References
    ----------
    Kumar, Torr and Zisserman, "OBJ CUT", CVPR 2005.

    Examples
    --------
    >>> prior = pose_prior([[[0], [10]], [[6], [30]]], [(0, 1)], [[5]], [[2]], 4, kind="linear")
    >>> prior.pairs.tolist(), prior.costs.tolist()
    ([[0, 0, 0]], [2.0])
    """
    if kind not in KINDS:
        raise ValueError(f"kind must be one of {', '.join(KINDS)}, not {kind!r}")
    parts = [np.asarray(part, float) for part in poses]
    if not parts or any(
        p.ndim != 2 or not p.size or p.shape[1] != parts[0].shape[1] for p in parts
    ):
        raise ValueError("each part needs poses of shape (L, D), at least one, with the same D")
    links, sizes = check_edges(edges, len(parts)), np.array([len(part) for part in parts])
    if len(offsets) != len(links) or len(ranges) != len(links):
        raise ValueError(f"give offsets and ranges for each of the {len(links)} edges")
    stacked = np.zeros((len(parts), sizes.max(), parts[0].shape[1]))
    orders = np.zeros(stacked.shape[:2], np.int64)
    for row, order, part in zip(stacked, orders, parts, strict=True):
        row[: len(part)], order[: len(part)] = part, np.argsort(part[:, 0], kind="stable")
    centres = stacked[links[:, 0]]
    reaches = np.ones_like(centres)
    for edge, size in enumerate(sizes[links[:, 0]].tolist()):
        centres[edge, :size] += offsets[edge]
        reaches[edge, :size] = ranges[edge]
    wraps = np.zeros(stacked.shape[2])
    wraps[:] = 0 if periods is None else periods
    if not all(np.isfinite(values).all() for values in (stacked, centres, wraps)):
        raise ValueError("poses, offsets and periods must be finite")
    ceilings = np.full(len(links), ceiling, float)
    if not ((reaches > 0).all() and (ceilings >= 0).all()):
        raise ValueError("ranges must be positive, and the ceiling 0 or more")
    if kind != "potts" and np.isinf(ceilings).any():
        raise ValueError('only kind="potts" can have an infinite ceiling')
    search = stacked, orders, sizes, links, centres, reaches, wraps
    room, found = 0, 8 * len(links) * stacked.shape[1] + 1
    while found > room:
        room = found
        pairs, squares = np.empty((room, 3), np.int64), np.empty(room)
        found = _within_range(*search, pairs, squares)
    pairs, squares = pairs[:found], squares[:found]
    if kind == "potts":
        return TruncatedPrior(pairs, np.zeros(found), ceilings)
    shares = np.sqrt(squares) if kind == "linear" else squares
    return TruncatedPrior(pairs, ceilings[pairs[:, 0]] * shares, ceilings)


@kernel
def _within_range(
    poses: np.ndarray,
    orders: np.ndarray,
    sizes: np.ndarray,
    edges: np.ndarray,
    centres: np.ndarray,
    reaches: np.ndarray,
    periods: np.ndarray,
    pairs: np.ndarray,
    squares: np.ndarray,
) -> int:
    """Count the compatible pairs, and write as many as there is room for."""
    found = 0
    ranked, sums = np.empty((len(periods), poses.shape[1])), np.empty(poses.shape[1])
    for edge in range(len(edges)):
        first, second = edges[edge, 0], edges[edge, 1]
        for rank in range(sizes[second]):
            for axis in range(len(periods)):
                ranked[axis, rank] = poses[second, orders[second, rank], axis]
        for a in range(sizes[first]):
            centre, reach = centres[edge, a, 0], np.inf if periods[0] else reaches[edge, a, 0]
            low = high = 0
            for rank in range(sizes[second]):
                low += ranked[0, rank] < centre - reach
                high += ranked[0, rank] <= centre + reach
            sums[: high - low] = 0
            for axis in range(len(periods)):
                near, centre, period = ranked[axis, low:high], centres[edge, a, axis], periods[axis]
                scale, turns = 1 / reaches[edge, a, axis], 1 / period if period else 0.0
                for index in range(len(near)):
                    gap = near[index] - centre
                    gap = (gap - period * np.rint(gap * turns)) * scale
                    sums[index] += gap * gap
            for index in range(high - low):
                if sums[index] < 1:
                    if found < len(pairs):
                        pairs[found, 0], pairs[found, 1] = edge, a
                        pairs[found, 2], squares[found] = orders[second, low + index], sums[index]
                    found += 1
    return found
