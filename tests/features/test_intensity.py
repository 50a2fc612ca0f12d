import numpy as np
import pytest
from skimage import img_as_float

from learnseg.features.intensity import fit_window, to_uint8

BYTES = np.random.default_rng(0).integers(256, size=(30, 40, 3), dtype=np.uint8)
TWELVE_BITS = BYTES.astype(np.uint16) * 16


@pytest.mark.parametrize(
    "image",
    [
        BYTES / 255,
        np.float32(BYTES),
        np.int64(BYTES),
        np.uint16(BYTES) * 257,
        np.asfortranarray(BYTES),
    ],
)
def test_every_usual_type_gives_the_same_bytes(image):
    np.testing.assert_array_equal(to_uint8(image), BYTES)
    np.testing.assert_array_equal(to_uint8(image, fit_window([image])), BYTES)


@pytest.mark.parametrize("image", [TWELVE_BITS, BYTES * 30.0, BYTES / 127.5 - 1])
def test_an_unusual_range_needs_a_window(image):
    with pytest.raises(ValueError, match="train a model on images of this range"):
        to_uint8(image)
    np.testing.assert_array_equal(to_uint8(image, fit_window([image])), BYTES)


def test_the_window_is_fixed_for_the_set_and_survives_a_cast():
    window = fit_window([TWELVE_BITS, TWELVE_BITS // 4])
    assert to_uint8(TWELVE_BITS // 4, window).max() == 64
    for image in img_as_float(TWELVE_BITS), np.float32(TWELVE_BITS), np.int16(TWELVE_BITS):
        np.testing.assert_array_equal(to_uint8(image, window), BYTES)


def test_a_hot_pixel_does_not_set_the_window():
    image = np.tile(TWELVE_BITS, (5, 5, 1))
    image[0, 0] = 65535
    assert fit_window([image]).high == 255 * 16
