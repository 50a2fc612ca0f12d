import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import data

from learnseg.features.half_discs import Cuts, half_discs, histogram_gradients, value_bins
from learnseg.features.textons import nearest_centres, texton_map


def by_filtering(frames, bins, cuts):
    """Count each bin in each half with a filter; the dividing line goes half to either."""

    def count(members, mask):
        pad = [(side // 2,) * 2 for side in mask.shape[1:]]
        padded = np.pad(members, [(0, 0), *pad], "symmetric")
        return np.einsum("tyxab,tab->yx", sliding(padded, mask.shape[1:], (1, 2)), mask)

    sliding = np.lib.stride_tricks.sliding_window_view
    distances = np.zeros((len(cuts.sides), *frames.shape[1:]))
    for distance, side in zip(distances, cuts.sides, strict=True):
        for members in bins.T:
            left, right = (count(members[frames], (cuts.support + s) / 2) for s in (side, -side))
            distance += (left - right) ** 2 / (left + right + 1e-12)
    return distances / cuts.support.sum()


@given(st.integers(1, 60), st.integers(1, 30), st.integers(1, 7), st.booleans())
def test_gradients_equal_filtering(height, width, radius, boxes):
    codes = np.random.default_rng(height).integers(5, size=(height, width), dtype=np.uint8)
    cuts = half_discs(radius, 4, boxes)
    expected = by_filtering(codes[None], np.eye(5), cuts)
    np.testing.assert_allclose(histogram_gradients(codes, np.eye(5), cuts), expected, atol=1e-5)


def test_the_largest_counts_do_not_overflow():
    step = np.repeat([[0] * 25 + [255] * 25], 3, axis=0).astype(np.uint8)
    bins, cuts = value_bins(6, 1.0), half_discs(20, 2)
    expected = by_filtering(step[None], bins, cuts)
    np.testing.assert_allclose(histogram_gradients(step, bins, cuts), expected, atol=0.02)


def test_any_shape_over_several_frames():
    rng = np.random.default_rng(0)
    support = rng.random((3, 5, 7)) < 0.7
    cuts = Cuts(support, rng.integers(-1, 2, (4, 3, 5, 7)) * support)
    frames = rng.integers(4, size=(3, 100, 25), dtype=np.uint8)
    found = histogram_gradients(frames, np.eye(4), cuts, n_jobs=2)
    np.testing.assert_allclose(found, by_filtering(frames, np.eye(4), cuts), atol=1e-5)


def test_boxes_cost_the_same_at_any_radius():
    assert len(half_discs(60, boxes=True).corners[0]) <= len(half_discs(5).corners[0])


def test_bad_codes_are_refused():
    with pytest.raises(ValueError, match="a row for each code"):
        histogram_gradients(np.full((3, 3), 9, np.uint8), np.eye(4), half_discs(1))
    with pytest.raises(ValueError, match="uint8"):
        histogram_gradients(np.zeros((3, 3)), np.eye(4), half_discs(1))


def test_nearest_centres():
    rng = np.random.default_rng(0)
    points, centres = rng.random((5, 1300), np.float32), rng.random((9, 5), np.float32)
    expected = np.square(points[None] - centres[..., None]).sum(axis=1).argmin(axis=0)
    np.testing.assert_array_equal(nearest_centres(points, centres), expected)


def test_an_adaptive_count_follows_the_image():
    rough = data.gravel()[:96, :96]
    counts = [len(np.unique(texton_map(ndimage.gaussian_filter(rough, s), None))) for s in (0, 8)]
    assert counts[0] > 4 * counts[1]
    assert not texton_map(np.full((20, 20), 77, np.uint8), None).any()
