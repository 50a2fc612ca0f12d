import numpy as np
import pytest
from skimage import data

import learnseg as ls
from learnseg.datasets import make_layered_clips
from learnseg.io.clips import Clip
from learnseg.metrics.masks import mask_iou
from learnseg.occlusion.flow import Motion
from learnseg.occlusion.network import ACROSS, DOWN, N_PLANES, STEP, MotionNetwork, PairPlanes


@pytest.fixture(scope="module")
def model():
    return ls.load("occlusions").set_params(n_jobs=1)


def test_the_figure_map_covers_the_moving_layers(model):
    scene = make_layered_clips(1, 128, random_state=41)[0]
    assert mask_iou(model.analyze(scene.clip).figure > 0.5, scene.layers > 0) > 0.85
    assert ls.load("occlusions-paper").set_params(n_jobs=1).analyze(scene.clip).figure is None


def test_a_moving_shadow_is_no_figure(model):
    frames = [data.coffee()[:160, :256].copy() for _ in range(3)]
    for t, frame in enumerate(frames):
        frame[40:110, 60 + 4 * t : 110 + 4 * t] = data.astronaut()[100:170, 190:240]
        shadow = frame[110:130, 70 + 4 * t : 150 + 4 * t]
        shadow[:] = shadow * 0.6
    figure = model.analyze(frames).figure
    assert figure[45:105, 70:108].mean() > 0.8 and figure[114:130, 80:150].mean() < 0.3


def test_only_the_flows_planes_change_with_the_direction_of_time():
    """Training mirrors and reverses the stored planes by this rule."""
    frames = [data.chelsea()[:96, :128].copy() for _ in range(3)]
    for t, frame in enumerate(frames):
        frame[20 + 2 * t : 70 + 2 * t, 30 + 3 * t : 80 + 3 * t] = data.astronaut()[100:150, 190:240]
    planes = PairPlanes(Motion.of(Clip(frames, 1)))
    before, after = planes.towards(0), planes.towards(1)
    assert after.shape[2] == N_PLANES and not np.any(np.mod(after.shape[:2], STEP))
    before, after = (one[45:85, 65:105].mean(axis=(0, 1)) for one in (before, after))
    assert after[ACROSS] > after[DOWN] > 0.5
    before[[ACROSS, DOWN]] *= -1
    assert before == pytest.approx(after, abs=0.25)


def test_layers_that_do_not_fit_are_refused(model):
    layers = model.model_.network.layers
    with pytest.raises(ValueError, match="do not fit"):
        MotionNetwork(layers | {"down0": layers["down2"]})
