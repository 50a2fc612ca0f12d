import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from learnseg.pixels.tiles import map_in_tiles, tiles


@given(st.integers(1, 2500), st.integers(1, 1100))
def test_cores_partition_the_image_and_weights_add_up_to_one(height, width):
    cores, weights = np.zeros((height, width), np.int8), np.zeros((height, width), np.float32)
    for tile in tiles((height, width)):
        cores[tile.extent][tile.inner] += 1
        weights[tile.extent] += tile.weights()
    assert (cores == 1).all()
    assert np.abs(weights - 1).max() < 1e-6


def test_a_local_function_does_not_notice_the_tiles():
    image = np.random.default_rng(0).random((1100, 1900, 1), np.float32)

    def smooth(part, n_jobs):
        return ndimage.uniform_filter(part[..., 0], 101)

    assert len(tiles(image.shape)) == 6
    np.testing.assert_allclose(map_in_tiles(smooth, image, 2), smooth(image, 1), atol=1e-6)
