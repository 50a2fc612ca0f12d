import numpy as np
import pytest
from sklearn.datasets import load_digits, make_classification
from sklearn.utils.estimator_checks import parametrize_with_checks

from learnseg.boosting import (
    AdaBoost,
    ArraySource,
    Cascade,
    GradientBoosting,
    ProbabilisticBoostingTree,
)

CLASSIFIERS = [AdaBoost, Cascade, GradientBoosting, ProbabilisticBoostingTree]


@parametrize_with_checks(
    [
        AdaBoost(10),
        Cascade(5),
        GradientBoosting(10, learning_rate=0.3),
        ProbabilisticBoostingTree(5, max_depth=3),
    ]
)
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize("classifier", CLASSIFIERS)
def test_ten_classes(classifier):
    X, y = load_digits(return_X_y=True)
    model = classifier().fit(X[::2], y[::2])
    assert model.score(X[1::2], y[1::2]) > 0.9


@pytest.mark.parametrize("classifier", CLASSIFIERS)
def test_importances_find_the_informative_features(classifier):
    X = np.random.default_rng(0).normal(size=(3000, 10))
    importances = classifier().fit(X, X[:, 3] + X[:, 7] > 0).feature_importances_
    assert importances.sum() == pytest.approx(1)
    assert importances[[3, 7]].sum() > 0.9


@pytest.mark.parametrize("classifier", CLASSIFIERS)
def test_threads_do_not_change_the_bits(classifier):
    X, y = make_classification(21_000, 101, random_state=0)
    one, three = (classifier(3, n_jobs=n).fit(X, y).predict_proba(X) for n in (1, 3))
    np.testing.assert_array_equal(one, three)


@pytest.mark.parametrize("classifier", CLASSIFIERS)
def test_constant_features_give_the_prior(classifier):
    model = classifier().fit(np.ones((8, 2)), [0, 0, 0, 0, 0, 0, 1, 1])
    np.testing.assert_allclose(model.predict_proba([[1, 1]]), [[0.75, 0.25]], atol=1e-5)


@pytest.mark.parametrize("classifier", [AdaBoost, Cascade, ProbabilisticBoostingTree])
def test_the_scale_of_weights_does_not_matter(classifier):
    X, y = make_classification(300, 5, random_state=0)
    weights = np.random.default_rng(0).random(300)
    small, large = (classifier(5).fit(X, y, weights * k).predict_proba(X) for k in (1e-9, 1e9))
    np.testing.assert_allclose(small, large, atol=1e-6)


def test_a_cascade_only_grows_right_and_keeps_its_positives():
    X, y = make_classification(4000, 10, n_informative=6, weights=[0.9], random_state=0)
    tree = Cascade(3, n_stages=4, detection_rate=0.95).fit(X, y).models_[0]
    assert np.flatnonzero(tree.children).tolist() == [0, 2, 4, 6]
    assert (tree.node_probability(0, ArraySource(X), np.flatnonzero(y)) > 0.5).mean() >= 0.95


@pytest.mark.parametrize(
    "parameters",
    [{"n_stumps": 0}, {"epsilon": 0.5}, {"max_depth": 0}, {"learning_rate": 0}, {"max_nodes": 0}],
)
def test_bad_parameters_are_named(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        ProbabilisticBoostingTree(**parameters).fit([[0], [1]], [0, 1])
