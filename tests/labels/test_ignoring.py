"""What lies under an ignore mask must change nothing."""

import numpy as np
import pytest

from learnseg.labels import annotator_maps, ignored_pixels, resolve_target, without_ignored
from learnseg.metrics import evaluate_areas, evaluate_boundaries, evaluate_regions

MASK = np.indices((60, 80))[1] < 50
BOX = np.zeros(MASK.shape, np.uint8)
BOX[20:40, 20:70] = 1
LINE = np.uint8(255) * (np.indices(MASK.shape)[0] == 30)


def test_labels_without_masks_are_returned_as_they_are():
    labels = [BOX, LINE]
    assert without_ignored(labels, None) is without_ignored(labels, [None, None]) is labels
    assert without_ignored(labels, [MASK, None])[1] is LINE


@pytest.mark.parametrize("background", [0, 1])
def test_a_void_value_is_no_class(background):
    void = np.where(MASK, 255, BOX + background)
    labels = without_ignored([[void, void]], [MASK])
    np.testing.assert_array_equal(labels[0], [BOX * ~MASK + background] * 2)
    assert resolve_target(labels) == "areas"
    assert evaluate_areas([BOX], [void], ignore=[MASK]).f1 == 1
    assert void[0, 0] == 255


@pytest.mark.parametrize("label", [np.where(MASK, 255, LINE), np.where(MASK, 0, 255 - LINE)])
def test_paint_over_most_of_a_drawing_does_not_invert_it(label):
    (cleared,) = without_ignored([label], [MASK])
    assert (annotator_maps(cleared, "lines")[0] == (LINE > 0) & ~MASK).all()
    assert evaluate_boundaries([LINE], [label], ignore=[MASK]).ods == 1


def test_a_wholly_ignored_label_is_blank():
    assert not without_ignored([BOX + 1], [np.ones_like(MASK)])[0].any()


def test_masks_that_do_not_fit_are_named():
    with pytest.raises(ValueError, match="1 labels but 2 ignore masks"):
        without_ignored([BOX], [MASK, MASK])
    with pytest.raises(ValueError, match="label of a: the ignore mask has shape"):
        without_ignored([BOX], [MASK[1:]], ["a"])[0]


@pytest.mark.parametrize("target", ["outline", "regions"])
@pytest.mark.parametrize("mask", [MASK, ~MASK])
def test_an_object_cut_by_the_mask_has_no_line_along_it(target, mask):
    (whole,), (cut,) = annotator_maps(BOX, target), annotator_maps(BOX * ~mask, target)
    counted = ~ignored_pixels(BOX, target, mask)
    assert counted.sum() == (~mask).sum() - 60
    assert not (cut & counted)[22:38, 45:55].any()
    assert evaluate_boundaries([whole], [BOX * ~mask], ignore=[mask], target=target).ods > 0.98


def test_region_scores_count_the_pixels_beside_the_mask():
    truth, found, mask = np.array([[[1, 1, 2, 3]], [[1, 1, 1, 1]], [[0, 0, 0, 1]]])
    assert evaluate_regions([[found]], [truth], ignore=[mask]).covering_ods == pytest.approx(5 / 9)
