from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from skimage.measure import points_in_poly

from learnseg.datasets import make_walkers
from learnseg.objcut import Figure, layered_search
from learnseg.objcut.geometry import Placement, to_xy
from learnseg.objcut.layered_search import Puppet, anneal, outlines_of
from learnseg.objcut.part_learning import learn_geometry
from learnseg.objcut.parts import Poses

SIZE = 90, 120
NO_EDGES = np.zeros((*SIZE, 2), np.float32)


@pytest.fixture(scope="module")
def learned():
    crops = []
    for walker in make_walkers(10, (90, 130), 1, 0):
        figure = Figure(walker.frames[0], walker.whole_parts[0], np.array(walker.layers))
        figure = figure if walker.faces_right else figure.mirrored()
        crops.append([Placement.of(figure.mask).crop_mask(one, (55, 45)) for one in figure.parts])
    return learn_geometry(np.array(crops), figure.layers)


def standing(learned):
    puppet, means = Puppet.of(*learned), [part.pose[0] @ [1, 1j, 0, 0] for part in learned[0]]
    poses = [Poses(np.zeros(1, int), np.array([one]), np.ones(1, complex)) for one in means]
    return puppet, puppet.figure(poses, 1.0, 60 + 40j)


def painted(puppet, figure):
    """The part that shows at each pixel, by the painter's algorithm."""
    shown, places = np.full(SIZE, -1), np.indices(SIZE)[::-1].reshape(2, -1).T
    for part in np.argsort(puppet.ranks):
        inside = points_in_poly(places, to_xy(outlines_of(puppet, figure)[part]))
        shown[inside.reshape(SIZE)] = part
    return shown


def earned(gains, shown):
    return sum(gains[part][shown == part].sum(dtype=float) for part in range(len(gains)))


@pytest.mark.parametrize("seed", range(2))
def test_each_pixel_earns_the_gain_of_its_nearest_part_once(learned, seed):
    (puppet, figure), rng = standing(learned), np.random.default_rng(seed)
    puppet = puppet._replace(ranks=rng.permutation(10))
    gains = rng.normal(0, 0.1, (10, *SIZE)).astype(np.float32)
    score = anneal(puppet, figure, gains, NO_EDGES, 1.0, rng)
    prior = sum(layered_search._deviation.py_func(puppet, figure, part) for part in range(10))
    expected = earned(gains, painted(puppet, figure)) - layered_search._PRIOR_WEIGHT * prior
    assert score == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("part", [2, 6])
def test_the_sum_around_an_outline_is_what_that_part_adds(learned, part):
    puppet, figure = standing(learned)
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(10, *SIZE)), (0, 3, 3))
    gains = (5 * noise + np.arange(10)[:, None, None] / 3).astype(np.float32)
    figure[part, 4] += 0.5
    outlines, cover = outlines_of(puppet, figure), np.zeros(SIZE, np.uint64)
    for other in set(range(10)) - {part}:
        layered_search._toggle(cover, outlines[other], puppet.ranks[other])
    limb, without = np.array([part]), figure.copy()
    planes, corner = layered_search._planes(puppet, figure, limb, outlines, cover, gains, NO_EDGES)
    without[part, 1] = -1000
    added = earned(gains, painted(puppet, figure)) - earned(gains, painted(puppet, without))
    around = layered_search._around.py_func(outlines[part], planes, 0, corner)
    assert abs(added) > 10 and around == pytest.approx(added, rel=0.2)


def test_legs_that_start_on_one_another_come_apart(learned):
    (puppet, figure), rng = standing(learned), np.random.default_rng(0)
    truth = figure.copy()
    for thigh, swing in (2, 0.4), (6, -0.4):
        knee = complex(*truth[thigh + 1, 1:3] - truth[thigh, 1:3]) * np.exp(1j * swing)
        truth[thigh + 1, 1:3] = truth[thigh, 1:3] + to_xy(np.array(knee))
        truth[thigh : thigh + 2, 4] += swing
    wanted = painted(puppet, truth)
    gains = np.repeat(np.where(wanted >= 0, 0.4, -0.4)[None], 10, axis=0).astype(np.float32)
    shanks = [wanted == 3, wanted == 7]
    assert min((painted(puppet, figure)[one] >= 0).mean() for one in shanks) < 0.3
    for _ in range(3):
        anneal(puppet, figure, gains, NO_EDGES, 0.4, rng)
    assert min((painted(puppet, figure)[one] >= 0).mean() for one in shanks) > 0.7


def test_the_layers_decide_which_part_explains_a_pixel(learned):
    puppet, figure = standing(learned)
    shown = painted(puppet, figure)
    gains = np.array([np.where(shown == part, 1, -1) for part in range(10)], np.float32)
    turned = Puppet.of([replace(one, layer=2 - one.layer) for one in learned[0]], learned[1])
    right, wrong = (
        anneal(one, figure.copy(), gains, NO_EDGES, 0.4, np.random.default_rng(0))
        for one in (puppet, turned)
    )
    assert right > wrong + 50
