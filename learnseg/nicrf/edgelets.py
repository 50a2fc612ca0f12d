"""NICRF's published unaries: a boosted classifier for each cell, over adaptive edgelet features.

B. Yang, C. Huang and R. Nevatia, "Segmentation of objects in a detection window by Nonparametric
Inhomogeneous CRFs", Computer Vision and Image Understanding 115(11), 2011.

An edgelet is a short chain of points at fixed places in the window. Its response is the sum of the
edge strengths along it, in its own direction. Each round of boosting takes the best of some random
two-point seeds, and grows it while the loss falls. The response is then quantised to a level, and
each cell of a block learns its own vote for each level. The paper's full text was not available,
so the sizes and the rule of growth are a reconstruction.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import cv2
import numpy as np
from scipy.special import logit
from threadpoolctl import threadpool_limits

from learnseg._checks import require, require_table
from learnseg._jit import kernel
from learnseg._parallel import thread_each, thread_map
from learnseg._progress import track
from learnseg.features.geometry import Box
from learnseg.io.storage import storable
from learnseg.nicrf.crf import HeldOut, PairTables, TermWeights, colours
from learnseg.nicrf.unaries import Settings, UnaryMap, crop_objects, relative_box, split_for_weights
from learnseg.pixels.classifier import Stage
from learnseg.segmenters.objects import TrainingObject
from learnseg.segmenters.windows import CanonicalWindow, jittered

# Directions along a contour, 30° apart. Opposite ones share a plane unless polarity counts.
_N_HEADINGS = 12
_N_BINS = _N_HEADINGS // 2
# The plane that each kind of edgelet reads at each heading, and the cells between its points.
# The kinds: sharp colour edges, the same with some slack, and lightness edges with their polarity.
_PLANES = np.array([np.arange(12) % 6, 6 + np.arange(12) % 6, 12 + np.arange(12)])
_SPACINGS = np.array([1.2, 2.5, 1.6])
N_PLANES = int(_PLANES.max()) + 1

_ANGLES = np.arange(_N_HEADINGS) * 2 * np.pi / _N_HEADINGS
_TANGENTS = np.column_stack([np.sin(_ANGLES), np.cos(_ANGLES)])

_MAX_POINTS = 12
_N_LEVELS = 4
# Votes are stored as whole multiples of this, in log-odds.
VOTE_UNIT = 1 / 48

# The cells of a block this wide draw on the same edgelets.
_BLOCK = 4

# Crops are dealt into folds of this size. An edgelet grows on one, and its votes are fitted on all.
_FOLD = 768
_CROPS_FOR_TRIAL = 3 * _FOLD
_N_SEEDS = 40
# How far from its block a seed falls, in cells: most are near, and a few see the whole pose.
_SEED_DISTANCES = (2.0, 3.0, 6.0, 14.0)
# A block whose cells all have the same label this often keeps its prior.
_SETTLED = 0.996


@storable(name="EdgeletUnaries")
@dataclass(frozen=True, eq=False)
class EdgeletUnaries:
    """Each cell's log-odds: its bias, plus a vote from its own table for each of its edgelets.

    Attributes
    ----------
    bias : (H, W) array
    corners : (blocks, 2) array
        The first row and column of each block that has edgelets.
    points : (blocks, rounds, points) array
        Flat indices into `edge_planes`, in the order in which they grew, padded with -1.
    cuts : (blocks, rounds, levels - 1) array
        The thresholds between the levels of an edgelet's response.
    votes : (blocks, rounds, levels, cells of a block) array
        In `VOTE_UNIT`.
    """

    bias: np.ndarray
    corners: np.ndarray
    points: np.ndarray
    cuts: np.ndarray
    votes: np.ndarray

    moves_window: ClassVar[bool] = False

    def predict(self, pixels: np.ndarray, window: Box, settings: Settings) -> UnaryMap:
        """Return the log-odds in one window of an (H, W, C) uint8 image."""
        crop = self.grid.crop(pixels, window)
        return UnaryMap(self.grid, window, crop, self.log_odds(crop))

    def log_odds(self, crop: np.ndarray) -> np.ndarray:
        """Return the (1, H, W) log-odds of a crop that fits the grid."""
        votes = np.zeros(self.bias.shape, np.float32)
        _vote(edge_planes(crop).ravel(), self.corners, self.points, self.cuts, self.votes, votes)
        return (self.bias + np.float32(VOTE_UNIT) * votes)[None]

    @classmethod
    def fit(
        cls, objects: Sequence[TrainingObject], settings: Settings, seed: int
    ) -> tuple["EdgeletUnaries", "EdgeletTraining"]:
        """Crop the objects, and boost on the crops."""
        training = EdgeletTraining(objects, settings, seed)
        return cls.boost(*training.crops(), settings, seed), training

    @classmethod
    def boost(
        cls, crops: np.ndarray, masks: np.ndarray, settings: Settings, seed: int
    ) -> "EdgeletUnaries":
        """Start each cell at its prior, and boost the blocks whose labels vary."""
        n_jobs = settings.n_jobs
        n_rounds, adaptive = settings.n_rounds, settings.edgelets == "adaptive"
        prior = masks.mean(axis=0)
        bias = logit(prior.clip(1e-3, 1 - 1e-3)).astype(np.float32)

        n_folds = -(-len(crops) // _FOLD)
        n_used = len(crops) - len(crops) % n_folds
        planes = _planes_by_point(crops[:n_used], n_jobs).reshape(-1, n_folds, n_used // n_folds)
        geometry = _PLANES, _SPACINGS, _TANGENTS, bias.shape[0], bias.shape[1]

        def boost_block(corner: np.ndarray) -> tuple[np.ndarray, ...]:
            rng, block = np.random.default_rng([seed, *corner]), _block_at(corner)
            seeds = _draw_seeds(corner + (_BLOCK - 1) / 2, bias.shape, n_rounds, adaptive, rng)
            shares = masks[:n_used, *block].reshape(n_folds, -1, _BLOCK**2)
            targets = np.ascontiguousarray(shares.transpose(0, 2, 1), np.float32)
            return _boost_block(planes, targets, bias[block].flatten(), *seeds, geometry, adaptive)

        corners = _unsettled_blocks(prior)
        with threadpool_limits(1, "blas"):
            blocks = list(track(thread_map(boost_block, corners, n_jobs), "Edgelets", len(corners)))
        return cls(bias, corners, *map(np.stack, zip(*blocks, strict=True)))

    @property
    def grid(self) -> CanonicalWindow:
        return CanonicalWindow(*self.bias.shape)

    def open_backbone(self, settings: Settings) -> None:
        """Edgelets need none."""

    def check(self, n_channels: int, refinement: Stage | None, settings: Settings) -> None:
        require(refinement is None, "bad refinement_")

    def __post_init__(self) -> None:
        require(np.ndim(self.bias) == 2 and np.ndim(self.points) == 3, "bad edgelets")
        shape, size = np.shape(self.bias), np.shape(self.points)[:2]
        require_table("bias", self.bias, shape, float, -50, 50)
        require_table("corners", self.corners, (size[0], 2), int, 0)
        require((self.corners <= np.subtract(shape, _BLOCK)).all(), "a block leaves the grid")
        last = N_PLANES * self.bias.size - 1
        require_table("points", self.points, (*size, _MAX_POINTS), int, -1, last)
        require_table("cuts", self.cuts, (*size, _N_LEVELS - 1), int)
        require_table("votes", self.votes, (*size, _N_LEVELS, _BLOCK**2), int, -127, 127)


class EdgeletTraining:
    """Crops of the objects, mirrored and in windows that err by up to `jitter`."""

    def __init__(self, objects: Sequence[TrainingObject], settings: Settings, seed: int) -> None:
        grid = CanonicalWindow.around([one.window for one in objects], settings.n_cells)

        def crop(one: TrainingObject, turn: int, rng: np.random.Generator) -> tuple[Any, ...]:
            roi = grid.roi(jittered(one.window, rng, settings.jitter * rng.uniform()))
            facing = np.s_[:, :: -1 if turn % 2 else 1]
            return roi.crop(one.pixels)[facing], roi.crop(one.mask)[facing], one.group

        crops = crop_objects(crop, objects, settings, seed, shuffle=True)
        self._images, self._masks, self._groups = map(np.array, zip(*crops, strict=True))
        self._settings, self._seed = settings, seed
        boxes = [relative_box(grid.crop(one.mask, one.window) > 0.5) for one in objects]
        self.usual_box = np.mean(boxes, axis=0)

    def crops(self) -> tuple[np.ndarray, np.ndarray]:
        return self._images, self._masks

    @cached_property
    def held_out(self) -> HeldOut:
        """Boost a second set of unaries, on fewer crops and without some of the photographs."""
        held, seen = split_for_weights(self._groups.tolist(), self._seed)
        others = self._images[seen[:_CROPS_FOR_TRIAL]], self._masks[seen[:_CROPS_FOR_TRIAL]]
        unaries = EdgeletUnaries.boost(*others, self._settings, self._seed)
        log_odds = np.array([unaries.log_odds(crop) for crop in self._images[held]])
        return HeldOut(self._images[held], self._masks[held], log_odds, others)

    def fit_refinement(self, pairs: PairTables, weights: TermWeights) -> None:
        """The published method has none."""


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
    for sharp, slack in zip(planes[:_N_BINS], planes[_N_BINS:_N_HEADINGS], strict=True):
        cv2.GaussianBlur(sharp, (5, 5), 1.3, dst=slack)
    return planes


@kernel
def _orient(
    tensor: np.ndarray, down: np.ndarray, right: np.ndarray, usual: np.ndarray, planes: np.ndarray
) -> None:
    zero, top, tiny, gain = np.float32(0), np.float32(255), np.float32(1e-3), np.float32(255)
    for heading in range(_N_BINS):
        y, x = np.float32(_TANGENTS[heading, 1]), np.float32(-_TANGENTS[heading, 0])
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


@kernel
def _vote(
    planes: np.ndarray,
    corners: np.ndarray,
    points: np.ndarray,
    cuts: np.ndarray,
    votes: np.ndarray,
    out: np.ndarray,
) -> None:
    totals = np.empty(_BLOCK * _BLOCK, np.int32)
    for block in range(len(corners)):
        totals.fill(0)
        for step in range(points.shape[1]):
            response = 0
            for i in range(_MAX_POINTS):
                point = points[block, step, i]
                response += planes[np.uint32(max(point, 0))] * (point >= 0)
            level = 0
            for i in range(_N_LEVELS - 1):
                level += response > cuts[block, step, i]
            for cell in range(_BLOCK * _BLOCK):
                totals[cell] += votes[block, step, np.uint32(level), cell]
        top, left = int(corners[block, 0]), int(corners[block, 1])
        for cell in range(_BLOCK * _BLOCK):
            out[top + cell // _BLOCK, left + cell % _BLOCK] = totals[cell]


def _block_at(corner: np.ndarray) -> tuple[slice, slice]:
    return slice(corner[0], corner[0] + _BLOCK), slice(corner[1], corner[1] + _BLOCK)


def _unsettled_blocks(prior: np.ndarray) -> np.ndarray:
    """The corners of the blocks in which some cell's label varies; at least one."""
    corners = _BLOCK * np.argwhere(np.ones(np.floor_divide(prior.shape, _BLOCK)))
    doubts = np.array([np.minimum(prior, 1 - prior)[_block_at(one)].max() for one in corners])
    return corners[doubts >= min(1 - _SETTLED, doubts.max())]


def _planes_by_point(crops: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """The crops' edge planes as (points, crops), so that a point's values lie together."""
    planes = np.empty((N_PLANES * crops[0][..., 0].size, len(crops)), np.uint8)

    def fill(start: int) -> None:
        some = [edge_planes(crop).ravel() for crop in crops[start : start + 64]]
        planes[:, start : start + 64] = np.stack(some).T

    thread_each(fill, range(0, len(crops), 64), n_jobs)
    return planes


def _draw_seeds(
    centre: np.ndarray,
    shape: tuple[int, ...],
    n_rounds: int,
    adaptive: bool,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Each round's candidate edgelets, and where they start, as `_boost_block` takes them.

    Adaptive ones have two points. Fixed ones are whole lines and arcs, and there are more of them,
    to match the number that growing tries.
    """
    size = (n_rounds, _N_SEEDS if adaptive else _N_SEEDS * 3 // 2, 1)
    kinds, headings = rng.integers(len(_PLANES), size=size), rng.integers(_N_HEADINGS, size=size)
    starts = centre + rng.choice(_SEED_DISTANCES, size) * rng.standard_normal((*size[:2], 2))
    starts = starts.clip(0, np.subtract(shape, 1))
    lengths = 2 if adaptive else rng.integers(4, _MAX_POINTS + 1, size)
    bends = 0 if adaptive else rng.choice([-0.5, -0.25, 0, 0, 0.25, 0.5], size)

    along = np.arange(np.max(lengths))
    turned = (headings + np.rint(bends * along).astype(int)) % _N_HEADINGS
    moves = _TANGENTS[turned] * (_SPACINGS[kinds] * (along > 0))[..., None]
    places = np.rint(starts[:, :, None] + moves.cumsum(axis=2)).astype(int)
    indices = _PLANES[kinds, turned], places[..., 0], places[..., 1]
    flat = np.ravel_multi_index(indices, (N_PLANES, *shape), mode="clip")
    points = np.full((*size[:2], _MAX_POINTS), -1, np.int32)
    points[..., : len(along)] = np.where(along < lengths, flat, -1)
    return points, np.concatenate([kinds, headings, starts], axis=2)


# Where a response's levels are split, in standard deviations from its mean.
_CUTS = np.array([-0.7, 0.05, 0.95])
_LEARNING_RATE = 0.3
# As a share of the samples: it quietens the votes of cells whose label is nearly certain.
_RIDGE = 0.006
# The odds stay between this and its inverse.
_LIMIT = 1e12


@kernel
def _boost_block(
    planes: np.ndarray,
    targets: np.ndarray,
    bias: np.ndarray,
    seeds: np.ndarray,
    ends: np.ndarray,
    geometry: tuple[np.ndarray, np.ndarray, np.ndarray, int, int],
    grow: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each round's points, cuts and votes, by Newton steps on each cell's logistic loss.

    `planes` is (points, folds, samples) and `targets` (folds, cells, samples). `seeds` holds each
    round's candidates as (rounds, candidates, _MAX_POINTS) points, padded with -1, and `ends` the
    (kind, heading, row, column) of their first point.
    """
    n_folds, n_cells, n = targets.shape
    points = np.empty((len(seeds), _MAX_POINTS), np.int32)
    cuts = np.empty((len(seeds), _N_LEVELS - 1), np.int16)
    votes = np.zeros((len(seeds), _N_LEVELS, n_cells), np.int8)
    odds = np.empty(targets.shape, np.float32)
    # Each cell's residuals, and then its curvatures.
    slopes = np.empty((n_folds, 2 * n_cells, n), np.float32)
    responses = np.zeros((n_folds, n), np.float32)
    factors = np.empty((_N_LEVELS, n_cells), np.float32)
    for cell in range(n_cells):
        for level in range(_N_LEVELS):
            factors[level, cell] = np.exp(bias[cell])
    odds.fill(1)
    _update(odds, slopes, targets, responses, cuts[0], factors)

    for step in range(len(seeds)):
        fold = step % n_folds
        _choose(planes, fold, slopes[fold], seeds[step], ends[step], geometry, grow, points[step])
        for one in range(n_folds):
            _respond(planes, one, points[step], responses[one])
        _cut(responses[fold], cuts[step])
        sums = _level_sums(slopes, responses, cuts[step])
        for level in range(_N_LEVELS):
            for cell in range(n_cells):
                curvature = sums[level, n_cells + cell] + _RIDGE * n_folds * n
                vote = np.rint(_LEARNING_RATE * sums[level, cell] / curvature / VOTE_UNIT)
                votes[step, level, cell] = min(max(vote, -127.0), 127.0)
                factors[level, cell] = np.exp(votes[step, level, cell] * VOTE_UNIT)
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
    for i in range(_MAX_POINTS):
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
    for length in range(2, _MAX_POINTS):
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
    """Each cell's residuals less what a constant explains; then the samples' shared weights."""
    n_cells, n = len(slopes) // 2, slopes.shape[1]
    basis = np.zeros((n_cells + 1, n), np.float32)
    weights = basis[n_cells]
    for cell in range(n_cells):
        for i in range(n):
            weights[i] += slopes[n_cells + cell, i] + np.float32(1e-4)
    scale = np.float32(1) / weights.sum()
    for i in range(n):
        weights[i] *= scale
    totals = np.dot(slopes, np.ones(n, np.float32))
    for cell in range(n_cells):
        total = totals[cell]
        for i in range(n):
            basis[cell, i] = slopes[cell, i] - total * weights[i]
    return basis


@kernel
def _best(responses: np.ndarray, basis: np.ndarray) -> tuple[int, float]:
    """The response along which a Newton step lowers the cells' losses most, and by how much."""
    products = np.dot(responses, basis.T)
    squares = np.dot(responses * responses, basis[-1])
    winner, highest = 0, 0.0
    for one in range(len(responses)):
        gain = 0.0
        for cell in range(len(basis) - 1):
            gain += products[one, cell] ** 2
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
    deviation = np.sqrt(max(np.dot(response, response) / len(response) - mean**2, 0.0))
    for level in range(len(cuts)):
        cuts[level] = max(mean + _CUTS[level] * deviation, 0.0)


@kernel
def _level_sums(slopes: np.ndarray, responses: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    sums = np.zeros((_N_LEVELS, slopes.shape[1]), np.float32)
    member = np.empty((_N_LEVELS, slopes.shape[2]), np.float32)
    for fold in range(len(slopes)):
        for level in range(_N_LEVELS):
            low = np.float32(cuts[level - 1] if level else -1)
            high = np.float32(cuts[level] if level < len(cuts) else _LIMIT)
            for i in range(member.shape[1]):
                member[level, i] = (responses[fold, i] > low) & (responses[fold, i] <= high)
        part = np.dot(member, slopes[fold].T)
        for level in range(_N_LEVELS):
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
    n_folds, n_cells, n = odds.shape
    low, middle, high = np.float32(cuts[0]), np.float32(cuts[1]), np.float32(cuts[2])
    one, least, most = np.float32(1), np.float32(1 / _LIMIT), np.float32(_LIMIT)
    for fold in range(n_folds):
        response = responses[fold]
        for cell in range(n_cells):
            a, b, c, d = factors[0, cell], factors[1, cell], factors[2, cell], factors[3, cell]
            row, target = odds[fold, cell], targets[fold, cell]
            residual, curvature = slopes[fold, cell], slopes[fold, n_cells + cell]
            for i in range(n):
                factor = b if response[i] > low else a
                factor = c if response[i] > middle else factor
                factor = d if response[i] > high else factor
                row[i] = min(max(row[i] * factor, least), most)
            for i in range(n):
                chance = row[i] / (one + row[i])
                residual[i] = target[i] - chance
                curvature[i] = chance * (one - chance)
