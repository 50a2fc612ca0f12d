"""Grow a tree of boosted stumps on a pool that need not fit in memory."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from learnseg._parallel import thread_map
from learnseg._progress import track
from learnseg.boosting.pools import Pool, require_both_classes
from learnseg.boosting.sampling import TAKE_ALL, Draw, Request, draw_samples
from learnseg.boosting.stump_tree import StumpTree, probability_of, training_shares
from learnseg.boosting.stumps import Stumps, boost_stumps

# Nodes whose samples are drawn, and so held in memory, together.
_NODES_PER_PASS = 8
# A node that holds less than this share of the root's impurity stays a leaf.
_NEGLIGIBLE_IMPURITY = 1e-3
# At most this share of a node's candidates are features that earlier nodes chose.
_PROVEN_SHARE = 0.3
_NO_STUMPS = Stumps(np.zeros(0, np.int64), np.zeros(0), np.zeros((0, 2)), np.zeros(0))


@dataclass(frozen=True)
class Growth:
    """The shape of a tree and the effort spent on each node; see the classifiers' parameters.

    `offset` gets a node's scores, weights and number of negatives, and returns what to add to the
    scores. With `grows_left` false, every left child is a leaf.
    """

    n_stumps: int
    learning_rate: float
    node_samples: int | None
    max_features: int | None
    max_depth: int
    max_nodes: int | None = None
    epsilon: float = 0.0
    grows_left: bool = True
    offset: Callable[[np.ndarray, np.ndarray, int], float] | None = None


@dataclass
class _Node:
    depth: int
    masses: np.ndarray  # Negative and positive weight in the whole pool.
    least_masses: np.ndarray  # What could have gone unseen when `masses` was estimated.
    parent_prior: float
    may_split: bool
    left: int = 0
    offset: float = 0.0
    stumps: Stumps = field(default=_NO_STUMPS)

    @property
    def prior(self) -> float:
        return self.masses[1] / self.masses.sum() if self.masses.any() else self.parent_prior

    @property
    def impurity(self) -> float:
        return self.masses[0] * self.prior


def grow_tree(
    pool: Pool, growth: Growth, rng: np.random.Generator, n_jobs: int | None
) -> tuple[StumpTree, np.ndarray]:
    """Return the tree, and the loss that each feature removed.

    Each pass over the pool splits the most impure leaves, on samples drawn afresh for them.
    """
    masses = sum(thread_map(lambda i: pool[i].masses(), range(len(pool)), n_jobs), np.zeros(2))
    require_both_classes(masses)
    nodes = [_Node(0, masses, masses, 0.5, may_split=True)]
    gains = np.zeros(pool[0].source.n_features)

    def draw(features: dict[int, np.ndarray]) -> dict[int, Draw]:
        requests = {i: Request(_rates(nodes[i], growth), features[i]) for i in features}
        seed = int(rng.integers(2**63))
        draws = draw_samples(pool, _flatten(nodes, growth.epsilon), requests, seed, n_jobs)
        for index, drawn in draws.items():
            nodes[index].masses = drawn.masses()
        return draws

    while chosen := _next_to_split(nodes, growth):
        candidates = {index: _candidates(gains, growth.max_features, rng) for index in chosen}
        draws = draw(candidates)
        for index in track(chosen, f"Boosting node {len(nodes) // 2 + 1} onward"):
            _split(nodes, nodes[index], draws.pop(index), candidates[index], growth, n_jobs)
            stumps = nodes[index].stumps
            np.add.at(gains, stumps.features, stumps.gains * nodes[index].impurity)

    if growth.node_samples is not None and growth.max_depth > 1:
        # A leaf looks purer on the samples that trained its parent than on fresh ones.
        draw({index: _NO_STUMPS.features for index, node in enumerate(nodes) if not node.left})
    return _flatten(nodes, growth.epsilon), gains


def _next_to_split(nodes: list[_Node], growth: Growth) -> list[int]:
    least = _NEGLIGIBLE_IMPURITY * nodes[0].impurity
    leaves = [i for i, node in enumerate(nodes) if node.may_split and node.impurity > least]
    leaves.sort(key=lambda index: -np.float32(nodes[index].impurity / nodes[0].impurity))
    allowed = _NODES_PER_PASS if growth.max_nodes is None else growth.max_nodes - len(nodes) // 2
    return leaves[: min(_NODES_PER_PASS, allowed)]


def _rates(node: _Node, growth: Growth) -> np.ndarray:
    if growth.node_samples is None:
        return np.full(2, TAKE_ALL)
    return growth.node_samples / 2 / np.maximum(node.masses, node.least_masses)


def _candidates(gains: np.ndarray, count: int | None, rng: np.random.Generator) -> np.ndarray:
    if count is None or count >= len(gains):
        return np.arange(len(gains))
    best = np.argsort(-gains, kind="stable")[: int(_PROVEN_SHARE * count)]
    proven = best[gains[best] > 0]
    others = rng.choice(np.delete(np.arange(len(gains)), proven), count - len(proven), False)
    return np.union1d(proven, others)


def _split(
    nodes: list[_Node],
    node: _Node,
    drawn: Draw,
    candidates: np.ndarray,
    growth: Growth,
    n_jobs: int | None,
) -> None:
    """Boost stumps on the samples drawn for `node`, and append its two children."""
    node.may_split = False
    if not node.masses.all():
        return
    weights = np.concatenate([*drawn.weights[0], *drawn.weights[1]])
    n_negative = sum(map(len, drawn.weights[0]))
    responses = [*drawn.responses[0], *drawn.responses[1]]
    stumps, scores = boost_stumps(
        responses, weights, n_negative, growth.n_stumps, growth.learning_rate, n_jobs
    )
    if not len(stumps.features):
        return
    node.stumps = Stumps(candidates[stumps.features], stumps.thresholds, stumps.votes, stumps.gains)
    node.offset = growth.offset(scores, weights, n_negative) if growth.offset else 0.0
    node.left = len(nodes)

    q = probability_of(scores + node.offset)
    deeper = node.depth + 1 < growth.max_depth
    for vote, may_split in (1 - q, deeper and growth.grows_left), (q, deeper):
        reaching = np.split(weights * training_shares(vote, growth.epsilon), [n_negative])
        masses = np.array([part.sum() for part in reaching])
        unseen = 10 * node.masses / len(weights)
        nodes.append(_Node(node.depth + 1, masses, unseen, node.prior, may_split))


def _flatten(nodes: list[_Node], epsilon: float) -> StumpTree:
    stops = np.cumsum([len(node.stumps.features) for node in nodes])
    return StumpTree(
        children=np.array([node.left for node in nodes]),
        spans=np.column_stack([np.append(0, stops[:-1]), stops]),
        offsets=np.array([node.offset for node in nodes]),
        priors=np.array([node.prior for node in nodes]),
        features=np.concatenate([node.stumps.features for node in nodes]),
        thresholds=np.concatenate([node.stumps.thresholds for node in nodes]),
        votes=np.concatenate([node.stumps.votes for node in nodes]),
        epsilon=float(epsilon),
    )
