import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.special import log_softmax

from learnseg.features.scale_space import filter_octaves, read_octaves
from learnseg.pixels import perceptron
from learnseg.pixels.perceptron import Perceptron, fit_perceptron


def test_it_learns_what_no_linear_rule_can_in_any_units():
    rng = np.random.default_rng(0)
    points = rng.uniform(-1, 1, (6000, 2))
    classes = np.where(np.hypot(*points.T) < 0.4, 2, points.prod(axis=1) > 0)
    table = np.float32(np.c_[points * [1000, 0.1] + [5000, 0], np.ones(6000)])
    model = fit_perceptron(
        table[:5000].copy(),
        np.eye(3, dtype="f4")[classes[:5000]],
        [32, 16],
        1000,
        np.ones(3),
        0.01,
        rng,
    )
    assert np.mean(model.scores(table[5000:]).argmax(axis=1) == classes[5000:]) > 0.95


def test_the_errors_are_the_slopes_of_the_weighted_cross_entropy():
    rng = np.random.default_rng(0)
    scores, targets = rng.random((2, 5, 3), np.float32)
    biases = rng.random(3, np.float32)

    def loss(flat):
        return -np.sum(targets * log_softmax(flat.reshape(5, 3) + biases, axis=1))

    slopes = approx_fprime(scores.ravel().astype(float), loss)
    perceptron._softmax_errors(scores, biases, targets)
    np.testing.assert_allclose(scores.ravel(), slopes, atol=1e-4)


@pytest.mark.parametrize("shape", [(1, 1), (3, 2500), (67, 90)])
def test_maps_are_the_scores_of_each_pixels_row(shape):
    rng = np.random.default_rng(0)
    octaves = list(enumerate(filter_octaves([rng.standard_normal(shape, "f4")], 1, 0)))
    octaves.append((3, octaves[3][1][:2] * 2))
    table = read_octaves(octaves, *np.indices(shape).reshape(2, -1))
    sizes = [(table.shape[1], 8), (8, 5), (5, 3)]
    weights = tuple(rng.standard_normal(size, "f4") for size in sizes)
    model = Perceptron(weights, tuple(rng.standard_normal(size[1], "f4") for size in sizes))
    maps = model.score_maps(octaves, 1)
    np.testing.assert_allclose(maps.reshape(3, -1).T, model.scores(table), atol=1e-3)
    np.testing.assert_array_equal(maps, model.score_maps(octaves, 3))
    with pytest.raises(ValueError, match="does not fit its filters"):
        model.score_maps(octaves[:-1], 1)


def test_layers_that_do_not_join_are_refused():
    with pytest.raises(ValueError, match="weights must be"):
        Perceptron(
            (np.ones((4, 3), "f4"), np.ones((2, 2), "f4")), (np.ones(3, "f4"), np.ones(2, "f4"))
        )
