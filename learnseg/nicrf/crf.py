"""NICRF's random field: a table for each pair of nearby cells, the terms' weights, and inference.

B. Yang, C. Huang and R. Nevatia, "Segmentation of objects in a detection window by Nonparametric
Inhomogeneous CRFs", Computer Vision and Image Understanding 115(11), 2011.

A pair's table holds the joint probabilities of its two labels at each level of contrast, as costs.
At high contrast a pair often prefers different labels, which a graph cut cannot minimise, so the
field is solved by loopy belief propagation. The published weights are preset, not learned.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.optimize import minimize

from learnseg._checks import require, require_table
from learnseg._jit import kernel
from learnseg._parallel import thread_map
from learnseg.inference import Energy, Result, belief_propagation
from learnseg.io.storage import storable

# (rows, columns) from a cell to its partner, by distance. A neighbourhood of n has the first n/2.
_OFFSETS = ((0, 1), (1, 0), (1, 1), (1, -1), (0, 2), (2, 0), (1, 2), (2, 1), (2, -1), (1, -2))
_DISTANCES = np.hypot(*np.transpose(_OFFSETS))
NEIGHBOURHOODS = (0, 4, 8, 12, 20)
# Costs are stored as whole multiples of this.
COST_UNIT = 1 / 16

# The quantiles of contrast between its levels.
_QUANTILES = (0.3, 0.55, 0.75, 0.87, 0.95)
_CHROMA_GAIN = np.array([1, 2.5, 2.5], np.float32)
_CROPS_FOR_TABLES, _CROPS_FOR_WEIGHTS = 2000, 200
# Counts are blurred over this many cells, and get this many more from the table of all places.
_BLUR, _POOLED = 1.0, 4.0
# The share of a pair's prior agreement that its unaries have already.
_KNOWN = 0.65
# What the preset weights of a cell's pairs add up to, counting each pair once.
_PRESET_TOTAL = 2.0
_LARGEST_LEARNED, _LARGEST_STORED = 8.0, 100.0


def solve(
    unaries: np.ndarray, pair_costs: np.ndarray, weights: "TermWeights", n_iterations: int
) -> Result:
    """Run sum-product belief propagation on (kinds, H, W) log-odds and the pairs' costs."""
    log_odds = weights.log_odds(unaries)
    scales = (COST_UNIT * weights.pairs).astype(np.float32).reshape(-1, 1, 1, 1, 1)
    unary = np.stack([np.zeros_like(log_odds), -log_odds], axis=-1)
    energy = Energy.grid(unary, _OFFSETS[: len(pair_costs)], pair_costs * scales)
    return belief_propagation(energy, max_iter=n_iterations, tolerance=0.01)


@storable(name="PairTables")
@dataclass(frozen=True, eq=False)
class PairTables:
    """The cost of each pair's four labellings, at each level of contrast.

    Attributes
    ----------
    cuts : (offsets, levels - 1) array
        The thresholds between the levels of contrast.
    costs : (offsets, 2, 2, levels, H, W) array
        In `COST_UNIT`, by the label of a cell and then that of its partner.
    """

    cuts: np.ndarray
    costs: np.ndarray

    def __post_init__(self) -> None:
        require(np.ndim(self.costs) == 6 and 2 * len(self.costs) in NEIGHBOURHOODS, "bad tables")
        n_offsets, n_cuts = len(self.costs), len(_QUANTILES)
        require_table("cuts", self.cuts, (n_offsets, n_cuts), float, 0)
        require_table("costs", self.costs, (n_offsets, 2, 2, n_cuts + 1, *self.shape), int, 0, 255)

    @classmethod
    def fit(
        cls,
        crops: np.ndarray,
        masks: np.ndarray,
        neighbours: int = 12,
        inhomogeneous: bool = True,
        monotonic: bool = True,
    ) -> "PairTables":
        """Count labels in (H, W, C) uint8 crops, in random order, and their masks' cells.

        Without `inhomogeneous`, all pairs at one offset have the same table. With `monotonic`, the
        probability that two labels differ never falls as contrast rises.
        """
        offsets, shape = _offsets(neighbours // 2), masks.shape[1:]
        some = np.stack([_contrasts(colours(crop), offsets) for crop in crops[:100]])
        cuts = np.array([np.quantile(some[:, k], _QUANTILES) for k in range(len(offsets))])
        cuts = cuts.reshape(len(offsets), len(_QUANTILES)).astype(np.float32)
        counts = np.zeros((len(offsets), 2, 2, len(_QUANTILES) + 1, *shape), np.float32)
        for crop, mask in zip(crops[:_CROPS_FOR_TABLES], masks, strict=False):
            require(crop.shape[:2] == shape, "the crops and the masks differ in size")
            _count(_levels(_contrasts(colours(crop), offsets), cuts), mask > 0.5, offsets, counts)

        pooled = counts.sum(axis=(4, 5), keepdims=True) + 0.5
        if inhomogeneous:
            counts = gaussian_filter(counts, _BLUR, axes=(4, 5))
            counts += _POOLED * pooled / pooled.sum(axis=(1, 2), keepdims=True)
        else:
            counts = pooled
        costs = _costs(joint_probabilities(counts, monotonic), counts)
        units = np.rint(costs / COST_UNIT).clip(0, 255).astype(np.uint8)
        return cls(cuts, np.broadcast_to(units, (*units.shape[:4], *shape)).copy())

    @property
    def shape(self) -> tuple[int, ...]:
        return self.costs.shape[4:]

    @property
    def offsets(self) -> tuple[tuple[int, int], ...]:
        return _OFFSETS[: len(self.costs)]

    @cached_property
    def _by_pair(self) -> np.ndarray:
        return np.ascontiguousarray(self.costs.transpose(0, 4, 5, 3, 1, 2), np.uint8)

    def look_up(self, crop: np.ndarray) -> np.ndarray:
        """Return the (offsets, H, W, 2, 2) uint8 costs of an (H, W, C) uint8 crop's pairs."""
        require(crop.shape[:2] == self.shape, "the crop does not fit the grid")
        levels = _levels(_contrasts(colours(crop), _offsets(len(self.costs))), self.cuts)
        # A pair's four costs move as one word.
        words = self._by_pair.reshape(-1, 4).view(np.uint32).ravel()
        found = words.take(np.arange(0, len(words), self.costs.shape[3]) + levels.ravel())
        return found.view(np.uint8).reshape(*levels.shape, 2, 2)


@storable(name="TermWeights")
@dataclass(frozen=True, eq=False)
class TermWeights:
    """A weight for each kind of unary and for each offset's pairs, and a bias for the object."""

    unaries: np.ndarray
    pairs: np.ndarray
    bias: float = 0.0

    def __post_init__(self) -> None:
        for name, weights in ("unary", self.unaries), ("pair", self.pairs):
            require_table(
                f"{name} weights", weights, (np.size(weights),), float, 0, _LARGEST_STORED
            )
        require(len(self.unaries) and 2 * len(self.pairs) in NEIGHBOURHOODS, "bad weights")
        require(abs(self.bias) <= _LARGEST_STORED, "bad bias")

    @classmethod
    def preset(cls, neighbours: int, decay: float = 1.0, n_unaries: int = 1) -> "TermWeights":
        """Average the unaries, and weigh pairs by their distance to the power of `-decay`."""
        pairs = _DISTANCES[: neighbours // 2] ** -decay
        return cls(np.full(n_unaries, 1 / n_unaries), _PRESET_TOTAL * pairs / pairs.sum())

    def log_odds(self, unaries: np.ndarray) -> np.ndarray:
        """Blend (kinds, H, W) log-odds into one float32 map."""
        return (np.einsum("k,kyx->yx", self.unaries, unaries) + self.bias).astype(np.float32)


def learn_weights(
    crops: Sequence[np.ndarray],
    unaries: Sequence[np.ndarray],
    masks: Sequence[np.ndarray],
    tables: PairTables,
    n_iterations: int = 6,
    n_jobs: int | None = 1,
) -> TermWeights:
    """Return the weights under which the marginals have the least squared error.

    There is one for each kind of unary, one for the pairs at each distance, and a bias. Each
    (H, W, C) uint8 crop has (kinds, H, W) log-odds, from classifiers that did not train on its
    object, and a mask with the object's share of each cell. At most 200 are used, evenly spaced.
    """
    require(len(crops) == len(unaries) == len(masks) > 0, "each crop needs unaries and a mask")
    cases = [
        (np.reshape(unaries[i], (-1, *tables.shape)), tables.look_up(crops[i]), masks[i])
        for i in range(0, len(crops), -(-len(crops) // _CROPS_FOR_WEIGHTS))
    ]
    n_kinds, n_offsets = len(cases[0][0]), len(tables.offsets)
    _, firsts, rings = np.unique(_DISTANCES[:n_offsets], return_index=True, return_inverse=True)

    def unpack(values: np.ndarray) -> TermWeights:
        return TermWeights(values[:n_kinds], values[n_kinds:-1][rings], float(values[-1]))

    def loss(values: np.ndarray, iterations: int) -> float:
        weights = unpack(values)

        def error(case: tuple[np.ndarray, np.ndarray, np.ndarray]) -> float:
            log_odds, costs, mask = case
            marginals = solve(log_odds, costs, weights, iterations).marginals
            assert marginals is not None
            return float(np.square(marginals[..., 1] - mask).sum())

        # The logarithm makes the stopping rule relative.
        return float(np.log(sum(thread_map(error, cases, n_jobs)) + 1e-6))

    preset = TermWeights.preset(2 * n_offsets, n_unaries=n_kinds)
    start = np.concatenate([preset.unaries, preset.pairs[firsts] / 2, [0.0]])
    bounds = [*[(0, _LARGEST_LEARNED)] * (len(start) - 1), (-_LARGEST_LEARNED, _LARGEST_LEARNED)]
    options = {"eps": 5e-3, "ftol": 2e-5, "maxfun": 20 * len(start), "maxls": 12}
    # Blend the unaries alone first: with strong pairs, the descent can stall.
    for iterations in 0, n_iterations:
        start = minimize(loss, start, (iterations,), "L-BFGS-B", bounds=bounds, options=options).x
    return unpack(start)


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
    n = len(values)

    def mean(span: slice) -> np.ndarray:
        return np.average(values[span], axis=0, weights=weights[span])

    means = {(i, j): mean(slice(i, j + 1)) for i in range(n) for j in range(i, n)}
    return np.stack(
        [
            np.max([np.min([means[i, j] for j in range(k, n)], 0) for i in range(k + 1)], 0)
            for k in range(n)
        ]
    )


def _costs(joint: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Turn joint probabilities into costs, without what the unaries already know.

    They know the position's prior, and some smoothness. So a table is divided by a geometric mean
    of its average over contrasts and of the roots of that average's marginals.
    """
    prior = counts.sum(axis=3, keepdims=True) / counts.sum(axis=(1, 2, 3), keepdims=True)
    apart = np.sqrt(prior.sum(axis=2, keepdims=True) * prior.sum(axis=1, keepdims=True))
    costs = _KNOWN * np.log(prior) + (1 - _KNOWN) * np.log(apart) - np.log(joint)
    return costs - costs.min(axis=(1, 2), keepdims=True)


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
