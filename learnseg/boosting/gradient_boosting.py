"""Gradient-boosted trees, grown by xgboost on the samples and features that matter most."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_scalar

from learnseg._parallel import blocks, shares, thread_count, thread_each
from learnseg._progress import track
from learnseg.boosting.base import Booster
from learnseg.boosting.forest import DEPTH, Forest, add_leaves
from learnseg.boosting.held_samples import HeldSamples, draw_in_proportion
from learnseg.boosting.pools import Pool
from learnseg.boosting.stump_tree import probability_of
from learnseg.boosting.xgboost_trees import Trees, grow_trees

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
    n_trees : int
    max_depth : int
        From 1 to 6.
    learning_rate : float
    l2_penalty : float
        Shrinks leaves, in units of sample weight. Weights that average under one are scaled up
        to that, so that weights which sum to one do not stop all growth.
    n_samples : int
        About how many samples to hold of a larger pool; the rarer class is favoured.
    batch_samples, batch_features : int
        About how many of each a batch of trees sees.
    feature_budget : int, optional
        The most features that the trees may read, chosen by short trials. Where features are
        costly to compute, fewer make prediction quicker.
    random_state : int, RandomState or None
    n_jobs : int or None
        Threads; -1 is every core. The result does not depend on it.
    """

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
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _fit_binary(self, pool: Pool, rng: np.random.Generator) -> tuple[Forest, np.ndarray]:
        self._check_parameters()
        held = HeldSamples.draw(pool, self.n_samples, int(rng.integers(2**63)), self.n_jobs)
        allowed = self._affordable_features(held, rng)
        (features, cuts, leaves, units), gains = self._boost(
            held, allowed, self.n_trees, self.batch_samples, rng
        )
        used, splits = np.unique(features, return_inverse=True)
        # The padding of a shallow tree may cut anywhere, since both its sides agree.
        thresholds = np.nan_to_num(held.edges[features, cuts], posinf=0)
        splits = splits.reshape(features.shape)
        return Forest(used, splits, thresholds, leaves, units, held.prior_log_odds), gains

    def _affordable_features(self, held: HeldSamples, rng: np.random.Generator) -> np.ndarray:
        """Meet the budget in steps, each keeping the features that a quick trial used most."""
        allowed = np.arange(len(held.bins))
        while self.feature_budget is not None and len(allowed) > self.feature_budget:
            n_trees = _TREES_PER_BATCH * max(2, -(-len(allowed) // self.batch_features))
            gains = self._boost(held, allowed, n_trees, self.batch_samples // 3 + 1, rng)[1]
            best_first = allowed[np.argsort(-gains[allowed], kind="stable")]
            allowed = np.sort(best_first[: max(self.feature_budget, len(allowed) // 3)])
        return allowed

    def _boost(
        self,
        held: HeldSamples,
        allowed: np.ndarray,
        n_trees: int,
        batch_samples: int,
        rng: np.random.Generator,
    ) -> tuple[Trees, np.ndarray]:
        """Return the trees, and the loss that each feature removed."""
        log_odds = np.full(len(held.targets), held.prior_log_odds, np.float32)
        gains, (merit, offers) = np.zeros(len(held.bins)), np.zeros((2, len(allowed)))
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
            rows, chances = draw_in_proportion(_misfit(held, log_odds), batch_samples, rng)
            offered = _offer_features(merit, offers, self.batch_features, rng)
            columns = allowed[offered]
            (splits, cuts, leaves, units), batch_gains = grow_trees(
                np.array([held.bins[column].take(rows) for column in columns]).T,
                held.targets[rows],
                held.weights[rows] / chances,
                log_odds[rows],
                batch.stop - batch.start,
                settings,
            )
            batches.append((columns[splits], cuts, leaves, units))
            self._add_trees(held.bins, batches[-1], log_odds)
            gains[columns] += batch_gains
            merit[offered] += batch_gains / max(batch_gains.mean(), 1e-30)
            offers[offered] += 1
        features, cuts, leaves, units = map(np.concatenate, zip(*batches, strict=True))
        return (features, cuts, leaves, units), gains

    def _add_trees(self, bins: np.ndarray, trees: Trees, log_odds: np.ndarray) -> None:
        def add(share: slice) -> None:
            add_leaves(bins, share.start, *trees, log_odds[share])

        thread_each(add, shares(len(log_odds), self.n_jobs), self.n_jobs)

    def _check_parameters(self) -> None:
        for name in "n_trees", "n_samples", "batch_samples", "batch_features":
            check_scalar(getattr(self, name), name, Integral, min_val=1)
        check_scalar(self.max_depth, "max_depth", Integral, min_val=1, max_val=DEPTH)
        check_scalar(self.learning_rate, "learning_rate", Real, min_val=1e-6, max_val=1)
        check_scalar(self.l2_penalty, "l2_penalty", Real, min_val=0)
        if self.feature_budget is not None:
            check_scalar(self.feature_budget, "feature_budget", Integral, min_val=1)


def _misfit(held: HeldSamples, log_odds: np.ndarray) -> np.ndarray:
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
