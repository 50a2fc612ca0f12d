import numpy as np
import pytest
from skimage import data, img_as_float

from learnseg.features.intensity import fit_window, to_uint8

BYTES = np.random.default_rng(0).integers(256, size=(30, 40, 3), dtype=np.uint8)
TWELVE_BITS = BYTES.astype(np.uint16) * 16
PHOTOGRAPH = data.camera()[60:260, 100:400, None]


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


def spoiled(image, value, side=1):
    image = image.copy()
    image[:side, :side] = value
    return image


@pytest.mark.parametrize(
    "image",
    [
        PHOTOGRAPH / 64,
        PHOTOGRAPH / 127.5 - 1,
        PHOTOGRAPH / 4095,
        PHOTOGRAPH * 1e-9,
        np.uint16(PHOTOGRAPH) * 4,
        np.uint16(PHOTOGRAPH) * 64,
        np.uint16(PHOTOGRAPH) * 2 + 30000,
        np.int32(PHOTOGRAPH) * 1000,
        spoiled(np.uint16(PHOTOGRAPH) * 2 + 30000, 0, side=90),
        spoiled(PHOTOGRAPH * 30.0, -9999e9, side=90),
    ],
)
def test_an_unusual_range_is_stretched_aloud(image, caplog):
    for found in to_uint8(image), to_uint8(image, fit_window([image])):
        np.testing.assert_allclose(found[90:], PHOTOGRAPH[90:], atol=6)
    assert "robust quantiles" in caplog.text


@pytest.mark.parametrize(
    ("image", "hot", "side"),
    [
        (PHOTOGRAPH / 255, 1.6, 1),
        (PHOTOGRAPH / 64, 6, 10),
        *((np.uint16(PHOTOGRAPH) * 16, 65535, side) for side in (1, 10, 40)),
    ],
)
def test_a_bright_speck_changes_no_other_pixel(image, hot, side):
    specked = spoiled(image, hot, side)
    np.testing.assert_allclose(to_uint8(specked)[40:], to_uint8(image)[40:], atol=1)
    ends = fit_window([image, specked]).high, fit_window([image]).high
    np.testing.assert_allclose(*ends, rtol=0.01)


def test_a_lamp_leaves_the_scene_visible():
    scene = PHOTOGRAPH / 255
    scene[:40, :40] *= 500
    assert to_uint8(scene)[40:].std() > PHOTOGRAPH[40:].std() / 2


def test_noise_is_not_stretched_into_texture():
    field = np.random.default_rng(0).normal(500, 5, (100, 100)).astype(np.uint16)
    assert to_uint8(field).std() < 20


def test_twelve_bits_need_no_window(caplog):
    for image in TWELVE_BITS, np.uint16(np.rint(BYTES * (4095 / 255))), np.int16(TWELVE_BITS):
        np.testing.assert_array_equal(to_uint8(image), BYTES)
    np.testing.assert_array_equal(to_uint8(np.uint16(BYTES // 20) * 257), BYTES // 20)
    assert not caplog.text
    with pytest.raises(ValueError, match="mixes 8-bit images with 16-bit"):
        fit_window([BYTES, TWELVE_BITS])


def test_the_window_is_fixed_for_the_set_and_survives_a_cast():
    window = fit_window([TWELVE_BITS, TWELVE_BITS // 4])
    assert to_uint8(TWELVE_BITS // 4, window).max() == 64
    for image in img_as_float(TWELVE_BITS), np.float32(TWELVE_BITS), np.int16(TWELVE_BITS):
        np.testing.assert_array_equal(to_uint8(image, window), BYTES)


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


@pytest.mark.parametrize(
    ("trained", "given"),
    [
        (TWELVE_BITS, BYTES),
        (BYTES * 16.0, BYTES / 255),
        (TWELVE_BITS, TWELVE_BITS * 4),
        (TWELVE_BITS, TWELVE_BITS + 4000),
        (TWELVE_BITS + 500, TWELVE_BITS // 16),
        (TWELVE_BITS + 8000, TWELVE_BITS),
    ],
)
def test_an_image_that_the_window_would_blank_is_refused(trained, given):
    with pytest.raises(ValueError, match="the model expects"):
        to_uint8(given, fit_window([trained]))


@pytest.mark.parametrize(("gain", "said"), [(1 / 16, "blank"), (2, "lost"), (0.5, ""), (1.2, "")])
def test_an_image_that_loses_much_to_the_window_is_pointed_out(gain, said, caplog):
    to_uint8(np.uint16(TWELVE_BITS * gain), fit_window([TWELVE_BITS]))
    assert said in caplog.text if said else not caplog.text


def test_bright_debris_does_not_get_an_image_refused():
    image = np.uint16(PHOTOGRAPH) * 16
    debris = spoiled(image, np.uint16(PHOTOGRAPH[:30, :30]) + 60000, side=30)
    window = fit_window([image])
    np.testing.assert_array_equal(to_uint8(debris, window)[30:], to_uint8(image, window)[30:])
