"""ObjCut learned from video alone: score it on cows, or check its parts on generated walkers."""

from copy import copy

import numpy as np

import learnseg as ls
from experiments.objcut.train import COW, QUICK, cow_clip, trained
from experiments.running import main
from learnseg.datasets import make_walkers
from learnseg.metrics.masks import mask_iou
from learnseg.objcut.video_figures import figures_from_videos


def cows(run):
    copies = (QUICK if run.quick else COW)["n_copies"]
    paper = ls.ObjCut.paper(n_copies=copies, n_jobs=run.jobs)
    trained(run, paper.fit_video, [cow_clip(run)])
    methods = {"GrabCut": ls.GrabCut(n_jobs=run.jobs)}
    for name, model in {"ObjCut.paper()": paper, "cow": run.load("cow")}.items():
        methods[name] = model
        methods[f"{name}, appearance alone"] = copy(model).set_params(shape_weight=0)
    rows = {name: {} for name in methods}
    for split in ["val"] if run.quick else ["val", "test"]:
        data = run.data("cows", split, quick=1)
        for name, model in methods.items():
            rows[name][f"IoU, {len(data)} {split} cows"] = model.score(data.inputs, data.labels)
    run.record("objcut/cows", rows)


def judge(walkers, jobs):
    """Each found part is named after the true part that it covers most in the first clip."""
    figures = figures_from_videos([walker.frames for walker in walkers], n_jobs=jobs)
    counts, ious = np.zeros((len(walkers), len(figures[0].parts), 10)), []
    for figure in figures:
        truth = walkers[figure.clip].parts[figure.frame][:, :: -1 if figure.flipped else 1]
        both = figure.mask & (truth > 0)
        ious.append(mask_iou(figure.mask, truth > 0))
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


def walkers(run):
    rows = {}
    for seed in [0] if run.quick else [1, 2, 3]:  # The method was tuned on seed 0.
        clips = make_walkers(2, n_frames=4) if run.quick else make_walkers(3, random_state=seed)
        rows[f"Set {seed}"] = judge(clips, run.jobs)
    run.record("objcut/walkers", rows)


if __name__ == "__main__":
    main(__doc__, {"cows": cows, "walkers": walkers})
