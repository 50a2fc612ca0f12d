import numpy as np
import pytest

from learnseg.grouping import basins


def slow_basins(relief):
    def next_pixel(y, x):
        around = [(y - 1, x), (y, x - 1), (y, x), (y, x + 1), (y + 1, x)]
        inside = [p for p in around if 0 <= p[0] < len(relief) and 0 <= p[1] < relief.shape[1]]
        return min(inside, key=lambda pixel: (relief[pixel], pixel))

    numbers, labels = {}, np.empty(relief.shape, int)
    for start in np.ndindex(relief.shape):
        pixel = start
        while next_pixel(*pixel) != pixel:
            pixel = next_pixel(*pixel)
        labels[start] = numbers.setdefault(pixel, len(numbers))
    return labels, len(numbers)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (2, 2), (17, 40)])
@pytest.mark.parametrize("n_heights", [1, 2, 4, 10_000])
def test_against_steepest_descent(shape, n_heights):
    relief = np.random.default_rng(0).integers(n_heights, size=shape).astype(np.float32)
    (labels, count), (expected, expected_count) = basins(relief), slow_basins(relief)
    assert (labels.dtype, count) == (np.int32, expected_count)
    np.testing.assert_array_equal(labels, expected)


def test_nan_makes_no_loop():
    relief = np.random.default_rng(0).choice([0, 1, 2, np.nan], (20, 20)).astype(np.float32)
    labels, count = basins(relief)
    assert np.unique(labels).tolist() == list(range(count))
