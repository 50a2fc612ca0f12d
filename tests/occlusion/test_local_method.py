from itertools import repeat

import cv2
import numpy as np
import pytest

from learnseg import load
from learnseg.datasets import make_layered_clips
from learnseg.features import suppress
from learnseg.features.half_discs import value_bins
from learnseg.io.storage import from_state, to_state
from learnseg.metrics import evaluate_boundaries
from learnseg.occlusion import OcclusionDetector
from learnseg.occlusion.half_spheres import _half_spheres, detect_moving_edges
from learnseg.occlusion.local import N_APPEARANCE, N_MOTION, LocalModel, measure_edges
from learnseg.occlusion.side_flow import _patches, estimate_side_flows

GRID = np.mgrid[20:140:15, 20:140:15].reshape(2, -1).T


def waves(velocity, times, noise=0.0, seed=0, stripes=False):
    """Frames of an exactly shifted pattern."""
    rng = np.random.default_rng(seed)
    numbers = rng.uniform(-0.45, 0.45, (12, 2)) * [not stripes, 1]
    places = np.mgrid[:160, :160].transpose(1, 2, 0)
    phases = rng.uniform(0, 7, 12)
    frames = [np.sin((places - np.multiply(t, velocity)) @ numbers.T + phases) for t in times]
    return 128 + 12 * np.sum(frames, axis=3) + rng.normal(0, noise, (len(times), 160, 160))


def flows_on_grid(frames, reference, **options):
    angles = np.linspace(0, np.pi, len(GRID))
    return estimate_side_flows(frames, reference, GRID, angles, 0 * angles, **options)


def test_sphere_strength_matches_plain_histograms():
    frames = np.random.default_rng(0).integers(0, 256, (3, 12, 13), np.uint8)
    cuts, speeds = _half_spheres(3, 3, 4, (-1.0, 0.0, 1.0)), (-1, 0, 1)
    found = detect_moving_edges(frames, 1, radius=3, n_orientations=4, speeds=speeds)
    for y, x in np.ndindex(6, 7):
        shares = value_bins(8, 0.6)[frames[:, y : y + 7, x : x + 7]]
        differences = np.tensordot(cuts.sides, shares, 3)
        distances = (differences**2 / shares[cuts.support].sum(0)).sum(1) / cuts.support.sum()
        assert found.strength[y + 3, x + 3] == pytest.approx(distances.max(), abs=2e-3)


@pytest.mark.parametrize(("n_frames", "reference"), [(2, 0), (2, 1), (5, 2), (5, 4)])
@pytest.mark.parametrize(("turn", "speed"), [(0, 1.0), (1, -1.0), (4, 2.0), (7, 0.0)])
def test_sphere_finds_orientation_and_speed(n_frames, reference, turn, speed):
    angle, (y, x) = turn * np.pi / 8, np.mgrid[-16:17, -16:17]
    times = np.arange(n_frames)[:, None, None] - reference
    heights = x * np.cos(angle) + y * np.sin(angle) - speed * times
    frames = (128 + 100 * np.tanh(heights)).astype(np.uint8)
    edges = detect_moving_edges(frames, reference, radius=6)
    assert edges.orientation[16, 16] == pytest.approx(angle)
    assert edges.speed[16, 16] == pytest.approx(speed, abs=0.5)
    assert edges.strength[16, 16] > 0.5 > 1e-3 > edges.strength[0, 0] * edges.strength[-1, -1]


def test_covariance_matches_the_formula():
    frames = waves((0, 0), range(5))
    flows = estimate_side_flows(frames, 2, np.array([[50, 60]]), np.zeros(1), np.zeros(1))
    rows, columns = (_patches(7)[0][0] + (50, 60)).T
    slopes = np.array(np.gradient(frames[2]))[:, rows, columns]
    information = 10 * slopes @ slopes.T / flows.noise[0, 0] + np.eye(2) / 4
    np.testing.assert_allclose(flows.covariance[0, 0], np.linalg.inv(information), rtol=0.02)


@pytest.mark.parametrize(("n_frames", "reference"), [(2, 0), (5, 2), (5, 0)])
@pytest.mark.parametrize("noise", [1.5, 3])
def test_covariance_is_calibrated(n_frames, reference, noise):
    flows = flows_on_grid(waves((0.4, -0.3), range(n_frames), noise), reference)
    errors = (flows.velocity - (0.4, -0.3))[..., None]
    squares = errors.swapaxes(2, 3) @ np.linalg.solve(flows.covariance, errors)
    assert 1 < squares.mean() < 4  # χ² of two degrees has the mean 2.
    assert 0.3 < flows.score.mean() < 0.65


def test_stripes_leave_motion_along_them_unknown():
    flows = flows_on_grid(waves((0.5, 0.5), range(5), 0.3, stripes=True), 2)
    assert np.median(flows.covariance[..., 0, 0] / flows.covariance[..., 1, 1]) > 100
    np.testing.assert_allclose(flows.velocity[..., 1], 0.5, atol=0.05)


def test_guesses_reach_fast_motion_at_uneven_times():
    guesses = np.broadcast_to([[1e9, 0], [4.3, -2.8]], (len(GRID), 2, 2, 2))
    flows = flows_on_grid(waves((4, -3), [0, -1, 3]), 0, guesses=guesses, times=[0, -1, 3])
    assert np.abs(flows.velocity - (4, -3)).max() < 0.05


@pytest.fixture(scope="module")
def scenes():
    return make_layered_clips(8, 96, 5)


def test_side_flows_of_layers(scenes):
    errors, fronts = [], []
    for scene in scenes:
        points = np.argwhere(scene.boundaries[8:-8, 8:-8]) + 8
        normals = scene.front[tuple(points.T)]
        beside = np.rint([points + 4 * normals, points - 4 * normals]).astype(int)
        truth = scene.velocities[scene.layers[beside[..., 0], beside[..., 1]]].swapaxes(0, 1)
        grey = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in scene.frames]
        angles, speeds = np.arctan2(*normals.T), (truth[:, 0] * normals).sum(1)
        flows = estimate_side_flows(
            grey, 2, points, angles, speeds, guesses=truth[:, :, None] + 0.5
        )
        errors += list(np.linalg.norm(flows.velocity - truth, axis=2))
        fronts += list(flows.front > 0)
        assert np.median(flows.score) > 0.99
    assert np.median(errors, axis=0).max() < 0.15
    assert np.mean(fronts) > 0.85


@pytest.fixture(scope="module")
def measured(scenes):
    return [measure_edges(scene.clip) for scene in scenes]


def fitted(measured, labels, cues="both"):
    return LocalModel.fit_measured(zip(measured, labels, repeat(None)), cues, n_trees=40)


@pytest.fixture(scope="module")
def model(scenes, measured):
    return fitted(measured[:5], [s.boundaries for s in scenes[:5]])


def test_motion_tells_occlusions_from_markings(scenes, measured, model):
    assert measured[0].table("both").shape[1] == N_APPEARANCE + N_MOTION
    truths = [scene.boundaries for scene in scenes]

    def ods(model):
        maps = [suppress(model.predict_measured(edges)[0], fade=0) for edges in measured[5:]]
        return evaluate_boundaries(maps, truths[5:], tolerance=0.015, thresholds=9).ods

    looks = fitted(measured[:5], truths[:5], "appearance")
    assert ods(model) > max(0.75, ods(looks) + 0.1)


@pytest.mark.parametrize(
    ("frames", "reference"), [(np.s_[:], 2), (np.s_[::-1], 2), (np.s_[2:], 0), (np.s_[1:3], 1)]
)
def test_front_from_any_frames(scenes, model, frames, reference):
    right = []
    for scene in scenes[5:]:
        edges = measure_edges(scene.frames[frames], reference)
        front = from_state(to_state(model)).predict_measured(edges)[1]
        assert np.linalg.norm(front, axis=2).max() <= 1
        right += list((front * scene.front).sum(2)[scene.boundaries] > 0)
    assert np.mean(right) > 0.75


@pytest.mark.parametrize("shape", [(40, 50), (3, 5)])
def test_blank_clips_have_no_boundaries(model, shape):
    soft, front = model.predict_measured(measure_edges(np.full((2, *shape, 3), 90, np.uint8)))
    assert soft.shape == shape
    assert not soft.any()
    assert not front.any()


def test_bad_input_is_refused(scenes, measured, model):
    frames, point, zero = np.zeros((2, 9, 9), np.uint8), np.array([[4, 4]]), np.zeros(1)
    for fault, call in {
        "two frames": lambda: detect_moving_edges(frames[:1], 0),
        "reference 2": lambda: detect_moving_edges(frames, 2),
        "rising": lambda: detect_moving_edges(frames, 0, speeds=(1, 0)),
        "inside": lambda: estimate_side_flows(frames, 0, point + 5, zero, zero),
        "finite": lambda: estimate_side_flows(frames, 0, point, zero + np.nan, zero),
        "unknown cues": lambda: LocalModel(model.forest, "appearance"),
        "label has shape": lambda: fitted(measured[:1], [frames[0]]),
        "no edge": lambda: fitted(measured[:1], [np.zeros((96, 96))]),
    }.items():
        with pytest.raises(ValueError, match=fault):
            call()


def test_paper_detector_learns_and_is_saved(scenes, tmp_path):
    clips, truths = [s.clip for s in scenes[:3]], [s.boundaries for s in scenes[:3]]
    detector = OcclusionDetector.paper(n_trees=20, n_jobs=1).fit(clips, truths)
    detector.save(tmp_path / "paper.h5")
    found = load(tmp_path / "paper.h5").detect(scenes[5].clip)
    assert np.array_equal(found, detector.set_params(n_jobs=2).detect(scenes[5].clip))
    assert evaluate_boundaries([found], [scenes[5].boundaries], tolerance=0.015).ods > 0.6
