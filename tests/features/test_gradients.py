import numpy as np
import pytest

from learnseg.features.gradients import central_differences, directed_slopes, slope_sizes

SHAPES = pytest.mark.parametrize("shape", [(1, 1), (2, 1), (1, 2), (9, 70)])


def obvious_slopes(plane):
    down, across = np.gradient(np.pad(plane, 1, "edge"))
    return np.array([across, down])[:, 1:-1, 1:-1]


def random_planes(count, shape):
    return np.random.default_rng(0).uniform(0, 255, (count, *shape)).astype(np.float32)


@SHAPES
def test_slopes_repeat_the_border(shape):
    (plane,) = random_planes(1, shape)
    np.testing.assert_allclose(central_differences(plane), obvious_slopes(plane))


@SHAPES
@pytest.mark.parametrize("count", [1, 3])
def test_sizes_are_the_length_of_all_slopes_as_a_byte(shape, count):
    planes = random_planes(count, shape)
    lengths = np.sqrt(np.square([obvious_slopes(plane) for plane in planes]).sum(axis=(0, 1)))
    found = slope_sizes(planes, np.float32(2.5))
    np.testing.assert_allclose(found, np.minimum(2.5 * lengths, 255), atol=0.501)


@SHAPES
def test_directed_slopes_are_projections_as_bytes(shape):
    (plane,), directions = random_planes(1, shape), np.float32([[1, 0], [-0.6, 0.8]])
    projections = np.abs(np.tensordot(directions, obvious_slopes(plane), 1))
    found = directed_slopes(plane, directions, np.float32(3))
    np.testing.assert_allclose(found, np.minimum(3 * projections, 255), atol=0.501)
