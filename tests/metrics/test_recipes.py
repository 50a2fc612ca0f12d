import numpy as np
import pytest
from scipy import ndimage

from learnseg.metrics.suppression import RECIPES, map_crispness, suppress_by_recipe


def blurred(values, radius):
    weights = np.bartlett(2 * radius + 3)[1:-1] / (radius + 1)
    return ndimage.convolve(values, np.outer(weights, weights), mode="reflect")


def slowly(soft_map, blur, reach):
    strength = blurred(soft_map, blur)
    down, across = np.gradient(blurred(strength, 4))
    (yy, xy), xx = np.gradient(down), np.gradient(across, axis=1)
    angle = np.arctan(-np.sign(xy) * yy / (xx + 1e-5))
    crests, places = strength.copy(), np.indices(strength.shape)
    for step in range(-reach, reach + 1):
        points = places + step * np.array([np.sin(angle), np.cos(angle)])
        crests[
            1.01 * strength < ndimage.map_coordinates(strength, points, order=1, mode="nearest")
        ] = 0
    ramps = [np.minimum(np.minimum(np.arange(n), np.arange(n)[::-1]) / 5, 1) for n in crests.shape]
    return crests * np.outer(*ramps)


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_equals_the_slow_way(name):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(70, 90)), 3)
    soft_map = np.exp(-((noise / noise.std() * 3) ** 2))
    expected = slowly(soft_map, *RECIPES[name])
    assert np.mean(suppress_by_recipe(soft_map, name) != np.round(255 * expected)) < 0.002
    if name == "rcf":
        assert map_crispness(soft_map) == pytest.approx(expected.sum() / soft_map.sum(), abs=0.001)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (2, 3)])
def test_tiny_maps(shape):
    assert suppress_by_recipe(np.ones(shape), "rcf-nyud").shape == shape
