import cv2
import numpy as np
import pytest
from scipy.ndimage import map_coordinates
from skimage import data

import learnseg as ls
from learnseg._lazy import LazySequence
from learnseg.datasets import make_layered_clips
from learnseg.io.clips import Clip
from learnseg.occlusion.clips import augmented, labelled_clips, nearby_frames
from learnseg.occlusion.flow import Motion, _camera_flow, lengths, pixel_grid
from learnseg.occlusion.piecewise_flow import STRIPS, SuperpixelFlow


@pytest.fixture(scope="module")
def model():
    return ls.load("occlusions").set_params(n_jobs=1)


@pytest.fixture(scope="module")
def scenes():
    return make_layered_clips(5, (96, 128), n_frames=5, random_state=41)


def ods(found, scene):
    return ls.evaluate_boundaries([found], [scene.boundaries], tolerance=0.02, thresholds=9).ods


def right_share(found, scene):
    return ((found.front * scene.front).sum(axis=2)[scene.boundaries] > 0).mean()


@pytest.mark.parametrize(
    ("numbers", "reference"),
    [([0, 1, 2, 3, 4], None), ([4, 3, 2, 1, 0], 2), ([2, 3], 0), ([0, 1, 2], 2)],
)
def test_layers_are_outlined_and_ordered(model, scenes, numbers, reference):
    found = [model.analyze(scene.frames[numbers], reference) for scene in scenes[:3]]
    pairs = list(zip(found, scenes, strict=False))
    assert np.mean([ods(one.boundaries, scene) for one, scene in pairs]) > 0.75
    assert np.mean([right_share(*pair) for pair in pairs]) > 0.75
    assert all(one.moving and lengths(one.front).max() <= 1.001 for one in found)


def test_flow_is_rows_then_columns_without_the_camera(model):
    frames = [data.chelsea()[t : t + 150, 2 * t : 2 * t + 200].copy() for t in range(3)]
    for t, frame in enumerate(frames):
        frame[40:100, 60 + t : 120 + t] = data.astronaut()[100:160, 190:250]
    flow = model.analyze(frames).flow
    assert flow[55:85, 75:105].mean(axis=(0, 1)) == pytest.approx([1, 3], abs=0.2)
    assert lengths(flow[115:140, 20:180]).mean() < 0.1


@pytest.mark.parametrize("n_frames", [2, 7])
@pytest.mark.parametrize(
    ("pan", "zoom", "noise", "flicker"),
    [(0, 0, 0, 0), (0, 0, 8, 0), (3.3, 0, 2, 0), (1, 0.015, 2, 0), (0, 0, 1, 0.04)],
)
def test_a_flat_scene_has_no_occlusions(model, n_frames, pan, zoom, noise, flicker):
    rng, frames = np.random.default_rng(0), []
    for t in range(n_frames):
        move = np.array([[1 + zoom * t, 0, -150 - pan * t], [0, 1 + zoom * t, -60 + pan * t / 3]])
        frame = cv2.warpAffine(data.astronaut(), move, (200, 150)) * (1.0 - flicker * t)
        frames.append((frame + rng.normal(0, noise, frame.shape)).clip(0, 255).astype(np.uint8))
    found = model.analyze(frames)
    assert not (found.moving or found.soft.any() or found.front.any() or found.flow.any())


def test_every_form_of_a_clip_gives_the_same(model, scenes):
    frames = scenes[0].frames
    expected = model.detect(frames)
    for same in list(frames), Clip(frames, 2), frames / 255, frames.astype(np.uint16) * 257:
        assert np.array_equal(model.detect(same), expected)
    assert np.array_equal(ls.load("occlusions").set_params(n_jobs=2).predict([frames])[0], expected)
    assert ods(model.detect(frames[..., 1]), scenes[0]) > 0.6


def test_only_frames_near_the_reference_are_read(model, scenes):
    read = []
    frames = LazySequence(lambda n: read.append(n) or scenes[0].frames[n % 5], range(10**6))
    model.detect(frames, 500)
    assert read == list(range(497, 504))


@pytest.mark.parametrize("shape", [(1, 1), (2, 90), (90, 3), (13, 17), (33, 700), (601, 901)])
def test_any_size(model, shape):
    rng = np.random.default_rng(0)
    frames = np.repeat(cv2.blur(rng.integers(0, 256, (*shape, 3), np.uint8), (3, 3))[None], 2, 0)
    frames[1, : shape[0] // 2] = np.roll(frames[0, : shape[0] // 2], 2, axis=1)
    found = model.analyze(frames)
    assert found.boundaries.shape == shape and found.front.shape == found.flow.shape == (*shape, 2)
    assert np.isfinite(found.front).all() and 0 <= found.soft.min() <= found.soft.max() <= 1
    assert found.moving or min(shape) < 32


@pytest.mark.parametrize("truth", ["lines", "directions", "masks"])
def test_fit_and_save(scenes, truth, tmp_path):
    labels = [s.layers > 0 if truth == "masks" else s.boundaries for s in scenes[:4]]
    fronts = [s.front for s in scenes[:4]] if truth == "directions" else None
    fitted = ls.OcclusionDetector(n_trees=20, augment=0, n_jobs=1)
    fitted.fit([s.clip for s in scenes[:4]], labels, fronts).save(tmp_path / "mine.h5")
    found = ls.load(tmp_path / "mine.h5").analyze(scenes[4].clip)
    assert np.array_equal(found.boundaries, fitted.detect(scenes[4].clip))
    assert ods(found.boundaries, scenes[4]) > 0.65
    assert right_share(found, scenes[4]) > 0.7


def test_one_clip_trains_alike_on_any_number_of_threads(scenes):
    clips, labels = [scenes[0].clip], [scenes[0].boundaries]
    one, two = (ls.OcclusionDetector(n_trees=9, augment=2, n_jobs=n) for n in (1, 2))
    assert np.array_equal(*(each.fit(clips, labels).predict(clips) for each in (one, two)))
    assert one.score(clips, labels) > 0.4


def test_copies_keep_their_labels_and_fronts_in_place(scenes):
    scene = scenes[0]
    frames = np.repeat(60 * scene.layers[None, ..., None], 5, 0).repeat(3, 3)
    item = labelled_clips([frames], [scene.boundaries], [scene.front], None)[0]
    for copy in augmented(item, 6, np.random.default_rng(0)):
        height = cv2.blur(copy.clip.frames[copy.clip.reference][..., 0].astype(float), (3, 3))
        slopes = np.dstack(np.gradient(height))
        assert np.median(lengths(slopes)[copy.marks > 0]) > 10
        assert (slopes * copy.front).sum(axis=2)[lengths(copy.front) > 0].mean() > 10


def test_bad_input_is_refused(model, scenes):
    frames, truth, fresh = scenes[0].frames, scenes[0].boundaries, ls.OcclusionDetector(augment=0)
    for fault, call in {
        "two frames": lambda: model.detect(frames[:1]),
        "one image": lambda: model.detect(frames[0]),
        "reference 5": lambda: model.detect(frames, 5),
        "frame 0 has 128×50": lambda: model.detect([frames[0, :50], frames[1]]),
        "not fitted": lambda: fresh.detect(frames),
        "1 clips but 2 labels": lambda: fresh.fit([frames], [truth] * 2),
        "clip 1: its frames": lambda: fresh.fit([frames], [truth[1:]]),
        "its front must": lambda: fresh.fit([frames], [truth], [truth[1:]]),
    }.items():
        with pytest.raises(ValueError, match=fault):
            call()


def test_what_the_published_method_cannot_use_is_refused(scenes):
    clips, labels = [scenes[0].clip], [scenes[0].boundaries]
    for detector in ls.OcclusionDetector.paper(n_stages=3), ls.OcclusionDetector.paper(n_stages=2):
        with pytest.raises(ValueError, match="one stage"):
            detector.fit(clips, labels)
    with pytest.raises(ValueError, match="leave out fronts"):
        ls.OcclusionDetector.paper().fit(clips, labels, [scenes[0].front])
    with pytest.raises(ValueError, match="choose from dense, "):
        ls.OcclusionDetector(cues="flow").fit(clips, labels)


@pytest.mark.parametrize(
    "change",
    [{"cues": "motion", "n_stages": 1}, {"n_stages": 1}, {"n_trees": 9}, {"random_state": 1}],
)
def test_a_parameter_set_after_fitting_is_not_ignored(scenes, change, tmp_path):
    detector = ls.load("occlusions")
    before = detector.get_params()
    detector.set_params(**change)
    for call in detector.detect, detector.predict, lambda _: detector.save(tmp_path / "m.h5"):
        with pytest.raises(ValueError, match=f"{next(iter(change))} was changed after fit"):
            call(scenes[0].frames)
    assert detector.set_params(**before).detect(scenes[0].frames).any()


def test_a_refit_uses_the_new_parameters(scenes):
    detector = ls.load("occlusions").set_params(cues="motion", n_stages=None, n_trees=3, augment=0)
    detector.fit([scenes[0].clip], [scenes[0].boundaries], fronts=[None])
    assert detector.model_.cues == "motion" and detector.detect(scenes[1].clip).any()


@pytest.mark.parametrize(("speed", "offsets"), [(1, [-1, 1, 3, -3]), (5, [-1, 1])])
def test_far_frames_are_measured_only_for_slow_motion(speed, offsets):
    frames = [data.chelsea()[:120, :160].copy() for _ in range(7)]
    for t, frame in enumerate(frames):
        frame[40:80, 30 + speed * t : 70 + speed * t] = data.astronaut()[100:140, 190:230]
    sparing = Motion.of(Clip(frames, 3), always_far=False)
    trimmed = Motion.of(Clip(frames, 3)).without_far_frames_if_fast()
    assert sparing.offsets.tolist() == offsets
    assert np.array_equal(sparing.flows, trimmed.flows)
    assert np.array_equal(sparing.colours, trimmed.colours)


def test_the_camera_ignores_an_object():
    grid = pixel_grid((60, 80))
    camera = 0.02 * grid + np.float32([3, -1])
    flow = camera.copy()
    flow[10:40, 20:60] += 4
    assert np.abs(_camera_flow(flow) - camera).max() < 0.01


def test_patches_sharpen_the_flow_and_measure_strips(scenes):
    scene = scenes[1]
    motion = Motion.of(nearby_frames(scene.clip))
    superpixels = SuperpixelFlow.of(motion, scene.boundaries.astype(np.float32))
    truth = scene.velocities[scene.layers][..., ::-1] * motion.offsets[-1] - motion.cameras[-1]
    sharp, smooth = superpixels.flows[superpixels.labels, -1], motion.flows[-1]
    assert lengths(sharp - truth).mean() < 0.8 * lengths(smooth - truth).mean()

    found = superpixels.strip_errors(np.array([[60, 40]]), np.array([[1, 0]]), np.array([7]))
    for strip, across in enumerate(STRIPS):
        rows, column, errors = np.array([39, 40, 42]), int(60.5 + across), []
        for index, gain in enumerate(superpixels._frames[3]):
            x, y = superpixels.flows[7, index] + motion.cameras[index, 39, column]
            planes = motion.colours[index + 1].transpose(2, 0, 1).astype(float)
            seen = [map_coordinates(one, [rows + y, [column + x] * 3], order=1) for one in planes]
            gaps = np.abs(gain * np.transpose(seen) - motion.colours[0, rows, column])
            errors.append(gaps.mean(axis=1).clip(0, 14).mean())
        ways = [np.mean(errors, where=motion.offsets * sign > 0) for sign in (1, -1)]
        assert found[:, strip, 0] == pytest.approx(sorted(ways), abs=0.01)
