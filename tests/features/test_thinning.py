import numpy as np
import pytest
from scipy import ndimage
from skimage import morphology

from learnseg.features.thinning import skeleton_changes, thin


def random_field(rng):
    noise = rng.random(rng.integers(1, 40, size=2))
    return ndimage.gaussian_filter(noise, rng.choice([0, 1, 3]))


def test_thin_equals_scikit_image():
    rng = np.random.default_rng(0)
    for _ in range(300):
        field = random_field(rng)
        mask = field >= np.quantile(field, rng.random())
        np.testing.assert_array_equal(thin(mask), morphology.thin(mask), strict=True)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (2, 2), (9, 1), (30, 47)])
@pytest.mark.parametrize("value", [False, True])
def test_constant_images(shape, value):
    mask = np.full(shape, value)
    np.testing.assert_array_equal(thin(mask), morphology.thin(mask))


def test_any_nonzero_value_and_layout_is_accepted_and_left_alone():
    mask = (np.random.default_rng(1).random((20, 30)) > 0.4).T[::-1] * 0.25
    mask.setflags(write=False)
    np.testing.assert_array_equal(thin(mask), morphology.thin(mask))


def test_colour_images_are_refused():
    with pytest.raises(ValueError, match="2-D"):
        thin(np.ones((4, 4, 3)))


def test_changes_replay_to_the_skeleton_of_every_level():
    rng = np.random.default_rng(2)
    for _ in range(60):
        field, top = random_field(rng), int(rng.integers(1, 12))
        levels = np.digitize(field, np.quantile(field, np.sort(rng.random(top + 2)))) - 1
        changes, starts = skeleton_changes(levels, top)
        skeleton = np.zeros(levels.shape, dtype=bool)
        for step in range(top):
            skeleton.flat[changes[starts[step] : starts[step + 1]]] ^= True
            np.testing.assert_array_equal(skeleton, morphology.thin(levels >= top - step))
