"""Exact one-to-one matching of boundary pixels: most pairs first, then least total distance.

This is a maximum-weight matching in which a pair is worth a huge constant less its distance. It is
kept optimal while predicted pixels come and go, so a sweep over thresholds pays only for the pixels
that change. Every pixel (a node) has a price, its dual variable, and the matching is optimal when

1. no pair is worth more than its two prices, and a matched pair is worth exactly that;
2. no price is below its node's floor, and an unmatched node's price is its floor.

A change breaks only rule 2, at one node, and one shortest-path search from that node mends it.
Prices are integers, so nothing depends on rounding or on the order of the changes.

A node's neighbours are listed when a search first needs them, in a store whose size is in
proportion to the number of nodes. Indices are unsigned, which spares numba a test at each use.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from learnseg._jit import inlined, kernel
from learnseg.metrics.pair_count import count_pairs

_DISTANCE_BITS = 20  # Distances are rounded to a millionth of the radius.
# Floors differ by less than one unit of distance. They choose among equally good predicted pixels,
# so that the choice does not depend on which thresholds came before.
_TIE_BITS = 16
_PAIR_WORTH = 1 << 60  # Above the total distance of 16 million pairs.
_ABSENT = 1 << 62  # The price of a pixel that is not in the map: no pair can afford it.
_NONE = np.uint32(2**32 - 1)
_ONE = np.uint64(1)
_STORED_PER_NODE = 16
_RUN = np.uint64(4)  # Most rows hold no more neighbours than this.


def match_changing_map(
    changes: NDArray, starts: NDArray, truths: list[NDArray], radius: float
) -> tuple[NDArray, NDArray, NDArray]:
    """Match every state of a changing binary map with every annotator.

    Parameters
    ----------
    changes, starts : arrays of int
        The map starts empty, and step k flips the flat indices `changes[starts[k]:starts[k + 1]]`.
    truths : list of (H, W) arrays of bool
    radius : float
        The greatest distance within a pair, in pixels.

    Returns
    -------
    pairs : (steps,) array of int
        The number of pairs, summed over annotators.
    sizes : (steps,) array of int
        The number of pixels in the map.
    matched : (steps,) array of int
        How many of them any annotator matched.
    """
    sizes = _sizes(changes, starts, truths[0].size)
    if len(truths) == 1:
        pairs = count_pairs(changes, starts, truths[0], radius)
        return pairs, sizes, pairs
    pairs, matched = _tally(_match(changes, starts, truths, radius)[0])
    return pairs, sizes, matched


def match_map(prediction: NDArray, truth: NDArray, radius: float) -> tuple[NDArray, NDArray]:
    """Return the flat indices of the paired pixels of two bool maps, pair by pair."""
    predicted = np.flatnonzero(prediction)
    _, pixels, mates = _match(predicted, np.array([0, len(predicted)]), [truth], radius)
    paired = np.flatnonzero(mates[: len(predicted)] != _NONE)
    return pixels[paired], pixels[mates[paired]]


def _match(
    changes: NDArray, starts: NDArray, truths: list[NDArray], radius: float
) -> tuple[NDArray, NDArray, NDArray]:
    """Return how many mates each predicted node gains at each step.

    The last annotator's nodes, as flat indices with the predicted ones first, and their mates
    follow.
    """
    height, width = truths[0].shape
    # For each side and place, how many of that side's nodes precede it.
    ranks = np.empty((2, height, width + 1), np.uint32)
    ever = np.zeros((height, width), bool)
    ever.ravel()[changes] = True
    predicted = np.flatnonzero(ever)
    points = _rank_pixels(predicted, ranks[0])
    nodes = ranks[0].ravel()[changes + changes // width]
    gains = np.zeros((len(starts) - 1, len(predicted)), np.min_scalar_type(-len(truths) - 1))

    down, across = (np.arange(min(int(radius) + 1, side)) for side in (height, width))
    half_widths = np.sqrt(radius * radius - down**2).astype(np.intp)
    scale = (1 << _DISTANCE_BITS) / max(radius, 1.0)
    distances = (np.sqrt(down[:, None] ** 2 + across**2) * scale + 0.5).astype(np.uint32)
    square = np.ones((2 * len(down) - 1, 2 * len(across) - 1), np.uint8)
    floors = _scramble(predicted)
    for truth in truths:
        lines = np.ascontiguousarray(truth, bool)
        true = np.flatnonzero(lines)
        rows, columns = np.concatenate([points, _rank_pixels(true, ranks[1])], axis=1)
        near = np.flatnonzero(cv2.dilate(lines.view(np.uint8), square).view(bool).ravel()[changes])
        layout = len(predicted), rows, columns, ranks, half_widths, distances
        mates = _follow(nodes[near], np.searchsorted(near, starts), layout, floors, gains)
    return gains, np.concatenate([predicted, true]), mates


def _scramble(numbers: NDArray) -> NDArray:
    """Hash to `_TIE_BITS` bits, so that ties favour no direction in the image."""
    for _ in range(2):
        numbers = (numbers ^ numbers >> 15) * 0x2C1B3C6D & 0xFFFFFFFF
    return numbers >> (32 - _TIE_BITS)


@kernel
def _rank_pixels(pixels: NDArray, ranks: NDArray) -> NDArray:
    """Fill `ranks` for these rising flat indices, and return their rows and columns."""
    places, width = ranks.ravel(), ranks.shape[1] - 1
    points = np.empty((2, len(pixels)), np.uint32)
    start = row = 0
    for rank in range(len(pixels)):
        while pixels[rank] >= (row + 1) * width:
            row += 1
        points[0, rank], points[1, rank] = row, pixels[rank] - row * width
        stop = pixels[rank] + row + 1
        for place in range(np.uint64(start), np.uint64(stop)):
            places[place] = rank
        start = stop
    places[start:] = len(pixels)
    return points


@kernel
def _sizes(changes: NDArray, starts: NDArray, area: int) -> NDArray:
    present = np.zeros(area, np.bool_)
    sizes = np.empty(len(starts) - 1, np.int64)
    size = 0
    for step in range(len(sizes)):
        for pixel in changes[starts[step] : starts[step + 1]]:
            present[pixel] = not present[pixel]
            size += 1 if present[pixel] else -1
        sizes[step] = size
    return sizes


@kernel
def _tally(gains: NDArray) -> tuple[NDArray, NDArray]:
    """Each step's pairs, and its predicted nodes with any mate."""
    pairs, matched = np.zeros(len(gains), np.int64), np.zeros(len(gains), np.int64)
    mates = np.zeros(gains.shape[1], np.int16)
    for step in range(len(gains)):
        total = some = 0
        for node in range(len(mates)):
            mates[node] += gains[step, node]
            total += mates[node]
            some += mates[node] != 0
        pairs[step], matched[step] = total, some
    return pairs, matched


@kernel
def _follow(
    changes: NDArray, starts: NDArray, layout: tuple, ties: NDArray, gains: NDArray
) -> NDArray:
    """Add one annotator's part to `gains`, and return each node's mate after the last step."""
    n_predicted, count = layout[0], len(layout[1])
    floors, prices = np.zeros(count, np.int64), np.zeros(count, np.int64)
    for node in range(n_predicted):
        floors[node], prices[node] = ties[node], _ABSENT
    mates = np.full(count, _NONE, np.uint32)
    # Node n's list is `spans[n, 0]:spans[n, 1]` of the others and costs. The last span is in use.
    room = _STORED_PER_NODE * (count + 1)
    store = (
        np.zeros((count + 1, 2), np.uint64),
        np.empty(room, np.uint32),
        np.empty(room, np.uint32),
    )
    scratch = np.full(count, _ABSENT, np.int64), np.empty((3, count + 1), np.uint32)
    roots = np.empty(2 * n_predicted, np.uint32)
    for step in range(len(gains)):
        # Arrivals go before deserted truth nodes: when a line shifts sideways, they take over its
        # mates with no long search.
        arrivals = deserted = 0
        for node in changes[starts[step] : starts[step + 1]]:
            if prices[node] == _ABSENT:
                roots[arrivals] = node
                arrivals += 1
                continue
            prices[node] = _ABSENT
            if mates[node] != _NONE:
                roots[n_predicted + deserted] = mates[node]
                deserted += 1
                mates[mates[node]] = _NONE
                mates[node] = _NONE
                gains[step, node] -= 1
        for i in range(arrivals + deserted):
            root = roots[i if i < arrivals else n_predicted + i - arrivals]
            if i < arrivals:
                prices[root] = _PAIR_WORTH
            if mates[root] != _NONE:
                continue
            end, loser = _mend(root, layout, store, floors, prices, mates, scratch)
            if end != root and i < arrivals:
                gains[step, root] += 1
                if loser != _NONE:
                    gains[step, loser] -= 1
            elif end != root and loser == _NONE:
                gains[step, end] += 1
    return mates


@inlined
def _mend(
    root: int,
    layout: tuple,
    store: tuple,
    floors: NDArray,
    prices: NDArray,
    mates: NDArray,
    scratch: tuple,
) -> tuple[int, int]:
    """Restore rule 2 at the unmatched `root`, by Dijkstra's search along alternating paths.

    The best path ends at an unmatched node of the other side, which adds a pair, or at one whose
    mate's price falls to its floor, and which then gives that mate up. Returns this end and the
    mate that it had. The end is the root itself if it stays unmatched.
    """
    spans, others, costs = store
    lengths, lists = scratch
    parents, reached, frontier = 0, 1, 2
    best, end = prices[root] - floors[root], root
    node, length = root, 0
    n_reached = size = np.uint64(0)
    while length < best:
        if spans[node, 1] == 0:
            _list_neighbours(node, layout, store)
        base = length + prices[node] - _PAIR_WORTH
        for edge in range(spans[node, 0], spans[node, 1]):
            other = others[edge]
            through = base + prices[other] + (np.int64(costs[edge]) << _TIE_BITS)
            if through >= min(best, lengths[other]):
                continue
            is_new = np.uint64(lengths[other] == _ABSENT)
            lengths[other], lists[parents, other], lists[reached, n_reached] = through, node, other
            n_reached += is_new
            mate = mates[other]
            if mate == _NONE:
                best, end = through, other
                continue
            if through + prices[mate] - floors[mate] < best:
                best, end = through + prices[mate] - floors[mate], other
            lists[frontier, size] = other
            size += is_new
        # The frontier is about as long as a list of neighbours, and a scan beats a heap.
        length, nearest = best, size
        for slot in range(size):
            key = lengths[lists[frontier, slot]]
            nearest = slot if key < length else nearest  # type: ignore[assignment]
            length = min(key, length)
        if length < best:
            node = mates[lists[frontier, nearest]]
            size -= _ONE
            lists[frontier, nearest] = lists[frontier, size]

    prices[root] -= best
    for i in range(n_reached):
        other = lists[reached, i]
        if lengths[other] < best:
            prices[other] += best - lengths[other]
            prices[mates[other]] -= best - lengths[other]
        lengths[other] = _ABSENT

    loser, other = mates[end], end
    if loser != _NONE:
        mates[loser] = _NONE
    while other != _NONE and end != root:
        node = lists[parents, other]
        mates[other] = node
        mates[node], other = other, mates[node]
    return end, loser


@inlined
def _list_neighbours(node: int, layout: tuple, store: tuple) -> None:
    """Put the other side's nodes within the radius in store, and empty the store if it is full."""
    n_predicted, rows, columns, ranks, half_widths, distances = layout
    spans, others, costs = store
    if spans[-1, 1] + len(rows) + _RUN > len(others):
        for i in range(len(spans)):
            spans[i, 0] = spans[i, 1] = 0
    side = np.uint64(node < n_predicted)
    offset = np.uint64(n_predicted) * side
    row, column = int(np.int64(rows[node])), int(np.int64(columns[node]))
    start = end = max(spans[-1, 1], _ONE)
    for y in range(max(row - len(half_widths) + 1, 0), min(row + len(half_widths), ranks.shape[1])):
        # Within one row, the neighbours are a run of consecutive numbers.
        half_width = half_widths[np.uint64(abs(y - row))]
        left, right = max(column - half_width, 0), min(column + half_width + 1, ranks.shape[2] - 1)
        low = ranks[side, np.uint64(y), np.uint64(left)] + offset
        count = ranks[side, np.uint64(y), np.uint64(right)] + offset - low
        for i in range(_RUN):  # Whatever the count, which spares a branch.
            others[end + i] = low + i
        for i in range(_RUN, count):
            others[end + i] = low + i
        end += count
    for edge in range(start, end):
        down, across = rows[others[edge]] - row, columns[others[edge]] - column
        costs[edge] = distances[np.uint64(abs(down)), np.uint64(abs(across))]
    spans[node, 0], spans[node, 1], spans[-1, 1] = start, end, end
