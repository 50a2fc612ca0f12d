"""Merge neighbouring regions, weakest border first, into a tree.

Split a relief into the basins that rain would drain to.
"""

import heapq
from dataclasses import dataclass

import numpy as np

from learnseg._jit import kernel


@kernel
def basins(relief: np.ndarray) -> tuple[np.ndarray, int]:
    """Label each pixel with the minimum that steepest descent over 4-neighbours leads it to.

    Among equal heights, water runs toward the earlier pixel, so a plateau may hold several basins.
    Returns int32 labels from 0, and their number.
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

    # Labels are written as their complements, to tell them from pointers.
    flat, count = labels.ravel(), 0
    for pixel in range(len(flat)):
        end = pixel
        while flat[end] >= 0 and flat[end] != end:
            end = flat[end]
        label = flat[end]
        if label >= 0:
            label, count = ~count, count + 1
        on_path = pixel
        while on_path != end:
            following = flat[on_path]
            flat[on_path], on_path = label, following
        flat[end] = label
    for pixel in range(len(flat)):
        flat[pixel] = ~flat[pixel]
    return labels, count


_LAST = 2**63 - 1  # A key after every edge's.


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
    """

    children: np.ndarray
    levels: np.ndarray
    lengths: np.ndarray
    _absorbed_by: np.ndarray
    _absorbed_at: np.ndarray

    def joining(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the merge that joins each pair of regions, or −1 for a region and itself."""
        found = _joining(self._absorbed_by, self._absorbed_at, first.ravel(), second.ravel())
        return found.reshape(first.shape)

    def cut(self, n_merges: int) -> np.ndarray:
        """Number the groups after the first merges from 0, by first region; one entry a region."""
        return _cut(self._absorbed_by, self._absorbed_at, min(n_merges, len(self.levels)))

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Add up the `(n, k)` values of the regions for every node."""
        return _totals(self.children, values)


def merge_regions(labels: np.ndarray, n_regions: int, strength: np.ndarray) -> MergeTree:
    """Merge by average linkage. Between two pixels a border is as strong as the stronger.

    Parameters
    ----------
    labels : (H, W) int array
        Holds every value from 0 to `n_regions` − 1.
    n_regions : int
    strength : (H, W) array

    Returns
    -------
    MergeTree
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
    ends, sums, lengths = _edges(n_regions, *_borders(labels, strength, int(n_pairs)))
    weights = np.minimum(sizes, 1) ** power
    keys = _first_keys(ends, sums, lengths, weights)
    tree = _merge(ends, sums, lengths, keys, np.sort(keys), sizes, weights, float(power))
    return MergeTree(*tree)


@kernel
def _borders(labels: np.ndarray, strength: np.ndarray, n_pairs: int) -> tuple[np.ndarray, ...]:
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
            for x in range(width - right):  # Borders are too irregular for a branch.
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
def _edges(
    n_regions: int, lows: np.ndarray, highs: np.ndarray, strengths: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Pool pixel pairs into one edge for each pair of regions: its ends, sum and length.

    Edge e has the ends 2e and 2e + 1.
    """
    first, following = _unlinked(n_regions), np.empty(len(lows), np.int32)
    for pair in range(len(lows)):
        following[pair], first[lows[pair]] = first[lows[pair]], pair
    ends = np.empty(2 * len(lows), np.int32)
    sums, lengths = np.empty(len(lows), np.float64), np.empty(len(lows), np.float64)
    edge_to, count = _unlinked(n_regions), 0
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
def _unlinked(count: int) -> np.ndarray:
    """The heads of empty linked lists."""
    heads = np.empty(count, np.int32)
    for index in range(count):
        heads[index] = -1
    return heads


@kernel
def _key(level: float, edge: int) -> int:
    """One integer that sorts by level, then by edge. Negative floats' bits sort backward."""
    bits = np.int64(np.float32(level).view(np.int32))
    return int(bits ^ (bits >> 31 & 0x7FFFFFFF)) << 32 | edge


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
def _bucket(one: int, other: int, mask: int) -> int:
    return (min(one, other) * 0x9E3779B1 + max(one, other) * 0x85EBCA6B) >> 12 & mask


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
    """`keys` holds each edge's place in the queue, which may be earlier than it now deserves."""
    n_regions, mask = len(sizes), 1
    while mask < 2 * len(sums):
        mask = 2 * mask + 1
    # Each region keeps a linked list of its half-edges; half-edge h ^ 1 is the other end of h.
    first, following = _unlinked(n_regions), np.empty(len(ends), np.int32)
    for half in range(len(ends)):
        following[half], first[ends[half]] = first[ends[half]], half
    # A chained hash table finds the edge between two regions, several times faster than a dict.
    buckets, chained = _unlinked(mask + 1), np.empty(len(sums), np.int32)
    for edge in range(len(sums)):
        bucket = _bucket(ends[2 * edge], ends[2 * edge + 1], mask)
        chained[edge], buckets[bucket] = buckets[bucket], edge
    # Only edges that have changed pay for a heap.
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
def _joining(
    absorbed_by: np.ndarray, absorbed_at: np.ndarray, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    # The smaller region is always the one absorbed, so these paths are short.
    merges = _unlinked(len(first))
    for pair in range(len(first)):
        one, other = np.int64(first[pair]), np.int64(second[pair])
        while one != other:
            if absorbed_at[other] < absorbed_at[one]:
                one, other = other, one
            merges[pair], one = absorbed_at[one], absorbed_by[one]
    return merges


@kernel
def _cut(absorbed_by: np.ndarray, absorbed_at: np.ndarray, n_merges: int) -> np.ndarray:
    groups, count = _unlinked(len(absorbed_by)), 0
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
