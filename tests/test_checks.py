import numpy as np
import pytest
from PIL import Image

from learnseg._checks import MAX_PIXELS, check_image, check_sequence
from learnseg._lazy import LazySequence


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.uint16, np.int64, np.float32])
@pytest.mark.parametrize("shape", [(1, 1), (5, 7), (5, 7, 3), (20, 30, 40), (3, 5, 3)])
def test_images_gain_a_channel_axis_without_a_copy(dtype, shape):
    image = np.ones(shape, dtype)
    checked = check_image(image)
    assert checked.shape == (*shape, 1)[:3]
    assert checked.dtype == dtype
    assert np.shares_memory(checked, image)


def test_palette_picture_gives_colours():
    picture = Image.new("P", (2, 1), 1)
    picture.putpalette([0, 0, 0, 10, 20, 30])
    assert check_image(picture).tolist() == [[[10, 20, 30]] * 2]


def test_big_endian_values_become_native():
    checked = check_image(np.array([[258]], ">u2"))
    assert checked.dtype == np.uint16
    assert checked.item() == 258


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (np.array([[0, np.nan]]), "NaN"),
        (np.array([[0, np.inf]]), "infinite"),
        (np.zeros((0, 4)), "empty"),
        (np.zeros((4, 4, 0)), "empty"),
        (np.zeros(4), r"shape \(4,\)"),
        (np.zeros((2, 4, 4, 3)), "one image"),
        ([np.zeros((4, 4))] * 2, "list of 2"),
        (np.zeros((3, 40, 50)), "channels-first"),
        (np.broadcast_to(np.uint8(0), (MAX_PIXELS // 1000 + 1, 1000)), "150 megapixels"),
        (np.zeros((4, 4), complex), "real numbers"),
        ("photo.jpg", "read_image"),
    ],
)
def test_bad_images_are_refused_with_the_cause(image, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        check_image(image)


@pytest.mark.parametrize("one", [np.zeros((8, 8)), np.zeros((8, 8, 3)), Image.new("L", (8, 8))])
def test_one_image_is_not_a_list(one):
    with pytest.raises(ValueError, match="images must be a list, but this is one image"):
        check_sequence(one, "images")


def test_sequences_stay_lazy_and_other_iterables_are_listed():
    lazy = LazySequence(pytest.fail, ["read too early"])
    assert check_sequence(lazy, "images") is lazy
    assert check_sequence(iter([1, 2]), "images") == [1, 2]
    assert len(check_sequence(np.zeros((2, 8, 8)), "images")) == 2
    with pytest.raises(ValueError, match="labels is empty"):
        check_sequence([], "labels")
