import itertools

import numpy as np
import pytest

from learnseg import segment_from_seeds
from learnseg.inference import EIGHT_NEIGHBOURS, Energy, contrast_weights
from learnseg.segmenters.colour_cut import colour_cut


def scene(truth, inside, outside, noise=12):
    image = np.where(truth[..., None], (170, 90, 60), (70, 150, 80))
    image = image + np.random.default_rng(0).normal(0, noise, image.shape)
    seeds = np.zeros(truth.shape, np.uint8)
    seeds[inside], seeds[outside] = 1, 2
    return image.clip(0, 255).astype(np.uint8), seeds


@pytest.mark.parametrize("options", [{}, {"prior": 1.5, "contrast": 0}])
@pytest.mark.parametrize("place", [np.s_[15:45, 20:60], np.s_[:, :50], np.s_[25:35, 35:45]])
def test_one_pixel_a_side_is_enough(options, place):
    truth = np.zeros((60, 80), bool)
    truth[place] = True
    mask = segment_from_seeds(*scene(truth, (30, 40), (5, 70)), **options)
    assert mask.dtype == bool
    assert (mask & truth).sum() / (mask | truth).sum() > 0.9


def test_only_seeded_objects_are_kept():
    truth = np.zeros((40, 80), bool)
    truth[10:30, 10:30] = truth[10:30, 50:70] = True
    image, seeds = scene(truth, (20, 20), (2, 2))
    assert not segment_from_seeds(image, seeds)[:, 40:].any()
    seeds[20, 60] = 1
    np.testing.assert_array_equal(segment_from_seeds(image, seeds), truth)


@pytest.mark.parametrize("shape", [(1, 2), (2, 1), (9, 7), (150, 160)])
def test_seeds_keep_their_labels_on_a_flat_image(shape):
    seeds = np.zeros(shape, int)
    seeds.flat[:2] = 1, 2
    assert segment_from_seeds(np.zeros(shape), seeds).flat[:2].tolist() == [True, False]


@pytest.mark.parametrize(
    ("seeds", "message"),
    [
        ([[1, 0]], "no background"),
        ([[0, 2]], "no object"),
        ([[1, 255]], "255"),
        ([[1], [2]], "shape"),
    ],
)
def test_bad_seeds_are_refused(seeds, message):
    with pytest.raises(ValueError, match=message):
        segment_from_seeds(np.zeros((1, 2)), seeds)


def test_the_cut_has_the_least_energy():
    rng = np.random.default_rng(0)
    image, odds = rng.random((2, 4, 3)), 2 * rng.normal(size=(2, 4))
    weights = 0.2 / np.sqrt([1, 1, 2, 2])[:, None, None] + 0.7 * contrast_weights(image)
    energy = Energy.grid(np.dstack([odds, 0 * odds]), EIGHT_NEIGHBOURS, potts=weights)
    best = min(np.reshape(list(itertools.product((0, 1), repeat=8)), (-1, 2, 4)), key=energy)
    np.testing.assert_array_equal(colour_cut(image, odds, 0.2, 0.7).labels, best)


def test_a_large_image_is_cut_small_and_outlined_in_full():
    y, x = np.ogrid[:900, :1300]
    disc, seeds = np.hypot(y - 400, x - 600) < 250, np.zeros((900, 1300), np.uint8)
    seeds[400, 600], seeds[31, 47] = 1, 2
    found = segment_from_seeds(np.where(disc, 200, 60).astype(np.uint8), seeds)
    assert np.count_nonzero(found ^ disc) < np.pi * 250  # Half a pixel, all the way round.
