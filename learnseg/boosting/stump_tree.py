"""A fitted tree of boosted stumps as flat arrays, and soft descent through it (Tu, 2005)."""

from dataclasses import dataclass, replace

import numpy as np

from learnseg._consistency import require, require_table
from learnseg._jit import kernel
from learnseg.boosting.pools import FeatureSource

# A node's responses to this many samples stay in the processor's cache.
_BLOCK = 2048


@dataclass(frozen=True)
class StumpTree:
    """A binary tree whose inner nodes are boosted stumps. Node 0 is the root.

    One AdaBoost is the tree with a single inner node, and a cascade the one that only grows right.

    Attributes
    ----------
    children : (n_nodes,) int array
        The left child, which the right one follows; 0 for a leaf.
    spans : (n_nodes, 2) int array
        The range of each node's stumps.
    offsets : (n_nodes,) array
        Added to the votes to give the score H; the node's probability is q = 1/(1+exp(-2H)).
    priors : (n_nodes,) array
        The share of positives among the training samples that reach each node.
    features, thresholds, votes : arrays
        The stumps of all nodes, as in `Stumps`.
    epsilon : float
        Samples with q within `epsilon` of a half descend both ways.
    """

    children: np.ndarray
    spans: np.ndarray
    offsets: np.ndarray
    priors: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    votes: np.ndarray
    epsilon: float

    def __post_init__(self) -> None:
        n_nodes, n_stumps = len(self.children), len(self.features)
        require(n_nodes > 0 and 0 <= self.epsilon < 0.5, "the tree is empty or its band too wide")
        require_table("children", self.children, (n_nodes,), int, 0, max(n_nodes - 2, 0))
        require_table("spans", self.spans, (n_nodes, 2), int, 0, n_stumps)
        require_table("offsets", self.offsets, (n_nodes,), float)
        require_table("priors", self.priors, (n_nodes,), float, 0, 1)
        require_table("features", self.features, (n_stumps,), int, 0)
        require_table("thresholds", self.thresholds, (n_stumps,), float)
        require_table("votes", self.votes, (n_stumps, 2), float)
        inner = np.flatnonzero(self.children)
        lefts = self.children[inner]
        one_parent = len(np.union1d(lefts, lefts + 1)) == 2 * len(inner)
        require(one_parent and (lefts > inner).all(), "the nodes do not form a tree")

    def renumbered(self, features: np.ndarray) -> "StumpTree":
        """Return the same tree for a source that holds only the sorted `features`."""
        return replace(self, features=np.searchsorted(features, self.features))

    def node_probability(self, node: int, source: FeatureSource, samples: np.ndarray) -> np.ndarray:
        """Return q, the verdict of one inner node, for each of `samples`."""
        span = slice(*self.spans[node])
        features, thresholds, votes = self.features[span], self.thresholds[span], self.votes[span]
        scores = np.full(len(samples), self.offsets[node])
        for start in range(0, len(samples), _BLOCK):
            responses = source.responses(features, samples[start : start + _BLOCK])
            _add_votes(responses, thresholds, votes, scores[start : start + _BLOCK])
        return probability_of(scores)

    def predict(self, source: FeatureSource, samples: np.ndarray) -> np.ndarray:
        """Return the probability that each of `samples` is positive."""
        total = np.zeros(len(samples))
        pending = [(0, np.arange(len(samples)), np.ones(len(samples)))]
        while pending:
            node, members, shares = pending.pop()
            left = self.children[node]
            if not left:
                total[members] += shares * self.priors[node]
                continue
            q = self.node_probability(node, source, samples[members])
            for child, vote in (left, 1 - q), (left + 1, q):
                floor = 0.5 - self.epsilon if self.children[child] else np.inf
                entering = _descend(members, shares, vote, floor, self.priors[child], total)
                if len(entering[0]):
                    pending.append((child, *entering))
        return np.minimum(total, 1)


def probability_of(scores: np.ndarray) -> np.ndarray:
    """Return 1/(1+exp(-2H)) without overflow."""
    return 1 / (1 + np.exp(-2 * np.maximum(scores, -40)))


def training_shares(vote: np.ndarray, epsilon: float) -> np.ndarray:
    """Return how much of each sample a child trains on, given its parent's vote for that child."""
    return np.where(vote > 0.5 + epsilon, 1, np.where(vote < 0.5 - epsilon, 0, vote))


@kernel
def _add_votes(
    responses: np.ndarray, thresholds: np.ndarray, votes: np.ndarray, scores: np.ndarray
) -> None:
    for stump in range(len(responses)):
        values, threshold = responses[stump], thresholds[stump]
        below, above = votes[stump, 0], votes[stump, 1]
        for sample in range(len(scores)):
            scores[sample] += above if values[sample] > threshold else below


@kernel
def _descend(
    members: np.ndarray,
    shares: np.ndarray,
    votes: np.ndarray,
    floor: float,
    prior: float,
    total: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the members that enter a child, and their shares. The others take its prior."""
    entering, entering_shares = np.empty_like(members), np.empty_like(shares)
    count = 0
    for index in range(len(members)):
        share, enters = shares[index] * votes[index], votes[index] >= floor
        entering[count], entering_shares[count] = members[index], share
        total[members[index]] += share * prior * (1 - enters)
        count += enters
    return entering[:count], entering_shares[:count]
