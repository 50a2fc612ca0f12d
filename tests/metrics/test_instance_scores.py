import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.optimize import linear_sum_assignment
from skimage.metrics import adapted_rand_error, variation_of_information

from learnseg.labels.objects import read_objects
from learnseg.metrics import evaluate_instances
from learnseg.metrics.masks import mask_iou


def random_pair(seed):
    rng = np.random.default_rng(seed)
    truth = rng.integers(0, 7, (4, 5)).repeat(3, 0).repeat(3, 1)
    noisy = np.where(rng.random(truth.shape) < rng.random() / 2, rng.integers(0, 9), truth)
    return np.r_[0, 1000 + rng.permutation(8)][noisy], truth, rng.random(truth.shape) < 0.2


def slow_matches(found, truth, threshold):
    ids = [np.setdiff1d(one, [0]) for one in (truth, found)]
    fits = np.array(
        [[mask_iou(truth == t, found == f) >= threshold for f in ids[1]] for t in ids[0]]
    )
    return fits[linear_sum_assignment(fits, maximize=True)].sum(), *map(len, ids)


@given(st.integers(0, 1000))
def test_matches_agree_with_an_assignment_of_every_pair(seed):
    found, truth, void = random_pair(seed)
    scores = evaluate_instances([found], [truth], ignore=[void])
    rows = [slow_matches(found[~void], truth[~void], t) for t in scores.thresholds]
    matched, true, predicted = np.transpose(rows)
    np.testing.assert_allclose(scores.f1_curve, 2 * matched / (true + predicted))
    assert scores.average_precision == pytest.approx(
        np.mean(matched / (true + predicted - matched))
    )
    assert (scores.recall, scores.precision) == (matched[0] / true[0], matched[0] / predicted[0])


@given(st.integers(0, 1000))
def test_rand_and_vi_agree_with_scikit_image(seed):
    found, truth, void = random_pair(seed)
    scores = evaluate_instances([found], [truth], ignore=[void])
    assert scores.rand_f == pytest.approx(1 - adapted_rand_error(truth * ~void, found)[0])
    kept = ~void & (truth > 0)
    parts = variation_of_information(truth[kept], found[kept])
    assert (scores.vi_split, scores.vi_merge) == pytest.approx(tuple(parts), abs=1e-9)


def test_an_object_cut_in_exact_halves_matches_once():
    halves, whole = np.array([[1, 1, 2, 2, 0, 3]]), np.array([[1, 1, 1, 1, 0, 2]])
    assert (
        evaluate_instances([halves], [whole]).f1 == evaluate_instances([whole], [halves]).f1 == 0.8
    )


def test_an_image_without_objects_counts_its_false_ones_only():
    truth, blank = np.array([[1, 1, 2, 2, 0]]), np.zeros((1, 5), int)
    scores = evaluate_instances([truth, truth, blank], [truth, blank, blank])
    assert (scores.precision, scores.recall, scores.rand_f, scores.vi) == (0.5, 1, 1, 0)
    assert [one["f1"] for one in scores.per_image] == [1, 0, 1]
    with pytest.raises(ValueError, match="no object"):
        evaluate_instances([truth], [blank])


def test_membranes_enclose_the_objects_and_do_not_count():
    cells = np.arange(1, 10).reshape(3, 3).repeat(30, 0).repeat(30, 1)
    lines = np.zeros((90, 90), bool)
    lines[29::30] = lines[:, 29::30] = True
    scores = evaluate_instances([cells], [lines])
    assert (scores.target, scores.n_true, scores.average_precision) == ("membranes", 9, 1)
    assert evaluate_instances([cells], [255 * np.uint8(~lines)]).average_precision == 1
    for numbered in cells, cells * ~lines:
        assert evaluate_instances([cells], [numbered]).target == "membranes"
    assert evaluate_instances([cells], [~lines], target="objects").average_precision < 1


def test_a_crowded_mask_is_no_drawing_of_membranes():
    crowd = np.tile(np.pad(np.ones((50, 50), bool), 6), (3, 3))
    for label in crowd, ndimage.label(crowd)[0]:
        ids, target = read_objects([label])
        assert (target, ids[0].max()) == ("objects", 9)


def test_a_mask_with_pinholes_is_objects_and_its_pieces_are_counted():
    mask = np.zeros((20, 40), np.uint8)
    mask[2:18, 2:18] = mask[2:18, 22:38] = 255
    mask[5:15:3, 5:15:3] = 0
    scores = evaluate_instances([mask], [mask])
    assert (scores.target, scores.n_true, scores.f1) == ("objects", 2, 1)
