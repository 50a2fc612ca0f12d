from pathlib import Path

import pytest

import learnseg as ls
from learnseg.datasets import make_walkers
from learnseg.io import write_image


def write_clip(name, frames):
    Path("clips", name).mkdir(parents=True)
    for number, frame in enumerate(frames):
        write_image(Path("clips", name, f"{number}.png"), frame)


def test_a_model_from_a_video_segments_other_walkers(run):
    write_clip("walk", make_walkers(1, n_frames=8)[0].frames)
    options = "--videos", "clips", "--set", "n_copies=100", "--set", "threshold=null"
    assert run("train", "objcut-paper", *options, "-o", "walker.h5")[0] == 0
    others = make_walkers(4, n_frames=1, random_state=1)
    images, masks = [one.frames[0] for one in others], [one.masks[0] for one in others]
    assert ls.load("walker.h5").score(images, masks) > 0.75


def test_a_still_clip_is_named_and_nothing_is_saved(run):
    write_clip("pond", [make_walkers(1, 48, 1)[0].frames[0]] * 4)
    status, errors = run("train", "objcut", "--videos", "clips", "-o", "walker.h5")
    assert status != 0
    assert "pond shows no object that moves" in " ".join(errors)
    assert not Path("walker.h5").exists()


@pytest.mark.parametrize("extra", [("--labels", "clips"), ("--dataset", "horses")])
def test_videos_come_alone(run, extra):
    status, errors = run("train", "objcut", "--videos", "clips", *extra, "-o", "walker.h5")
    assert status != 0
    assert "--videos alone" in " ".join(errors)
