import numpy as np
import pytest

from learnseg.nicrf.disguises import Disguiser, emptied
from learnseg.segmenters import training_objects
from learnseg.segmenters.windows import CanonicalWindow


def square(channels):
    mask = np.pad(np.ones((12, 12), bool), 14)
    image = np.random.default_rng(0).integers(40, 80, (40, 40, channels), np.uint8)
    image[mask] = 200
    return image, mask


def test_an_emptied_image_keeps_the_background_and_shows_none_of_the_object():
    image, mask = square(3)
    found = emptied(image, mask)
    assert found.max() < 80
    np.testing.assert_array_equal(found[:10], image[:10])
    np.testing.assert_array_equal(emptied(image, np.ones_like(mask)), image)


@pytest.mark.parametrize("channels", [1, 3, 5])
@pytest.mark.parametrize(("n_each", "least", "most"), [(12, 0, 0), (48, 25, 36)])
def test_only_crops_beyond_the_first_dozen_are_disguised(channels, n_each, least, most):
    image, mask = square(channels)
    (one,), _ = training_objects([(image, (14, 14, 26, 26))], [mask])
    grid, rng = CanonicalWindow(24, 24), np.random.default_rng(0)
    crop, share = (grid.roi(one.window).crop(part) for part in (one.pixels, one.mask))
    disguise = Disguiser([one], grid, n_each)
    copies = [disguise(crop, share, rng) for _ in range(40)]
    assert {(copy.shape, copy.dtype) for copy in copies} == {(crop.shape, crop.dtype)}
    assert least <= sum((copy != crop).any() for copy in copies) <= most
