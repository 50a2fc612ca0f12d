"""Watershed basins of a relief, and the tree in which they merge, weakest border first."""

from __future__ import annotations

import heapq
from dataclasses import dataclass
from functools import partial

import numpy as np

from learnseg._jit import inlined, kernel
from learnseg._parallel import shares, thread_each

_LAST = 2**63 - 1  # A key that sorts after every edge's.
_REMEMBERED = 2048


@kernel
def basins(relief: np.ndarray) -> tuple[np.ndarray, int]:
    """Split a relief into watershed basins, by steepest descent over 4-neighbours.

    Among equal heights, water runs toward the earlier pixel, so a plateau may hold several basins.

    Parameters
    ----------
    relief : (H, W) float array

    Returns
    -------
    labels : (H, W) int32 array
        The basin of each pixel, from 0.
    count : int
        The number of basins.

    Examples
    --------
    >>> labels, count = basins(np.array([[0.0, 1, 3, 2, 0]]))
    >>> labels.tolist(), count
    ([[0, 0, 0, 1, 1]], 2)
    """
    height, width = relief.shape
    labels = np.empty((height, width), np.int32)
    # A framed copy of the row leaves the inner loop without special cases, so it vectorises.
    framed = np.empty(width + 2, relief.dtype)
    for y in range(height):
        above, level, below = relief[max(y - 1, 0)], relief[y], relief[min(y + 1, height - 1)]
        for x in range(width):
            framed[x + 1] = level[x]
        framed[0], framed[-1] = level[0], level[-1]
        drains = labels[y]
        for x in range(width):
            lowest, step = framed[x + 1], 0
            left, right, up, down = framed[x], framed[x + 2], above[x], below[x]
            if right < lowest:
                lowest, step = right, 1
            if down < lowest:
                lowest, step = down, width
            if (x > 0) & (left <= lowest):
                lowest, step = left, -1
            if (y > 0) & (up <= lowest):
                step = -width
            drains[x] = y * width + x + step

    # Each pixel now holds the index of the one that it drains to. A sweep shortens the paths that
    # run against it, with no branch to mispredict, and few are left to follow afterward.
    flat = labels.ravel().view(np.uint32)
    for _ in range(2):
        for pixel in range(len(flat) - 1, -1, -1):
            flat[np.uint64(pixel)] = flat[flat[np.uint64(pixel)]]
        for pixel in range(len(flat)):
            flat[pixel] = flat[flat[pixel]]
    numbers, count = _empty_lists(len(flat)), 0
    for pixel in range(len(flat)):
        end = flat[pixel]
        while flat[end] != end:
            flat[end] = flat[flat[end]]
            end = flat[end]
        flat[pixel] = end
        if numbers[end] < 0:
            numbers[end], count = count, count + 1
    for pixel in range(len(flat)):
        flat[pixel] = numbers[flat[pixel]]
    return labels, count


@kernel
def region_sizes(labels: np.ndarray, n_regions: int) -> np.ndarray:
    """Count the pixels of each of `basins`' regions."""
    # Neighbours add to different counters, so that none waits for the one before.
    flat, counts = labels.ravel(), np.zeros((n_regions, 4), np.int32)
    for pixel in range(len(flat)):
        counts[np.uint32(flat[pixel]), pixel & 3] += 1
    sizes = np.empty(n_regions, np.int64)
    for region in range(n_regions):
        sizes[region] = (
            counts[region, 0] + counts[region, 1] + counts[region, 2] + counts[region, 3]
        )
    return sizes


def merge_regions(labels: np.ndarray, n_regions: int, strength: np.ndarray) -> MergeTree:
    """Merge neighbouring regions by average linkage, weakest border first.

    Parameters
    ----------
    labels : (H, W) int array
        Holds every value from 0 to `n_regions` − 1.
    n_regions : int
    strength : (H, W) array
        Between two pixels, a border is as strong as the stronger of them.

    Returns
    -------
    MergeTree

    Examples
    --------
    >>> merge_regions(np.array([[0, 1, 2]]), 3, np.array([[0.5, 0.0, 0.25]])).levels.tolist()
    [0.25, 0.5]
    """
    return merge_small_first(labels, n_regions, strength, np.ones(n_regions), 0.0)


def merge_small_first(
    labels: np.ndarray, n_regions: int, strength: np.ndarray, sizes: np.ndarray, power: float
) -> MergeTree:
    """`merge_regions`, with each mean multiplied by `min(size, 1) ** power` of its smaller side."""
    if labels.shape != strength.shape:
        raise ValueError(f"the labels have shape {labels.shape} but the strength {strength.shape}")
    if labels.min() < 0 or labels.max() != n_regions - 1:
        raise ValueError(f"the labels must run from 0 to {n_regions - 1}")
    # One type for each argument, so that the kernels compile once.
    labels = np.ascontiguousarray(labels, np.int32)
    strength, sizes = np.ascontiguousarray(strength, np.float32), sizes.astype(np.float64)
    n_pairs = np.count_nonzero(labels[1:] != labels[:-1])
    n_pairs += np.count_nonzero(labels[:, 1:] != labels[:, :-1])
    ends, sums, lengths = _adjacency_edges(
        n_regions, *_border_pixels(labels, strength, int(n_pairs))
    )
    weights = np.minimum(sizes, 1) ** power
    keys = _first_keys(ends, sums, lengths, weights)
    tree = _merge(ends, sums, lengths, keys, np.sort(keys), sizes, weights, float(power))
    return MergeTree(*tree)


@dataclass(frozen=True)
class MergeTree:
    """The order in which the regions of a label image merge.

    Nodes 0 to n − 1 are the regions, and node n + k is the result of merge k.

    Attributes
    ----------
    children : (n − 1, 2) int array
    levels : (n − 1,) array
        The mean strength of the border that each merge removes. It never falls.
    lengths : (n − 1,) array
        That border's length.

    Examples
    --------
    >>> tree = merge_regions(np.array([[0, 1, 2]]), 3, np.array([[0.5, 0.0, 0.25]]))
    >>> tree.cut(1).tolist(), tree.totals(np.ones((3, 1)))[:, 0].tolist()
    ([0, 1, 1], [1.0, 1.0, 1.0, 2.0, 3.0])
    """

    children: np.ndarray
    levels: np.ndarray
    lengths: np.ndarray
    _absorbed_by: np.ndarray
    _absorbed_at: np.ndarray

    def joining(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Find the merge that joins each pair of regions.

        Parameters
        ----------
        first, second : int arrays of one shape

        Returns
        -------
        int32 array of that shape
            The merge's index, or −1 for a region and itself.
        """
        found = _joining(self._absorbed_by, self._absorbed_at, first.ravel(), second.ravel())
        return found.reshape(first.shape)

    def corners(self, labels: np.ndarray, levels: np.ndarray, n_jobs: int = 1) -> np.ndarray:
        """Find the level of the last merge among the four pixels at each lower right corner.

        Parameters
        ----------
        labels : (H, W) int32 array
        levels : (n − 1,) float32 array
            A value for each merge, which never falls.
        n_jobs : int, default 1
            Threads.

        Returns
        -------
        (H, W) float32 array
            Zero inside a region.
        """
        corners = np.empty(labels.shape, np.float32)
        write = partial(
            _write_corners, self._absorbed_by, self._absorbed_at, labels, levels, corners
        )
        thread_each(lambda rows: write(rows.start, rows.stop), shares(len(labels), n_jobs), n_jobs)
        return corners

    def cut(self, n_merges: int) -> np.ndarray:
        """Group the regions as they are after some merges.

        Parameters
        ----------
        n_merges : int

        Returns
        -------
        (n,) int32 array
            Each region's group. Groups are numbered from 0, in the order of their first regions.
        """
        return _cut(self._absorbed_by, self._absorbed_at, min(n_merges, len(self.levels)))

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Add up the values of the regions under every node.

        Parameters
        ----------
        values : (n, k) array

        Returns
        -------
        (2n − 1, k) array
        """
        return _totals(self.children, values)


@kernel
def _border_pixels(
    labels: np.ndarray, strength: np.ndarray, n_pairs: int
) -> tuple[np.ndarray, ...]:
    """List the pairs of neighbouring pixels in different regions: the regions, and the strength."""
    height, width = labels.shape
    lows, highs = np.empty(n_pairs, np.int32), np.empty(n_pairs, np.int32)
    strengths, columns = np.empty(n_pairs, np.float32), np.empty(width + 1, np.int32)
    count = 0
    for down in range(2):
        right = 1 - down
        for y in range(height - down):
            here, there, own, other = labels[y], labels[y + down], strength[y], strength[y + down]
            found = 0
            for x in range(width - right):  # A branch here would often be mispredicted.
                columns[np.uint64(found)] = x
                found += here[x] != there[np.uint64(x + right)]
            for index in range(found):
                at, beside = np.uint64(columns[index]), np.uint64(columns[index] + right)
                lows[count] = min(here[at], there[beside])
                highs[count] = max(here[at], there[beside])
                strengths[count] = max(own[at], other[beside])
                count += 1
    return lows, highs, strengths


@kernel
def _adjacency_edges(
    n_regions: int, lows: np.ndarray, highs: np.ndarray, strengths: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Pool pixel pairs into one edge for each pair of regions: its ends, sum and length.

    Edge e has the ends 2e and 2e + 1.
    """
    first, following = _empty_lists(n_regions), np.empty(len(lows), np.int32)
    for pair in range(len(lows)):
        following[pair], first[lows[pair]] = first[lows[pair]], pair
    ends = np.empty(2 * len(lows), np.int32)
    sums, lengths = np.empty(len(lows), np.float64), np.empty(len(lows), np.float64)
    edge_to, count = _empty_lists(n_regions), 0
    for region in range(n_regions):
        pair, own_edges = first[region], count
        while pair >= 0:
            other = highs[pair]
            if edge_to[other] < own_edges:
                ends[2 * count], ends[2 * count + 1], edge_to[other] = region, other, count
                sums[count] = lengths[count] = 0
                count += 1
            sums[edge_to[other]] += strengths[pair]
            lengths[edge_to[other]] += 1
            pair = following[pair]
    return ends[: 2 * count], sums[:count], lengths[:count]


@kernel
def _merge(
    ends: np.ndarray,
    sums: np.ndarray,
    lengths: np.ndarray,
    keys: np.ndarray,
    in_order: np.ndarray,
    sizes: np.ndarray,
    weights: np.ndarray,
    power: float,
) -> tuple[np.ndarray, ...]:
    """Merge along the cheapest edge until one region is left; return `MergeTree`'s fields.

    `keys` holds each edge's place in the queue. A merge can raise an edge's level, so an edge is
    measured again when its turn comes, and queued again if it has risen.
    """
    n_regions, mask = len(sizes), 1
    while mask < 2 * len(sums):
        mask = 2 * mask + 1
    # Each region keeps a linked list of its half-edges; half-edge h ^ 1 is the other end of h.
    first, following = _empty_lists(n_regions), np.empty(len(ends), np.int32)
    for half in range(len(ends)):
        following[half], first[ends[half]] = first[ends[half]], half
    # A chained hash table finds the edge between two regions, several times faster than a dict.
    buckets, chained = _empty_lists(mask + 1), np.empty(len(sums), np.int32)
    for edge in range(len(sums)):
        bucket = _bucket(ends[2 * edge], ends[2 * edge + 1], mask)
        chained[edge], buckets[bucket] = buckets[bucket], edge
    # The queue is the sorted list `in_order`, plus a heap for edges whose level has changed.
    changed, position = [_LAST], 0

    children = np.empty((n_regions - 1, 2), np.int64)
    levels, removed = np.empty(n_regions - 1, np.float64), np.empty(n_regions - 1, np.float64)
    absorbed_by, absorbed_at = np.empty(n_regions, np.int64), np.empty(n_regions, np.int64)
    nodes, members = np.empty(n_regions, np.int64), np.empty(n_regions, np.int64)
    for region in range(n_regions):
        absorbed_by[region] = nodes[region] = region
        absorbed_at[region], members[region] = n_regions, 1
    merge, highest = 0, -np.inf
    while merge < n_regions - 1:
        if position < len(in_order) and in_order[position] < changed[0]:
            key, position = in_order[position], position + 1
        else:
            key = heapq.heappop(changed)
        if key == _LAST:
            raise ValueError("the labels skip a number")
        edge = key & 0xFFFFFFFF
        if lengths[edge] == 0 or key != keys[edge]:
            continue
        kept, gone = ends[2 * edge], ends[2 * edge + 1]
        level = min(weights[kept], weights[gone]) * sums[edge] / lengths[edge]
        keys[edge] = _key(level, edge)
        if keys[edge] > key:
            heapq.heappush(changed, keys[edge])
            continue

        if members[kept] < members[gone]:
            kept, gone = gone, kept
        highest = max(level, highest)
        children[merge, 0], children[merge, 1] = nodes[kept], nodes[gone]
        levels[merge], removed[merge] = highest, lengths[edge]
        absorbed_by[gone], absorbed_at[gone], nodes[kept] = kept, merge, n_regions + merge
        members[kept] += members[gone]
        sizes[kept] += sizes[gone]
        weights[kept] = min(sizes[kept], 1.0) ** power
        lengths[edge], merge = 0, merge + 1

        # Hand the absorbed region's edges over, and join those that lead to the same neighbour.
        upcoming = first[gone]
        while upcoming >= 0:
            half, upcoming = upcoming, following[upcoming]
            moving, other = half >> 1, ends[half ^ 1]
            if lengths[moving] == 0:
                continue
            bucket = _bucket(kept, other, mask)
            twin = buckets[bucket]
            while twin >= 0:
                one, two = ends[2 * twin], ends[2 * twin + 1]
                if min(one, two) == min(kept, other) and max(one, two) == max(kept, other):
                    break
                twin = chained[twin]
            if twin >= 0:
                sums[twin] += sums[moving]
                lengths[twin] += lengths[moving]
                lengths[moving] = 0
                key = _key(min(weights[kept], weights[other]) * sums[twin] / lengths[twin], twin)
                if key < keys[twin]:
                    keys[twin] = key
                    heapq.heappush(changed, key)
                continue
            former = _bucket(gone, other, mask)
            before = buckets[former]
            if before == moving:
                buckets[former] = chained[moving]
            else:
                while chained[before] != moving:
                    before = chained[before]
                chained[before] = chained[moving]
            chained[moving], buckets[bucket] = buckets[bucket], moving
            ends[half], following[half], first[kept] = kept, first[kept], half
    return children, levels, removed, absorbed_by, absorbed_at


@kernel
def _first_keys(
    ends: np.ndarray, sums: np.ndarray, lengths: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    keys = np.empty(len(sums), np.int64)
    for edge in range(len(keys)):
        weight = min(weights[ends[2 * edge]], weights[ends[2 * edge + 1]])
        keys[edge] = _key(weight * sums[edge] / lengths[edge], edge)
    return keys


@kernel
def _key(level: float, edge: int) -> int:
    """One integer that sorts by level, then by edge. Negative floats' bits sort backward."""
    bits = np.int64(np.float32(level).view(np.int32))
    return int(bits ^ (bits >> 31 & 0x7FFFFFFF)) << 32 | edge


@kernel
def _bucket(one: int, other: int, mask: int) -> int:
    return (min(one, other) * 0x9E3779B1 + max(one, other) * 0x85EBCA6B) >> 12 & mask


@kernel
def _empty_lists(count: int) -> np.ndarray:
    """The heads of empty linked lists."""
    heads = np.empty(count, np.int32)
    for index in range(count):
        heads[index] = -1
    return heads


@kernel
def _joining(
    absorbed_by: np.ndarray, absorbed_at: np.ndarray, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    merges = _empty_lists(len(first))
    for pair in range(len(first)):
        merges[pair] = _merge_of(absorbed_by, absorbed_at, first[pair], second[pair])
    return merges


@inlined
def _merge_of(absorbed_by: np.ndarray, absorbed_at: np.ndarray, first: int, second: int) -> int:
    # The smaller region is always the one absorbed, so these paths are short.
    one, other, merge = np.int64(first), np.int64(second), -1
    while one != other:
        if absorbed_at[np.uint64(other)] < absorbed_at[np.uint64(one)]:
            one, other = other, one
        merge, one = absorbed_at[np.uint64(one)], absorbed_by[np.uint64(one)]
    return merge


@kernel
def _write_corners(
    absorbed_by: np.ndarray,
    absorbed_at: np.ndarray,
    labels: np.ndarray,
    levels: np.ndarray,
    corners: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Borders are closed, so the last merge at a corner is on one of any three of its borders."""
    height, width = labels.shape
    columns = np.empty(width + 1, np.uint32)
    # Most pairs of regions recur, so the last answer in each bucket is kept.
    pairs, answers = np.full(_REMEMBERED, -1), np.empty(_REMEMBERED, np.float32)
    for y in range(start, stop):
        below = min(y + 1, height - 1)
        for x in range(width):
            corners[y, x] = 0
        for upper, lower, step in (y, y, 1), (below, below, 1), (y, below, 0):
            found = 0
            for x in range(width - step):
                columns[np.uint64(found)] = x
                found += labels[upper, x] != labels[lower, np.uint64(x + step)]
            for index in range(found):
                x = columns[index]
                one, other = labels[upper, x], labels[lower, np.uint64(x + step)]
                pair = np.int64(min(one, other)) << 32 | max(one, other)
                bucket = np.uint64(_bucket(one, other, _REMEMBERED - 1))
                if pairs[bucket] != pair:
                    merge = _merge_of(absorbed_by, absorbed_at, one, other)
                    pairs[bucket], answers[bucket] = pair, levels[merge]
                corners[y, x] = max(corners[y, x], answers[bucket])


@kernel
def _cut(absorbed_by: np.ndarray, absorbed_at: np.ndarray, n_merges: int) -> np.ndarray:
    groups, count = _empty_lists(len(absorbed_by)), 0
    for region in range(len(groups)):
        root = region
        while absorbed_at[root] < n_merges:
            root = absorbed_by[root]
        if groups[root] < 0:
            groups[root], count = count, count + 1
        groups[region] = groups[root]
    return groups


@kernel
def _totals(children: np.ndarray, values: np.ndarray) -> np.ndarray:
    totals = np.empty((len(values) + len(children), values.shape[1]), values.dtype)
    for region in range(len(values)):
        for column in range(values.shape[1]):
            totals[region, column] = values[region, column]
    for merge in range(len(children)):
        for column in range(values.shape[1]):
            parts = totals[children[merge, 0], column], totals[children[merge, 1], column]
            totals[len(values) + merge, column] = parts[0] + parts[1]
    return totals
