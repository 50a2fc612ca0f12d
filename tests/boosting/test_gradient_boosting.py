import multiprocessing

import numpy as np
import pytest
import xgboost
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from sklearn.datasets import make_classification

from learnseg.boosting import ArraySource, Chunk, Forest, GradientBoosting
from learnseg.boosting.forest import N_LEAVES, N_SPLITS, leaves_as_bytes


@given(st.integers(0, 999), st.sampled_from([1, 33, 4300]), st.sampled_from([np.uint8, np.float64]))
def test_the_forest_matches_walking_down_each_tree(seed, n_samples, dtype):
    repeats = 2 ** (seed % 4)  # As in the padding of a shallow tree.
    rng = np.random.default_rng(seed)
    X = rng.integers(256, size=(n_samples, 9)).astype(dtype)
    forest = Forest(
        np.array([1, 4, 5, 8]),
        rng.integers(4, size=(3, N_SPLITS)),
        rng.integers(510, size=(3, N_SPLITS)) / 2,
        *leaves_as_bytes(rng.normal(size=(3, N_LEAVES // repeats)).repeat(repeats, axis=1)),
        0.3,
    )
    total, samples = forest.bias, np.arange(n_samples)
    for tree in range(3):
        node = np.zeros(n_samples, int)
        while (node < N_SPLITS).all():
            values = X[samples, forest.features[forest.splits[tree, node]]]
            node = 2 * node + 1 + (values > forest.thresholds[tree, node])
        total = total + forest.units[tree] * forest.leaves[tree, node - N_SPLITS]
    np.testing.assert_allclose(forest.predict(ArraySource(X), samples), expit(total), atol=1e-5)


@pytest.mark.parametrize("depth", [1, 4, 6])
def test_one_batch_is_what_xgboost_itself_predicts(depth):
    rng = np.random.default_rng(0)
    X = rng.integers(40, size=(3000, 6)) * 2.5
    y = X[:, 0] * X[:, 1] + rng.normal(0, 300, 3000) > 30 * X[:, 2]
    ours = GradientBoosting(15, max_depth=depth).fit(X, y).predict_proba(X)[:, 1]
    theirs = xgboost.XGBClassifier(
        n_estimators=15, max_depth=depth, learning_rate=0.1, min_child_weight=0.25, n_jobs=1
    )
    expected = theirs.set_params(base_score=y.mean()).fit(X, y).predict(X, output_margin=True)
    assert np.quantile(np.abs(logit(ours) - expected), 0.98) < 0.01


def test_draws_leave_the_probabilities_unbiased():
    def chunk(seed):
        X = np.random.default_rng(seed).normal(size=(20_000, 30))
        return Chunk(ArraySource(X), expit(2 * X[:, 7] - X[:, 20] - 5), np.ones(len(X)))

    model = GradientBoosting(100, max_depth=3, n_samples=20_000, batch_samples=3000)
    model.set_params(batch_features=10, feature_budget=4).fit_pool([chunk(s) for s in range(5)])
    unseen = chunk(9)
    predicted = model.predict_proba(unseen.source.table)[:, 1]
    assert {7, 20} <= set(model.models_[0].features) and len(model.models_[0].features) <= 4
    assert predicted.mean() == pytest.approx(unseen.targets.mean(), rel=0.1)
    assert np.corrcoef(predicted, unseen.targets)[0, 1] > 0.97


def test_weights_that_sum_to_one_act_as_none():
    X, y = make_classification(512, random_state=0)
    plain, weighted = (GradientBoosting(5).fit(X, y, w) for w in (None, np.full(512, 1 / 512)))
    np.testing.assert_array_equal(weighted.predict_proba(X), plain.predict_proba(X))


def fit_on_two_threads():
    GradientBoosting(3, n_jobs=2).fit(*make_classification(5000, random_state=0))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_child_can_train_too():
    fit_on_two_threads()
    child = multiprocessing.get_context("fork").Process(target=fit_on_two_threads, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
