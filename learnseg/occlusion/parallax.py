"""Sharp motion for scenes in which everything slides along one axis, as under parallax.

One speed for each pixel then explains all the frames. This is a plane sweep: every value of it is
tried, and the costs are smoothed by semi-global matching (Hirschmüller, "Stereo processing by
semiglobal matching and mutual information", 2008). The kernels' inner loops run along rows, so that
they are vectorised.

The image's edges guide the smoothing. Models of 0.1.0 sweep without them, and add up the paths
along rows and columns where later ones chain them.
"""

from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from learnseg._jit import kernel
from learnseg.features.filters import blur
from learnseg.occlusion.flow import Motion, lengths, pixel_grid

_MOST_PIXELS = 320_000  # The sweep would take too long on larger frames.
_LEAST_SIDE = 16
_SAMPLES = 3000  # The flow vectors that the axis is fitted to.
_MOST_LEVELS = 80
_LEVEL_STEP = 0.5  # Pixels in the farthest frame.
# What a change of one level costs, and a jump where the colour changes by 0 to 255 grey levels.
_SLANT = np.int16(30)
_JUMPS = (60 + 400 / (1 + np.arange(256) / 1.5)).astype(np.int16)
_GUIDED_SLANT = np.int16(45)
_GUIDED_JUMPS = (800 / (1 + np.arange(256) / 1.5)).astype(np.float32)
_LEAST_JUMP, _EDGE_DISCOUNT = 25, -8
_RIVAL_GAP = 3  # A rival of the best level is at least this many levels away.

# Plain literals would turn the kernels' arithmetic into float64.
_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)
# The differences of summed colours, and of slopes, that cost half of the most.
_SCALES, _GUIDED_SCALES = np.array([[60, 2], [30, 1]], np.float32)
_PRIOR = np.float32(0.1)  # Each direction of time is pulled toward the mean by this many frames.
_BETTER_SHARE = np.float32(0.85)  # The weight of the better direction, against the mean.
_MAX_COST = np.float32(250)
_INFINITE = 10_000
_CLEARLY_WORSE = 1.5  # Grey levels of `excess`.
_LEAST_COVER = 1.0  # Pixels. A surface must pass this far over another to tell their order.


@dataclass(frozen=True)
class Parallax:
    """The result of a sweep, as float32 maps at the size of the flow.

    Attributes
    ----------
    speeds : (h, w) array
        Pixels a frame along the axis, from an arbitrary plane and with an arbitrary sign.
    costs : (h, w) array
        How badly the frames match at that speed, from 0 to 1.
    ambiguity : (h, w) array
        The best speed's cost as a share of that of the best distinct rival.
    excess : (h, w) array
        How much worse than the dense flow the speeds explain the frames, in grey levels.
    flows : (n, h, w, 2) array
        Like those of `Motion`, which stay wherever they are clearly better.
    nearness : float
        Toward 1 if the greater speeds are in front, and toward −1 if the lesser.
    unexplained : float
        The share of the frame where the speeds match clearly worse than the dense flow, both before
        the reference and after it. This and `nearness` are 0 without frames on both sides.
    """

    speeds: np.ndarray
    costs: np.ndarray
    ambiguity: np.ndarray
    excess: np.ndarray
    flows: np.ndarray
    nearness: float
    unexplained: float

    @property
    def rigid(self) -> bool:
        """Whether the speeds explain nearly all of the frame. More may be left unexplained if they
        also give one order in depth, as things that move on their own seldom do."""
        return self.unexplained < 0.03 + 0.1 * abs(self.nearness)

    @classmethod
    def of(cls, motion: Motion, edges: np.ndarray | None = None) -> "Parallax | None":
        """Sweep the speeds. None if the frames are too large or small, or no axis fits the flow.

        `edges` is a thin float32 map of the reference frame.
        """
        shape = motion.reference.shape
        if not small_enough(motion.reference.size * 4**motion.halvings) or min(shape) < _LEAST_SIDE:
            return None
        cameras, directions, sampled = _fit_sliding(motion)
        farthest = lengths(directions).max()
        if farthest < 0.1 or np.abs(cameras[..., :2] - np.eye(2)).max() > 0.4:
            return None

        # Try evenly spaced speeds, the levels, over a little more than the range of the flow's.
        low, high = np.percentile(sampled, [0.2, 99.8])
        margin = 0.15 * (high - low) + 2 / farthest
        count = min(int((high - low + 2 * margin) * farthest / _LEVEL_STEP), _MOST_LEVELS)
        levels = np.linspace(low - margin, high + margin, count, dtype=np.float32)
        scales = _SCALES if edges is None else _GUIDED_SCALES
        volume = _cost_volume(motion, cameras, directions, levels, scales)
        totals = _semi_global_costs(volume, motion.colours[0], edges)
        best, costs, ambiguity = _cheapest_levels(totals, volume)
        speeds = levels[0] + cv2.medianBlur(best, 5) * (levels[1] - levels[0])

        # Turn the speeds into flows, and keep the dense flow where it matches clearly better.
        grid = pixel_grid(shape)
        places = cv2.merge([grid, np.ones_like(speeds), speeds])
        ends = [cv2.transform(places, one) for one in np.dstack([cameras, directions])]
        flows = np.array(ends) - grid - motion.cameras
        errors = np.array([motion.mismatch(index, flow) for index, flow in enumerate(flows)])
        worse = np.nan_to_num(errors - motion.errors).clip(-10, 10)
        excess = blur(worse.mean(axis=0), 3)
        np.copyto(flows, motion.flows, where=excess[..., None] > _CLEARLY_WORSE)

        # A hidden pixel has its true speed only if it is seen in the other direction of time.
        nearness, unexplained, later = 0.0, 0.0, motion.offsets > 0
        if later.any() and not later.all():
            gaps = _LEAST_COVER / lengths(directions).astype(float).clip(0.01)
            nearness = _nearness(speeds, ends, errors, gaps)
            both_ways = np.minimum(*(blur(worse[way].mean(axis=0), 2) for way in (later, ~later)))
            unexplained = float(np.mean(both_ways > _CLEARLY_WORSE))
        confidence = blur(costs, 1), blur(ambiguity, 1)
        return cls(speeds, *confidence, excess, flows, nearness, unexplained)


def small_enough(n_pixels: int) -> bool:
    """Whether frames of this size are swept."""
    return n_pixels <= _MOST_PIXELS


def _nearness(
    speeds: np.ndarray, ends: list[np.ndarray], errors: np.ndarray, gaps: np.ndarray
) -> float:
    """Tell from what hides what whether the greater speeds are in front.

    Where pixels of different speeds end on one spot of another frame, the nearer one is seen there,
    and the other matches badly. Speed against the camera's motion cannot tell: on a blank wall the
    flow wanders, and the camera's is fitted to the things in front.
    """
    votes = sum(map(np.array, map(partial(_cover_votes, speeds), ends, errors, gaps)))
    faster, slower = np.ravel(votes)
    return float((faster - slower) / (faster + slower + 100))


@kernel
def _cover_votes(speeds: np.ndarray, ends: np.ndarray, errors: np.ndarray, gap: float) -> tuple:
    """Sum by how much the faster of two pixels that meet matches better, and the slower."""
    height, width = speeds.shape
    first = np.full((height, width, 2), np.nan, np.float32)
    faster = slower = 0.0
    for y in range(height):
        for x in range(width):
            row, column = int(ends[y, x, 1] + 0.5), int(ends[y, x, 0] + 0.5)
            if not (0 <= row < height and 0 <= column < width and errors[y, x] >= 0):
                continue
            step, error = speeds[y, x] - first[row, column, 0], min(errors[y, x], 10)
            if abs(step) > gap:
                vote = (first[row, column, 1] - error) * np.sign(step)
                faster, slower = faster + max(vote, 0), slower - min(vote, 0)
            else:
                first[row, column, 0], first[row, column, 1] = speeds[y, x], error
    return faster, slower


def _fit_sliding(motion: Motion) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fit where a pixel goes in frame n as `cameras[n] @ (x, y, 1) + directions[n] * speed`.

    Return those two, and the speeds of some pixels that fit.
    """
    shape = motion.reference.shape
    step = int(np.clip(np.sqrt(motion.reference.size / _SAMPLES), 1, min(shape) // 4))
    sampled = np.s_[step // 2 :: step, step // 2 :: step]
    grid = pixel_grid(shape)[sampled].astype(float)
    own, whole = motion.flows[:, *sampled], motion.flows[:, *sampled] + motion.cameras[:, *sampled]
    per_frame = motion.offsets / np.square(motion.offsets).sum()
    velocities = np.tensordot(per_frame, own, 1).reshape(-1, 2)
    # Long vectors are often errors, so they count no more than the rest.
    units = velocities / (lengths(velocities)[:, None] + 0.5)
    speeds = np.tensordot(per_frame, whole, 1) @ np.linalg.eigh(units.T @ units)[1][:, 1]
    # Semi-global matching favours constant speeds, so subtract the commonest slant.
    speeds -= grid @ [np.median(np.diff(speeds, axis=axis)) / step for axis in (1, 0)]
    speeds -= np.median(speeds)
    terms = np.dstack([grid, np.ones_like(speeds), speeds]).reshape(-1, 4)
    ends, weights = np.dstack(list(grid + whole)).reshape(len(terms), -1), np.ones(len(terms))
    for _ in range(8):  # Least squares, reweighted against outliers.
        fit = np.linalg.lstsq(terms.T * weights @ terms, terms.T * weights @ ends, rcond=None)[0]
        errors = np.linalg.norm(terms @ fit - ends, axis=1)
        weights = (1 + np.square(errors / (np.median(errors) + 0.03))) ** -2
    fit = fit.T.reshape(-1, 2, 4)
    return fit[..., :3], fit[..., 3], terms[errors <= np.percentile(errors, 90), 3]


def _cost_volume(
    motion: Motion,
    cameras: np.ndarray,
    directions: np.ndarray,
    levels: np.ndarray,
    scales: np.ndarray,
) -> np.ndarray:
    """Return the `(n_levels, h, w)` matching costs.

    Each frame is first warped to undo its camera's motion, so that a level only shifts it.
    """
    height, width = motion.reference.shape
    axis = directions[lengths(directions).argmax()] / lengths(directions).max()
    shifts = (
        levels[:, None, None] * np.linalg.solve(cameras[..., :2], directions[..., None])[..., 0]
    )
    reach = np.array([width, height]) // 2
    shifts = shifts.clip(-reach, reach)
    margins = np.abs(shifts).max(axis=(0, 1)).astype(int) + 2
    size, flags = margins * 2 + (width, height), cv2.WARP_INVERSE_MAP | cv2.INTER_CUBIC
    others = []
    for frame, camera, gain in zip(motion.colours[1:], cameras, motion.exposure_gains, strict=True):
        matrix = np.column_stack([camera[:, :2], camera @ [*-margins, 1]])
        warped = cv2.warpAffine(frame * gain, matrix, size, flags=flags, borderValue=(np.nan,) * 3)
        others.append(_matched_planes(warped, axis))
    return _matching_costs(
        _matched_planes(motion.colours[0], axis),
        np.array(others),
        (shifts + margins).astype(np.float32),
        (motion.offsets > 0).astype(np.int64),
        scales,
    )


def _matched_planes(frame: np.ndarray, axis: np.ndarray) -> np.ndarray:
    """Colours, and the slope of brightness along the axis and across it."""
    # Interpolation averages noise away, which would otherwise favour shifts of half a pixel.
    colours = cv2.GaussianBlur(frame.astype(np.float32), (3, 3), 0.5)
    grey = cv2.cvtColor(colours, cv2.COLOR_RGB2GRAY)
    across, down = (cv2.Sobel(grey, -1, dx, 1 - dx, ksize=1) for dx in (1, 0))
    x, y = axis.astype(np.float32)
    return np.array([*cv2.split(colours), across * x + down * y, down * x - across * y])


@kernel
def _matching_costs(
    reference: np.ndarray,
    others: np.ndarray,
    shifts: np.ndarray,
    later: np.ndarray,
    scales: np.ndarray,
) -> np.ndarray:
    """Return uint8 costs, in which the direction of time that matches better counts most.

    `reference` is three colours and two slopes, `(5, h, w)`. Each of the `others` is the same with
    margins, NaN where unseen. `shifts[level, frame]` is the column and row of the window to match,
    and `later[frame]` is 1 after the reference and 0 before.
    """
    n_planes, height, width = reference.shape
    colour_scale, slope_scale = scales[0], scales[1]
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
                    cost = colour / (colour + colour_scale) + slope / (slope + slope_scale)
                    total[x] += _HALF * cost if cost >= _ZERO else _ZERO
                    count[x] += _ONE if cost >= _ZERO else _ZERO
            line = costs[level, y]
            for x in range(width):
                mean = (sums[0, x] + sums[1, x]) / (counts[0, x] + counts[1, x])
                before = (sums[0, x] + _PRIOR * mean) / (counts[0, x] + _PRIOR)
                after = (sums[1, x] + _PRIOR * mean) / (counts[1, x] + _PRIOR)
                line[x] = np.int32(_MAX_COST * (mean + _BETTER_SHARE * (min(before, after) - mean)))
    return costs


def _semi_global_costs(
    volume: np.ndarray, image: np.ndarray, edges: np.ndarray | None
) -> np.ndarray:
    """Return the costs of the cheapest paths to each pixel from the image's four sides.

    With `edges`, the paths along columns start from the result of those along rows, as in Bleyer
    and Gelautz's simple trees (2008). Every pixel then bears on every other, so no streaks form.
    """

    def changes(colours: np.ndarray) -> np.ndarray:
        return np.max(cv2.split(cv2.absdiff(colours, np.roll(colours, 1, axis=0))), axis=0)

    image = cv2.GaussianBlur(image, (3, 3), 0.6)
    down, across, turned = changes(image), changes(cv2.transpose(image)), _turned(volume)
    if edges is None:
        along_rows = _path_costs(turned, _JUMPS[across], _SLANT)
        return _path_costs(volume, _JUMPS[down], _SLANT) + _turned(along_rows)
    walls = cv2.resize(cv2.dilate(edges, np.ones((3, 3), np.uint8)), image.shape[1::-1])
    passage = np.exp(_EDGE_DISCOUNT * walls)
    down, across = (
        (_LEAST_JUMP + _GUIDED_JUMPS[steps] * share).astype(np.int16)
        for steps, share in ((down, passage), (across, passage.T))
    )
    along_rows = _as_costs(_path_costs(turned, np.ascontiguousarray(across), _GUIDED_SLANT), turned)
    return _path_costs(_turned(along_rows), down, _GUIDED_SLANT)


def _turned(volume: np.ndarray) -> np.ndarray:
    turned = np.empty((len(volume), *volume.shape[:0:-1]), volume.dtype)
    for plane, out in zip(volume, turned, strict=True):
        cv2.transpose(plane, out)
    return turned


@kernel
def _as_costs(totals: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Return as bytes a quarter of the costs, plus a quarter of the totals above their least."""
    n_levels, height, width = totals.shape
    mixed, least = np.empty(totals.shape, np.uint8), np.empty(width, np.int16)
    for y in range(height):
        least[:] = _INFINITE
        for level in range(n_levels):
            line = totals[level, y]
            for x in range(width):
                least[x] = min(least[x], line[x])
        for level in range(n_levels):
            line, cost, out = totals[level, y], costs[level, y], mixed[level, y]
            for x in range(width):
                out[x] = min(np.int16(line[x] - least[x] + cost[x]) >> 2, 255)
    return mixed


@kernel
def _path_costs(costs: np.ndarray, jumps: np.ndarray, slant: np.int16) -> np.ndarray:
    """Return the int16 cost of the cheapest path from the top plus that from the bottom.

    A change of one level costs `slant`, and any other between rows y − 1 and y costs `jumps[y]`.
    """
    n_levels, height, width = costs.shape
    totals = np.zeros(costs.shape, np.int16)
    paths, floors = np.empty((2, n_levels + 2, width), np.int16), np.empty((2, width), np.int16)
    for upward in range(2):
        paths[:], floors[:] = _INFINITE, 0
        paths[0, 1:-1] = 0
        for turn in range(height):
            y = height - 1 - turn if upward else turn
            old, new = paths[turn % 2], paths[1 - turn % 2]
            floor, least = floors[turn % 2], floors[1 - turn % 2]
            jump = jumps[min(y + upward, height - 1)]
            least[:] = _INFINITE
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
def _cheapest_levels(totals: np.ndarray, costs: np.ndarray) -> tuple:
    """Return each pixel's best level with its fraction, and the `costs` and `ambiguity` there."""
    n_levels, height, width = totals.shape
    found = np.zeros((3, height, width), np.float32)
    least, rival = np.empty(width, np.int16), np.empty(width, np.int16)
    best = np.zeros(width, np.int16)
    for y in range(height):
        least[:], rival[:] = _INFINITE, _INFINITE
        for level in range(n_levels):
            line = totals[level, y]
            for x in range(width):
                best[x] = np.int16(level) if line[x] < least[x] else best[x]
                least[x] = min(least[x], line[x])
        for level in range(n_levels):
            line = totals[level, y]
            for x in range(width):
                distinct = abs(np.int16(level - best[x])) >= _RIVAL_GAP
                rival[x] = min(rival[x], line[x] if distinct else np.int16(_INFINITE))
        for x in range(width):
            level = int(best[x])
            found[0, y, x], found[1, y, x] = level, costs[level, y, x] / _MAX_COST
            found[2, y, x] = (least[x] + 1) / (rival[x] + 1)
            if 0 < level < n_levels - 1:
                below = totals[level - 1, y, x] - least[x]
                above = totals[level + 1, y, x] - least[x]
                found[0, y, x] += 0.5 * (below - above) / max(below, above, 1)
    return found[0], found[1], found[2]
