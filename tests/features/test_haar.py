import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.feature import haar_like_feature, haar_like_feature_coord
from skimage.transform import integral_image

from learnseg.features import HaarPool, IntegralImages, haar_pool, integral_images


def obvious_response(views, pool, feature, row, column):
    half = pool.patch_size // 2
    padded = np.pad(views[pool.views[feature]], half, "symmetric").astype(int)
    patch = padded[row:, column:]
    return sum(
        weight * patch[top:bottom, left:right].sum()
        for (top, left, bottom, right), weight in zip(
            pool.boxes[feature], pool.weights[feature], strict=True
        )
    )


@pytest.mark.parametrize("kind", ["type-2-x", "type-2-y", "type-3-x", "type-3-y", "type-4"])
def test_responses_match_scikit_image(kind):
    view = np.random.default_rng(0).integers(256, size=(20, 24), dtype=np.uint8)
    coordinates, _ = haar_like_feature_coord(8, 8, kind)
    boxes = np.zeros((len(coordinates), 4, 4), int)
    weights = np.zeros((len(coordinates), 4), int)
    for feature, rectangles in enumerate(coordinates):
        for box, ((top, left), (bottom, right)) in enumerate(rectangles):
            boxes[feature, box] = top, left, bottom + 1, right + 1
            weights[feature, box] = 1 if box % 2 else -1
    pool = HaarPool(np.zeros(len(boxes), int), boxes, weights, 8)
    expected = haar_like_feature(integral_image(view[5:, 9:].astype(int)), 0, 0, 8, 8, kind)
    integrals = integral_images(view)
    np.testing.assert_array_equal(pool.at(integrals, [(9, 13)])[0], expected)
    np.testing.assert_array_equal(pool.dense(integrals)[:, 9, 13], expected)


@given(st.integers(1, 40), st.integers(1, 40), st.sampled_from([9, 16, 50]), st.integers(0, 999))
def test_sampled_and_dense_responses_match_plain_sums(height, width, patch_size, seed):
    rng = np.random.default_rng(seed)
    views = rng.integers(256, size=(3, height, width), dtype=np.uint8)
    pool, integrals = haar_pool(3, 20, patch_size, seed), integral_images(views)
    points = rng.integers((height, width), size=(3, 2))
    expected = [[obvious_response(views, pool, f, *point) for f in range(20)] for point in points]
    dense = pool.dense(integrals)
    np.testing.assert_array_equal(pool.at(integrals, points), expected)
    np.testing.assert_array_equal(dense[:, *points.T].T, expected)
    everywhere = np.argwhere(np.ones((height, width)))
    np.testing.assert_array_equal(pool.at(integrals, everywhere).T, dense.reshape(20, -1))


def test_sums_that_wrap_around_stay_exact():
    views = np.random.default_rng(0).integers(256, size=(1, 30, 30), dtype=np.uint8)
    plain = integral_images(views)
    wrapped = IntegralImages(plain.sums + np.uint32(2**32 - 50_000), plain.margin)
    pool = haar_pool(1, 200)
    np.testing.assert_array_equal(pool.dense(wrapped), pool.dense(plain))
    np.testing.assert_array_equal(
        pool.at(wrapped, [(0, 0), (29, 9)]), pool.at(plain, [(0, 0), (29, 9)])
    )


def test_the_default_pool_is_large_distinct_and_seeded():
    pool = haar_pool(4)
    assert (len(pool), pool.patch_size) == (100_000, 50)
    rows = np.column_stack([pool.views, pool.boxes.reshape(-1, 16), pool.weights])
    assert len(set(map(bytes, rows))) == len(pool)
    np.testing.assert_array_equal(haar_pool(4, 500).boxes, haar_pool(4, 500).boxes)
    assert not np.array_equal(haar_pool(4, 500).boxes, haar_pool(4, 500, random_state=1).boxes)


def test_reads_outside_the_image_are_refused():
    integrals, pool = integral_images(np.zeros((2, 5, 5), np.uint8), 25), haar_pool(2, 50)
    with pytest.raises(ValueError, match="inside the image"):
        pool.at(integrals, [(5, 0)])
    with pytest.raises(ValueError, match="margin of 30"):
        haar_pool(2, 50, 60).dense(integrals)
    with pytest.raises(ValueError, match="only 2"):
        haar_pool(3, 50).dense(integrals)
    with pytest.raises(ValueError, match="boxes"):
        HaarPool(pool.views, pool.boxes + 50, pool.weights, 50)
