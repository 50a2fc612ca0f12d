import numpy as np
import pytest
from scipy import ndimage

from learnseg.features import scale_space
from learnseg.features.scale_space import filter_octaves, read_octaves


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def compressed(values):
    return values / np.sqrt(np.abs(values) + 0.02)


def blurred(plane):
    binomial = np.array([1, 4, 6, 4, 1]) / 16
    return ndimage.correlate(plane.astype(float), np.outer(binomial, binomial), mode="mirror")


def test_each_octave_has_the_jet_of_its_blurred_plane():
    plane = noise(37, 50)
    first, *others = filter_octaves([plane], 1, 0)
    np.testing.assert_array_equal(first[0], plane)
    for found in first[1:], *others[:2]:
        smooth = blurred(plane)

        def filtered(weights, smooth=smooth):
            return ndimage.correlate(smooth, np.atleast_2d(weights), mode="mirror")

        dx, dy = filtered([-0.5, 0, 0.5]), filtered([[-0.5], [0], [0.5]])
        xx, yy = filtered([1, -2, 1]), filtered([[1], [-2], [1]])
        xy = filtered(np.outer([-0.5, 0, 0.5], [-0.5, 0, 0.5]))
        lower, upper = np.linalg.eigvalsh(np.array([[xx, xy], [xy, yy]]).T).T
        along = (xx * dx**2 + 2 * xy * dx * dy + yy * dy**2) / (dx**2 + dy**2 + 1e-30)
        jet = [plane - smooth, dx, dy, np.hypot(dx, dy), upper, lower, (xx - yy) / 2, xy]
        np.testing.assert_allclose(found[0], smooth, atol=1e-5)
        np.testing.assert_allclose(found[1:9], compressed(np.array(jet)), atol=1e-4)
        np.testing.assert_allclose(found[9, 1:-1, 1:-1], compressed(along)[1:-1, 1:-1], atol=1e-3)
        plane = smooth[::2, ::2]


def test_lines_are_means_along_eight_directions():
    plane, means = noise(30, 41), []
    for line in scale_space._LINES:
        weights = np.zeros((11, 11))
        np.add.at(weights, tuple(line.T + 5), 1 / 11)
        means.append(ndimage.correlate(plane.astype(float), weights, mode="mirror"))
    means -= np.mean(means, axis=0)
    expected = compressed(np.array([means.max(axis=0), means.min(axis=0), means[0], means[4]]))
    found = filter_octaves([plane], 1, 0)[0]
    np.testing.assert_allclose(found[11:15], expected, atol=1e-4)


@pytest.mark.parametrize("shape", [(1, 1), (2, 33), (45, 64)])
def test_reading_is_bilinear(shape):
    octaves = list(enumerate(filter_octaves(list(noise(3, *shape)), 1, 1)))
    places = np.indices(shape).reshape(2, -1)
    expected = [
        ndimage.map_coordinates(plane, places / 2**number, order=1, mode="nearest")
        for number, found in octaves
        for plane in found
    ]
    np.testing.assert_allclose(read_octaves(octaves, *places).T, expected, atol=1e-5)
