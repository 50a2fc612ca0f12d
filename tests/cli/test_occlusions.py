from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile

import learnseg
from learnseg.cli.occlusion_outputs import _object_picture, draw_occlusions
from learnseg.datasets import make_layered_clips
from learnseg.io import read_image, read_labels, write_image
from learnseg.occlusion import OcclusionDetector

SCENE = make_layered_clips(1, size=(64, 80), n_frames=9)[0]
TRAIN = "train", "occlusions", "--videos", "clips", "--labels", "labels", "-o", "model.h5"


def write_video(path, frames):
    Path(path).parent.mkdir(exist_ok=True)
    writer = cv2.VideoWriter(path, cv2.VideoWriter.fourcc(*"FFV1"), 10, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(frame[..., ::-1].copy())
    writer.release()


def names(folder):
    return sorted(file.name for file in Path(folder).glob("*.png"))


@pytest.fixture(autouse=True)
def clips(run):
    write_video("clips/walk.avi", SCENE.frames)
    for number, frame in enumerate(SCENE.frames[3:6], 9):
        write_image(f"clips/run/{number}.png", frame)


@pytest.fixture
def fitted(monkeypatch):
    """What `fit` was given."""
    given = {}

    def fit(self, clips, labels, fronts, ignore):
        given["clips"] = [(np.array(clip.frames), clip.reference) for clip in clips]
        given.update(labels=list(labels), fronts=list(fronts), ignore=list(ignore))

    monkeypatch.setattr(OcclusionDetector, "fit", fit)
    monkeypatch.setattr(OcclusionDetector, "save", lambda self, path: None)
    return given


def test_a_stream_and_single_frames_match_the_library(run):
    assert run("occlusions", "clips/walk.avi", "-o", "all", "-j", 2) == (0, [])
    assert names("all") == names("all/overlays") == [f"walk_{k:06}.png" for k in range(9)]
    for frame in 0, 4, -1:
        assert run("occlusions", "clips/walk.avi", "-o", "some", "--frame", frame) == (0, [])
        expected = learnseg.load("occlusions").detect(SCENE.frames, frame % 9)
        assert expected.max() > 0.2
        for folder in "all", "some":
            written = read_image(f"{folder}/walk_{frame % 9:06}.png")
            np.testing.assert_array_equal(written, np.rint(expected * 255))
    assert len(names("some")) == 3


def test_objects_of_a_folders_frame(run):
    assert run("occlusions", "clips/run", "-o", "out", "--frame", 1, "--objects") == (0, [])
    assert names("out") == names("out/objects") == ["10.png"]
    best = read_labels("out/objects/10.png") == 1
    assert (SCENE.layers[best] > 0).mean() > 0.7


def test_a_stack_gives_stacks_of_maps_and_followed_objects(run):
    frames = SCENE.frames[2:6]
    about = {"axes": "TYXS", "finterval": 0.5}
    tifffile.imwrite("cells.tif", frames, imagej=True, metadata=about)
    for _ in range(2):  # A rerun replaces its own files.
        assert run("occlusions", "cells.tif", "-o", "out", "--objects") == (0, [])
    assert names("out") == names("out/objects") == [] and len(names("out/overlays")) == 4
    with tifffile.TiffFile("out/cells.tif") as maps:
        assert (maps.series[0].axes, maps.imagej_metadata["finterval"]) == ("TYX", 0.5)
        expected = learnseg.load("occlusions").detect(frames, 1)
        np.testing.assert_array_equal(maps.asarray()[1], np.rint(expected * 255))
    objects = tifffile.imread("out/objects/cells.tif")
    assert objects.any() and np.array_equal(objects, list(learnseg.track_objects(frames)))


@pytest.mark.parametrize("number", [1, 254, 300])
def test_any_objects_number_is_read_back(number):
    numbers = np.pad(np.full((4, 4), number), 3)
    _object_picture(numbers).save("objects.png")
    np.testing.assert_array_equal(read_labels("objects.png"), numbers)


def test_a_still_clip_says_so(run):
    write_video("still.avi", [SCENE.frames[0]] * 2)
    status, lines = run("occlusions", "still.avi", "-o", "out", "--objects")
    assert status == 0
    assert "no motion" in lines[0]
    assert not read_image("out/still_000001.png").any()
    assert not read_labels("out/objects/still_000001.png").any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("occlusions clips/run -o clips/run", "holds the input frames"),
        ("occlusions clips/run -o out --frame 3", "numbered 0 to 2, or -3 to -1"),
        ("occlusions clips/walk.avi -o out --frame -10", "numbered 0 to 8"),
        ("occlusions clips/run/9.png -o out", "two or more"),
        ("occlusions clips -o out", "holds no images"),
        ("occlusions clips/run -o out --model edges", "`learnseg edges`"),
        ("edges clips/run -o out --model occlusions", "`learnseg occlusions`"),
        ("segment clips/run -o out --model occlusions", "`learnseg occlusions`"),
        ("train occlusions --images clips/run --labels clips/run -o out", "give --videos"),
        ("train occlusions --videos clips -o out", "--labels"),
        ("train bel --videos clips --labels clips -o out", "still images"),
    ],
)
def test_mistakes_are_named(run, arguments, message):
    status, lines = run(*arguments.split())
    assert status > 0
    (error,) = [line for line in lines if not line.startswith("warning: skipped")]
    assert message in error
    assert not Path("out").exists()


def test_other_files_are_kept(run):
    write_image("out/overlays/walk_000008.png", SCENE.frames[0])
    status, lines = run("occlusions", "clips/walk.avi", "-o", "out")
    assert status == 1
    assert "did not write" in lines[0]
    assert names("out") == []


def test_earlier_results_never_mix_with_new_ones(run):
    write_video("a.avi", SCENE.frames[:3])
    assert run("occlusions", "a.avi", "-o", "out")[0] == 0
    before = read_image("out/a_000000.png")
    write_video("a.avi", SCENE.frames[5:7])
    status, lines = run("occlusions", "a.avi", "-o", "out")
    assert status == 1
    assert "another or a changed input" in lines[0]
    assert run("occlusions", "a.avi", "-o", "out", "--overwrite")[0] == 0
    assert names("out") == names("out/overlays") == ["a_000000.png", "a_000001.png"]
    assert (read_image("out/a_000000.png") != before).any()


def test_arrows_point_to_the_front():
    boundaries, front = np.zeros((80, 80), np.float32), np.zeros((80, 80, 2), np.float32)
    boundaries[:, 40], front[..., 1] = 1, -1
    picture = draw_occlusions(np.zeros((80, 80), np.uint8), boundaries, front)
    assert picture[:, :35].any()
    assert not picture[:, 45:].any()


def test_masks_teach_outlines_and_fronts(run, fitted):
    mask = SCENE.layers > 0
    for name in "labels/walk/4.png", "labels/walk_8.png", "labels/run/10.png", "skip/walk_8.png":
        write_image(name, mask)
    assert run(*TRAIN, "--ignore", "skip")[0] == 0
    spans = [(3, 6, 1), (1, 8, 3), (5, 9, 3)]
    for (frames, reference), (start, stop, place) in zip(fitted["clips"], spans, strict=True):
        np.testing.assert_array_equal(frames, SCENE.frames[start:stop])
        assert reference == place
    np.testing.assert_array_equal(fitted["fronts"], [mask, mask, np.zeros_like(mask)])
    assert 0 < np.sum(fitted["labels"][0]) < mask.sum() / 3
    assert [one is None for one in fitted["ignore"]] == [True, True, False]


@pytest.mark.parametrize(
    ("name", "rows", "message"), [("walk_9", 64, "frames 0 to 8"), ("walk_4", 50, "is 80×50")]
)
def test_a_label_that_does_not_fit_is_named(run, name, rows, message):
    write_image(f"labels/{name}.png", SCENE.boundaries[:rows])
    status, lines = run(*TRAIN)
    assert status == 1
    assert f"{name}.png" in lines[-1]
    assert message in lines[-1]


@pytest.mark.parametrize("method", ["occlusions", "occlusions-paper"])
def test_a_trained_model_runs(run, method):
    write_image("labels/walk/4.png", SCENE.boundaries)
    status, lines = run("train", method, *TRAIN[2:], "-j", 1)
    assert status == 0
    assert "left out: run" in lines[0]
    assert run("occlusions", "clips/run", "-o", "out", "--model", "model.h5", "--frame", 1)[0] == 0
    found, near = read_image("out/10.png"), cv2.dilate(np.uint8(SCENE.boundaries), np.ones((5, 5)))
    assert found[near > 0].sum() > found[near == 0].sum()
