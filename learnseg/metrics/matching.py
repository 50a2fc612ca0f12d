"""Exact one-to-one matching of boundary pixels: most pairs first, then least total distance.

This is a maximum-weight matching in which a pair is worth a huge constant less its distance. It is
kept optimal while predicted pixels come and go, so a sweep over thresholds pays only for the pixels
that change. Every pixel (a node) has a price, its dual variable, and the matching is optimal when

1. no pair is worth more than its two prices, and a matched pair is worth exactly that;
2. no price is below its node's floor, and an unmatched node's price is its floor.

A change breaks only rule 2, at one node, and one shortest-path search from that node mends it.
Prices are integers, so nothing depends on rounding or on the order of the changes.
"""

import numpy as np
from numpy.typing import NDArray

from learnseg._jit import kernel

_DISTANCE_BITS = 20  # Distances are rounded to a millionth of the radius.
# Floors differ by less than one unit of distance. They choose among equally good predicted pixels,
# so that the choice does not depend on which thresholds came before.
_TIE_BITS = 16
_PAIR_WORTH = 1 << 60  # Above the total distance of 16 million pairs.
_ABSENT = 1 << 62  # The price of a pixel that is not in the map: no pair can afford it.
_NONE = -1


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
    pixels, ranks = _number_pixels(changes, truths[0].size)
    nodes = ranks[changes]
    pairs = np.zeros(len(starts) - 1, np.int64)
    matched = np.zeros((len(pairs), len(pixels)), np.bool_)
    for truth in truths:
        graph = _build_graph(np.flatnonzero(truth), pixels, ranks, truth.shape, radius)
        _follow(nodes, starts, graph, pairs, matched)
    return pairs, _sizes(nodes, starts, len(pixels)), np.array([*map(np.count_nonzero, matched)])


def match_map(prediction: NDArray, truth: NDArray, radius: float) -> tuple[NDArray, NDArray]:
    """Return the flat indices of the paired pixels of two bool maps, pair by pair."""
    pixels, ranks = _number_pixels(np.flatnonzero(prediction), prediction.size)
    truth_pixels = np.flatnonzero(truth)
    graph = _build_graph(truth_pixels, pixels, ranks, truth.shape, radius)
    count = len(pixels)
    outputs = np.zeros(1, np.int64), np.zeros((1, count), np.bool_)
    mates = _follow(ranks[pixels], np.array([0, count], np.intp), graph, *outputs)[:count]
    paired = mates != _NONE
    return pixels[paired], truth_pixels[mates[paired] - count]


@kernel
def _number_pixels(changes: NDArray, area: int) -> tuple[NDArray, NDArray]:
    """The distinct pixels in raster order, and how many of them precede each flat index."""
    ranks = np.zeros(area + 1, np.int32)
    for pixel in changes:
        ranks[pixel + 1] = 1
    pixels = np.empty(len(changes) + 1, np.intp)
    count = 0
    for pixel in range(area):
        pixels[count] = pixel
        count += ranks[pixel + 1]
        ranks[pixel + 1] = count
    return pixels[:count], ranks


@kernel
def _sizes(nodes: NDArray, starts: NDArray, count: int) -> NDArray:
    effects = np.ones(count, np.int8)
    sizes = np.empty(len(starts) - 1, np.int64)
    size = 0
    for step in range(len(sizes)):
        for node in nodes[starts[step] : starts[step + 1]]:
            size += int(effects[node])
            effects[node] = -effects[node]
        sizes[step] = size
    return sizes


@kernel
def _build_graph(
    truth: NDArray, pixels: NDArray, ranks: NDArray, shape: tuple[int, int], radius: float
) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """List each node's neighbours within the radius. Predicted nodes come first, then the truth.

    Node n's edges are `first[n]:first[n + 1]` of `others` and `costs`.
    """
    height, width = shape
    predicted = len(pixels)
    reach = min(int(radius), height - 1)
    squared_radius = radius * radius
    half_widths = np.sqrt(squared_radius - np.arange(reach + 1) ** 2).astype(np.intp)
    # Within one row, the predicted nodes near a truth pixel are a run of consecutive numbers.
    runs = np.zeros((len(truth), 2 * reach + 1, 2), np.int32)
    first = np.zeros(predicted + len(truth) + 1, np.intp)
    for i in range(len(truth)):
        row, column = divmod(truth[i], width)
        for down in range(max(-reach, -row), min(reach + 1, height - row)):
            half_width = half_widths[abs(down)]
            low = ranks[(row + down) * width + max(column - half_width, 0)]
            high = ranks[(row + down) * width + min(column + half_width + 1, width)]
            runs[i, down + reach, 0], runs[i, down + reach, 1] = low, high
            first[predicted + i + 1] += high - low
            for node in range(low, high):
                first[node + 1] += 1
    first = np.cumsum(first)

    others = np.empty(first[-1], np.uint32)
    costs = np.empty(first[-1], np.int32)
    cursors = first.copy()
    scale = (1 << _DISTANCE_BITS) / max(radius, 1.0)
    for i in range(len(truth)):
        for down in range(-reach, reach + 1):
            for node in range(runs[i, down + reach, 0], runs[i, down + reach, 1]):
                across = pixels[node] - truth[i] - down * width
                cost = int(np.sqrt(across * across + down * down) * scale + 0.5)
                others[cursors[node]], others[cursors[predicted + i]] = predicted + i, node
                costs[cursors[node]] = costs[cursors[predicted + i]] = cost
                cursors[node] += 1
                cursors[predicted + i] += 1

    floors = np.zeros(predicted + len(truth), np.int64)
    for node in range(predicted):
        floors[node] = _scramble(pixels[node])
    return first, others, costs, floors


@kernel
def _scramble(number: int) -> int:
    """Hash to `_TIE_BITS` bits, so that ties favour no direction in the image."""
    for _ in range(2):
        number = (number ^ number >> 15) * 0x2C1B3C6D & 0xFFFFFFFF
    return number >> (32 - _TIE_BITS)


@kernel
def _follow(
    changes: NDArray, starts: NDArray, graph: tuple, pairs: NDArray, matched: NDArray
) -> NDArray:
    """Add each step's number of pairs to `pairs` and mark its matched nodes in `matched`.

    Returns each node's mate after the last step.
    """
    first, others, _, floors = graph
    count, predicted = len(floors), matched.shape[1]
    prices = floors.copy()
    prices[:predicted] = _ABSENT
    mates = np.full(count, _NONE, np.int32)
    scratch = (
        np.full(count, _ABSENT, np.int64),
        np.empty(count, np.int32),
        np.empty(count, np.int32),
        np.empty((len(others) // 2 + 2, 2), np.int64),
    )
    roots = np.empty(predicted, np.int32)
    for step in range(len(pairs)):
        # Arrivals fill `roots` from the front and deserted truth nodes from the back. Arrivals go
        # first: when a line shifts sideways they take over its mates with no long search.
        arrivals, deserted = 0, predicted
        for node in changes[starts[step] : starts[step + 1]]:
            if first[node] == first[node + 1]:
                continue
            if prices[node] == _ABSENT:
                roots[arrivals] = node
                arrivals += 1
                continue
            prices[node] = _ABSENT
            if mates[node] != _NONE:
                deserted -= 1
                roots[deserted] = mates[node]
                mates[mates[node]] = _NONE
                mates[node] = _NONE
        for root in roots[:arrivals]:
            prices[root] = _PAIR_WORTH
            _mend(root, graph, prices, mates, scratch)
        for root in roots[deserted:]:
            if mates[root] == _NONE:
                _mend(root, graph, prices, mates, scratch)
        row = matched[step]
        total = 0
        for node in range(predicted):
            row[node] |= mates[node] != _NONE
            total += mates[node] != _NONE
        pairs[step] += total
    return mates


@kernel
def _mend(root: int, graph: tuple, prices: NDArray, mates: NDArray, scratch: tuple) -> None:
    """Restore rule 2 at the unmatched `root`, by Dijkstra's search along alternating paths.

    The best path ends at an unmatched node of the other side, which adds a pair, or at a node of
    the root's side whose price falls to its floor, which then gives up its mate.
    """
    first, others, costs, floors = graph
    lengths, parents, reached, heap = scratch
    best, end = prices[root] - floors[root], root
    node, length = root, 0
    heap_size = reached_count = 0
    while length < best:
        base = length + prices[node] - _PAIR_WORTH
        for edge in range(first[node], first[node + 1]):
            other = others[edge]
            through = base + prices[other] + (np.int64(costs[edge]) << _TIE_BITS)
            if through >= min(best, lengths[other]):
                continue
            if lengths[other] == _ABSENT:
                reached[reached_count] = other
                reached_count += 1
            lengths[other], parents[other] = through, node
            mate = mates[other]
            if mate == _NONE:
                best, end = through, other
                continue
            if through + prices[mate] - floors[mate] < best:
                best, end = through + prices[mate] - floors[mate], other
            heap_size = _push(heap, heap_size, through, other)
        length = best
        while heap_size:
            key, other = heap[0, 0], heap[0, 1]
            heap_size = _pop(heap, heap_size)
            if key == lengths[other]:  # Else a shorter path has replaced this entry.
                node, length = mates[other], key
                break

    prices[root] -= best
    for i in range(reached_count):
        other = reached[i]
        if lengths[other] < best:
            prices[other] += best - lengths[other]
            prices[mates[other]] -= best - lengths[other]
        lengths[other] = _ABSENT

    if end != root:
        if mates[end] != _NONE:
            mates[mates[end]] = _NONE
        while end != _NONE:
            node = parents[end]
            mates[end] = node
            mates[node], end = end, mates[node]


@kernel
def _push(heap: NDArray, size: int, key: int, node: int) -> int:
    hole = size
    while hole and heap[(hole - 1) >> 1, 0] > key:
        parent = (hole - 1) >> 1
        heap[hole, 0], heap[hole, 1] = heap[parent, 0], heap[parent, 1]
        hole = parent
    heap[hole, 0], heap[hole, 1] = key, node
    return size + 1


@kernel
def _pop(heap: NDArray, size: int) -> int:
    size -= 1
    key, node = heap[size, 0], heap[size, 1]
    hole, child = 0, 1
    while child < size:
        child += heap[child + 1, 0] < heap[child, 0]
        if heap[child, 0] >= key:
            break
        heap[hole, 0], heap[hole, 1] = heap[child, 0], heap[child, 1]
        hole, child = child, 2 * child + 1
    heap[hole, 0], heap[hole, 1] = key, node
    return size
