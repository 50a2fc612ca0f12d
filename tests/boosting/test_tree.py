from dataclasses import replace

import numpy as np
import pytest

from learnseg._lazy import LazySequence
from learnseg.boosting import AdaBoost, ArraySource, Chunk, ProbabilisticBoostingTree
from learnseg.boosting.tree import TAKE_ALL, Request, draw_samples


def ring(seed, n=20_000):
    """Rare positives whose probability peaks on a circle."""
    X = np.random.default_rng(seed).uniform(-2, 2, (n, 2))
    return X, 0.5 * np.exp(-(((np.hypot(*X.T) - 1) / 0.1) ** 2))


def ring_chunk(seed):
    X, targets = ring(seed)
    return Chunk(ArraySource(X), targets, np.ones(len(X)))


POOL = LazySequence(ring_chunk, range(10))


@pytest.fixture(scope="module")
def model():
    return ProbabilisticBoostingTree(20, max_depth=7, node_samples=3000).fit_pool(POOL)


def node_probability(tree, node, x):
    score = tree.offsets[node]
    for stump in range(*tree.spans[node]):
        score += tree.votes[stump, int(x[tree.features[stump]] > tree.thresholds[stump])]
    return 1 / (1 + np.exp(-2 * score))


def obvious_descent(tree, node, x):
    left = tree.children[node]
    if not left:
        return tree.priors[node]
    q = node_probability(tree, node, x)
    low = tree.priors[left] if q > 0.5 + tree.epsilon else obvious_descent(tree, left, x)
    high = tree.priors[left + 1] if q < 0.5 - tree.epsilon else obvious_descent(tree, left + 1, x)
    return q * high + (1 - q) * low


def obvious_leaf_shares(tree, node, x):
    left = tree.children[node]
    if not left:
        return np.eye(len(tree.children))[node]
    q = node_probability(tree, node, x)
    if abs(q - 0.5) > tree.epsilon:
        return obvious_leaf_shares(tree, left + (q > 0.5), x)
    return q * obvious_leaf_shares(tree, left + 1, x) + (1 - q) * obvious_leaf_shares(tree, left, x)


def test_descent_matches_the_recursive_definition(model):
    X, _ = ring(99, 400)
    expected = [obvious_descent(model.models_[0], 0, x) for x in X]
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], expected, atol=1e-12)


def test_draws_estimate_what_reaches_each_leaf(model):
    tree = model.models_[0]
    X, targets = ring(98, 1500)
    shares = np.array([obvious_leaf_shares(tree, 0, x) for x in X])
    expected = shares.T @ np.column_stack([1 - targets, targets])
    chunk, leaves = (
        Chunk(ArraySource(X), targets, np.ones(1500)),
        np.flatnonzero(tree.children == 0),
    )

    everything = {leaf: Request(np.full(2, TAKE_ALL), np.arange(2)) for leaf in leaves}
    for leaf, drawn in draw_samples([chunk], tree, everything, 0, 1).items():
        np.testing.assert_allclose(drawn.masses(), expected[leaf], atol=1e-9)

    heaviest = leaves[expected[leaves, 0].argmax()]
    some = {heaviest: Request(np.full(2, 0.1), np.arange(2))}
    drawn = draw_samples([chunk] * 30, tree, some, 0, 1)[heaviest]
    assert drawn.masses()[0] == pytest.approx(30 * expected[heaviest, 0], rel=0.1)
    assert sum(map(len, drawn.weights[0])) == pytest.approx(3 * expected[heaviest, 0], rel=0.1)


def test_balanced_nodes_still_give_probabilities(model):
    X, truth = ring(97)
    predicted = model.predict_proba(X)[:, 1]
    assert model.models_[0].priors[0] == pytest.approx(truth.mean(), rel=0.1)
    assert predicted.mean() == pytest.approx(truth.mean(), rel=0.2)
    assert np.corrcoef(predicted, truth)[0, 1] > 0.7


def test_adaboost_corrects_for_balancing_too():
    X, truth = ring(96)
    predicted = AdaBoost(30).fit_pool(POOL).predict_proba(X)[:, 1]
    assert predicted.mean() == pytest.approx(truth.mean(), rel=0.2)


def test_nodes_see_a_bounded_part_of_the_pool():
    requested = []

    class Watched(ArraySource):
        def responses(self, features, samples):
            requested.append(len(samples) * (len(features) == 2))
            return super().responses(features, samples)

    pool = [replace(chunk, source=Watched(chunk.source.table)) for chunk in POOL]
    ProbabilisticBoostingTree(3, max_nodes=4, node_samples=500).fit_pool(pool)
    assert 1000 < sum(requested) < 4000


def test_a_pool_gives_the_same_bits_on_any_threads(model):
    again = ProbabilisticBoostingTree(20, max_depth=7, node_samples=3000, n_jobs=1).fit_pool(POOL)
    X, _ = ring(95, 500)
    np.testing.assert_array_equal(again.predict_proba(X), model.predict_proba(X))


def test_a_cycle_is_refused(model):
    children = model.models_[0].children.copy()
    children[2] = 1
    with pytest.raises(ValueError, match="do not form a tree"):
        replace(model.models_[0], children=children)
