import numpy as np
import pytest

from learnseg.metrics import evaluate_boundaries, evaluate_masks


def box(top, left, side=40):
    mask = np.zeros((100, 120), bool)
    mask[top : top + side, left : left + side] = True
    return mask


def test_scores_are_means_over_objects():
    scores = evaluate_masks([box(10, 30), box(5, 5, 4)], [box(10, 10), box(5, 5, 4)])
    assert scores.iou == pytest.approx((1 / 3 + 1) / 2)
    assert scores.pixel_accuracy == pytest.approx(1 - 1600 / 12000 / 2)
    assert scores.per_object[1].tolist() == [1, 1, 1]


@pytest.mark.parametrize("tolerance", [0.0, 0.0075, 0.05])
def test_boundary_f_is_the_benchmarks(tolerance):
    from learnseg.labels import annotator_maps

    found, truth = box(11, 14), box(10, 10)
    outline = annotator_maps(found, "outline")
    expected = evaluate_boundaries(outline, [truth], target="outline", tolerance=tolerance).ois
    assert evaluate_masks([found], [truth], tolerance=tolerance).boundary_f == expected


def test_empty_masks_and_ignored_pixels():
    empty, truth = box(0, 0, 0), box(10, 10)
    scores = evaluate_masks([empty, empty, ~empty], [empty, truth, empty]).per_object
    assert scores[:, [0, 2]].tolist() == [[1, 1], [0, 0], [0, 0]]
    scores = evaluate_masks([truth | box(60, 60, 20)], [truth], ignore=[box(55, 55, 30)])
    assert scores.per_object.tolist() == [[1, 1, 1]]
