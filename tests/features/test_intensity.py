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


@pytest.mark.parametrize("image", [TWELVE_BITS // 4, BYTES * 30.0, BYTES / 127.5 - 1])
def test_an_unusual_range_needs_a_window(image):
    with pytest.raises(ValueError, match="train a model on images of this range"):
        to_uint8(image)
    np.testing.assert_array_equal(to_uint8(image, fit_window([image])), BYTES)


def test_twelve_bits_need_no_window_and_fourteen_are_pointed_out(caplog):
    for image in TWELVE_BITS, np.uint16(np.rint(BYTES * (4095 / 255))), np.int16(TWELVE_BITS):
        np.testing.assert_array_equal(to_uint8(image), BYTES)
    np.testing.assert_array_equal(to_uint8(np.uint16(BYTES // 20) * 257), BYTES // 20)
    assert not caplog.text
    to_uint8(TWELVE_BITS * 4)
    assert "14-bit" in caplog.text
    with pytest.raises(ValueError, match="mixes 8-bit images with 16-bit"):
        fit_window([BYTES, TWELVE_BITS])


def test_the_window_is_fixed_for_the_set_and_survives_a_cast():
    window = fit_window([TWELVE_BITS, TWELVE_BITS // 4])
    assert to_uint8(TWELVE_BITS // 4, window).max() == 64
    for image in img_as_float(TWELVE_BITS), np.float32(TWELVE_BITS), np.int16(TWELVE_BITS):
        np.testing.assert_array_equal(to_uint8(image, window), BYTES)


def test_a_hot_pixel_does_not_set_the_window():
    image = np.tile(TWELVE_BITS, (5, 5, 1))
    image[0, 0] = 65535
    assert fit_window([image]).high == (255 * 16,)


def test_a_window_from_dim_floats_serves_the_bytes_that_they_came_from():
    dim = BYTES // 8
    window = fit_window([dim / 255])
    for image in dim, np.float32(dim), np.uint16(dim) * 257:
        np.testing.assert_allclose(to_uint8(image, window), to_uint8(dim / 255, window), atol=1)
    assert to_uint8(dim, window).max() == 255


@pytest.mark.parametrize("order", [1, -1])
def test_types_may_mix_in_any_order(order):
    images = [BYTES / 255, np.uint16(BYTES) * 257, BYTES][::order]
    for image in images:
        np.testing.assert_array_equal(to_uint8(image, fit_window(images)), BYTES)


def test_each_of_many_channels_has_its_own_units():
    image = np.dstack([BYTES * 20.0 + 3000, BYTES[..., :2] / 255, np.full((30, 40), 7)])
    expected = np.dstack([BYTES, BYTES[..., :2], np.zeros((30, 40))])
    np.testing.assert_allclose(to_uint8(image, fit_window([image])), expected, atol=1)


@pytest.mark.parametrize(("trained", "given"), [(TWELVE_BITS, BYTES), (BYTES * 16.0, BYTES / 255)])
def test_an_image_that_the_window_would_blank_is_refused(trained, given):
    with pytest.raises(ValueError, match="the model expects"):
        to_uint8(given, fit_window([trained]))
