"""The probabilistic boosting tree: how it is grown, and how samples descend it.

Tu, "Probabilistic boosting-tree: learning discriminative models for classification,
recognition, and clustering", ICCV 2005.

Each inner node is a short AdaBoost (`stumps.boost_stumps`), trained on the samples that its parent
sends it. The pool need not fit in memory: one pass over it draws the samples of several nodes.

In prediction, the paper gives the share 1 − q of a sample to the prior of the child that it does
not enter. That is no probability when nodes train on balanced classes and on routed samples, as
ours do, so `StumpTree.predict` routes a sample as training does. Two errors remain, which
`calibrated` measures and removes: a node sees too few negatives with high scores, and the mean of
several paths is less sure than their evidence allows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import scipy
from scipy import special

from learnseg._checks import require, require_table
from learnseg._jit import kernel
from learnseg._parallel import thread_map
from learnseg._progress import track
from learnseg.boosting.pools import Chunk, FeatureSource, Pool, total_masses
from learnseg.boosting.stumps import Stumps, boost_stumps
from learnseg.io.storage import storable

# A node's responses to this many samples stay in the processor's cache.
_BLOCK = 2048
# Stands for "take every sample" where infinity times a zero weight would be NaN.
TAKE_ALL = 1e150
# Nodes whose samples are drawn, and so held in memory, together.
_NODES_PER_PASS = 8
# A node that holds less than this share of the root's impurity stays a leaf.
_NEGLIGIBLE_IMPURITY = 1e-3
# A node below the root needs this many samples of each class for each stump. It would learn fewer
# by heart, and then answer with certainty.
_SAMPLES_A_STUMP = 3
# At most this share of a node's candidates are features that earlier nodes chose.
_PROVEN_SHARE = 0.3
# The log-odds at which answers are corrected, and the samples of each class that it takes
# there to make half the correction.
_KNOTS, _HALF_TRUST = np.linspace(-9, 6, 31), 10
_CALIBRATION_SAMPLES = 10_000_000
# What a leaf has.
_NO_STUMPS = Stumps(np.zeros(0, np.int64), np.zeros(0), np.zeros((0, 2)), np.zeros(0))


def grow_tree(
    pool: Pool, growth: Growth, rng: np.random.Generator, n_jobs: int | None
) -> tuple[StumpTree, np.ndarray]:
    """Return the tree, and the loss that each feature removed.

    Each pass over the pool splits the most impure leaves, on samples drawn afresh for them.
    """
    masses = total_masses(pool, n_jobs)
    nodes = [_Node(0, masses, masses, 0.5, may_split=True)]
    gains = np.zeros(pool[0].source.n_features)

    def draw(features: dict[int, np.ndarray]) -> dict[int, _Draw]:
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

    tree = _flatten(nodes, growth.epsilon)
    if growth.calibrates and growth.node_samples is not None and nodes[0].left:
        tree = calibrated(tree, pool, int(rng.integers(2**63)), n_jobs)
    return tree, gains


def calibrated(tree: StumpTree, pool: Pool, seed: int, n_jobs: int | None) -> StumpTree:
    """Correct the answers near each knot by how much of each class they get, and should get."""

    def count(index: int) -> tuple[np.ndarray, float, int]:
        chunk, rng = pool[index], np.random.default_rng([seed, index])
        # Evenly: a balanced draw holds too few negatives with high scores.
        chance = min(_CALIBRATION_SAMPLES / len(pool) / max(len(chunk.targets), 1), 1)
        samples = np.flatnonzero(rng.random(len(chunk.targets)) < chance)
        found, targets = tree.predict(chunk.source, samples), chunk.targets[samples]
        nearest = np.digitize(special.logit(found), (_KNOTS[1:] + _KNOTS[:-1]) / 2)
        parts = np.array([targets, found, 1 - targets, 1 - found]) * chunk.weights[samples] / chance
        sums = np.array([np.bincount(nearest, part, len(_KNOTS)) for part in parts])
        return sums, chunk.weights.sum(), len(samples)

    counts = track(thread_map(count, range(len(pool)), n_jobs), "Calibrating", len(pool))
    sums, weight, n_samples = (np.sum(column, axis=0) for column in zip(*counts, strict=True))
    positive, expected, negative, others = np.log(sums + _HALF_TRUST * weight / n_samples)
    corrected = _KNOTS + (positive - expected) - (negative - others)
    # Rising, so that the order of the answers stays as it is.
    masses = sums[::2].sum(axis=0) / weight + 1e-12
    rising = scipy.optimize.isotonic_regression(corrected - _KNOTS / 4, weights=masses).x
    return replace(tree, corrections=rising + _KNOTS / 4 - _KNOTS)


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
    min_weight_fraction_leaf: float = 0.0
    grows_left: bool = True
    calibrates: bool = False
    offset: Callable[[np.ndarray, np.ndarray, int], float] | None = None


@storable(name="StumpTree")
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
        Added to the votes to give the score H. A node routes by q = 1/(1+exp(-2H)).
    priors : (n_nodes,) array
        The share of positives among the training samples that reach each node.
    features, thresholds, votes : arrays
        The stumps of all nodes, as in `Stumps`.
    epsilon : float
        Samples with q within `epsilon` of a half descend both ways.
    corrections : (31,) array, optional
        What is added to final log-odds of −9, −8.5 and so on up to 6.

    Examples
    --------
    >>> from learnseg.boosting import AdaBoost
    >>> tree = AdaBoost(1).fit([[0], [1], [2], [3]], [0, 0, 1, 1]).models_[0]
    >>> tree.children.tolist(), tree.thresholds.tolist()
    ([1, 0, 0], [1.5])
    """

    children: np.ndarray
    spans: np.ndarray
    offsets: np.ndarray
    priors: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    votes: np.ndarray
    epsilon: float
    corrections: np.ndarray | None = None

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
        if self.corrections is not None:
            require_table("corrections", self.corrections, _KNOTS.shape, float, -99, 99)
        inner = np.flatnonzero(self.children)
        lefts = self.children[inner]
        one_parent = len(np.union1d(lefts, lefts + 1)) == 2 * len(inner)
        require(one_parent and (lefts > inner).all(), "the nodes do not form a tree")

    def renumbered(self, features: np.ndarray) -> StumpTree:
        """Return the same tree for a source that holds only the sorted `features`."""
        return replace(self, features=np.searchsorted(features, self.features))

    def node_probability(self, node: int, source: FeatureSource, samples: np.ndarray) -> np.ndarray:
        """Return q, the verdict of one inner node, for each of `samples`."""
        return probability_of(self._scores(node, source, samples) + self.offsets[node])

    def _scores(self, node: int, source: FeatureSource, samples: np.ndarray) -> np.ndarray:
        """The sum of one inner node's votes, for each of `samples`."""
        span = slice(*self.spans[node])
        features, thresholds, votes = self.features[span], self.thresholds[span], self.votes[span]
        scores = np.zeros(len(samples))
        for start in range(0, len(samples), _BLOCK):
            responses = source.responses(features, samples[start : start + _BLOCK])
            _add_votes(responses, thresholds, votes, scores[start : start + _BLOCK])
        return scores

    def predict(self, source: FeatureSource, samples: np.ndarray) -> np.ndarray:
        """Return the probability that each of `samples` is positive.

        A sample descends as the training samples did. The last node on its path answers: it was
        trained on balanced classes, so its odds are multiplied by those of its prior. The mean
        over the paths then gets the `corrections`.
        """
        if not self.children[0]:
            return np.full(len(samples), self.priors[0])
        total = np.zeros(len(samples))
        pending = [(0, np.arange(len(samples)), np.ones(len(samples)))]
        while pending:
            node, members, shares = pending.pop()
            scores = self._scores(node, source, samples[members])
            sides = _route(scores + self.offsets[node], self.epsilon)
            for child, side in enumerate(sides, self.children[node]):
                taken = np.flatnonzero(side > 0)
                entering, weights = members[taken], shares[taken] * side[taken]
                if not self.children[child]:
                    unbalanced = scores[taken] + special.logit(self.priors[node]) / 2
                    total[entering] += weights * probability_of(unbalanced)
                elif len(taken):
                    pending.append((child, entering, weights))
        found = np.minimum(total, 1)
        if self.corrections is None:
            return found
        log_odds = special.logit(found)
        return special.expit(log_odds + np.interp(log_odds, _KNOTS, self.corrections))


def probability_of(scores: np.ndarray) -> np.ndarray:
    """Return 1/(1+exp(-2H)) without overflow."""
    return 1 / (1 + np.exp(-2 * np.maximum(scores, -40)))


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


def _next_to_split(nodes: list[_Node], growth: Growth) -> list[int]:
    """Return the most impure leaves, as many as one pass may take."""
    least = _NEGLIGIBLE_IMPURITY * nodes[0].impurity
    leaves = [i for i, node in enumerate(nodes) if node.may_split and node.impurity > least]
    leaves.sort(key=lambda index: -np.float32(nodes[index].impurity / nodes[0].impurity))
    allowed = _NODES_PER_PASS if growth.max_nodes is None else growth.max_nodes - len(nodes) // 2
    return leaves[: min(_NODES_PER_PASS, allowed)]


def _rates(node: _Node, growth: Growth) -> np.ndarray:
    """Return the `Request.rates` that draw half of a node's samples from each class."""
    if growth.node_samples is None:
        return np.full(2, TAKE_ALL)
    return growth.node_samples / 2 / np.maximum(node.masses, node.least_masses)


def _candidates(gains: np.ndarray, count: int | None, rng: np.random.Generator) -> np.ndarray:
    """Return the features to try: the best so far, and a random draw of the others."""
    if count is None or count >= len(gains):
        return np.arange(len(gains))
    best = np.argsort(-gains, kind="stable")[: int(_PROVEN_SHARE * count)]
    proven = best[gains[best] > 0]
    others = rng.choice(np.delete(np.arange(len(gains)), proven), count - len(proven), False)
    return np.union1d(proven, others)


def _split(
    nodes: list[_Node],
    node: _Node,
    drawn: _Draw,
    candidates: np.ndarray,
    growth: Growth,
    n_jobs: int | None,
) -> None:
    """Boost stumps on the samples drawn for `node`, and append its two children."""
    node.may_split = False
    n_negative, n_positive = (sum(map(len, parts)) for parts in drawn.weights)
    fewest = _SAMPLES_A_STUMP * growth.n_stumps if node.depth else 1
    if min(n_negative, n_positive) < fewest:
        return
    weights = np.concatenate([*drawn.weights[0], *drawn.weights[1]])
    responses = [*drawn.responses[0], *drawn.responses[1]]
    stumps, scores = boost_stumps(
        responses, weights, n_negative, growth.n_stumps, growth.learning_rate, n_jobs
    )
    if not len(stumps.features):
        return
    offset = growth.offset(scores, weights, n_negative) if growth.offset else 0.0

    left, right = _route(scores + offset, growth.epsilon)
    deeper, children = node.depth + 1 < growth.max_depth, []
    for shares, may_split in (left, deeper and growth.grows_left), (right, deeper):
        reaching = np.split(weights * shares, [n_negative])
        masses = np.array([part.sum() for part in reaching])
        if masses.sum() < growth.min_weight_fraction_leaf * nodes[0].masses.sum():
            return
        unseen = 10 * node.masses / len(weights)
        children.append(_Node(node.depth + 1, masses, unseen, node.prior, may_split))
    node.stumps = replace(stumps, features=candidates[stumps.features])
    node.offset, node.left = offset, len(nodes)
    nodes.extend(children)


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


def draw_samples(
    pool: Pool, tree: StumpTree, requests: Mapping[int, Request], seed: int, n_jobs: int | None
) -> dict[int, _Draw]:
    """Push the pool through `tree` and sample what reaches each requested leaf."""
    highest_rates = _highest_rates_below(tree, requests)

    def draw_chunk(index: int) -> list[tuple[int, int, np.ndarray, np.ndarray]]:
        rng = np.random.default_rng([seed, index])
        return list(_draw_chunk(pool[index], tree, requests, highest_rates, rng))

    draws = {node: _Draw() for node in requests}
    chunks = thread_map(draw_chunk, range(len(pool)), n_jobs)
    for parts in track(chunks, "Sampling", len(pool)) if len(pool) > 1 else chunks:
        for node, label, responses, weights in parts:
            draws[node].responses[label].append(responses)
            draws[node].weights[label].append(weights)
    return draws


@dataclass(frozen=True)
class Request:
    """What one leaf wants.

    A sample is drawn as a negative and as a positive with probability its weight in that class
    times `rates[class]`. `features` are evaluated on the samples drawn.
    """

    rates: np.ndarray
    features: np.ndarray


@dataclass
class _Draw:
    """The samples drawn for one leaf: by class, a part from each chunk.

    Weights are divided by the chance of being drawn, so their sums estimate the pool's.
    """

    responses: tuple[list[np.ndarray], list[np.ndarray]] = field(default_factory=lambda: ([], []))
    weights: tuple[list[np.ndarray], list[np.ndarray]] = field(default_factory=lambda: ([], []))

    def masses(self) -> np.ndarray:
        return np.array([sum(part.sum() for part in parts) for parts in self.weights], float)


def _highest_rates_below(tree: StumpTree, requests: Mapping[int, Request]) -> np.ndarray:
    """Return, for each node and class, the highest rate that a leaf under it requests."""
    rates = np.zeros((len(tree.children), 2))
    for node in reversed(range(len(rates))):
        if left := tree.children[node]:
            rates[node] = rates[left : left + 2].max(axis=0)
        elif node in requests:
            rates[node] = requests[node].rates
    return rates


def _draw_chunk(
    chunk: Chunk,
    tree: StumpTree,
    requests: Mapping[int, Request],
    highest_rates: np.ndarray,
    rng: np.random.Generator,
) -> Iterator[tuple[int, int, np.ndarray, np.ndarray]]:
    """Yield a leaf, a class, and the responses and weights of the samples drawn for both."""
    for label, class_share in enumerate((1 - chunk.targets, chunk.targets)):
        root_weights = chunk.weights * class_share
        members = np.flatnonzero(root_weights > 0)
        pending = [(0, members, root_weights[members].astype(np.float64), rng.random(len(members)))]
        while pending:
            node, members, weights, uniforms = pending.pop()
            # Weights only fall on the way down, so a sample that no leaf below would draw
            # need not be classified at all.
            chances = weights * highest_rates[node, label]
            drawn = np.flatnonzero(uniforms < chances)
            if not len(drawn):
                continue
            members, weights, uniforms = members[drawn], weights[drawn], uniforms[drawn]
            if left := tree.children[node]:
                scores = tree._scores(node, chunk.source, members) + tree.offsets[node]
                for child, shares in enumerate(_route(scores, tree.epsilon), left):
                    pending.append((child, members, weights * shares, uniforms))
            else:
                responses = chunk.source.responses(requests[node].features, members)
                yield node, label, responses, weights / np.minimum(chances[drawn], 1)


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
def _route(scores: np.ndarray, epsilon: float) -> np.ndarray:
    """Return the (2, n) shares of each sample that go left and right, in training and after it.

    A sample goes one way whole, unless q is within `epsilon` of a half. Then q of it goes right.
    """
    band = np.arctanh(2 * epsilon)  # The score at which q is a half plus epsilon.
    sides = np.empty((2, len(scores)))
    for sample, score in enumerate(scores):
        right = 1 / (1 + np.exp(-2 * score)) if abs(score) <= band else 1.0 * (score > 0)
        sides[0, sample], sides[1, sample] = 1 - right, right
    return sides
