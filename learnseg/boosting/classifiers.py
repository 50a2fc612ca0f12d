"""AdaBoost, the cascade and the probabilistic boosting tree: three shapes of one tree of stumps.

Each checks its parameters, and has `tree.grow_tree` grow its shape.
"""

from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_scalar

from learnseg.boosting.base import Booster, ClassWeight
from learnseg.boosting.pools import Pool
from learnseg.boosting.tree import Growth, StumpTree, grow_tree

# What `fit_pool` draws for a node when `node_samples` is "auto".
_POOL_NODE_SAMPLES = 20_000


class _StumpBooster(Booster):
    """What the three share: the parameters of one boosted node."""

    n_stumps: int
    learning_rate: float
    node_samples: int | str
    max_features: int | None

    def check_parameters(self) -> None:
        super().check_parameters()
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
        if self.node_samples != "auto":
            check_scalar(self.node_samples, "node_samples", Integral, min_val=20)

    def _grow(
        self, pool: Pool, rng: np.random.Generator, **shape: Any
    ) -> tuple[StumpTree, np.ndarray]:
        automatic = None if len(pool) == 1 else _POOL_NODE_SAMPLES
        node_samples = automatic if self.node_samples == "auto" else int(self.node_samples)
        growth = Growth(self.n_stumps, self.learning_rate, node_samples, self.max_features, **shape)
        return grow_tree(pool, growth, rng, self.n_jobs)


class ProbabilisticBoostingTree(_StumpBooster):
    """A tree whose nodes are short AdaBoosts (Tu, 2005).

    A node sends a sample right if its probability q exceeds ½ + `epsilon`, left if q is under
    ½ − `epsilon`, and otherwise both ways. The last node on each path gives the probability. Nodes
    train on balanced classes, so its q is corrected by the true rate of the class at that node.
    A node below the root is split only if it has three samples of each class for each stump.

    Parameters
    ----------
    n_stumps : int, default 20
        Stumps in each node.
    max_depth : int, default 5
        The most boosted nodes on a path.
    max_nodes : int, optional
        The most boosted nodes in all; the most impure leaves are split first.
    epsilon : float, default 0.1
        Half the width of the band, in [0, 0.5).
    min_weight_fraction_leaf : float, default 0.0
        A node stays a leaf if a child would hold less than this share of the total weight.
    calibrate : bool, default True
        Measure and correct the probabilities in a last pass over the samples. A tree whose nodes
        take every sample is left as it is, having learned them all.
    learning_rate : float, default 1.0
        Scales each stump's votes; in (0, 1].
    node_samples : int or "auto", default "auto"
        About how many samples to draw for each node, as in `AdaBoost`.
    max_features : int, optional
        How many candidate features to draw for each node; all by default.
    class_weight : dict or "balanced", optional
        Multiplies the weight of each class's samples. "balanced" gives every class the same
        total weight.
    random_state : int, RandomState or None, default 0
        Seeds the draws of samples and features.
    n_jobs : int or None, default -1
        Threads; -1 is every core. The result does not depend on it.

    References
    ----------
    Tu, "Probabilistic boosting-tree: learning discriminative models for classification,
    recognition, and clustering", ICCV 2005.

    Examples
    --------
    No sum of stumps can separate opposite quadrants, but a tree of them can.

    >>> X = np.random.default_rng(0).uniform(-1, 1, (2000, 2))
    >>> y = X[:, 0] * X[:, 1] > 0
    >>> ProbabilisticBoostingTree().fit(X[:1500], y[:1500]).score(X[1500:], y[1500:]) > 0.9
    True
    """

    stored_name = "ProbabilisticBoostingTree"

    def __init__(
        self,
        n_stumps: int = 20,
        *,
        max_depth: int = 5,
        max_nodes: int | None = None,
        epsilon: float = 0.1,
        calibrate: bool = True,
        min_weight_fraction_leaf: float = 0.0,
        learning_rate: float = 1.0,
        node_samples: int | str = "auto",
        max_features: int | None = None,
        class_weight: ClassWeight = None,
        random_state: Any = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.n_stumps = n_stumps
        self.max_depth = max_depth
        self.max_nodes = max_nodes
        self.epsilon = epsilon
        self.calibrate = calibrate
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.learning_rate = learning_rate
        self.node_samples = node_samples
        self.max_features = max_features
        self.class_weight = class_weight
        self.random_state = random_state
        self.n_jobs = n_jobs

    def check_parameters(self) -> None:
        super().check_parameters()
        check_scalar(
            self.min_weight_fraction_leaf, "min_weight_fraction_leaf", Real, min_val=0, max_val=0.5
        )
        check_scalar(self.max_depth, "max_depth", Integral, min_val=1)
        check_scalar(
            self.epsilon, "epsilon", Real, min_val=0, max_val=0.5, include_boundaries="left"
        )
        check_scalar(self.calibrate, "calibrate", (bool, np.bool_))
        if self.max_nodes is not None:
            check_scalar(self.max_nodes, "max_nodes", Integral, min_val=1)

    def fit_binary(self, pool: Pool, rng: np.random.Generator) -> tuple[StumpTree, np.ndarray]:
        return self._grow(
            pool,
            rng,
            max_depth=self.max_depth,
            max_nodes=self.max_nodes,
            epsilon=self.epsilon,
            calibrates=self.calibrate,
            min_weight_fraction_leaf=self.min_weight_fraction_leaf,
        )


class AdaBoost(_StumpBooster):
    """Real AdaBoost over decision stumps.

    Parameters
    ----------
    n_stumps : int, default 100
        The most stumps; fewer if no split lowers the loss.
    learning_rate : float, default 1.0
        Scales each stump's votes; in (0, 1].
    node_samples : int or "auto", default "auto"
        About how many samples to draw, half from each class. "auto" takes all of an array or a
        single chunk, and 20,000 from a larger pool.
    max_features : int, optional
        How many features to draw as candidates; all by default.
    class_weight : dict or "balanced", optional
        Multiplies the weight of each class's samples. "balanced" gives every class the same
        total weight.
    random_state : int, RandomState or None, default 0
        Seeds the draws of samples and features.
    n_jobs : int or None, default -1
        Threads; -1 is every core. The result does not depend on it.

    References
    ----------
    Schapire and Singer, "Improved boosting algorithms using confidence-rated predictions",
    Machine Learning, 1999.

    Examples
    --------
    >>> AdaBoost(n_stumps=3).fit([[0], [1], [2], [3]], ["low", "low", "high", "high"]).predict(
    ...     [[0.5], [2.5]]
    ... ).tolist()
    ['low', 'high']
    """

    stored_name = "AdaBoost"

    def __init__(
        self,
        n_stumps: int = 100,
        *,
        learning_rate: float = 1.0,
        node_samples: int | str = "auto",
        max_features: int | None = None,
        class_weight: ClassWeight = None,
        random_state: Any = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.n_stumps = n_stumps
        self.learning_rate = learning_rate
        self.node_samples = node_samples
        self.max_features = max_features
        self.class_weight = class_weight
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit_binary(self, pool: Pool, rng: np.random.Generator) -> tuple[StumpTree, np.ndarray]:
        return self._grow(pool, rng, max_depth=1)


class Cascade(_StumpBooster):
    """A chain of short AdaBoosts, each trained on what the earlier ones let through.

    Parameters
    ----------
    n_stumps : int, default 20
        Stumps in each stage.
    n_stages : int, default 10
        The most stages; fewer if the negatives run out.
    detection_rate : float, default 0.98
        The share of its training positives that each stage lets through.
    min_weight_fraction_leaf : float, default 0.0
        A node stays a leaf if a child would hold less than this share of the total weight.
    learning_rate : float, default 1.0
        Scales each stump's votes; in (0, 1].
    node_samples : int or "auto", default "auto"
        About how many samples to draw for each stage, as in `AdaBoost`.
    max_features : int, optional
        How many candidate features to draw for each stage; all by default.
    class_weight : dict or "balanced", optional
        Multiplies the weight of each class's samples. "balanced" gives every class the same
        total weight.
    random_state : int, RandomState or None, default 0
        Seeds the draws of samples and features.
    n_jobs : int or None, default -1
        Threads; -1 is every core. The result does not depend on it.

    References
    ----------
    Viola and Jones, "Rapid object detection using a boosted cascade of simple features", CVPR 2001.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(2000, 2))
    >>> y = np.hypot(*X.T) < 0.5
    >>> Cascade(n_stages=3).fit(X[:1500], y[:1500]).score(X[1500:], y[1500:]) > 0.95
    True
    """

    stored_name = "Cascade"

    def __init__(
        self,
        n_stumps: int = 20,
        *,
        n_stages: int = 10,
        detection_rate: float = 0.98,
        min_weight_fraction_leaf: float = 0.0,
        learning_rate: float = 1.0,
        node_samples: int | str = "auto",
        max_features: int | None = None,
        class_weight: ClassWeight = None,
        random_state: Any = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.n_stumps = n_stumps
        self.n_stages = n_stages
        self.detection_rate = detection_rate
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.learning_rate = learning_rate
        self.node_samples = node_samples
        self.max_features = max_features
        self.class_weight = class_weight
        self.random_state = random_state
        self.n_jobs = n_jobs

    def check_parameters(self) -> None:
        super().check_parameters()
        check_scalar(
            self.min_weight_fraction_leaf, "min_weight_fraction_leaf", Real, min_val=0, max_val=0.5
        )
        check_scalar(self.n_stages, "n_stages", Integral, min_val=1)
        check_scalar(self.detection_rate, "detection_rate", Real, min_val=0.5, max_val=1)

    def fit_binary(self, pool: Pool, rng: np.random.Generator) -> tuple[StumpTree, np.ndarray]:
        return self._grow(
            pool,
            rng,
            max_depth=self.n_stages,
            grows_left=False,
            offset=self._passing_offset,
            min_weight_fraction_leaf=self.min_weight_fraction_leaf,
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
