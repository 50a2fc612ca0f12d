from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from learnseg.datasets import make_cells
from learnseg.instances.crowding import crowd
from learnseg.instances.cues import N_BORDER_CUES
from learnseg.instances.fragments import ANGLES, N_HEIGHTS, N_MOMENTS, find_fragments
from learnseg.instances.merging import Merger, fit_merger
from learnseg.instances.zones import BACKGROUND, CONTACT, CORE, RIM, object_zones
from learnseg.metrics import evaluate_instances
from learnseg.pixels.perceptron import Perceptron


def noisy_zones(ids, seed):
    rng = np.random.default_rng(seed)
    odds = np.eye(4)[object_zones(ids.astype(np.int32))] + rng.normal(0, 0.5, (*ids.shape, 4))
    odds = np.exp(4 * ndimage.gaussian_filter(odds, (1, 1, 0)))
    return np.float32(odds / odds.sum(axis=2, keepdims=True))


def test_zones_follow_each_objects_size_and_its_neighbours():
    ids = np.zeros((44, 70), np.int32)
    ids[2:42, 2:42], ids[19:25, 42:48], ids[20:23, 60:63], ids[:, 68:] = 1, 2, 3, -1
    row = object_zones(ids)[21].tolist()
    assert row[:22] == [BACKGROUND] * 2 + [RIM] * 10 + [CORE] * 10
    assert row[39:45] == [RIM, *[CONTACT] * 4, CORE]
    assert row[59:64] == [BACKGROUND, RIM, CORE, RIM, BACKGROUND] and row[68:] == [-1, -1]


@given(st.integers(0, 1000), st.sampled_from([(1, 1), (1, 9), (13, 17)]))
def test_the_graph_agrees_with_the_pixels_before_and_after_merging(seed, shape):
    rng = np.random.default_rng(seed)
    zones = np.float32(rng.dirichlet([2, 1, 1, 1], shape))
    fragments, whole = find_fragments(zones)
    groups = np.r_[0, 1 + np.unique(rng.integers(4, size=len(whole) - 1), return_inverse=True)[1]]
    np.testing.assert_array_equal(fragments == 0, zones[..., BACKGROUND] >= 0.5)
    assert all(ndimage.label(fragments == k)[1] == 1 for k in range(1, len(whole)))
    for regions, graph in (fragments, whole), (groups[fragments], whole.merged(groups)):
        contact, borders = zones[..., CONTACT], {}
        for y, x in np.ndindex(shape):
            for v, u in (y + 1, x), (y, x + 1):
                if v < shape[0] and u < shape[1] and regions[y, x] != regions[v, u]:
                    pair = tuple(sorted((regions[y, x], regions[v, u])))
                    borders.setdefault(pair, []).append((contact[y, x] + contact[v, u]) / 2)
        assert sorted(map(tuple, graph.ends)) == sorted(borders)
        for ends, sums in zip(graph.ends, graph.border_sums, strict=True):
            values = borders[tuple(ends)]
            np.testing.assert_allclose(sums[[0, -1]], [len(values), sum(values)], rtol=1e-5)
        for k in range(1, len(graph)):
            y, x = np.nonzero(regions == k)
            wanted = [len(y), y.sum(), x @ y, contact[y, x].sum()]
            np.testing.assert_allclose(graph.sums[k, [0, 1, 5, -1]], wanted, rtol=1e-5)
            reaches = (np.outer(y, np.sin(ANGLES)) + np.outer(x, np.cos(ANGLES))).max(axis=0)
            np.testing.assert_allclose(graph.peaks[k, N_HEIGHTS:], reaches, atol=1e-9)
            assert graph.peaks[k, 0] >= graph.sums[k, N_MOMENTS] / len(y) - 1e-6


def test_a_crowded_copy_keeps_its_objects_and_void_and_adds_touching_ones():
    ids = np.zeros((90, 90), np.int32)
    ids[20:30, 20:32], ids[55:67, 50:60], ids[:, 80:] = 1, 2, -1
    pixels = np.where(ids[..., None] > 0, np.uint16([900, 50]), np.uint16([100, 700]))
    picture, crowded = crowd(pixels, ids, np.random.default_rng(0))
    np.testing.assert_array_equal(crowded[ids != 0], ids[ids != 0])
    assert (crowded.max(), ndimage.label(crowded > 0, np.ones((3, 3)))[1]) == (4, 2)
    assert picture.dtype == np.uint16 and np.median(picture[crowded > 2], axis=0)[0] > 800


@pytest.fixture(scope="module")
def merger():
    ids = make_cells(2, 128, random_state=0)[1]
    maps = [(noisy_zones(one, seed), one.astype(np.int32)) for seed, one in enumerate(ids)]
    return fit_merger(maps, np.random.default_rng(0))


def test_merging_mends_what_the_watershed_cuts_and_keeps_neighbours_apart(merger):
    (ids,) = make_cells(1, 160, random_state=1)[1]
    zones = noisy_zones(ids, 2)
    fragments = find_fragments(zones)[0]
    merged, cut, joined = (
        evaluate_instances([one], [ids]).f1 for one in (merger.separate(zones), fragments, ids > 0)
    )
    assert merged > 0.95 > 0.85 > max(cut, joined)


def test_a_speck_inside_a_membrane_is_no_cell(merger):
    contact = np.zeros((40, 60), np.float32)
    contact[:, 25:35] = 1
    contact[18:21, 28:31] = 0.6
    zones = np.dstack([0 * contact, 1 - contact, 0 * contact, contact])
    assert find_fragments(zones)[0].max() >= 3
    assert replace(merger, certainties=(0.9999,), objects=None).separate(zones)[:, 20:40].max() == 2


def test_objects_do_not_depend_on_how_large_the_rest_of_the_image_is(merger):
    zones = noisy_zones(np.pad(make_cells(1, 96, random_state=3)[1][0], 12), 4)
    alone, among = merger.separate(zones), merger.separate(np.tile(zones, (3, 3, 1)))
    inner = np.s_[8:-8, 8:-8]
    scores = evaluate_instances([among[120:240, 120:240][inner]], [alone[inner]])
    assert scores.average_precision == 1


@pytest.mark.parametrize(("contact", "cell_area", "count"), [(1, 50, 2), (0.5, 50, 1), (1, 900, 1)])
def test_cells_stay_apart_at_a_clear_membrane(contact, cell_area, count):
    weights = np.zeros((N_BORDER_CUES, 1), "f4"), np.zeros((1, 2), "f4")
    eager = Perceptron(weights, (np.zeros(1, "f4"), np.float32([0, 9])))
    zones = np.zeros((20, 41, 4), np.float32)
    zones[..., CONTACT] = contact * np.exp(-(((np.arange(41) - 20) / 4) ** 2))
    zones[..., CORE] = 1 - zones[..., CONTACT] - np.abs(np.abs(np.arange(41) - 20) - 15) / 1000
    assert Merger(eager, (0.5,) * 4, 0, cell_area, None).separate(zones).max() == count
