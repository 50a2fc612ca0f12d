import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, confusion_matrix, jaccard_score

from learnseg.io import write_image
from learnseg.metrics import evaluate_classes


@given(st.integers(0, 1000))
def test_scores_agree_with_scikit_learn_on_the_pixels_that_count(seed):
    rng = np.random.default_rng(seed)
    truths = rng.choice([0, 3, 7, 20, 255], (3, 9, 11)).astype(np.uint8)
    found = np.where(rng.random(truths.shape) < 0.5, rng.choice([0, 3, 7, 9], truths.shape), truths)
    masks = rng.random(truths.shape) < 0.2
    scores = evaluate_classes(list(found), list(truths), ignore=list(masks))
    kept = ~masks & (truths != 255)
    pair = truths[kept], found[kept]
    classes = [0, 3, 7, 20]
    np.testing.assert_array_equal(scores.classes, classes)
    np.testing.assert_array_equal(
        scores.confusion, confusion_matrix(*pair, labels=[*classes, 9])[:4]
    )
    ious = jaccard_score(*pair, labels=classes, average=None)
    np.testing.assert_allclose(scores.class_iou, ious)
    assert scores.iou == scores.mean_iou == pytest.approx(ious.mean())
    assert scores.accuracy == pytest.approx(accuracy_score(*pair))


def test_with_one_marked_class_the_headline_is_its_iou():
    scores = evaluate_classes([np.array([[0, 0, 0, 1]])], [np.array([[0, 0, 1, 1]], bool)])
    assert (scores.iou, scores.mean_iou) == (0.5, pytest.approx((2 / 3 + 0.5) / 2))


def test_folders_give_the_scores_of_arrays(tmp_path):
    truth = np.arange(3, dtype=np.uint8).repeat(40).reshape(10, 12)
    write_image(tmp_path / "found/a.png", np.roll(truth, 1, 0))
    write_image(tmp_path / "truth/a.png", truth)
    scores = evaluate_classes(tmp_path / "found", tmp_path / "truth")
    assert scores.names == ("a",)
    assert scores.iou == evaluate_classes([np.roll(truth, 1, 0)], [truth]).iou < 1


@pytest.mark.parametrize("shown", [[0, 1, 2, 3], [0, 1], [0, 3], [2]])
def test_colours_are_matched_whichever_of_them_an_image_holds(shown, tmp_path):
    palette = np.uint8([[0, 0, 0], [200, 0, 0], [0, 90, 255], [255, 255, 255]])
    maps = [palette[np.repeat(some, 96 // len(some)).reshape(12, 8)] for some in (range(4), shown)]
    for name, picture in zip("ab", maps, strict=True):
        for folder in "found", "truth":
            write_image(tmp_path / folder / f"{name}.png", picture)
    folders = tmp_path / "found", tmp_path / "truth"
    for scores in evaluate_classes(maps, maps), evaluate_classes(*folders):
        assert scores.iou == 1 and "#c80000" in scores.class_names


def test_other_values_for_the_same_classes_are_noticed():
    with pytest.warns(UserWarning, match="never give the class 1"):
        evaluate_classes([np.uint8([[0, 255]])], [np.uint8([[0, 1]])])


@pytest.mark.parametrize(
    ("found", "message"),
    [
        (np.zeros((20, 21), int), "shape"),
        (np.full((20, 20), 0.5), "fractions"),
        (np.arange(400).reshape(20, 20), "over the limit"),
    ],
)
def test_what_is_no_map_of_classes_is_refused(found, message):
    with pytest.raises(ValueError, match=f"image 0: .*{message}"):
        evaluate_classes([found], [np.eye(20, dtype=int)])


def test_a_wholly_void_image_adds_nothing_and_a_wholly_void_set_is_refused():
    truths = [np.uint8([[0, 1]]), np.uint8([[9, 9]])]
    assert evaluate_classes([truths[0]] * 2, truths, unlabelled=9).iou == 1
    with pytest.raises(ValueError, match="every pixel is ignored"):
        evaluate_classes(truths[:1], truths[1:], unlabelled=9)
