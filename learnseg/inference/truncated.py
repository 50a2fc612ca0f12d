"""The robust truncated prior: few compatible pairs of labels an edge, and otherwise one cost.

Kumar and Torr, "Fast memory-efficient generalized belief propagation", ECCV 2006.

`TruncatedPrior` holds the lists, and `pose_prior` makes them from the candidate poses of parts.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from learnseg._checks import check_edges
from learnseg._jit import kernel

KINDS = ("linear", "quadratic", "potts")


@dataclass(frozen=True, eq=False)
class TruncatedPrior:
    """Pairwise costs for `Energy.graph`, as lists. `pose_prior` builds one from poses.

    Attributes
    ----------
    pairs : ndarray of shape (k, 3)
        Each compatible pair's edge, its first node's label and its second node's label.
        They are stored in order of edge.
    costs : ndarray of shape (k,)
        Each at most its edge's ceiling.
    ceilings : ndarray of shape (m,)
        What every other pair of labels costs on each edge. +inf forbids them.

    References
    ----------
    Kumar and Torr, "Fast memory-efficient generalized belief propagation", ECCV 2006.

    Examples
    --------
    >>> TruncatedPrior([(0, 0, 1)], [0.5], [3]).tables(2).tolist()
    [[[3.0, 0.5], [3.0, 3.0]]]
    """

    pairs: np.ndarray
    costs: np.ndarray
    ceilings: np.ndarray

    def __init__(self, pairs: ArrayLike, costs: ArrayLike, ceilings: ArrayLike) -> None:
        given = np.asarray(pairs)
        costs, ceilings = np.array(costs, float), np.array(ceilings, float)
        if given.size and (given.shape[1:] != (3,) or given.dtype.kind not in "iu"):
            raise ValueError(f"pairs must be integers (k, 3), not {given.dtype} {given.shape}")
        pairs = given.reshape(-1, 3).astype(np.int64, order="C")
        if costs.shape != (len(pairs),) or ceilings.ndim != 1:
            raise ValueError("give one cost a pair and one ceiling an edge")
        if pairs.min(initial=0) < 0 or pairs[:, 0].max(initial=-1) >= len(ceilings):
            raise ValueError("pairs must name an edge that has a ceiling, and labels from 0")
        if not (ceilings > -np.inf).all() or not np.isfinite(costs).all():
            raise ValueError("costs must be finite, and ceilings finite or +inf")
        if (costs > ceilings[pairs[:, 0]]).any():
            raise ValueError("a compatible pair costs more than its edge's ceiling")
        if (pairs[1:, 0] < pairs[:-1, 0]).any():
            order = np.argsort(pairs[:, 0], kind="stable")
            pairs, costs = pairs[order], costs[order]
        for name, value in ("pairs", pairs), ("costs", costs), ("ceilings", ceilings):
            value.flags.writeable = False  # Kernels index with these.
            object.__setattr__(self, name, value)

    @cached_property
    def n_labels(self) -> int:
        """The fewest labels that the pairs need."""
        return int(max(self.pairs[:, 1].max(initial=0), self.pairs[:, 2].max(initial=0))) + 1

    @cached_property
    def firsts(self) -> np.ndarray:
        """Edge e has the pairs from `firsts[e]` up to `firsts[e + 1]`."""
        return np.searchsorted(self.pairs[:, 0], np.arange(len(self.ceilings) + 1))

    @cached_property
    def ends(self) -> np.ndarray:
        """The pairs' labels as (2, k) unsigned integers, which index fastest."""
        return self.pairs[:, 1:].T.astype(np.uint32, order="C")

    def paid(self, labels: np.ndarray) -> np.ndarray:
        """Return each edge's cost, given its ends' labels (m, 2)."""
        if labels.shape != (len(self.ceilings), 2):
            raise ValueError(f"give two labels for each of the {len(self.ceilings)} edges")
        return _look_up(self.firsts, self.ends, self.costs, self.ceilings.copy(), labels)

    def lists(self, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return `heads`, `partners` and `numbers`, which list each label's compatible pairs.

        Label a of end 0 or 1 of edge e owns the entries from `heads[2 e + end, a]` up to
        `heads[2 e + end, a + 1]`. Each is the other end's label and the pair's row in `pairs`.
        """
        if self.n_labels > size:
            raise ValueError(f"the prior names label {self.n_labels - 1}, but there are {size}")
        heads, partners, numbers, repeated = _index(self.pairs, len(self.ceilings), size)
        if repeated >= 0:
            raise ValueError(f"the pair {self.pairs[repeated].tolist()} is listed twice")
        return heads, partners, numbers

    def tables(self, size: int) -> np.ndarray:
        """Return the dense (m, size, size) costs."""
        tables = np.repeat(self.ceilings, size * size).reshape(-1, size, size)
        tables[tuple(self.pairs.T)] = self.costs
        return tables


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


def pad_costs(rows: Sequence[ArrayLike]) -> np.ndarray:
    """Stack nodes' unary costs, and forbid the labels that a node lacks."""
    sizes = np.array([np.size(row) for row in rows])
    costs = np.full((len(rows), sizes.max()), np.inf)
    costs[np.arange(sizes.max()) < sizes[:, None]] = np.concatenate(rows)
    return costs


@kernel
def _look_up(
    firsts: np.ndarray, ends: np.ndarray, costs: np.ndarray, paid: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    for edge in range(len(paid)):
        a, b = labels[edge, 0], labels[edge, 1]
        for pair in range(firsts[edge], firsts[edge + 1]):
            if ends[0, pair] == a and ends[1, pair] == b:
                paid[edge] = costs[pair]
                break
    return paid


@kernel
def _index(
    pairs: np.ndarray, n_edges: int, size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    heads = np.zeros((2 * n_edges, size + 1), np.int64)
    for number in range(len(pairs)):
        for end in range(2):
            heads[2 * pairs[number, 0] + end, pairs[number, 1 + end]] += 1
    total = 0
    for side in range(len(heads)):
        for label in range(size + 1):
            total += heads[side, label]
            heads[side, label] = total
    partners, numbers = np.empty(total, np.int64), np.empty(total, np.int64)
    for number in range(len(pairs) - 1, -1, -1):
        for end in range(2):
            side, label = 2 * pairs[number, 0] + end, pairs[number, 1 + end]
            heads[side, label] -= 1
            partners[heads[side, label]] = pairs[number, 2 - end]
            numbers[heads[side, label]] = number
    seen = np.zeros(size, np.int64)  # One past the entry that last named each partner.
    for side in range(0, len(heads), 2):
        for label in range(size):
            for entry in range(heads[side, label], heads[side, label + 1]):
                if seen[partners[entry]] > heads[side, label]:
                    return heads, partners, numbers, numbers[entry]
                seen[partners[entry]] = entry + 1
    return heads, partners, numbers, -1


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
