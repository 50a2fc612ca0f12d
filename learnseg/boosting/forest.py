"""Gradient-boosted trees as flat arrays, which predict without xgboost."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from learnseg._checks import require_table
from learnseg._jit import kernel
from learnseg._parallel import blocks
from learnseg._vectors import FLOAT, Vectors, vector_step
from learnseg.boosting.pools import FeatureSource
from learnseg.boosting.tree import probability_of
from learnseg.io.storage import storable

DEPTH = 6
N_SPLITS, N_LEAVES = 2**DEPTH - 1, 2**DEPTH
# Each has code of its own. A shallower tree runs as the first.
_DEPTHS = (4, 5, DEPTH)
_BLOCK = 4096
_LANES = 128
# Processors compare bytes as signed numbers, and flipping this bit keeps their order.
_SIGN = np.uint8(128)


@storable(name="Forest")
@dataclass(frozen=True)
class Forest:
    """Complete trees of depth `DEPTH`, whose leaves add up to the log-odds.

    Attributes
    ----------
    features : (n_used,) int array
        The features that any tree reads.
    splits : (n_trees, N_SPLITS) int array
        Positions in `features`. Node k has the children 2k + 1 and 2k + 2.
    thresholds : (n_trees, N_SPLITS) array
        A sample goes right if its response is greater.
    leaves : (n_trees, N_LEAVES) int8 array
        Bytes, so that a vector holds the leaves of 32 samples.
    units : (n_trees,) float32 array
        What one step of each tree's leaves is worth.
    bias : float

    Examples
    --------
    >>> from learnseg.boosting import GradientBoosting
    >>> GradientBoosting(5).fit([[0], [1], [2], [3]], [0, 0, 1, 1]).models_[0].leaves.shape
    (5, 64)
    """

    features: np.ndarray
    splits: np.ndarray
    thresholds: np.ndarray
    leaves: np.ndarray
    units: np.ndarray
    bias: float

    def __post_init__(self) -> None:
        n_trees, n_used = len(self.leaves), len(self.features)
        require_table("features", self.features, (n_used,), int, 0)
        require_table("splits", self.splits, (n_trees, N_SPLITS), int, 0, n_used - 1)
        require_table("thresholds", self.thresholds, (n_trees, N_SPLITS), float)
        require_table("leaves", self.leaves, (n_trees, N_LEAVES), int, -127, 127)
        require_table("units", self.units, (n_trees,), float, 0, 1e30)
        require_table("bias", np.array(self.bias), (), float, -1e30, 1e30)

    def renumbered(self, features: np.ndarray) -> Forest:
        """Return the same forest for a source that holds only the sorted `features`."""
        return replace(self, features=np.searchsorted(features, self.features))

    def predict(self, source: FeatureSource, samples: np.ndarray) -> np.ndarray:
        """Return the probability that each of `samples` is positive."""
        log_odds = np.full(len(samples), self.bias, np.float32)
        for block in blocks(len(samples), _BLOCK):
            responses = source.responses(self.features, samples[block])
            self.add_leaves(responses, np.arange(len(responses)), log_odds[block])
        return probability_of(log_odds / 2)

    def add_leaves(self, table: np.ndarray, rows: np.ndarray, totals: np.ndarray) -> None:
        """Add each tree's leaf to `totals`, for a table in whose `rows` are the `features`."""
        if table.dtype == np.uint8:
            _add_in_vectors(np.ascontiguousarray(table), rows, *self._for_bytes, totals)
        else:
            splits = rows[self.splits]
            _add_by_walking(table, splits, self.thresholds, self.leaves, self.units, totals)

    @cached_property
    def _for_bytes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, int]:
        """The trees as `_add_in_vectors` takes them, and the depth under which they only repeat."""
        starts = np.ascontiguousarray(self.splits, np.uint32) * np.uint32(_LANES)
        cuts = np.ascontiguousarray(self.thresholds.clip(0, 255), np.uint8) ^ _SIGN
        leaves = np.ascontiguousarray(self.leaves, np.int8)
        padded = (d for d in _DEPTHS if not np.ptp(leaves.reshape(-1, N_LEAVES >> d), axis=1).any())
        return starts, cuts, leaves, self.units.astype(np.float32), next(padded)


def leaves_as_bytes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the `leaves` and `units` that are nearest to `(n_trees, N_LEAVES)` values."""
    units = (np.abs(values).max(axis=1) / 127 + 1e-30).astype(np.float32)
    return np.rint(values / units[:, None]).astype(np.int8), units


@kernel
def _add_by_walking(
    table: np.ndarray,
    splits: np.ndarray,
    thresholds: np.ndarray,
    leaves: np.ndarray,
    units: np.ndarray,
    totals: np.ndarray,
) -> None:
    """All samples take a step together, so that none waits for its last comparison."""
    nodes = np.empty(len(totals), np.uint8)
    for tree in range(len(leaves)):
        nodes[:] = 0
        for _ in range(DEPTH):
            for sample, node in enumerate(nodes):
                value = table[np.uint64(splits[tree, node]), sample]
                nodes[sample] = 2 * node + 1 + (value > thresholds[tree, node])
        for sample, node in enumerate(nodes):
            totals[sample] += units[tree] * np.float32(leaves[tree, node - N_SPLITS])


@kernel
def _add_in_vectors(
    table: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    cuts: np.ndarray,
    leaves: np.ndarray,
    units: np.ndarray,
    depth: int,
    totals: np.ndarray,
) -> None:
    """Every sample takes every split and keeps the outcomes on its own path.

    In vectors, that is many times faster than walking down the tree.
    """
    block, sums = np.zeros((len(rows), _LANES), np.uint8), np.zeros(_LANES, np.float32)
    for offset in range(0, len(totals), _LANES):
        own = totals[offset : offset + _LANES]
        for feature, row in enumerate(rows):
            if len(own) == _LANES:
                _copy_signed(table, row * table.shape[1] + offset, block, feature)
            else:
                for lane in range(len(own)):
                    block[feature, lane] = table[row, offset + lane] ^ _SIGN
        for lane in range(len(own)):
            sums[lane] = own[lane]
        for tree in range(len(leaves)):
            _add_tree(block, starts, cuts, leaves, tree, depth, units[tree], sums)
        for lane in range(len(own)):
            own[lane] = sums[lane]


@vector_step
def _copy_signed(v: Vectors, table: Any, start: Any, block: Any, feature: Any) -> None:
    values = v.load(v.at(table, start), _LANES)
    v.store(v.at(block, feature, _LANES), v.code.xor(values, values.type(int(_SIGN))))


@vector_step
def _add_tree(
    v: Vectors,
    block: Any,
    starts: Any,
    cuts: Any,
    leaves: Any,
    tree: Any,
    depth: Any,
    unit: Any,
    sums: Any,
) -> None:
    starts, cuts = v.at(starts, tree, N_SPLITS), v.at(cuts, tree, N_SPLITS)
    leaves = v.at(leaves, tree, N_LEAVES)

    def reached(node: int, levels: int) -> Any:
        if not levels:
            while node < N_SPLITS:
                node = 2 * node + 1
            return v.repeat(v.item(leaves, node - N_SPLITS), _LANES)
        left, right = reached(2 * node + 1, levels - 1), reached(2 * node + 2, levels - 1)
        values = v.load(v.at(block, v.index(starts, node)), _LANES)
        above = v.code.icmp_signed(">", values, v.repeat(v.item(cuts, node), _LANES))
        return v.code.select(above, right, left)

    for levels in _DEPTHS:
        with v.when(depth, levels):
            steps, before = reached(0, levels), v.load(sums, _LANES, FLOAT)
            added = v.code.fmul(v.repeat(unit, _LANES), v.code.sitofp(steps, before.type))
            v.store(sums, v.code.fadd(before, added))
