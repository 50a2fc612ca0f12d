import numpy as np
import pytest
from scipy import ndimage
from skimage import data, feature

from learnseg import Canny


@pytest.mark.parametrize("share", [0.15, 0.4])
def test_each_level_is_scikit_images_canny_at_that_threshold(share):
    image = data.camera()[100:300, 150:350] / 255
    smooth = ndimage.gaussian_filter(image, 2)
    high = share * np.hypot(ndimage.sobel(smooth, 0), ndimage.sobel(smooth, 1)).max()
    theirs, ours = feature.canny(image, 2, 0.4 * high, high), Canny().detect(image) >= share
    for one, other in (ours, theirs), (theirs, ours):
        assert ndimage.binary_dilation(other, np.ones((3, 3)))[one].mean() > 0.93


def test_a_flat_image_has_no_edges():
    assert not Canny().detect(np.full((20, 20), 0.3)).any()


@pytest.mark.parametrize("degrees", [0, 30, 90, 135])
def test_orientation_is_across_the_edge(degrees):
    y, x = np.mgrid[-30:31, -30:31]
    angle = np.radians(degrees)
    found = Canny().analyze((0.5 + x * np.cos(angle) + y * np.sin(angle)).clip(0, 1))
    assert found.boundaries[30, 30] > 0.8
    assert abs(np.sin(found.orientation[30, 30] - angle)) < 0.05
