"""ObjCut from video alone: train the shipped cow, score it, or check parts on generated walkers."""

import time
from copy import copy

import numpy as np

import learnseg as ls
from experiments.measuring import ROOT, arguments, peak_gigabytes, tabulate
from learnseg.datasets import load_dataset, make_walkers
from learnseg.objcut import ObjCut
from learnseg.objcut.video_figures import figures_from_videos

TRIAL = {"n_copies": 60, "n_rounds": 10}
COW = {"n_copies": 1200, "n_rounds": 180}
# Chosen on the validation cows. Training does not read them.
CUT = {"shape_weight": 3.0, "colour_weight": 0.0, "smoothness": 0.3}


def watch(model, quick):
    """The clip's masks are never read."""
    frames = load_dataset("davis", "cows").clips[0].frames
    return model.set_params(**TRIAL if quick else {}).fit_video([frames[: 4 if quick else None]])


def cow(quick):
    model = watch(ObjCut(n_jobs=1, **COW), quick)
    costs = {"Processor seconds": time.process_time(), "Peak GB": peak_gigabytes()}
    tabulate("objcut-video-training", {"cow": costs}, quick, {"parameters": model.get_params()})
    if not quick:
        model.set_params(n_jobs=-1, **CUT).save(ROOT / "learnseg" / "shipped" / "cow.h5")


def scores(quick):
    paper = watch(ObjCut.paper(n_jobs=1, n_copies=COW["n_copies"]), quick)
    methods = {"GrabCut": ls.GrabCut()}
    for name, model in {"ObjCut.paper()": paper, "cow": ls.load("cow")}.items():
        methods[name] = model
        methods[f"{name}, appearance alone"] = copy(model).set_params(shape_weight=0)
    rows = {name: {} for name in methods}
    for split in ["val"] if quick else ["val", "test"]:
        data = load_dataset("cows", split).subset(slice(2 if quick else None))
        for name, model in methods.items():
            iou = model.set_params(n_jobs=1).score(data.inputs, data.labels)
            rows[name][f"IoU, {len(data)} {split} cows"] = iou
    tabulate("objcut-video-cows", rows, quick)


def judge(walkers):
    """Each found part is named after the true part that it covers most in the first clip."""
    figures = figures_from_videos([walker.frames for walker in walkers], n_jobs=1)
    counts, ious = np.zeros((len(walkers), len(figures[0].parts), 10)), []
    for figure in figures:
        truth = walkers[figure.clip].parts[figure.frame][:, :: -1 if figure.flipped else 1]
        both = figure.mask & (truth > 0)
        ious.append(both.sum() / (figure.mask | (truth > 0)).sum())
        np.add.at(counts[figure.clip], (figure.part_map[both], truth[both] - 1), 1)
    names = counts[0].argmax(axis=1)
    right = counts * (names[:, None] == np.arange(10))
    wrong_way = [walkers[f.clip].faces_right ^ f.flipped ^ walkers[0].faces_right for f in figures]
    # Pairs of parts in different layers count by how much they overlap.
    wholes = np.concatenate([walker.whole_parts for walker in walkers]).swapaxes(0, 1)
    wholes = wholes[:, wholes.any(axis=0)].astype(np.float32)
    true, found = np.array(walkers[0].layers), figures[0].layers[counts.sum(0).argmax(axis=0)]
    hidden = wholes @ wholes.T * (true[:, None] > true)
    return {
        "Mask IoU": np.mean(ious),
        "Mirroring correct": 1 - np.mean(wrong_way),
        "Parts, first clip": right[0].sum() / counts[0].sum(),
        "Parts, other clips": right[1:].sum() / counts[1:].sum(),
        "Legs, other clips": right[1:, :, 2:].sum() / counts[1:, :, 2:].sum(),
        "Layers right": hidden[found[:, None] > found].sum() / hidden.sum(),
        "Layers reversed": hidden[found[:, None] < found].sum() / hidden.sum(),
    }


def walkers(quick):
    rows = {}
    for seed in [0] if quick else [1, 2, 3]:  # The method was tuned on seed 0.
        clips = make_walkers(2, n_frames=6) if quick else make_walkers(3, random_state=seed)
        rows[f"Set {seed}"] = {name: float(value) for name, value in judge(clips).items()}
    tabulate("objcut-video-walkers", rows, quick)


PARTS = {"cow": cow, "scores": scores, "walkers": walkers}
options = arguments(__doc__, PARTS)
PARTS[options.part](options.quick)
