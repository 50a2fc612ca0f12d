"""NICRF's random field: a table for each pair of nearby cells, the terms' weights, and inference.

B. Yang, C. Huang and R. Nevatia, "Segmentation of objects in a detection window by Nonparametric
Inhomogeneous CRFs", Computer Vision and Image Understanding 115(11), 2011.

A pair's table holds the joint probabilities of its two labels at each level of contrast, as costs.
At high contrast a pair often prefers different labels, which a graph cut cannot minimise, so the
field is solved by loopy belief propagation.

The published weights are preset by distance, and their values are not known. We keep their fall
with distance, and learn three numbers: how much the pairs weigh, a bias, and a discount. Each joint
table holds its two cells' priors, so that without the discount a cell would count its prior once
for every neighbour.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.optimize import minimize

from learnseg._checks import require, require_table
from learnseg._jit import kernel
from learnseg._parallel import thread_map
from learnseg.inference import Energy, Result, belief_propagation
from learnseg.io.storage import storable
from learnseg.metrics.masks import mask_iou

# (rows, columns) from a cell to its partner, by distance. A neighbourhood of n has the first n/2.
_OFFSETS = ((0, 1), (1, 0), (1, 1), (1, -1), (0, 2), (2, 0), (1, 2), (2, 1), (2, -1), (1, -2))
_DISTANCES = np.hypot(*np.transpose(_OFFSETS))
NEIGHBOURHOODS = (0, 4, 8, 12, 20)
# Costs are stored as whole multiples of this.
COST_UNIT = 1 / 16

# The quantiles of contrast that bound six levels. Other numbers of levels follow the same curve.
_QUANTILES = (0, 0.3, 0.55, 0.75, 0.87, 0.95, 1)
_CHROMA_GAIN = np.array([1, 2.5, 2.5], np.float32)
_CROPS_FOR_TABLES = 2000
CROPS_FOR_WEIGHTS = 100
# Counts are blurred over this many cells, and get this many more from the table of all places.
_BLUR, _POOLED = 1.0, 4.0
# What the preset weights of a cell's pairs add up to, counting each pair once.
_PRESET_TOTAL = 2.0
_LARGEST_WEIGHT = 100.0
# Where the search for the log of the pairs' factor, the discount and the bias starts, its first
# steps, and its limits.
_START, _STEPS = np.array([-0.3, 0.7, 0]), np.array([-0.8, 0.2, 0.4])
_BOUNDS = ((-5, 1), (0, 1.5), (-4, 4))


def solve(
    unaries: np.ndarray, pairs: "PairCosts", weights: "TermWeights", n_iterations: int
) -> Result:
    """Run sum-product belief propagation on (kinds, H, W) log-odds and the pairs' costs."""
    log_odds = weights.log_odds(unaries)
    unary = np.stack([np.zeros_like(log_odds), -log_odds], axis=-1)
    pairwise = pairs.joint - np.float32(weights.discount) * pairs.priors
    pairwise *= (COST_UNIT * weights.pairs).astype(np.float32).reshape(-1, 1, 1, 1, 1)
    energy = Energy.grid(unary, _OFFSETS[: len(pairwise)], pairwise)
    return belief_propagation(energy, max_iter=n_iterations, tolerance=0.01)


class PairCosts(NamedTuple):
    """One crop's (offsets, H, W, 2, 2) costs at its own contrasts, and those of the priors."""

    joint: np.ndarray
    priors: np.ndarray


@storable(name="PairTables")
@dataclass(frozen=True, eq=False)
class PairTables:
    """The cost of each pair's four labellings, at each level of contrast.

    Attributes
    ----------
    cuts : (offsets, levels - 1) array
        The thresholds between the levels of contrast.
    costs : (offsets, 2, 2, levels, H, W) array
        The negative log of the joint probability in `COST_UNIT`, by the label of a cell and then
        that of its partner.
    priors : (offsets, 2, 2, H, W) array or None
        Likewise for the product of the two cells' priors. Tables from version 0.1.0 have none.
    """

    cuts: np.ndarray
    costs: np.ndarray
    priors: np.ndarray | None = None

    def __post_init__(self) -> None:
        require(np.ndim(self.costs) == 6 and 2 * len(self.costs) in NEIGHBOURHOODS, "bad tables")
        n_offsets, n_levels = len(self.costs), self.costs.shape[3]
        require(1 <= n_levels <= 256, "bad levels of contrast")
        require_table("cuts", self.cuts, (n_offsets, n_levels - 1), float, 0)
        require_table("costs", self.costs, (n_offsets, 2, 2, n_levels, *self.shape), int, 0, 255)
        if self.priors is not None:
            require_table("priors", self.priors, (n_offsets, 2, 2, *self.shape), int, 0, 255)

    @classmethod
    def fit(
        cls,
        crops: np.ndarray,
        masks: np.ndarray,
        neighbours: int = 12,
        inhomogeneous: bool = True,
        monotonic: bool = True,
        n_levels: int = 6,
    ) -> "PairTables":
        """Count labels in (H, W, C) uint8 crops, in random order, and their masks' cells.

        Without `inhomogeneous`, all pairs at one offset have the same table. With `monotonic`, the
        probability that two labels differ never falls as contrast rises.
        """
        offsets, shape = _offsets(neighbours // 2), masks.shape[1:]
        some = np.stack([_contrasts(colours(crop), offsets) for crop in crops[:100]])
        quantiles = np.interp(np.arange(1, n_levels) * 6 / n_levels, range(7), _QUANTILES)
        cuts = np.array([np.quantile(some[:, k], quantiles) for k in range(len(offsets))])
        cuts = cuts.reshape(len(offsets), n_levels - 1).astype(np.float32)
        counts = np.zeros((len(offsets), 2, 2, n_levels, *shape), np.float32)
        for crop, mask in zip(crops[:_CROPS_FOR_TABLES], masks, strict=False):
            require(crop.shape[:2] == shape, "the crops and the masks differ in size")
            _count(_levels(_contrasts(colours(crop), offsets), cuts), mask > 0.5, offsets, counts)

        pooled = counts.sum(axis=(4, 5), keepdims=True) + 0.5
        if inhomogeneous:
            counts = gaussian_filter(counts, _BLUR, axes=(4, 5))
            counts += _POOLED * pooled / pooled.sum(axis=(1, 2), keepdims=True)
        else:
            counts = pooled
        joint, overall = joint_probabilities(counts, monotonic), counts.sum(axis=3)
        apart = overall.sum(axis=2, keepdims=True) * overall.sum(axis=1, keepdims=True)
        return cls(cuts, _costs(joint, shape), _costs(apart, shape))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.costs.shape[4:]

    @property
    def offsets(self) -> tuple[tuple[int, int], ...]:
        return _OFFSETS[: len(self.costs)]

    @cached_property
    def _by_pair(self) -> np.ndarray:
        return np.ascontiguousarray(self.costs.transpose(0, 4, 5, 3, 1, 2), np.uint8)

    @cached_property
    def _priors_by_pair(self) -> np.ndarray:
        priors = np.zeros((1,) * 5) if self.priors is None else self.priors
        return np.ascontiguousarray(priors.transpose(0, 3, 4, 1, 2), np.float32)

    def look_up(self, crop: np.ndarray) -> PairCosts:
        """Return the costs of an (H, W, C) uint8 crop's pairs."""
        require(crop.shape[:2] == self.shape, "the crop does not fit the grid")
        levels = _levels(_contrasts(colours(crop), _offsets(len(self.costs))), self.cuts)
        # A pair's four costs move as one word.
        words = self._by_pair.reshape(-1, 4).view(np.uint32).ravel()
        found = words.take(np.arange(0, len(words), self.costs.shape[3]) + levels.ravel())
        return PairCosts(found.view(np.uint8).reshape(*levels.shape, 2, 2), self._priors_by_pair)


@storable(name="TermWeights")
@dataclass(frozen=True, eq=False)
class TermWeights:
    """The weights of the terms.

    Attributes
    ----------
    unaries : (kinds,) array
    pairs : (offsets,) array
    bias : float
        Added to each cell's log-odds.
    discount : float
        The share of its cells' priors that is taken off each pair's costs.
    """

    unaries: np.ndarray
    pairs: np.ndarray
    bias: float = 0.0
    discount: float = 0.0

    def __post_init__(self) -> None:
        for name, weights in ("unary", self.unaries), ("pair", self.pairs):
            require_table(
                f"{name} weights", weights, (np.size(weights),), float, 0, _LARGEST_WEIGHT
            )
        require(len(self.unaries) and 2 * len(self.pairs) in NEIGHBOURHOODS, "bad weights")
        require(max(abs(self.bias), abs(self.discount)) <= _LARGEST_WEIGHT, "bad bias or discount")

    @classmethod
    def preset(cls, neighbours: int, decay: float = 1.0) -> "TermWeights":
        """Weigh pairs by their distance to the power of `-decay`."""
        pairs = _DISTANCES[: neighbours // 2] ** -decay
        return cls(np.ones(1), _PRESET_TOTAL * pairs / pairs.sum())

    def log_odds(self, unaries: np.ndarray) -> np.ndarray:
        """Blend (kinds, H, W) log-odds into one float32 map."""
        return (np.einsum("k,kyx->yx", self.unaries, unaries) + self.bias).astype(np.float32)


class HeldOut(NamedTuple):
    """Crops with their masks and (1, H, W) log-odds, and the crops and masks of other objects.

    Neither the unaries nor tables counted on the `others` have seen these crops' objects.
    """

    crops: np.ndarray
    masks: np.ndarray
    log_odds: np.ndarray
    others: tuple[np.ndarray, np.ndarray]


def learn_weights(
    preset: TermWeights,
    held_out: HeldOut,
    tables: PairTables,
    n_iterations: int = 6,
    n_jobs: int | None = 1,
) -> TermWeights:
    """Scale the pairs' weights, and set the discount and the bias, for the best mean IoU."""
    costs = [tables.look_up(crop) for crop in held_out.crops]

    def unpack(values: np.ndarray) -> TermWeights:
        log_factor, discount, bias = values.tolist()
        return replace(
            preset, pairs=preset.pairs * np.exp(log_factor), discount=discount, bias=bias
        )

    def loss(values: np.ndarray) -> float:
        weights = unpack(values)

        def overlap(index: int) -> float:
            labels = solve(held_out.log_odds[index], costs[index], weights, n_iterations).labels
            return mask_iou(labels > 0, held_out.masks[index] > 0.5)

        return -float(np.mean(list(thread_map(overlap, range(len(costs)), n_jobs))))

    simplex = np.vstack([_START, _START + np.diag(_STEPS)])
    options = {"initial_simplex": simplex, "maxfev": 36, "xatol": np.inf, "fatol": 1e-4}
    return unpack(minimize(loss, _START, method="Nelder-Mead", bounds=_BOUNDS, options=options).x)


def colours(crop: np.ndarray) -> np.ndarray:
    """Return a uint8 crop as float32 (C, H, W), in which distance means contrast."""
    if crop.shape[2] == 3:
        crop = cv2.cvtColor(crop, cv2.COLOR_RGB2LAB) * _CHROMA_GAIN
    return np.ascontiguousarray(crop.transpose(2, 0, 1), np.float32)


def joint_probabilities(counts: np.ndarray, monotonic: bool) -> np.ndarray:
    """Turn positive (offsets, 2, 2, levels, ...) counts into P(both labels | level)."""
    totals = counts.sum(axis=(1, 2), keepdims=True)
    joint = counts / totals
    if not monotonic:
        return joint
    unequal = ~np.eye(2, dtype=bool).reshape(2, 2, *[1] * (counts.ndim - 3))
    differ = (joint * unequal).sum(axis=(1, 2), keepdims=True)
    rising = np.moveaxis(isotonic(np.moveaxis(differ, 3, 0), np.moveaxis(totals, 3, 0)), 0, 3)
    return joint * np.where(unequal, rising / differ, (1 - rising) / (1 - differ))


def isotonic(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The nearest values that never fall along the first axis, by the max-min formula."""
    zero = np.zeros_like(values[:1], float)
    sums, totals = (np.concatenate([zero, one]).cumsum(0) for one in (values * weights, weights))
    result = np.full(values.shape, -np.inf)
    for first in range(len(values)):
        means = (sums[first + 1 :] - sums[first]) / (totals[first + 1 :] - totals[first])
        least_onward = np.minimum.accumulate(means[::-1])[::-1]
        result[first:] = np.maximum(result[first:], least_onward)
    return result


def _costs(probabilities: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Turn (offsets, 2, 2, ...) probabilities into uint8 costs at each cell; the least is zero."""
    costs = np.log(probabilities.max(axis=(1, 2), keepdims=True) / probabilities)
    units = np.rint(costs / COST_UNIT).clip(0, 255).astype(np.uint8)
    return np.broadcast_to(units, (*units.shape[:-2], *shape)).copy()


def _offsets(count: int) -> np.ndarray:
    return np.array(_OFFSETS)[:count]


def _levels(contrasts: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    return (contrasts[:, None] > cuts[..., None, None]).sum(axis=1, dtype=np.uint8)


@kernel
def _contrasts(channels: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Squared colour distances, over their mean at that offset; 0 where a partner is outside."""
    n_channels, height, width = channels.shape
    out = np.zeros((len(offsets), height, width), np.float32)
    for k in range(len(offsets)):
        down, right = offsets[k, 0], offsets[k, 1]
        start, stop = max(-right, 0), width - max(right, 0)
        for y in range(height - down):
            row = out[k, y, start:stop]
            for c in range(n_channels):
                own, other = channels[c, y, start:stop], channels[c, y + down, start + right :]
                for x in range(len(row)):
                    row[x] += (own[x] - other[x]) * (own[x] - other[x])
        flat = out[k].reshape(-1)
        scale = np.float32(1 / (flat.sum() / len(flat) + 1))
        for i in range(len(flat)):
            flat[i] *= scale
    return out


@kernel
def _count(levels: np.ndarray, mask: np.ndarray, offsets: np.ndarray, counts: np.ndarray) -> None:
    height, width = mask.shape
    for k in range(len(offsets)):
        down, right = offsets[k, 0], offsets[k, 1]
        for y in range(height - down):
            for x in range(max(-right, 0), width - max(right, 0)):
                own, other = np.uint8(mask[y, x]), np.uint8(mask[y + down, x + right])
                counts[k, own, other, levels[k, y, x], y, x] += 1
