import numpy as np
import pytest
from scipy import ndimage
from skimage.draw import circle_perimeter

from learnseg import segment_regions


def ring():
    lines = np.zeros((100, 120), bool)
    lines[circle_perimeter(50, 60, 35)] = True
    return lines


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (40, 1), (45, 60), (256, 9), (300, 12)])
def test_the_three_forms_agree(shape):
    regions = segment_regions(np.random.default_rng(0).random(shape) ** 4)
    ucm2 = regions.ucm2
    assert ucm2.shape == (2 * shape[0] + 1, 2 * shape[1] + 1)
    assert 0 == ucm2[1::2, 1::2].max() <= ucm2.max() <= 1
    np.testing.assert_array_equal(regions.boundaries, ucm2[2::2, 2::2])
    for threshold in [*np.unique(ucm2), 1]:
        components = ndimage.label(ucm2 <= threshold, np.ones((3, 3)))[0][1::2, 1::2]
        np.testing.assert_array_equal(regions.labels(threshold), components)
        # Closed: every border that is left separates two regions.
        apart = components[1:] != components[:-1]
        np.testing.assert_array_equal(ucm2[2:-1:2, 1::2] > threshold, apart)


@pytest.mark.parametrize("value", [0, 0.4, 1])
def test_a_constant_map_is_one_region(value):
    assert not segment_regions(np.full((30, 41), value, float)).ucm2.any()


@pytest.mark.parametrize("turns", range(4))
def test_a_gap_is_closed_on_any_side(turns):
    lines = ring()
    inside = ndimage.binary_fill_holes(lines)
    lines[:50, 50:70] = False
    labels = np.rot90(segment_regions(np.rot90(lines, turns)).labels(0.5), -turns)
    found = labels == labels[50, 60]
    assert labels.max() == 2
    assert (found & inside).sum() / (found | inside).sum() > 0.92


def test_types_give_the_same_levels():
    expected = segment_regions(ring()).ucm2
    assert expected.max() > 0.95
    for stored in ring() * np.uint8(255), ring() * np.uint8(1), ring() * 1.0:
        np.testing.assert_array_equal(segment_regions(stored).ucm2, expected)


@pytest.mark.parametrize("side", [40, 128, 700])
def test_a_level_does_not_depend_on_the_image_around_the_region(side):
    lines = np.zeros((side, side), bool)
    lines[circle_perimeter(20, 20, 10)] = True
    assert segment_regions(lines).ucm2.max() == pytest.approx((314 / 4632) ** 0.15, abs=0.01)
    assert segment_regions(lines, full_size=100).ucm2.max() == 1


def test_bad_input():
    with pytest.raises(ValueError, match="NaN"):
        segment_regions(np.full((4, 4), np.nan))
    with pytest.raises(ValueError, match="2-D"):
        segment_regions(np.zeros((4, 4, 3)) + np.array([0, 0.5, 1]))
    with pytest.raises(ValueError, match="threshold"):
        segment_regions(ring()).labels(128)
