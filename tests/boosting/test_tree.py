from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.datasets import make_classification
from sklearn.metrics import brier_score_loss

from learnseg._lazy import LazySequence
from learnseg.boosting import AdaBoost, ArraySource, Cascade, Chunk, ProbabilisticBoostingTree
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


def obvious_descent(tree, x):
    """Each leaf that training would send x to has its parent's q, corrected by Bayes' rule."""
    shares, total = obvious_leaf_shares(tree, 0, x), 0
    for node in np.flatnonzero(tree.children):
        q, prior, left = node_probability(tree, node, x), tree.priors[node], tree.children[node]
        total += shares[left : left + 2].sum() * q * prior / (q * prior + (1 - q) * (1 - prior))
    return expit(logit(total) + np.interp(logit(total), np.linspace(-9, 6, 31), tree.corrections))


def obvious_leaf_shares(tree, node, x):
    left = tree.children[node]
    if not left:
        return np.eye(len(tree.children))[node]
    q = node_probability(tree, node, x)
    if abs(q - 0.5) > tree.epsilon:
        return obvious_leaf_shares(tree, left + (q > 0.5), x)
    return q * obvious_leaf_shares(tree, left + 1, x) + (1 - q) * obvious_leaf_shares(tree, left, x)


def test_descent_matches_the_recursive_definition(model):
    X, _ = ring(99, 150)
    expected = [obvious_descent(model.models_[0], x) for x in X]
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


@pytest.mark.parametrize(
    "booster",
    [
        ProbabilisticBoostingTree(10, max_depth=7, max_nodes=24, node_samples=6000),
        Cascade(10, n_stages=6, node_samples=6000),
        AdaBoost(40),
    ],
    ids=lambda booster: type(booster).__name__,
)
def test_probabilities_are_calibrated_in_every_bin(booster):
    def rare_positives(seed):
        X = np.random.default_rng(seed).normal(size=(30_000, 3))
        return Chunk(ArraySource(X), expit(2 * X[:, 0] + X[:, 1] ** 2 - 4), np.ones(len(X)))

    unseen = rare_positives(9)
    booster.fit_pool([rare_positives(seed) for seed in range(4)])
    predicted = booster.predict_proba(unseen.source.table)[:, 1]
    bins = np.minimum(5 * predicted, 4).astype(int)
    assert np.bincount(bins, minlength=5).min() > 300
    for members in bins == np.arange(5)[:, None]:
        assert predicted[members].mean() == pytest.approx(unseen.targets[members].mean(), abs=0.05)
    assert predicted.mean() == pytest.approx(unseen.targets.mean(), rel=0.05)


def test_calibration_mends_every_bin_and_keeps_the_order_of_the_answers(model):
    X, targets = ring(97, 100_000)
    trees = model.models_[0], replace(model.models_[0], corrections=None)
    mended, plain = (tree.predict(ArraySource(X), np.arange(len(X))) for tree in trees)
    assert (np.diff(mended[np.argsort(plain)]) > -1e-12).all()

    def worst_error(found):
        bins = (10 * found).astype(int)
        return np.abs(np.bincount(bins, found - targets) / np.bincount(bins)).max()

    assert worst_error(mended) < 0.025 < worst_error(plain) / 2


def test_a_small_table_is_not_learned_by_heart():
    X, y = make_classification(3500, 10, n_informative=5, weights=[0.8], flip_y=0.1, random_state=0)
    predicted = ProbabilisticBoostingTree().fit(X[:500], y[:500]).predict_proba(X[500:])[:, 1]
    assert brier_score_loss(y[500:], predicted) < 0.85 * y.var()


def test_nodes_see_a_bounded_part_of_the_pool():
    requested = []

    class Watched(ArraySource):
        def responses(self, features, samples):
            requested.append(len(samples) * (len(features) == 2))
            return super().responses(features, samples)

    pool = [replace(chunk, source=Watched(chunk.source.table)) for chunk in POOL]
    ProbabilisticBoostingTree(3, max_nodes=4, node_samples=500, calibrate=False).fit_pool(pool)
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
