import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from learnseg.features import likeness
from learnseg.features.sites import edge_candidates
from learnseg.features.views import ChannelCache
from learnseg.pixels.contexts import appearance_planes, colour_cues, region_cues


def test_region_cues_describe_the_two_sides_of_a_closed_line():
    image = np.full((80, 100, 1), 50, np.uint8)
    image[20:50, 30:70] = 110
    picture = ChannelCache(image)
    sites = edge_candidates(picture)
    edges = sites.paint(np.full(len(sites), 0.4), (80, 100), np.float32)
    edges += np.random.default_rng(0).random((80, 100), np.float32) / 1000
    for halved, sigma in (False, 1.0), (True, 2.5):
        levels, cues = region_cues(picture, edges, sites, sigma, halved)
        small, large, brightness = (np.median(cues[index]) for index in (2, 3, 7))
        assert np.median(levels) > 0.3 * 255
        # Areas are counted at half size.
        np.testing.assert_allclose(np.expm1(np.array([small, large]) / 20), [300, 1700], rtol=0.15)
        assert abs(brightness / 2 - 60) < 6


def test_a_stripe_is_a_more_usual_meeting_of_colours_than_a_lone_edge():
    image = np.full((60, 120, 1), 250, np.uint8)
    image[:, :96] = np.tile(np.repeat([0, 90], 8), 6)[:, None]
    picture = ChannelCache(image)
    sites = edge_candidates(picture)
    together = colour_cues(picture, np.ones(len(sites)), sites)[0]
    assert together[sites.columns < 92].min() > together[sites.columns > 92].max() + 20


def test_a_rough_mask_spreads_to_the_pixels_of_its_colour():
    image = np.full((60, 200, 3), (40, 140, 40), np.uint8)
    image[10:50, 10:50] = image[10:50, 150:190] = (150, 80, 30)
    rough = np.zeros((60, 200), np.float32)
    rough[10:50, 10:40] = 1
    everywhere, near, _ = appearance_planes(ChannelCache(image), rough)
    assert everywhere[30, 45] == everywhere[30, 170] == pytest.approx(255 * 3 / 8, abs=5)
    assert near[30, 44] > 60
    assert everywhere[30, 100] == near[30, 54] == near[30, 170] == 0


@pytest.mark.parametrize("shape", [(1, 1), (9, 30), (130, 75)])
def test_the_means_of_like_pixels_are_those_of_a_whole_blurred_grid(shape):
    rng = np.random.default_rng(0)
    colours, values = rng.integers(30, size=shape, dtype=np.uint16), rng.random(shape)
    cells = (*np.indices(shape) // likeness.CELL, colours)
    sums, counts = np.zeros((2, *-(-np.array(shape) // likeness.CELL), 30))
    np.add.at(sums, cells, values)
    np.add.at(counts, cells, 1)
    for sigma, found in zip(likeness.SIGMAS, likeness.means_of_like(colours, values), strict=True):
        total, count = (
            gaussian_filter(one, sigma / likeness.CELL, mode="mirror", axes=(0, 1))[cells]
            for one in (sums, counts)
        )
        np.testing.assert_allclose(found, total / count, atol=1e-5)
