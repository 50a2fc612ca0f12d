"""Train and ship `occlusions`, or measure its boundaries, front side, or speed and memory."""

import time

import cv2
import numpy as np

import learnseg as ls
from experiments.measuring import ROOT, arguments, keep, peak_gigabytes, tabulate
from learnseg.datasets import load_dataset, make_layered_clips
from learnseg.datasets.moving_scenes import make_still_life
from learnseg.features.filters import derivatives
from learnseg.io.clips import Clip

SETS = ("middlebury", "davis")
PAN = (2, 7)  # Rows and columns a frame.


def scored(name, quick):
    return load_dataset(name, "val").subset([0]) if quick else load_dataset(name, "test")


def processor_seconds(function):
    start = time.process_time()
    function()
    return time.process_time() - start


def train(quick):
    clips, labels, fronts = [], [], []
    for name in SETS:
        data = load_dataset(name, "train").subset(slice(1 if quick else None))
        clips += data.clips
        labels += data.labels
        fronts += data.disparities or data.masks
    # Neither set has several objects that move each its own way, nor a still one in front.
    for scene in make_layered_clips(1 if quick else 8, (150, 200), n_frames=7):
        clips.append(scene.clip)
        labels.append(scene.boundaries)
        fronts.append(scene.layers)
    # Middlebury has few small steps in depth, and few solids in front of their like.
    rng = np.random.default_rng(0)
    for scene in (make_still_life(rng) for _ in range(1 if quick else 16)):
        clips.append(scene.clip)
        labels.append(scene.boundaries)
        fronts.append(scene.disparities)
    settings = {"n_trees": 6, "augment": 0} if quick else {}
    model = ls.OcclusionDetector(n_jobs=1, **settings)
    seconds = processor_seconds(lambda: model.fit(clips, labels, fronts))
    if not quick:
        model.save(ROOT / "learnseg" / "shipped" / "occlusions.h5")
    row = {"Clips": len(clips), "CPU seconds": seconds, "Peak GB": peak_gigabytes()}
    tabulate("occlusions-training", {"occlusions": row}, quick)


def boundaries(quick):
    model = ls.load("occlusions").set_params(n_jobs=1)

    def two_frames(clip):
        return model.detect(clip.frames[clip.reference : clip.reference + 2], 0)

    methods = {
        "occlusions": "occlusions",
        "occlusions, two frames": two_frames,
    }
    for name in SETS:
        report = ls.compare_methods(methods, scored(name, quick), n_jobs=1)
        keep(f"occlusions-{name}", report, quick)


def reversed_in_time(clip):
    return Clip(clip.frames[::-1], len(clip.frames) - 1 - clip.reference)


def panned(clip, direction):
    frames = []
    for step, frame in enumerate(clip.frames, -clip.reference):
        move = np.column_stack([np.eye(2), np.multiply(PAN[::-1], direction * step)])
        size = frame.shape[1::-1]
        frames.append(cv2.warpAffine(frame, move, size, borderMode=cv2.BORDER_REPLICATE))
    return Clip(frames, clip.reference)


def front(quick):
    """The share of true boundary pixels at which `front` points uphill in disparity."""
    model, data = ls.load("occlusions").set_params(n_jobs=1), scored("middlebury", quick)
    changes = {
        "As filmed": lambda clip: clip,
        "Reversed": reversed_in_time,
        "Panned right": lambda clip: panned(clip, 1),
        "Panned left": lambda clip: panned(clip, -1),
    }
    rows = {}
    for name, change in changes.items():
        right = []
        for clip, truth, disparity in zip(data.clips, data.labels, data.disparities, strict=True):
            uphill = np.dstack(derivatives(disparity, 1.5)[::-1])
            right.append((model.analyze(change(clip)).front * uphill).sum(axis=2)[truth] > 0)
        worst = min(one.mean() for one in right)
        rows[name] = {"Right": float(np.concatenate(right).mean()), "Worst clip": float(worst)}
    tabulate("occlusions-front", rows, quick)


def speed(quick):
    model, clip = ls.load("occlusions").set_params(n_jobs=1), load_dataset("davis", "val").clips[0]
    frames = list(clip.frames)
    small = [cv2.resize(frame, (533, 300), interpolation=cv2.INTER_AREA) for frame in frames]
    pair = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames[3:5]]
    # The preset alone stops at half resolution.
    full, preset = (cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM) for _ in range(2))
    full.setFinestScale(0)
    functions = {
        "One DIS flow, medium, full resolution": lambda: full.calc(*pair, None),
        "One DIS flow, medium, half resolution": lambda: preset.calc(*pair, None),
        "occlusions, seven frames": lambda: model.analyze(frames),
        "occlusions, two frames": lambda: model.analyze(frames[3:5]),
        "occlusions, seven frames of 533×300, swept": lambda: model.analyze(small),
    }
    rounds = [list(map(processor_seconds, functions.values())) for _ in range(2 if quick else 8)]
    seconds = dict(zip(functions, np.median(rounds[1:], axis=0).tolist(), strict=True))
    unit = next(iter(seconds.values()))
    rows = {name: {"CPU seconds": value, "Flows": value / unit} for name, value in seconds.items()}
    rows["occlusions, seven frames"]["Peak GB"] = peak_gigabytes()
    tabulate("occlusions-speed", rows, quick)


PARTS = {part.__name__: part for part in (train, boundaries, front, speed)}
options = arguments(__doc__, PARTS)
PARTS[options.part](options.quick)
