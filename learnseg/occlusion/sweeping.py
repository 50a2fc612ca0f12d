"""Kernels on volumes of `(n_levels, h, w)` costs. Inner loops run along rows, to be vectorised."""

import numpy as np

from learnseg._jit import kernel

# Plain literals would turn the kernels' arithmetic into float64.
_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)
# Differences of summed colours, and of slopes, at which a match is half lost.
_COLOUR_SCALE, _SLOPE_SCALE = np.float32(60), np.float32(2)
_PRIOR, _BETTER_SHARE, _TOP = np.float32(0.1), np.float32(0.85), np.float32(250)
_BARRED = 10_000
_RIVAL_GAP = 3


@kernel
def matching_costs(
    reference: np.ndarray, others: np.ndarray, shifts: np.ndarray, later: np.ndarray
) -> np.ndarray:
    """Return uint8 costs, mostly those of the better direction of time.

    `reference` is three colours and two slopes, `(5, h, w)`. Each of the `others` is the same with
    margins, NaN where unseen. `shifts[level, frame]` is the column and row of the window to match,
    and `later[frame]` is 1 after the reference and 0 before.
    """
    n_planes, height, width = reference.shape
    costs = np.empty((len(shifts), height, width), np.uint8)
    sums, counts = np.empty((2, width), np.float32), np.empty((2, width), np.float32)
    errors = np.empty((n_planes, width), np.float32)
    for y in range(height):
        for level in range(len(shifts)):
            sums[:], counts[:] = 0.004, 0.01
            for frame in range(len(others)):
                column, row = shifts[level, frame, 0], shifts[level, frame, 1]
                left, top = int(column), y + int(row)
                u, v = column - np.floor(column), row - np.floor(row)
                a, b, c, d = (_ONE - u) * (_ONE - v), u * (_ONE - v), (_ONE - u) * v, u * v
                for plane in range(n_planes):
                    upper = others[frame, plane, top, left:]
                    lower = others[frame, plane, top + 1, left:]
                    own, error = reference[plane, y], errors[plane]
                    for x in range(width):
                        seen = a * upper[x] + b * upper[x + 1] + c * lower[x] + d * lower[x + 1]
                        error[x] = abs(seen - own[x])
                total, count = sums[later[frame]], counts[later[frame]]
                for x in range(width):
                    colour = errors[0, x] + errors[1, x] + errors[2, x]
                    slope = errors[3, x] + _HALF * errors[4, x]
                    cost = colour / (colour + _COLOUR_SCALE) + slope / (slope + _SLOPE_SCALE)
                    total[x] += _HALF * cost if cost >= _ZERO else _ZERO
                    count[x] += _ONE if cost >= _ZERO else _ZERO
            line = costs[level, y]
            for x in range(width):
                mean = (sums[0, x] + sums[1, x]) / (counts[0, x] + counts[1, x])
                before = (sums[0, x] + _PRIOR * mean) / (counts[0, x] + _PRIOR)
                after = (sums[1, x] + _PRIOR * mean) / (counts[1, x] + _PRIOR)
                line[x] = np.int32(_TOP * (mean + _BETTER_SHARE * (min(before, after) - mean)))
    return costs


@kernel
def path_costs(costs: np.ndarray, jumps: np.ndarray, slant: np.int16) -> np.ndarray:
    """Return the int16 cost of the cheapest path from the top plus that from the bottom.

    A change of one level costs `slant`, and any other between rows y − 1 and y costs `jumps[y]`.
    """
    n_levels, height, width = costs.shape
    totals = np.zeros(costs.shape, np.int16)
    paths, floors = np.empty((2, n_levels + 2, width), np.int16), np.empty((2, width), np.int16)
    for upward in range(2):
        paths[:], floors[:] = _BARRED, 0
        paths[0, 1:-1] = 0
        for turn in range(height):
            y = height - 1 - turn if upward else turn
            old, new = paths[turn % 2], paths[1 - turn % 2]
            floor, least = floors[turn % 2], floors[1 - turn % 2]
            jump = jumps[min(y + upward, height - 1)]
            least[:] = _BARRED
            for level in range(n_levels):
                below, same, above = old[level], old[level + 1], old[level + 2]
                path, cost, total = new[level + 1], costs[level, y], totals[level, y]
                for x in range(width):
                    near = min(same[x], np.int16(min(below[x], above[x]) + slant))
                    path[x] = min(np.int16(near - floor[x]), jump[x]) + cost[x]
                for x in range(width):
                    least[x] = min(least[x], path[x])
                    total[x] += path[x]
    return totals


@kernel
def cheapest_levels(totals: np.ndarray, costs: np.ndarray) -> tuple:
    """Return each pixel's best level with its fraction, and the `costs` and `doubts` there."""
    n_levels, height, width = totals.shape
    found = np.zeros((3, height, width), np.float32)
    least, rival = np.empty(width, np.int16), np.empty(width, np.int16)
    best = np.zeros(width, np.int16)
    for y in range(height):
        least[:], rival[:] = _BARRED, _BARRED
        for level in range(n_levels):
            line = totals[level, y]
            for x in range(width):
                best[x] = np.int16(level) if line[x] < least[x] else best[x]
                least[x] = min(least[x], line[x])
        for level in range(n_levels):
            line = totals[level, y]
            for x in range(width):
                distinct = abs(np.int16(level - best[x])) >= _RIVAL_GAP
                rival[x] = min(rival[x], line[x] if distinct else np.int16(_BARRED))
        for x in range(width):
            level = int(best[x])
            found[0, y, x], found[1, y, x] = level, costs[level, y, x] / _TOP
            found[2, y, x] = (least[x] + 1) / (rival[x] + 1)
            if 0 < level < n_levels - 1:
                below = totals[level - 1, y, x] - least[x]
                above = totals[level + 1, y, x] - least[x]
                found[0, y, x] += 0.5 * (below - above) / max(below, above, 1)
    return found[0], found[1], found[2]
