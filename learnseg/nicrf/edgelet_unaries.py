"""A boosted classifier for each pixel of the frame, over adaptive edgelet features.

Training crops: each object many times, mirrored and in windows that err as a detector's do.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logit
from threadpoolctl import threadpool_limits

from learnseg._checks import require, require_table
from learnseg._jit import kernel
from learnseg._parallel import thread_each, thread_map
from learnseg._progress import track
from learnseg.io.storage import storable
from learnseg.nicrf.edgelets import (
    MAX_POINTS,
    N_HEADINGS,
    N_LEVELS,
    N_PLANES,
    PLANES,
    SPACINGS,
    TANGENTS,
    VOTE_UNIT,
    boost_block,
    edge_planes,
)
from learnseg.segmenters.crops import choose_objects, copy_each
from learnseg.segmenters.objects import TrainingObject
from learnseg.segmenters.windows import CanonicalWindow, jittered


@dataclass(frozen=True, eq=False)
class Samples:
    """(N, H, W, C) uint8 crops, the objects' float32 shares of their cells, and their groups."""

    crops: np.ndarray
    masks: np.ndarray
    groups: np.ndarray


def draw_samples(
    objects: Sequence[TrainingObject],
    frame: CanonicalWindow,
    n_samples: int,
    jitter: float,
    seed: int,
    n_jobs: int | None,
) -> Samples:
    """Return about `n_samples` crops in random order, with errors from none up to `jitter`."""

    def copy(
        one: TrainingObject, turn: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, int]:
        window = jittered(one.window, rng, jitter * rng.uniform())
        step = -1 if turn % 2 else 1
        crop, mask = (frame.crop(part, window)[:, ::step] for part in (one.pixels, one.mask))
        return crop, mask, one.group

    order = np.random.default_rng(seed)
    chosen = choose_objects(len(objects), n_samples, order)
    made = copy_each(copy, objects, chosen, n_samples // len(chosen), seed, n_jobs)
    shuffled = (made[index] for index in order.permutation(len(made)))
    return Samples(*map(np.stack, zip(*shuffled, strict=True)))


# The pixels of a block this wide draw on the same edgelets.
BLOCK = 4

_FOLD = 768
_N_SEEDS = 40
# How far from its block a seed falls, in cells: most are near, and a few see the whole pose.
_SPREADS = (2.0, 3.0, 6.0, 14.0)
# A block whose pixels all have the same label this often keeps its prior.
_SETTLED = 0.996


@storable(name="EdgeletUnaries")
@dataclass(frozen=True, eq=False)
class EdgeletUnaries:
    """Each pixel's log-odds: its bias, plus a vote from its own table for each of its edgelets.

    Attributes
    ----------
    bias : (H, W) array
    corners : (blocks, 2) array
        The first row and column of each block that has edgelets.
    points : (blocks, rounds, MAX_POINTS) array
        Flat indices into `edge_planes`, in the order in which they grew, padded with -1.
    cuts : (blocks, rounds, N_LEVELS - 1) array
        They part an edgelet's summed response into levels.
    votes : (blocks, rounds, N_LEVELS, BLOCK²) array
    """

    bias: np.ndarray
    corners: np.ndarray
    points: np.ndarray
    cuts: np.ndarray
    votes: np.ndarray

    def __post_init__(self) -> None:
        require(np.ndim(self.bias) == 2 and np.ndim(self.points) == 3, "bad edgelets")
        shape, size = np.shape(self.bias), np.shape(self.points)[:2]
        require_table("bias", self.bias, shape, float, -50, 50)
        require_table("corners", self.corners, (size[0], 2), int, 0)
        require((self.corners <= np.subtract(shape, BLOCK)).all(), "a block leaves the frame")
        last = N_PLANES * self.bias.size - 1
        require_table("points", self.points, (*size, MAX_POINTS), int, -1, last)
        require_table("cuts", self.cuts, (*size, N_LEVELS - 1), int)
        require_table("votes", self.votes, (*size, N_LEVELS, BLOCK**2), int, -127, 127)

    @classmethod
    def learn(
        cls,
        crops: np.ndarray,
        masks: np.ndarray,
        *,
        n_rounds: int,
        adaptive: bool = True,
        seed: int = 0,
        n_jobs: int | None = 1,
    ) -> "EdgeletUnaries":
        """Boost on (H, W, C) uint8 crops, in random order, and their masks' shares of each cell.

        Without `adaptive`, each round picks from random lines and arcs, which do not grow.
        """
        n_folds = -(-len(crops) // _FOLD)
        n, (height, width) = len(crops) // n_folds, masks.shape[1:]
        planes = _planes_by_point(crops[: n_folds * n], n_jobs).reshape(-1, n_folds, n)
        prior = masks.mean(axis=0)
        bias = logit(prior.clip(1e-3, 1 - 1e-3)).astype(np.float32)
        geometry = PLANES, SPACINGS, TANGENTS, height, width

        def cells(corner: np.ndarray) -> tuple[slice, slice]:
            return slice(corner[0], corner[0] + BLOCK), slice(corner[1], corner[1] + BLOCK)

        def boost(corner: np.ndarray) -> tuple[np.ndarray, ...]:
            rng = np.random.default_rng([seed, *corner])
            seeds = _draw_seeds(corner + (BLOCK - 1) / 2, bias.shape, n_rounds, adaptive, rng)
            shares = masks[: n_folds * n, *cells(corner)].reshape(n_folds, n, -1)
            targets = np.ascontiguousarray(shares.transpose(0, 2, 1), np.float32)
            first = bias[cells(corner)].flatten()
            return boost_block(planes, targets, first, *seeds, geometry, adaptive)

        corners = BLOCK * np.argwhere(np.ones((height // BLOCK, width // BLOCK)))
        doubts = np.array([np.minimum(prior, 1 - prior)[cells(one)].max() for one in corners])
        corners = corners[doubts >= min(1 - _SETTLED, doubts.max())]
        with threadpool_limits(1, "blas"):
            blocks = list(track(thread_map(boost, corners, n_jobs), "Edgelets", len(corners)))
        return cls(bias, corners, *map(np.stack, zip(*blocks, strict=True)))

    def log_odds(self, crop: np.ndarray) -> np.ndarray:
        """Return the (H, W) float32 log-odds of the object, for an (H, W, C) uint8 crop."""
        require(crop.shape[:2] == self.bias.shape, "the crop does not fit the frame")
        votes = np.zeros(self.bias.shape, np.float32)
        _vote(edge_planes(crop).ravel(), self.corners, self.points, self.cuts, self.votes, votes)
        return self.bias + np.float32(VOTE_UNIT) * votes


def _planes_by_point(crops: np.ndarray, n_jobs: int | None) -> np.ndarray:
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
    """Two-point seeds; or whole lines and arcs, as many as growing tries. And where they start."""
    size = (n_rounds, _N_SEEDS if adaptive else _N_SEEDS * 3 // 2, 1)
    kinds, headings = rng.integers(len(PLANES), size=size), rng.integers(N_HEADINGS, size=size)
    starts = centre + rng.choice(_SPREADS, size) * rng.standard_normal((*size[:2], 2))
    starts = starts.clip(0, np.subtract(shape, 1))
    lengths = 2 if adaptive else rng.integers(4, MAX_POINTS + 1, size)
    bends = 0 if adaptive else rng.choice([-0.5, -0.25, 0, 0, 0.25, 0.5], size)

    along = np.arange(np.max(lengths))
    turned = (headings + np.rint(bends * along).astype(int)) % N_HEADINGS
    moves = TANGENTS[turned] * (SPACINGS[kinds] * (along > 0))[..., None]
    places = np.rint(starts[:, :, None] + moves.cumsum(axis=2)).astype(int)
    indices = PLANES[kinds, turned], places[..., 0], places[..., 1]
    flat = np.ravel_multi_index(indices, (N_PLANES, *shape), mode="clip")
    points = np.full((*size[:2], MAX_POINTS), -1, np.int32)
    points[..., : len(along)] = np.where(along < lengths, flat, -1)
    return points, np.concatenate([kinds, headings, starts], axis=2)


@kernel
def _vote(
    planes: np.ndarray,
    corners: np.ndarray,
    points: np.ndarray,
    cuts: np.ndarray,
    votes: np.ndarray,
    out: np.ndarray,
) -> None:
    totals = np.empty(BLOCK * BLOCK, np.int32)
    for block in range(len(corners)):
        totals.fill(0)
        for step in range(points.shape[1]):
            response = 0
            for i in range(MAX_POINTS):
                point = points[block, step, i]
                response += planes[np.uint32(max(point, 0))] * (point >= 0)
            level = 0
            for i in range(N_LEVELS - 1):
                level += response > cuts[block, step, i]
            for pixel in range(BLOCK * BLOCK):
                totals[pixel] += votes[block, step, np.uint32(level), pixel]
        top, left = int(corners[block, 0]), int(corners[block, 1])
        for pixel in range(BLOCK * BLOCK):
            out[top + pixel // BLOCK, left + pixel % BLOCK] = totals[pixel]
