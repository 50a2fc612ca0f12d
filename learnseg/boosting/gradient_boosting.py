"""Gradient-boosted trees, grown by xgboost on the samples and features that matter most.

Friedman, "Greedy function approximation: a gradient boosting machine", 2001.

One draw from the pool is binned and held. Each batch of trees is grown on a smaller draw from
that, and copied into the flat arrays of a `Forest`, which predicts without xgboost. Only this
module imports it.
"""

from __future__ import annotations

import json
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_scalar

from learnseg._jit import kernel
from learnseg._parallel import blocks, shares, thread_count, thread_each, thread_map
from learnseg._progress import track
from learnseg.boosting.base import Booster, ClassWeight
from learnseg.boosting.forest import DEPTH, N_LEAVES, N_SPLITS, Forest, leaves_as_bytes
from learnseg.boosting.pools import Pool, require_both_classes
from learnseg.boosting.stumps import bin_in_place, quantile_edges
from learnseg.boosting.tree import probability_of

_N_BINS = 64
# Each tree's features, last bins on the left, leaves and unit, laid out as in `Forest`.
_Trees = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
# Gradients are rounded to this, so that their sums are exact however threads order them.
_GRADIENT_STEP = np.float32(2.0**-20)
_TREES_PER_BATCH = 20
# On smaller tables xgboost's threads gain little, and on a busy machine they lose much by spinning.
_THREADED_SIZE = 1_000_000


class GradientBoosting(Booster):
    """Gradient-boosted trees with the logistic loss.

    xgboost grows the trees, twenty at a time. Each batch sees a fresh draw of the samples, in
    which the badly fitted are likelier, and a fresh draw of the features, in which the useful are
    likelier. So the time depends on the draws and hardly on the size of the table. The fitted
    trees run without xgboost.

    Parameters
    ----------
    n_trees : int, default 200
        For each class, if there are more than two.
    max_depth : int, default 6
        From 1 to 6.
    learning_rate : float, default 0.1
        Scales each tree's leaves; in (0, 1].
    l2_penalty : float, default 1.0
        Shrinks leaves, in units of sample weight. Weights that average under one are scaled up
        to that, so that weights which sum to one do not stop all growth.
    n_samples : int, default 1000000
        About how many samples to hold of a larger pool; the rarer class is favoured.
    batch_samples : int, default 100000
        About how many samples a batch of trees sees.
    batch_features : int, default 200
        How many features it sees.
    feature_budget : int, optional
        The most features that the trees may read, chosen by short trials. Where features are
        costly to compute, fewer make prediction quicker.
    class_weight : dict or "balanced", optional
        Multiplies the weight of each class's samples. "balanced" gives every class the same
        total weight.
    random_state : int, RandomState or None, default 0
        Seeds the draws.
    n_jobs : int or None, default -1
        Threads; -1 is every core. The result does not depend on it.

    References
    ----------
    Friedman, "Greedy function approximation: a gradient boosting machine", Annals of Statistics,
    2001.

    Chen and Guestrin, "XGBoost: a scalable tree boosting system", KDD 2016.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(2000, 2))
    >>> y = np.hypot(*X.T) < 1
    >>> GradientBoosting(40).fit(X[:1500], y[:1500]).score(X[1500:], y[1500:]) > 0.95
    True
    """

    stored_name = "GradientBoosting"

    def __init__(
        self,
        n_trees: int = 200,
        *,
        max_depth: int = 6,
        learning_rate: float = 0.1,
        l2_penalty: float = 1.0,
        n_samples: int = 1_000_000,
        batch_samples: int = 100_000,
        batch_features: int = 200,
        feature_budget: int | None = None,
        class_weight: ClassWeight = None,
        random_state: Any = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.n_trees = n_trees
        self.max_depth = max_depth
        self.learning_rate = learning_rate
        self.l2_penalty = l2_penalty
        self.n_samples = n_samples
        self.batch_samples = batch_samples
        self.batch_features = batch_features
        self.feature_budget = feature_budget
        self.class_weight = class_weight
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit_binary(self, pool: Pool, rng: np.random.Generator) -> tuple[Forest, np.ndarray]:
        held = _HeldSamples.draw(pool, self.n_samples, int(rng.integers(2**63)), self.n_jobs)
        allowed = self._affordable_features(held, rng)
        (features, cuts, leaves, units), gains = self._boost(
            held, allowed, self.n_trees, self.batch_samples, rng
        )
        used, splits = np.unique(features, return_inverse=True)
        # The padding of a shallow tree may cut anywhere, since both its sides agree.
        thresholds = np.nan_to_num(held.edges[features, cuts], posinf=0)
        splits = splits.reshape(features.shape)
        return Forest(used, splits, thresholds, leaves, units, held.prior_log_odds), gains

    def _affordable_features(self, held: _HeldSamples, rng: np.random.Generator) -> np.ndarray:
        """Meet the budget in steps, each keeping the features that a quick trial used most."""
        allowed = np.arange(len(held.edges))
        while self.feature_budget is not None and len(allowed) > self.feature_budget:
            n_trees = _TREES_PER_BATCH * max(2, -(-len(allowed) // self.batch_features))
            gains = self._boost(held, allowed, n_trees, self.batch_samples // 3 + 1, rng)[1]
            best_first = allowed[np.argsort(-gains[allowed], kind="stable")]
            allowed = np.sort(best_first[: max(self.feature_budget, len(allowed) // 3)])
        return allowed

    def _boost(
        self,
        held: _HeldSamples,
        allowed: np.ndarray,
        n_trees: int,
        batch_samples: int,
        rng: np.random.Generator,
    ) -> tuple[_Trees, np.ndarray]:
        """Return the trees, and the loss that each feature removed."""
        log_odds = np.full(len(held.targets), held.prior_log_odds, np.float32)
        gains, (merit, offers) = np.zeros(len(held.edges)), np.zeros((2, len(allowed)))
        batch_size = min(batch_samples, len(log_odds)) * min(self.batch_features, len(allowed))
        settings = {
            "max_depth": self.max_depth,
            "eta": self.learning_rate,
            "lambda": self.l2_penalty,
            "min_child_weight": self.l2_penalty / 4,
            "nthread": thread_count(self.n_jobs) if batch_size >= _THREADED_SIZE else 1,
        }
        batches = []
        for batch in track(blocks(n_trees, _TREES_PER_BATCH), "Boosting"):
            rows, chances = _draw_in_proportion(_misfit(held, log_odds), batch_samples, rng)
            offered = _offer_features(merit, offers, self.batch_features, rng)
            columns = allowed[offered]
            (splits, cuts, leaves, units), batch_gains = _grow_trees(
                held.table(rows, columns),
                held.targets[rows],
                held.weights[rows] / chances,
                log_odds[rows],
                batch.stop - batch.start,
                settings,
            )
            batches.append((columns[splits], cuts, leaves, units))
            self._add_trees(held, batches[-1], log_odds)
            gains[columns] += batch_gains
            merit[offered] += batch_gains / max(batch_gains.mean(), 1e-30)
            offers[offered] += 1
        features, cuts, leaves, units = map(np.concatenate, zip(*batches, strict=True))
        return (features, cuts, leaves, units), gains

    def _add_trees(self, held: _HeldSamples, trees: _Trees, log_odds: np.ndarray) -> None:
        features, cuts, leaves, units = trees
        used, splits = np.unique(features, return_inverse=True)
        forest = Forest(used, splits.reshape(features.shape), 1.0 * cuts, leaves, units, 0.0)

        def add(share: slice) -> None:
            for part, start in zip(held.parts[share], held.starts[share], strict=False):
                forest.add_leaves(part, used, log_odds[start : start + part.shape[1]])

        thread_each(add, shares(len(held.parts), self.n_jobs), self.n_jobs)

    def check_parameters(self) -> None:
        super().check_parameters()
        for name in "n_trees", "n_samples", "batch_samples", "batch_features":
            check_scalar(getattr(self, name), name, Integral, min_val=1)
        check_scalar(self.max_depth, "max_depth", Integral, min_val=1, max_val=DEPTH)
        check_scalar(self.learning_rate, "learning_rate", Real, min_val=1e-6, max_val=1)
        check_scalar(self.l2_penalty, "l2_penalty", Real, min_val=0)
        if self.feature_budget is not None:
            check_scalar(self.feature_budget, "feature_budget", Integral, min_val=1)


@dataclass(frozen=True)
class _HeldSamples:
    """`parts` hold the bins of the samples from `starts` on; `weights` undo the draw's bias."""

    parts: list[np.ndarray]
    starts: np.ndarray
    edges: np.ndarray
    targets: np.ndarray
    weights: np.ndarray

    @classmethod
    def draw(cls, pool: Pool, count: int, seed: int, n_jobs: int | None) -> _HeldSamples:
        """Draw about `count` samples, evenly from the chunks and a third of them positive."""

        def draw_chunk(index: int) -> tuple[np.ndarray, ...]:
            chunk, rng = pool[index], np.random.default_rng([seed, index])
            negative, positive = np.maximum(chunk.masses(), 1e-30).tolist()
            appeal = chunk.weights * (chunk.targets / positive + 2 * (1 - chunk.targets) / negative)
            rows, chances = _draw_in_proportion(appeal, count / len(pool), rng)
            responses = chunk.source.responses(np.arange(chunk.source.n_features), rows)
            return responses, chunk.targets[rows], chunk.weights[rows], chances

        drawn = track(thread_map(draw_chunk, range(len(pool)), n_jobs), "Sampling", len(pool))
        parts, *columns = map(list, zip(*drawn, strict=True))
        targets, weights, chances = map(np.concatenate, columns)
        require_both_classes([1 - targets, targets])
        # Their total stays that of the samples held, to which the penalty on leaves is relative.
        unbiased = weights / chances
        total = max(weights.sum(dtype=np.float64), len(weights))
        unbiased *= total / unbiased.sum(dtype=np.float64)
        edges = quantile_edges(parts, unbiased, _N_BINS, n_jobs)
        bin_in_place(parts, edges, n_jobs)
        starts = np.cumsum([0, *(part.shape[1] for part in parts)])
        return cls(parts, starts, edges, targets.astype(np.float32), unbiased.astype(np.float32))

    def table(self, rows: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Return the `(n_rows, n_features)` bins of some sorted rows."""
        table = np.empty((len(rows), len(features)), np.uint8)
        firsts = np.searchsorted(rows, self.starts)
        for part, start, (first, stop) in zip(
            self.parts, self.starts, pairwise(firsts), strict=False
        ):
            _copy_bins(part, features, rows[first:stop] - start, table[first:stop])
        return table

    @property
    def prior_log_odds(self) -> float:
        positive = np.sum(self.weights * self.targets, dtype=np.float64)
        return float(np.log(positive / np.sum(self.weights * (1 - self.targets), dtype=np.float64)))


@kernel
def _copy_bins(part: np.ndarray, features: np.ndarray, rows: np.ndarray, table: np.ndarray) -> None:
    for first in range(0, len(rows), 256):
        for column, feature in enumerate(features):
            for row in range(first, min(first + 256, len(rows))):
                table[np.uint64(row), column] = part[
                    np.uint64(feature), np.uint64(rows[np.uint64(row)])
                ]


def _draw_in_proportion(
    appeal: np.ndarray, count: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw about `count` indices, or all that have any appeal; return them and their chances."""
    if np.count_nonzero(appeal) <= count:
        rows = np.flatnonzero(appeal)
        return rows, np.ones(len(rows), np.float32)
    chances = appeal * float(count / appeal.sum(dtype=np.float64))
    rows = np.flatnonzero(rng.random(len(chances), np.float32) < chances)
    return rows, np.minimum(chances[rows], 1)


def _misfit(held: _HeldSamples, log_odds: np.ndarray) -> np.ndarray:
    """The size of each sample's gradient and curvature, by which a draw has the least variance."""
    p = probability_of(log_odds / 2)
    return held.weights * np.sqrt((p - held.targets) ** 2 + 0.3 * (p * (1 - p)) ** 2 + 1e-6)


def _offer_features(
    merit: np.ndarray, offers: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Favour the features that did well when last offered, and those never tried."""
    if len(merit) <= count:
        return np.arange(len(merit))
    appeal = (merit + 0.05) / np.maximum(offers, 1) + 3 * (offers == 0)
    return np.sort(rng.choice(len(merit), count, replace=False, p=appeal / appeal.sum()))


def _grow_trees(
    bins: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    log_odds: np.ndarray,
    n_trees: int,
    settings: dict[str, Any],
) -> tuple[_Trees, np.ndarray]:
    """Add trees to the current `log_odds` of an `(n_samples, n_features)` table of bins.

    Returns the trees, and the loss that each feature removed.
    """
    import xgboost

    abandoned = threading.Event()

    def gradients(margins: np.ndarray, _: Any) -> list[np.ndarray]:
        if abandoned.is_set():
            raise CancelledError
        p = probability_of(margins / 2)
        # Rounded before weighting too, so that a weight of two is exactly a sample twice.
        steps = (np.rint(part / _GRADIENT_STEP) for part in (p - targets, p * (1 - p)))
        return [np.rint(part * weights) * _GRADIENT_STEP for part in steps]

    def train() -> Any:
        shared = {"max_bin": _N_BINS, "nthread": settings["nthread"]}
        # The bins are known, and borrowing them from a tiny table saves sorting the large one.
        every_bin = np.tile(np.arange(_N_BINS, dtype=np.uint8)[:, None], bins.shape[1])
        known = xgboost.QuantileDMatrix(every_bin, **shared)
        table = xgboost.QuantileDMatrix(bins, base_margin=log_odds, ref=known, **shared)
        parameters = {**settings, **shared, "base_score": 0, "tree_method": "hist"}
        return json.loads(xgboost.train(parameters, table, n_trees, obj=gradients).save_raw("json"))

    # GNU OpenMP's workers end with the thread that started them. Left alive, they hang forks.
    with ThreadPoolExecutor(1) as thread:
        try:
            trees = thread.submit(train).result()["learner"]["gradient_booster"]["model"]["trees"]
        finally:
            abandoned.set()  # After Ctrl-C, the present tree is the last.
    gains = np.zeros(bins.shape[1])
    for tree in trees:
        inner = np.array(tree["left_children"]) >= 0
        np.add.at(gains, np.array(tree["split_indices"]), inner * tree["loss_changes"])
    features, cuts, leaves = map(np.array, zip(*map(_complete, trees), strict=True))
    return (features, cuts, *leaves_as_bytes(leaves)), gains


def _complete(tree: dict[str, Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pad a tree to full depth by repeating its early leaves."""
    children = np.array([tree["left_children"], tree["right_children"]]).T
    is_leaf = children[:, 0] < 0
    children[is_leaf] = np.flatnonzero(is_leaf)[:, None]
    nodes = np.zeros(1, int)
    while len(nodes) < N_SPLITS + N_LEAVES:
        nodes = np.append(0, children[nodes])
    splits, values = nodes[:N_SPLITS], np.array(tree["split_conditions"], np.float32)
    features = np.array(tree["split_indices"])[np.where(is_leaf[splits], 0, splits)]
    # xgboost goes left when strictly below its condition.
    cuts = np.where(is_leaf[splits], 0, np.ceil(values[splits]) - 1).clip(0, _N_BINS - 1)
    return features, cuts.astype(np.uint8), values[nodes[N_SPLITS:]]
