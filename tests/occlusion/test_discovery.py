import numpy as np
import pytest

import learnseg as ls
from learnseg.datasets import make_layered_clips
from learnseg.occlusion import objects_from


@pytest.fixture(scope="module")
def scene():
    return next(one for one in make_layered_clips(8, 128) if one.layers.max() == 1)


def iou(mask, truth):
    return (mask & truth).sum() / (mask | truth).sum()


def test_the_moving_object_ranks_first_and_its_box_is_a_window(scene):
    image, best = scene.frames[scene.reference], ls.discover_objects(scene.frames)[0]
    assert iou(best.mask, scene.layers > 0) > 0.85
    # The shape is no pedestrian, but the window leads NICRF to it.
    mask = ls.load("pedestrian").segment(image, best.box)
    assert best.mask[mask].mean() > 0.7


def test_an_analysis_gives_the_same_objects(scene):
    detector = ls.load("occlusions")
    direct = ls.discover_objects(scene.frames, 0, detector, max_objects=2)
    later = objects_from(detector.analyze(scene.frames, 0), scene.frames[0], max_objects=2)
    assert direct and [(o.box, o.score) for o in direct] == [(o.box, o.score) for o in later]


def test_a_still_or_panned_picture_has_no_objects(scene):
    image = scene.frames[0]
    assert ls.discover_objects([image] * 3) == []
    assert ls.discover_objects(np.array([image[:, 2 * t : 110 + 2 * t] for t in range(3)])) == []
