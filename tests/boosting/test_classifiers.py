import numpy as np
import pytest
from sklearn.datasets import load_digits, make_classification
from sklearn.utils.estimator_checks import parametrize_with_checks

from learnseg import load
from learnseg.boosting import (
    AdaBoost,
    ArraySource,
    Cascade,
    Chunk,
    GradientBoosting,
    ProbabilisticBoostingTree,
)
from learnseg.io import read_model, write_model
from learnseg.io.storage import from_state, to_state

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


@pytest.mark.parametrize("classifier", CLASSIFIERS)
def test_class_weights_are_sample_weights(classifier):
    X, y = make_classification(400, 5, weights=[0.8], flip_y=0.2, random_state=0)
    balancing = len(y) / (2 * np.bincount(y))
    chunk = Chunk(ArraySource(X), 1.0 * y, np.ones(len(y)))
    for class_weight, factors in ({1: 4}, np.array([1, 4])), ("balanced", balancing):
        expected = classifier(5).fit(X, y, factors[y]).predict_proba(X)
        model = classifier(5, class_weight=class_weight)
        np.testing.assert_allclose(model.fit(X, y).predict_proba(X), expected, atol=1e-6)
        np.testing.assert_allclose(model.fit_pool([chunk]).predict_proba(X), expected, atol=1e-6)
        assert expected[:, 1].mean() > classifier(5).fit(X, y).predict_proba(X)[:, 1].mean()


def test_class_weights_split_a_soft_target():
    chunk = Chunk(ArraySource(np.ones((4, 1))), np.full(4, 0.25), np.ones(4))
    model = AdaBoost(class_weight={0: 1, 1: 9}).fit_pool([chunk])
    np.testing.assert_allclose(model.predict_proba([[1]]), [[0.25, 0.75]])


@pytest.mark.parametrize("class_weight", ["even", {0: -1}, {1: np.nan}, {"cat": 2}, [1, 2]])
def test_bad_class_weights_are_refused(class_weight):
    with pytest.raises(ValueError, match="class_weight"):
        AdaBoost(class_weight=class_weight).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize("classifier", CLASSIFIERS)
@pytest.mark.parametrize("classes", [[3, 7], ["a", "bb", "c"], np.array(["x", "y"], object)])
def test_a_saved_classifier_gives_the_same_bits(classifier, classes, tmp_path):
    X = np.random.default_rng(0).normal(size=(60, 3))
    y = np.resize(classes, 60)
    model = classifier(4, class_weight={y[0]: 2.0}).fit(X, y)
    model.feature_names_in_ = np.array(["u", "v", "w"], object)  # As a data frame leaves them.
    model.save(tmp_path / "model.h5")
    again = load(tmp_path / "model.h5")
    assert type(again) is classifier and again.get_params() == model.get_params()
    for name in "classes_", "feature_importances_", "feature_names_in_":
        np.testing.assert_array_equal(getattr(again, name), getattr(model, name), strict=True)
    del model.feature_names_in_, again.feature_names_in_
    np.testing.assert_array_equal(again.predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("classifier", CLASSIFIERS)
def test_an_unfitted_classifier_can_be_a_stored_parameter(classifier):
    again = from_state(to_state(classifier(7)))
    assert again.get_params() == classifier(7).get_params() and not hasattr(again, "models_")


def test_a_file_that_reads_past_the_table_is_refused(tmp_path):
    AdaBoost(2).fit([[0], [1]], [0, 1]).save(file := tmp_path / "model.h5")
    kind, parameters, state = read_model(file)
    state["models_"][0]["features"] += 1
    write_model(file, kind, parameters, state)
    with pytest.raises(ValueError, match="features that the table lacks"):
        load(file)


def test_no_leaf_is_lighter_than_asked():
    X, y = make_classification(1000, 6, flip_y=0.1, random_state=0)
    free, limited = (
        ProbabilisticBoostingTree(3, epsilon=0, min_weight_fraction_leaf=share).fit(X, y).models_[0]
        for share in (0, 0.2)
    )
    assert 2 <= np.sum(limited.children == 0) <= 5 < np.sum(free.children == 0)
