"""A fitted sum of small trees as flat arrays, run without branches on many samples at once."""

from dataclasses import dataclass, replace

import numpy as np

from learnseg._checks import require_table
from learnseg._jit import kernel
from learnseg._parallel import blocks
from learnseg.boosting.pools import FeatureSource
from learnseg.boosting.tree import probability_of
from learnseg.io.storage import storable

DEPTH = 6
N_SPLITS, N_LEAVES = 2**DEPTH - 1, 2**DEPTH

_BLOCK = 3072
_BRANCHES = np.arange(8, dtype=np.int8)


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

    def renumbered(self, features: np.ndarray) -> "Forest":
        """Return the same forest for a source that holds only the sorted `features`."""
        return replace(self, features=np.searchsorted(features, self.features))

    def predict(self, source: FeatureSource, samples: np.ndarray) -> np.ndarray:
        """Return the probability that each of `samples` is positive."""
        log_odds, cuts = np.full(len(samples), self.bias, np.float32), self.thresholds
        for block in blocks(len(samples), _BLOCK):
            responses = source.responses(self.features, samples[block])
            if responses.dtype == np.uint8 != cuts.dtype:
                cuts = cuts.clip(0, 255).astype(np.uint8)
            add_leaves(responses, 0, self.splits, cuts, self.leaves, self.units, log_odds[block])
        return probability_of(log_odds / 2)


def leaves_as_bytes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the `leaves` and `units` that are nearest to `(n_trees, N_LEAVES)` values."""
    units = (np.abs(values).max(axis=1) / 127 + 1e-30).astype(np.float32)
    return np.rint(values / units[:, None]).astype(np.int8), units


@kernel
def add_leaves(
    responses: np.ndarray,
    first: int,
    splits: np.ndarray,
    cuts: np.ndarray,
    leaves: np.ndarray,
    units: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Add each tree's leaf to `totals`, which belong to the responses from column `first` on.

    Every sample takes every split and keeps the outcomes on its own path. In vectors, that is
    several times faster than walking down the tree sample by sample.
    """
    branches = _BRANCHES.copy()  # Writable like the leaves, or `_three_levels` compiles twice.
    for offset in range(0, len(totals), _BLOCK):
        start, sums = first + offset, totals[offset : offset + _BLOCK]
        at_root = np.zeros(len(sums), np.int8)
        half_way, reached = at_root.copy(), at_root.copy()
        for tree in range(len(leaves)):
            table = responses, start, splits[tree], cuts[tree]
            _three_levels(*table, np.int64(0), at_root, branches[0], branches, half_way)
            for branch in branches:
                values = leaves[tree, 8 * branch :]
                _three_levels(*table, 7 + branch, half_way, branch, values, reached)
            unit = units[tree]
            for sample in range(len(sums)):
                sums[sample] += unit * np.float32(reached[sample])


@kernel
def _three_levels(
    responses: np.ndarray,
    start: int,
    splits: np.ndarray,
    cuts: np.ndarray,
    node: np.integer,
    branch_of: np.ndarray,
    branch: np.integer,
    values: np.ndarray,
    reached: np.ndarray,
) -> None:
    """Give the samples of `branch` the one of eight `values` that they reach below `node`."""
    two, four = 2 * node + 1, 4 * node + 3
    root, root_cut = splits[node], cuts[node]
    left, left_cut, right, right_cut = splits[two], cuts[two], splits[two + 1], cuts[two + 1]
    ll, ll_cut, lr, lr_cut = splits[four], cuts[four], splits[four + 1], cuts[four + 1]
    rl, rl_cut, rr, rr_cut = splits[four + 2], cuts[four + 2], splits[four + 3], cuts[four + 3]
    v0, v1, v2, v3 = values[0], values[1], values[2], values[3]
    v4, v5, v6, v7 = values[4], values[5], values[6], values[7]
    # Only unconditional loads and choices between bytes: sums would widen to 64 bits.
    for sample in range(len(reached)):
        at = np.uint64(start + sample)
        from_ll = v1 if responses[ll, at] > ll_cut else v0
        from_lr = v3 if responses[lr, at] > lr_cut else v2
        from_rl = v5 if responses[rl, at] > rl_cut else v4
        from_rr = v7 if responses[rr, at] > rr_cut else v6
        from_left = from_lr if responses[left, at] > left_cut else from_ll
        from_right = from_rr if responses[right, at] > right_cut else from_rl
        value, before = from_right if responses[root, at] > root_cut else from_left, reached[sample]
        reached[sample] = value if branch_of[sample] == branch else before
