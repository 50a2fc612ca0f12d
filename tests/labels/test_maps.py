import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from skimage.morphology import thin

from learnseg.labels import annotator_maps, ignored_pixels, region_borders, soft_labels

SHAPES = array_shapes(min_dims=2, max_dims=2, max_side=9)


@given(arrays(np.uint8, SHAPES, elements=st.integers(0, 2)))
def test_region_borders_follow_the_two_by_two_rule(ids):
    mixed = np.zeros(ids.shape, bool)
    for row, column in np.ndindex(ids.shape):
        mixed[row, column] = np.ptp(ids[row : row + 2, column : column + 2]) > 0
    assert (region_borders(ids) == thin(mixed)).all()


@given(arrays(np.uint8, SHAPES), st.sampled_from(["areas", "outline"]))
def test_any_label_gives_a_map_of_its_size(label, target):
    (soft,) = soft_labels(label, target)
    assert soft.shape == label.shape
    assert set(soft.flat) <= {0, 1}


def test_outlines_lie_inside_objects_and_separate_instances():
    ids = np.zeros((20, 30), int)
    ids[5:15, 5:15], ids[5:15, 15:] = 1, 2
    (merged,), (apart,) = annotator_maps(ids > 0, "outline"), annotator_maps(ids, "outline")
    assert np.flatnonzero(merged[:, 10]).tolist() == [5, 14]
    assert np.flatnonzero(merged[10]).tolist() == [5]
    assert np.flatnonzero(apart[10]).tolist() in ([5, 14], [5, 15])


def test_a_segmentation_is_not_taken_for_lines_nor_a_blur_for_regions():
    with pytest.raises(ValueError, match="filled regions"):
        annotator_maps(np.arange(3).repeat(20) * np.ones((30, 1)), "lines")
    with pytest.raises(ValueError, match="blurred"):
        annotator_maps(np.linspace(0, 1, 100).reshape(10, 10), "regions")


def test_scribbles():
    first, second = np.array([[0, 1, 2, 0, 1]]), np.array([[0, 0, 2, 1, 2]])
    assert annotator_maps(first, "scribbles")[0].tolist() == [[0, 1, 0, 0, 1]]
    assert ignored_pixels(first, "scribbles", [[0, 255, 0, 0, 0]]).tolist() == [[1, 1, 0, 1, 0]]
    assert annotator_maps([first, second], "scribbles")[0].tolist() == [[0, 1, 0, 1, 0]]
    assert ignored_pixels([first, second], "scribbles").tolist() == [[1, 0, 0, 0, 1]]
    with pytest.raises(ValueError, match="holds 255"):
        annotator_maps(first * 255, "scribbles")


def test_ignore_masks():
    label = np.eye(3)
    assert ignored_pixels(label, "lines", None) is None
    assert (ignored_pixels(label, "lines", 255 * label) == label).all()
    with pytest.raises(ValueError, match=r"\(2, 2\) but the label has \(3, 3\)"):
        ignored_pixels(label, "lines", np.eye(2))
