"""Measure the shipped occlusion detectors: their boundaries, their front sides, or their cost."""

import time
from functools import partial

import cv2
import numpy as np

import learnseg as ls
from experiments.measuring import median_seconds, peak_gigabytes, ratio
from experiments.occlusions.train import DETECTORS, SETS
from experiments.running import main
from learnseg.features.filters import derivatives
from learnseg.io.clips import Clip


def scores(run):
    # The comparison shares out the clips.
    names = "occlusions", "occlusions-paper", "edges-fast"
    model, paper, edges = (run.load(name).set_params(n_jobs=1) for name in names)

    def two_frames(clip):
        return model.detect(clip.frames[clip.reference : clip.reference + 2], 0)

    methods = {
        "occlusions": model,
        "occlusions, two frames": two_frames,
        "occlusions-paper": paper,
        "edges-fast": edges,
    }
    for name in SETS:
        report = ls.compare_methods(
            methods, run.data(name, "test", quick=1), n_jobs=run.jobs, allow_seen=run.quick
        )
        run.record_comparison(f"occlusions/{name}", report)


def reversed_in_time(clip):
    return Clip(clip.frames[::-1], len(clip.frames) - 1 - clip.reference)


def panned(clip, rows, columns):
    """Move the picture by this many pixels a frame."""
    frames = []
    for step, frame in enumerate(clip.frames, -clip.reference):
        move = np.column_stack([np.eye(2), [columns * step, rows * step]])
        size = frame.shape[1::-1]
        frames.append(cv2.warpAffine(frame, move, size, borderMode=cv2.BORDER_REPLICATE))
    return Clip(frames, clip.reference)


def front_is_right(fronts, data):
    """For each clip, whether `front` points uphill in disparity at its true boundary pixels."""
    return [
        (front * np.dstack(derivatives(disparity, 1.5)[::-1])).sum(axis=2)[truth] > 0
        for front, truth, disparity in zip(fronts, data.labels, data.disparities, strict=True)
    ]


def front(run):
    models, data = map(run.load, DETECTORS[::-1]), run.data("middlebury", "test", quick=1)
    changes = {
        "As filmed": lambda clip: clip,
        "Reversed": reversed_in_time,
        "Panned right": partial(panned, rows=2, columns=7),
        "Panned left": partial(panned, rows=-2, columns=-7),
    }
    rows = {name: {} for name in changes}
    for title, model in zip(DETECTORS[::-1], models, strict=True):
        for name, change in changes.items():
            fronts = (model.analyze(change(clip)).front for clip in data.clips)
            right = front_is_right(fronts, data)
            rows[name][f"{title}, all"] = np.concatenate(right).mean()
            rows[name][f"{title}, worst clip"] = min(map(np.mean, right))
    run.record("occlusions/front", rows)


def dis_flow(frames, full_resolution=True):
    """Return a call of OpenCV's medium DIS flow. The preset alone stops at half resolution."""
    dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    if full_resolution:
        dis.setFinestScale(0)
    return partial(dis.calc, *(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames), None)


def speed(run):
    run.one_thread()
    model, clips = run.load("occlusions"), run.data("davis", "val", quick=1).clips
    frames, fast = list(clips[0].frames), list(clips[min(1, len(clips) - 1)].frames)
    still = list(run.data("middlebury", "val", quick=1).clips[0].frames)
    calls = {
        "One DIS flow, medium, full resolution": dis_flow(frames[3:5]),
        "One DIS flow, medium, half resolution": dis_flow(frames[3:5], full_resolution=False),
        "occlusions, seven frames": partial(model.analyze, frames),
        "occlusions, seven frames of fast motion": partial(model.analyze, fast),
        "occlusions, two frames": partial(model.analyze, frames[3:5]),
        "occlusions, seven frames of 417×370, swept": partial(model.analyze, still),
        "occlusions-paper, seven frames": partial(run.load("occlusions-paper").analyze, frames),
    }
    seconds = median_seconds(calls, 1 if run.quick else 5, time.process_time)
    unit = next(iter(seconds.values()))
    rows = {name: {"CPU seconds": s, "Flows": ratio(s, unit)} for name, s in seconds.items()}
    rows["occlusions, seven frames"]["Peak GB"] = peak_gigabytes()
    run.record("occlusions/speed", rows)


if __name__ == "__main__":
    main(__doc__, {"scores": scores, "front": front, "speed": speed})
