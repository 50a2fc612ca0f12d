import numpy as np
import pytest
from scipy.special import softmax

from learnseg.inference import Energy, belief_propagation, contrast_weights, smooth_probabilities


def scene(n_classes):
    rng = np.random.default_rng(0)
    truth = np.tile(np.arange(36) * n_classes // 36, (30, 1))
    truth[10:12] = 0  # A thin bar, which only the image's edges can save.
    image = (truth[..., None] * 60 + rng.integers(10, size=(30, 36, 3))).astype(np.uint8)
    scores = 1.5 * np.eye(n_classes)[truth] + rng.normal(size=(30, 36, n_classes))
    return truth, image, softmax(scores, axis=2)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_noise_goes_and_thin_parts_stay(n_classes):
    truth, image, noisy = scene(n_classes)
    smooth = smooth_probabilities(noisy, image)
    assert (noisy.argmax(axis=2) == truth).mean() < 0.9
    assert (smooth.argmax(axis=2) == truth).mean() > 0.99
    np.testing.assert_allclose(smooth.sum(axis=2), 1, atol=1e-6)
    np.testing.assert_allclose(smooth_probabilities(noisy, image, 0, floor=0), noisy, atol=1e-6)


@pytest.mark.parametrize(
    ("strength", "offsets"),
    [(0.3, [(0, 1), (1, 0), (1, -1), (-2, 3), (0, 99)]), (40, [(0, 1)]), (400, [(1, 0)])],
)
def test_many_classes_get_the_marginals_of_general_belief_propagation(strength, offsets):
    _, image, noisy = scene(4)
    weights = strength * contrast_weights(image, offsets)
    expected = belief_propagation(Energy.grid(-np.log(noisy), offsets, potts=weights)).marginals
    found = smooth_probabilities(noisy, image, strength, offsets=offsets, floor=0, max_iter=50)
    np.testing.assert_allclose(found, expected, atol=0.01)


def test_a_hard_mask_is_smoothed_in_any_dtype_unless_the_floor_is_zero():
    truth, image, _ = scene(2)
    mask = truth == 1
    mask[20, 5] = True
    for given in mask, mask * 1.0, mask * np.uint8(255), mask[..., None]:
        smooth = smooth_probabilities(given, image)
        assert smooth.shape == given.shape
        np.testing.assert_array_equal(smooth.squeeze() > 0.5, truth)
    np.testing.assert_array_equal(smooth_probabilities(mask, image, floor=0), mask)


def test_contrast_weights_follow_their_formula_at_any_range():
    image = scene(2)[1]
    squares = ((image[2:, :-1].astype(float) - image[:-2, 1:]) ** 2).sum(axis=2)
    expected = np.zeros((1, 30, 36))
    expected[0, :-2, 1:] = np.exp(-squares / (2 * squares.mean())) / np.sqrt(5)
    for scaled in image, image / 255, image * 1e30:
        np.testing.assert_allclose(contrast_weights(scaled, [(2, -1)]), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("values", "message"),
    [(np.ones((2, 5, 6)), "shape"), (np.full((5, 6), -2), "logits"), ([[np.nan] * 6] * 5, "NaN")],
)
def test_bad_probabilities_are_named(values, message):
    with pytest.raises(ValueError, match=message):
        smooth_probabilities(values, np.zeros((5, 6)))


def test_a_hot_pixel_leaves_the_edges_weights_low():
    image = np.repeat([[100.0] * 30 + [200.0] * 30], 60, axis=0)
    image[0, 0] = 1e6
    assert contrast_weights(image, [(0, 1)])[0, 30, 29] < 0.01
