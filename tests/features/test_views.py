import numpy as np
import pytest
from scipy import ndimage

from learnseg.features import VIEWS, compute_views
from learnseg.features.filters import derivatives


@pytest.mark.parametrize("channels", [1, 2, 3, 7])
@pytest.mark.parametrize("size", [(1, 1), (2, 50), (33, 20)])
def test_any_image_has_views_of_its_own_size(size, channels):
    image = np.random.default_rng(0).random((*size, channels))
    views = compute_views(image)
    assert (views.shape[1:], views.dtype) == (size, np.uint8)


@pytest.mark.parametrize("view", VIEWS)
def test_no_view_reads_past_twenty_pixels(view):
    image = np.random.default_rng(0).integers(256, size=(80, 90, 3), dtype=np.uint8)
    whole, part = compute_views(image, [view]), compute_views(image[10:, 20:], [view])
    difference = whole[:, 10:, 20:].astype(int) - part
    assert np.abs(difference[:, 20:, 20:]).max() <= 1


def test_derivatives_match_scipy():
    plane = np.random.default_rng(0).random((40, 50))
    smooth = ndimage.gaussian_filter(plane, 2, truncate=2.5)
    expected = [ndimage.correlate1d(smooth, [-0.5, 0, 0.5], axis) for axis in (1, 0)]
    np.testing.assert_allclose(derivatives(plane, 2), expected, atol=1e-6)


def test_each_gabor_filter_prefers_its_own_grating():
    y, x = np.mgrid[:60, :60]
    for index in range(8):
        wavelength, angle = (4, 8)[index // 4], index % 4 * np.pi / 4
        phase = 2 * np.pi / wavelength * (x * np.cos(angle) + y * np.sin(angle))
        energies = compute_views(np.uint8(128 + 25 * np.sin(phase)), ["gabor"])[:, 20:40, 20:40]
        assert energies.mean(axis=(1, 2)).argmax() == index
        assert np.ptp(energies[index]) < 8


def test_canny_marks_a_step_with_a_thin_line():
    step = np.repeat([[0.1] * 20 + [0.5] + [0.9] * 20], 30, axis=0)
    for plane in compute_views(step, ["canny"]):
        assert np.flatnonzero(plane.any(axis=0)).tolist() == [20]


def test_an_unknown_view_lists_the_known_ones():
    with pytest.raises(ValueError, match="grey, colour"):
        compute_views(np.zeros((4, 4)), ["gray"])
