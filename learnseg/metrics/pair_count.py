"""The most pairs that a changing map and one annotator can form, whichever they are.

With one annotator every score depends on that number alone, so distances need not be compared. The
matching is kept from step to step, and grown by the search of Pothen and Fan, "Computing the block
triangular form of a sparse matrix", 1990: depth first, with a look ahead for a free node, in phases
that visit each node once. No pair is ever listed. The nodes lie in square cells as wide as the
tolerance, and a search takes the nodes that it visits out of the nine cells around it.
"""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from learnseg._jit import inlined, kernel

_NONE = -1
_SMALLEST_CELL = 4
_NEAR_ENOUGH = 2  # A squared distance at which the look ahead stops seeking a nearer node.


def count_pairs(changes: NDArray, starts: NDArray, truth: NDArray, radius: float) -> NDArray:
    """The number of pairs after each step, for the arguments of `match_changing_map`."""
    if not (len(changes) and truth.any()):
        return np.zeros(len(starts) - 1, np.int64)
    height, width = truth.shape
    side = max(math.ceil(radius), _SMALLEST_CELL)
    grid = np.zeros((height // side + 3, width // side + 3), np.uint8)  # With an empty frame.

    def cell_of(pixels: NDArray) -> NDArray:
        return (pixels // width // side + 1) * grid.shape[1] + pixels % width // side + 1

    true = np.flatnonzero(truth)
    grid.ravel()[cell_of(true)] = 1
    near = np.flatnonzero(cv2.dilate(grid, np.ones((3, 3), np.uint8)).ravel()[cell_of(changes)])
    predicted, nodes = np.unique(changes[near], return_inverse=True)
    pixels = np.concatenate([predicted, true])
    cells = cell_of(pixels)
    # Each side has its own share of the pools: a cell's room is first[side, c]:first[side, c + 1].
    sides = cells[: len(predicted)], cells[len(predicted) :]
    first = np.cumsum([np.bincount(one + 1, minlength=grid.size + 1) for one in sides], axis=1)
    around = np.array([0, -1, 1])
    around = (around[:, None] * grid.shape[1] + around).ravel()
    points = np.column_stack([*np.divmod(pixels, width), cells]).astype(np.int32)
    steps = np.searchsorted(near, starts)
    return _follow(nodes, steps, points, len(predicted), first, around, int(radius * radius))


@kernel
def _follow(
    changes: NDArray,
    starts: NDArray,
    points: NDArray,
    n_predicted: int,
    first: NDArray,
    around: NDArray,
    limit: int,
) -> NDArray:
    """`points` holds each node's row, column and cell, and `limit` is the squared radius."""
    count = len(points)
    present = np.arange(count) >= n_predicted
    mates = np.full(count, _NONE, np.int32)
    pools = np.empty((2, count, 3), np.int32)  # Of free nodes, and of matched ones.
    ends = np.empty((2, first.shape[1]), np.intp)
    path = np.empty(count + 1, np.int32)
    pairs = np.zeros(len(starts) - 1, np.int64)
    size = total = 0
    for step in range(len(pairs)):
        for node in changes[starts[step] : starts[step + 1]]:
            present[node] = not present[node]
            size += 1 if present[node] else -1
            if mates[node] != _NONE:
                mates[mates[node]] = _NONE
                mates[node] = _NONE
                total -= 1
        # Searches that fail cost most, so they start from the side with fewer free nodes.
        active = np.flatnonzero(present)
        roots, others, room = active[:size], active[size:], first[1]
        if len(roots) > len(others):
            roots, others, room = others, roots, first[0]
        again = starts[step + 1] > starts[step] and total < len(roots)
        while again:
            for cell in range(len(room)):
                ends[0, cell] = ends[1, cell] = room[cell]
            for node in others:
                _put(node, points, pools, ends, int(mates[node] != _NONE))
            gained, again = _phase(roots, mates, points, pools, room, ends, around, limit, path)
            total += gained
            around[1:] = around[:0:-1].copy()  # The next phase wanders in other directions.
        pairs[step] = total
    return pairs


@kernel
def _phase(
    roots: NDArray,
    mates: NDArray,
    points: NDArray,
    pools: NDArray,
    room: NDArray,
    ends: NDArray,
    around: NDArray,
    limit: int,
    path: NDArray,
) -> tuple[int, bool]:
    """Search from every free root. Return the pairs gained, and whether more may be possible."""
    gained, blocked, again = 0, False, False
    for root in roots:
        if mates[root] != _NONE:
            continue
        depth, path[0] = 0, root
        end = _take(points[root], pools[0], room, ends[0], around, limit, _NEAR_ENOUGH)
        while end == _NONE and depth >= 0:
            other = _take(points[path[depth]], pools[1], room, ends[1], around, limit, limit)
            if other == _NONE:
                depth -= 1
                continue
            depth += 1
            path[depth] = mates[other]
            end = _take(points[path[depth]], pools[0], room, ends[0], around, limit, _NEAR_ENOUGH)
        if end == _NONE:
            again |= blocked  # An earlier path may have used up this root's way.
            continue
        gained += 1
        blocked |= depth > 0
        _put(end, points, pools, ends, 1)
        for node in path[: depth + 1][::-1]:
            mates[end] = node
            mates[node], end = end, mates[node]
    return gained, again


@inlined
def _put(node: int, points: NDArray, pools: NDArray, ends: NDArray, pool: int) -> None:
    row, column, cell = points[node, 0], points[node, 1], points[node, 2]
    slot = ends[pool, cell]
    pools[pool, slot, 0], pools[pool, slot, 1], pools[pool, slot, 2] = row, column, node
    ends[pool, cell] += 1


@inlined
def _take(
    point: NDArray,
    pool: NDArray,
    room: NDArray,
    ends: NDArray,
    around: NDArray,
    limit: int,
    enough: int,
) -> int:
    """Remove and return a node within the radius: the nearest of the first cell that has one."""
    for offset in around:
        cell = point[2] + offset
        least, found = limit + 1, _NONE
        for slot in range(room[cell], ends[cell]):
            distance = (pool[slot, 0] - point[0]) ** 2 + (pool[slot, 1] - point[1]) ** 2
            if distance < least:
                least, found = distance, slot
                if distance <= enough:
                    break
        if found != _NONE:
            node = pool[found, 2]
            ends[cell] -= 1
            for field in range(3):
                pool[found, field] = pool[ends[cell], field]
            return node
    return _NONE
