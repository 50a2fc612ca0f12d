import cv2
import numpy as np
import pytest
from scipy.ndimage import shift
from scipy.optimize import least_squares

import learnseg as ls
from learnseg.datasets.moving_scenes import make_still_life
from learnseg.io.clips import Clip
from learnseg.occlusion.flow import Motion
from learnseg.occlusion.parallax import (
    Parallax,
    _as_costs,
    _cheapest_levels,
    _matching_costs,
    _path_costs,
)


@pytest.fixture(scope="module")
def scene():
    return make_still_life(np.random.default_rng(100), (160, 200))


def test_costs_are_those_of_shifted_frames():
    rng = np.random.default_rng(0)
    reference = rng.uniform(0, 9, (5, 6, 11)).astype(np.float32)
    others = rng.uniform(0, 9, (3, 5, 10, 15)).astype(np.float32)
    others[2] = np.nan
    shifts = rng.uniform(0, 3, (4, 3, 2)).astype(np.float32)
    found = _matching_costs(reference, others, shifts, np.array([0, 1, 1]), np.float32([60, 2]))
    for level, moves in enumerate(shifts):
        ways = []
        for other, (x, y) in zip(others[:2], moves, strict=False):
            gaps = np.abs(shift(other, (0, -y, -x), order=1)[:, :6, :11] - reference)
            colour, slope = gaps[:3].sum(axis=0), gaps[3] + gaps[4] / 2
            ways.append((colour / (colour + 60) + slope / (slope + 2)) / 2)
        mean = np.mean(ways, axis=0)
        better = (np.min(ways, axis=0) + 0.1 * mean) / 1.1
        assert np.abs(found[level] - 250 * (0.15 * mean + 0.85 * better)).max() < 1.5


def test_paths_and_their_cheapest_levels():
    rng = np.random.default_rng(0)
    costs = rng.integers(0, 250, (7, 6, 19), np.uint8)
    jumps = rng.integers(60, 400, (6, 19), np.int16)
    gaps = np.abs(np.subtract.outer(range(7), range(7)))[..., None]
    expected = np.zeros(costs.shape, int)
    for rows in range(6), range(5, -1, -1):
        path, last = np.zeros((7, 19), int), rows[0]
        for y in rows:
            moves = np.where(gaps > 1, jumps[max(y, last)], 30 * gaps)
            path, last = costs[:, y] + (path + moves).min(axis=1) - path.min(axis=0), y
            expected[:, y] += path
    totals = _path_costs(costs, jumps, np.int16(30))
    assert np.array_equal(totals, expected)

    mixed = (expected - expected.min(axis=0) + costs) // 4
    assert np.array_equal(_as_costs(totals, costs), mixed.clip(0, 255))

    levels, there, ambiguity = _cheapest_levels(totals, costs)
    best = expected.argmin(axis=0)
    rivals = np.where(gaps[:, best, 0] >= 3, expected, 10**6).min(axis=0)
    assert np.abs(levels - best).max() <= 0.5
    assert there == pytest.approx(np.take_along_axis(costs, best[None], 0)[0] / 250)
    assert ambiguity == pytest.approx((expected.min(axis=0) + 1) / (rivals + 1))


@pytest.mark.parametrize("guided", [False, True])
@pytest.mark.parametrize(("degrees", "pan"), [(0, 0), (90, 0), (180, 0), (35, 2)])
def test_the_sweep_finds_disparities_along_any_axis(scene, degrees, pan, guided):
    def turned(plane, time=0):
        matrix = cv2.getRotationMatrix2D((100, 80), degrees, 1)
        matrix[1, 2] += pan * time
        return cv2.warpAffine(plane, matrix, (200, 160))[25:-25, 45:-45].copy()

    reference = scene.clip.reference
    frames = [turned(frame, time) for time, frame in enumerate(scene.clip.frames, -reference)]
    edges = turned(np.float32(scene.boundaries)) if guided else None
    found = Parallax.of(Motion.of(Clip(frames, reference)), edges)
    speeds = found.speeds.ravel()
    # Speeds are known but for a plane and a sign.
    terms = np.column_stack([*np.indices((110, 110)).reshape(2, -1), speeds**0, speeds])
    truth = turned(scene.disparities).ravel()
    fit = least_squares(lambda fit: terms @ fit - truth, np.zeros(4), loss="soft_l1", f_scale=0.1).x
    assert abs(fit[3]) == pytest.approx(1, abs=0.15)
    assert found.nearness * fit[3] > 0.2 and found.rigid
    assert np.median(np.abs(terms @ fit - truth)) < 0.2


@pytest.mark.parametrize("shape", [(40, 50), (8, 90), (480, 854)])
def test_still_thin_and_large_frames_are_not_swept(shape):
    frame = cv2.blur(np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8), (3, 3))
    other = frame.copy()
    if shape != (40, 50):
        other[:, : shape[1] // 3] = np.roll(frame[:, : shape[1] // 3], 2, axis=1)
    assert Parallax.of(Motion.of(Clip([frame, other], 0))) is None


def test_a_still_life_is_outlined(scene):
    found = ls.load("occlusions").set_params(n_jobs=1).detect(scene.clip)
    assert ls.evaluate_boundaries([found], [scene.boundaries], tolerance=0.015).ods > 0.8
