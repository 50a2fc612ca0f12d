"""Boost the pixels of one block, growing an edgelet for them in each round.

Samples are dealt into folds, which are the second-last axis of `planes` and the first of the other
arrays. An edgelet grows on one fold, and its tables are fitted on all.

What an edgelet's points read: edge strength by orientation, and the contrast of pairs.
"""

import cv2
import numpy as np

from learnseg._jit import kernel

# Directions along a contour, 30° apart. Opposite ones share a plane unless polarity counts.
N_HEADINGS = 12
_N_BINS = N_HEADINGS // 2
# The plane that each kind of edgelet reads at each heading, and the cells between its points.
# The kinds: sharp colour edges, the same with some slack, and lightness edges with their polarity.
PLANES = np.array([np.arange(12) % 6, 6 + np.arange(12) % 6, 12 + np.arange(12)])
SPACINGS = np.array([1.2, 2.5, 1.6])
N_PLANES = int(PLANES.max()) + 1

_ANGLES = np.arange(N_HEADINGS) * 2 * np.pi / N_HEADINGS
TANGENTS = np.column_stack([np.sin(_ANGLES), np.cos(_ANGLES)])
_CHROMA_GAIN = np.array([1, 2.5, 2.5], np.float32)


def colours(crop: np.ndarray) -> np.ndarray:
    """Return a uint8 crop as float32 (C, H, W), in which distance means contrast."""
    if crop.shape[2] == 3:
        crop = cv2.cvtColor(crop, cv2.COLOR_RGB2LAB) * _CHROMA_GAIN
    return np.ascontiguousarray(crop.transpose(2, 0, 1), np.float32)


def edge_planes(crop: np.ndarray) -> np.ndarray:
    """Return gradient magnitude times agreement with each orientation, as (N_PLANES, H, W) uint8.

    Magnitudes are measured against those around them, so a dim outline counts like a bright one.
    """
    height, width = crop.shape[:2]
    channels = colours(crop)
    down = np.stack([cv2.Sobel(one, -1, 0, 1, ksize=1) for one in channels]).reshape(
        -1, height * width
    )
    right = np.stack([cv2.Sobel(one, -1, 1, 0, ksize=1) for one in channels]).reshape(down.shape)
    tensor = np.stack([(down * down).sum(0), (down * right).sum(0), (right * right).sum(0)])
    magnitude = np.sqrt(tensor[0] + tensor[2]).reshape(height, width)
    usual = cv2.blur(magnitude, (9, 9)).ravel() + np.float32(12)
    planes = np.empty((N_PLANES, height, width), np.uint8)
    _orient(tensor, down[0], right[0], usual, planes.reshape(N_PLANES, -1))
    for sharp, slack in zip(planes[:_N_BINS], planes[_N_BINS:N_HEADINGS], strict=True):
        cv2.GaussianBlur(sharp, (5, 5), 1.3, dst=slack)
    return planes


@kernel
def _orient(
    tensor: np.ndarray, down: np.ndarray, right: np.ndarray, usual: np.ndarray, planes: np.ndarray
) -> None:
    zero, top, tiny, gain = np.float32(0), np.float32(255), np.float32(1e-3), np.float32(255)
    for heading in range(_N_BINS):
        y, x = np.float32(TANGENTS[heading, 1]), np.float32(-TANGENTS[heading, 0])
        yy, xy, xx = y * y, np.float32(2) * x * y, x * x
        sharp, rising, falling = planes[heading], planes[12 + heading], planes[18 + heading]
        for i in range(len(usual)):
            energy = tensor[0, i] + tensor[2, i] + tiny
            agreement = (yy * tensor[0, i] + xy * tensor[1, i] + xx * tensor[2, i]) / energy
            strength = np.sqrt(energy)
            value = gain * strength / (strength + usual[i]) * agreement * agreement * agreement
            sharp[i] = np.uint8(min(max(value, zero), top))
        for i in range(len(usual)):
            slope = y * down[i] + x * right[i]
            value = gain * slope / (abs(slope) + usual[i])
            rising[i] = np.uint8(max(value, zero))
            falling[i] = np.uint8(max(-value, zero))


MAX_POINTS = 12
N_LEVELS = 4
# Votes are stored as whole multiples of this, in log-odds.
VOTE_UNIT = 1 / 48

# Where a response's levels part, in standard deviations from its mean.
_CUTS = np.array([-0.7, 0.05, 0.95])
_LEARNING_RATE = 0.3
# As a share of the samples: it quietens the votes of pixels whose label is nearly certain.
_RIDGE = 0.006
_LIMIT = 1e12


@kernel
def boost_block(
    planes: np.ndarray,
    targets: np.ndarray,
    bias: np.ndarray,
    seeds: np.ndarray,
    ends: np.ndarray,
    geometry: tuple[np.ndarray, np.ndarray, np.ndarray, int, int],
    grow: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each round's points, cuts and votes, by Newton steps on each pixel's logistic loss.

    `planes` is (points, folds, samples) and `targets` (folds, pixels, samples). `seeds` holds each
    round's candidates as (rounds, candidates, MAX_POINTS) points, padded with -1, and `ends` the
    (kind, heading, row, column) of their first point.
    """
    n_folds, n_pixels, n = targets.shape
    points = np.empty((len(seeds), MAX_POINTS), np.int32)
    cuts = np.empty((len(seeds), N_LEVELS - 1), np.int16)
    votes = np.zeros((len(seeds), N_LEVELS, n_pixels), np.int8)
    odds = np.empty(targets.shape, np.float32)
    # Each pixel's residuals, and then its curvatures.
    slopes = np.empty((n_folds, 2 * n_pixels, n), np.float32)
    responses = np.zeros((n_folds, n), np.float32)
    factors = np.empty((N_LEVELS, n_pixels), np.float32)
    for pixel in range(n_pixels):
        for level in range(N_LEVELS):
            factors[level, pixel] = np.exp(bias[pixel])
    odds.fill(1)
    _update(odds, slopes, targets, responses, cuts[0], factors)

    for step in range(len(seeds)):
        fold = step % n_folds
        _choose(planes, fold, slopes[fold], seeds[step], ends[step], geometry, grow, points[step])
        for one in range(n_folds):
            _respond(planes, one, points[step], responses[one])
        _cut(responses[fold], cuts[step])
        sums = _level_sums(slopes, responses, cuts[step])
        for level in range(N_LEVELS):
            for pixel in range(n_pixels):
                curvature = sums[level, n_pixels + pixel] + _RIDGE * n_folds * n
                vote = np.rint(_LEARNING_RATE * sums[level, pixel] / curvature / VOTE_UNIT)
                votes[step, level, pixel] = min(max(vote, -127.0), 127.0)
                factors[level, pixel] = np.exp(votes[step, level, pixel] * VOTE_UNIT)
        _update(odds, slopes, targets, responses, cuts[step], factors)
    return points, cuts, votes


@kernel
def _choose(
    planes: np.ndarray,
    fold: int,
    slopes: np.ndarray,
    seeds: np.ndarray,
    ends: np.ndarray,
    geometry: tuple[np.ndarray, np.ndarray, np.ndarray, int, int],
    grow: bool,
    points: np.ndarray,
) -> None:
    """Take the best seed, and extend either end while a further point lowers the loss more."""
    plane_of, spacings, tangents, height, width = geometry
    n = slopes.shape[1]
    basis = _centred(slopes)
    responses = np.empty((len(seeds), n), np.float32)
    for seed in range(len(seeds)):
        _respond(planes, fold, seeds[seed], responses[seed])
    winner, gain = _best(responses, basis)
    for i in range(MAX_POINTS):
        points[i] = seeds[winner, i]
    if not grow:
        return

    kind, heading = int(ends[winner, 0]), int(ends[winner, 1])
    # The heading, row and column of the tail and of the head. A seed has two points.
    tips, trials = np.empty((2, 3)), np.empty((6, 3))
    for end in range(2):
        tips[end, 0] = heading
        for axis in range(2):
            reach = end * spacings[kind] * tangents[heading, axis]
            tips[end, 1 + axis] = ends[winner, 2 + axis] + reach
    response, longer, added = responses[winner], np.empty((6, n), np.float32), np.empty(6, np.int32)
    for length in range(2, MAX_POINTS):
        for trial in range(6):
            end, turned = trial // 3, (int(tips[trial // 3, 0]) + trial % 3 - 1) % len(tangents)
            trials[trial, 0] = turned
            for axis in range(2):
                reach = (2 * end - 1) * spacings[kind] * tangents[turned, axis]
                trials[trial, 1 + axis] = tips[end, 1 + axis] + reach
            row, column = int(np.rint(trials[trial, 1])), int(np.rint(trials[trial, 2]))
            added[trial] = (plane_of[kind, turned] * height + row) * width + column
            if 0 <= row < height and 0 <= column < width:
                values = planes[added[trial], fold]
                for i in range(n):
                    longer[trial, i] = response[i] + np.float32(values[i])
            else:
                longer[trial].fill(0)
        trial, higher = _best(longer, basis)
        if higher <= gain * 1.001:
            return
        gain, points[length] = higher, added[trial]
        for i in range(n):
            response[i] = longer[trial, i]
        for i in range(3):
            tips[trial // 3, i] = trials[trial, i]


@kernel
def _centred(slopes: np.ndarray) -> np.ndarray:
    """Each pixel's residuals less what a constant explains; then the samples' shared weights."""
    n_pixels, n = len(slopes) // 2, slopes.shape[1]
    basis = np.zeros((n_pixels + 1, n), np.float32)
    weights = basis[n_pixels]
    for pixel in range(n_pixels):
        for i in range(n):
            weights[i] += slopes[n_pixels + pixel, i] + np.float32(1e-4)
    scale = np.float32(1) / weights.sum()
    for i in range(n):
        weights[i] *= scale
    totals = np.dot(slopes, np.ones(n, np.float32))
    for pixel in range(n_pixels):
        total = totals[pixel]
        for i in range(n):
            basis[pixel, i] = slopes[pixel, i] - total * weights[i]
    return basis


@kernel
def _best(responses: np.ndarray, basis: np.ndarray) -> tuple[int, float]:
    """The response along which a Newton step lowers the pixels' losses most, and by how much."""
    products = np.dot(responses, basis.T)
    squares = np.dot(responses * responses, basis[-1])
    winner, highest = 0, 0.0
    for one in range(len(responses)):
        gain = 0.0
        for pixel in range(len(basis) - 1):
            gain += products[one, pixel] ** 2
        gain /= max(squares[one] - products[one, -1] ** 2, 0.0) + 25.0
        if gain > highest:
            winner, highest = one, gain
    return winner, highest


@kernel
def _respond(planes: np.ndarray, fold: int, points: np.ndarray, response: np.ndarray) -> None:
    response.fill(0)
    for point in points:
        if point >= 0:
            values = planes[point, fold]
            for i in range(len(response)):
                response[i] += np.float32(values[i])


@kernel
def _cut(response: np.ndarray, cuts: np.ndarray) -> None:
    mean = response.sum() / len(response)
    spread = np.sqrt(max(np.dot(response, response) / len(response) - mean**2, 0.0))
    for level in range(len(cuts)):
        cuts[level] = max(mean + _CUTS[level] * spread, 0.0)


@kernel
def _level_sums(slopes: np.ndarray, responses: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    sums = np.zeros((N_LEVELS, slopes.shape[1]), np.float32)
    member = np.empty((N_LEVELS, slopes.shape[2]), np.float32)
    for fold in range(len(slopes)):
        for level in range(N_LEVELS):
            low = np.float32(cuts[level - 1] if level else -1)
            high = np.float32(cuts[level] if level < len(cuts) else _LIMIT)
            for i in range(member.shape[1]):
                member[level, i] = (responses[fold, i] > low) & (responses[fold, i] <= high)
        part = np.dot(member, slopes[fold].T)
        for level in range(N_LEVELS):
            for i in range(sums.shape[1]):
                sums[level, i] += part[level, i]
    return sums


@kernel
def _update(
    odds: np.ndarray,
    slopes: np.ndarray,
    targets: np.ndarray,
    responses: np.ndarray,
    cuts: np.ndarray,
    factors: np.ndarray,
) -> None:
    """Multiply the odds, which saves an exponential, and refresh the residuals and curvatures."""
    n_folds, n_pixels, n = odds.shape
    low, middle, high = np.float32(cuts[0]), np.float32(cuts[1]), np.float32(cuts[2])
    one, least, most = np.float32(1), np.float32(1 / _LIMIT), np.float32(_LIMIT)
    for fold in range(n_folds):
        response = responses[fold]
        for pixel in range(n_pixels):
            a, b, c, d = factors[0, pixel], factors[1, pixel], factors[2, pixel], factors[3, pixel]
            row, target = odds[fold, pixel], targets[fold, pixel]
            residual, curvature = slopes[fold, pixel], slopes[fold, n_pixels + pixel]
            for i in range(n):
                factor = b if response[i] > low else a
                factor = c if response[i] > middle else factor
                factor = d if response[i] > high else factor
                row[i] = min(max(row[i] * factor, least), most)
            for i in range(n):
                chance = row[i] / (one + row[i])
                residual[i] = target[i] - chance
                curvature[i] = chance * (one - chance)
