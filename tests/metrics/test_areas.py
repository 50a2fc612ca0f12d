import numpy as np
import pytest
from sklearn.metrics import precision_recall_fscore_support

from learnseg.metrics import evaluate_areas


def test_pooled_scores_match_scikit_learn():
    maps, noise, masks = np.random.default_rng(0).random((3, 4, 20, 30))
    truths, ignored = maps + noise > 1.2, masks > 0.8
    scores = evaluate_areas(list(maps), list(truths), ignore=list(ignored))
    expected = precision_recall_fscore_support(
        truths[~ignored], maps[~ignored] >= 0.5, average="binary"
    )
    assert (scores.precision, scores.recall, scores.f1) == pytest.approx(expected[:3])


def test_a_wrong_size_is_named():
    with pytest.raises(ValueError, match="image 0: the prediction has shape"):
        evaluate_areas([np.zeros((1, 5))], [np.eye(5)])


def test_an_empty_label_of_ones_is_not_scored_as_full():
    assert evaluate_areas([np.eye(5), np.zeros((5, 5))], [np.eye(5) + 1, np.ones((5, 5))]).f1 == 1
