"""AdaBoost, the cascade and the probabilistic boosting tree: three shapes of one tree of stumps."""

from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_scalar

from learnseg.boosting.base import Booster
from learnseg.boosting.pools import Pool
from learnseg.boosting.tree import Growth, StumpTree, grow_tree

# What `fit_pool` draws for a node when `node_samples` is "auto".
_POOL_NODE_SAMPLES = 20_000


class _StumpBooster(Booster):
    n_stumps: int
    learning_rate: float
    node_samples: int | str
    max_features: int | None

    def _grow(
        self, pool: Pool, rng: np.random.Generator, **shape: Any
    ) -> tuple[StumpTree, np.ndarray]:
        check_scalar(self.n_stumps, "n_stumps", Integral, min_val=1)
        check_scalar(
            self.learning_rate,
            "learning_rate",
            Real,
            min_val=0,
            max_val=1,
            include_boundaries="right",
        )
        if self.max_features is not None:
            check_scalar(self.max_features, "max_features", Integral, min_val=1)
        if self.node_samples == "auto":
            node_samples = None if len(pool) == 1 else _POOL_NODE_SAMPLES
        else:
            node_samples = check_scalar(self.node_samples, "node_samples", Integral, min_val=20)
        growth = Growth(self.n_stumps, self.learning_rate, node_samples, self.max_features, **shape)
        return grow_tree(pool, growth, rng, self.n_jobs)


class AdaBoost(_StumpBooster):
    """Real AdaBoost over decision stumps.

    Parameters
    ----------
    n_stumps : int
    learning_rate : float
        Scales each stump's votes; in (0, 1].
    node_samples : int or "auto"
        About how many samples to draw, half from each class. "auto" takes all of an array or a
        single chunk, and 20,000 from a larger pool.
    max_features : int, optional
        How many features to draw as candidates; all by default.
    random_state : int, RandomState or None
        Seeds those two draws.
    n_jobs : int or None
        Threads; -1 is every core. The result does not depend on it.

    Examples
    --------
    >>> AdaBoost(n_stumps=3).fit([[0], [1], [2], [3]], ["low", "low", "high", "high"]).predict(
    ...     [[0.5], [2.5]]
    ... ).tolist()
    ['low', 'high']
    """

    def __init__(
        self,
        n_stumps: int = 100,
        *,
        learning_rate: float = 1.0,
        node_samples: int | str = "auto",
        max_features: int | None = None,
        random_state: Any = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.n_stumps = n_stumps
        self.learning_rate = learning_rate
        self.node_samples = node_samples
        self.max_features = max_features
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _fit_binary(self, pool: Pool, rng: np.random.Generator) -> tuple[StumpTree, np.ndarray]:
        tree, gains = self._grow(pool, rng, max_depth=1, offset=_half_prior_log_odds)
        # With leaves of 0 and 1, the tree's output is the root's own probability.
        priors = np.array([tree.priors[0], 0, 1])[: len(tree.priors)]
        return replace(tree, priors=priors), gains


def _half_prior_log_odds(scores: np.ndarray, weights: np.ndarray, n_negative: int) -> float:
    return float(np.log(weights[n_negative:].sum() / weights[:n_negative].sum()) / 2)


class Cascade(_StumpBooster):
    """A chain of short AdaBoosts, each trained on what the earlier ones let through.

    Parameters
    ----------
    n_stumps : int
        Stumps in each stage.
    n_stages : int
        The most stages; fewer if the negatives run out.
    detection_rate : float
        The share of its training positives that each stage lets through.
    learning_rate, node_samples, max_features, random_state, n_jobs
        As for `AdaBoost`, for each stage.
    """

    def __init__(
        self,
        n_stumps: int = 20,
        *,
        n_stages: int = 10,
        detection_rate: float = 0.98,
        learning_rate: float = 1.0,
        node_samples: int | str = "auto",
        max_features: int | None = None,
        random_state: Any = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.n_stumps = n_stumps
        self.n_stages = n_stages
        self.detection_rate = detection_rate
        self.learning_rate = learning_rate
        self.node_samples = node_samples
        self.max_features = max_features
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _fit_binary(self, pool: Pool, rng: np.random.Generator) -> tuple[StumpTree, np.ndarray]:
        check_scalar(self.n_stages, "n_stages", Integral, min_val=1)
        check_scalar(self.detection_rate, "detection_rate", Real, min_val=0.5, max_val=1)
        return self._grow(
            pool, rng, max_depth=self.n_stages, grows_left=False, offset=self._passing_offset
        )

    def _passing_offset(self, scores: np.ndarray, weights: np.ndarray, n_negative: int) -> float:
        lowest_passed = np.quantile(
            scores[n_negative:],
            1 - self.detection_rate,
            weights=weights[n_negative:],
            method="inverted_cdf",
        )
        clear_of_rounding = 1e-6
        return max(0.0, float(clear_of_rounding - lowest_passed))


class ProbabilisticBoostingTree(_StumpBooster):
    """A tree whose nodes are short AdaBoosts (Tu, 2005).

    A node sends a sample right if its probability q exceeds ½ + `epsilon`, left if q is under
    ½ − `epsilon`, and otherwise both ways. The answer is q·right + (1 − q)·left, with the prior of
    a child that the sample does not enter. Nodes train on balanced classes, but the priors are the
    pool's own, so the answer's mean is the true rate.

    Parameters
    ----------
    n_stumps : int
        Stumps in each node.
    max_depth : int
        The most boosted nodes on a path.
    max_nodes : int, optional
        The most boosted nodes in all; the most impure leaves are split first.
    epsilon : float
        Half the width of the band, in [0, 0.5).
    learning_rate, node_samples, max_features, random_state, n_jobs
        As for `AdaBoost`. Samples and candidate features are drawn afresh for each node.

    Examples
    --------
    No sum of stumps can separate opposite quadrants, but a tree of them can.

    >>> X = np.random.default_rng(0).uniform(-1, 1, (2000, 2))
    >>> y = X[:, 0] * X[:, 1] > 0
    >>> ProbabilisticBoostingTree().fit(X[:1500], y[:1500]).score(X[1500:], y[1500:]) > 0.9
    True
    """

    def __init__(
        self,
        n_stumps: int = 20,
        *,
        max_depth: int = 5,
        max_nodes: int | None = None,
        epsilon: float = 0.1,
        learning_rate: float = 1.0,
        node_samples: int | str = "auto",
        max_features: int | None = None,
        random_state: Any = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.n_stumps = n_stumps
        self.max_depth = max_depth
        self.max_nodes = max_nodes
        self.epsilon = epsilon
        self.learning_rate = learning_rate
        self.node_samples = node_samples
        self.max_features = max_features
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _fit_binary(self, pool: Pool, rng: np.random.Generator) -> tuple[StumpTree, np.ndarray]:
        check_scalar(self.max_depth, "max_depth", Integral, min_val=1)
        check_scalar(
            self.epsilon, "epsilon", Real, min_val=0, max_val=0.5, include_boundaries="left"
        )
        if self.max_nodes is not None:
            check_scalar(self.max_nodes, "max_nodes", Integral, min_val=1)
        return self._grow(
            pool, rng, max_depth=self.max_depth, max_nodes=self.max_nodes, epsilon=self.epsilon
        )
