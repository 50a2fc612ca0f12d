"""ObjCut learned from video alone: score it on cows, or check its parts on generated walkers."""

import time

import numpy as np

import learnseg as ls
from experiments.measuring import timed
from experiments.objcut.train import CLASSIFIER_ALONE, COW_PARTS, WITH_SHAPE, cow_clip, trained
from experiments.running import main
from learnseg.datasets import load_folders, make_walkers
from learnseg.datasets.manifest import data_root
from learnseg.labels import marked_pixels
from learnseg.metrics.masks import mask_iou
from learnseg.objcut.video_figures import figures_from_videos


def darmstadt_cows(run):
    """The images and masks of the paper's own cows, or None. Nothing may train on them."""
    folder = data_root() / "darmstadt-cows"
    if not folder.is_dir():
        print(f"The Darmstadt cows are left out, as there is no folder {folder}")
        return None
    data = load_folders(folder / "images", folder / "masks").subset(slice(1 if run.quick else None))
    return list(data.images), [marked_pixels(one) for one in data.labels]


def cows_paper(run):
    paper = ls.ObjCut.paper(n_copies=16 if run.quick else 240, n_jobs=run.jobs)
    scenes = run.data("bsds500", "train").images
    trained(run, paper.fit_video, [cow_clip(run)], n_parts=COW_PARTS, scenes=scenes)
    run.record("objcut/cows.paper", cow_scores(run, {"ObjCut.paper()": paper}))


def cows(run):
    methods = {
        "GrabCut": ls.GrabCut(),
        "cow": run.load("cow"),
        "cow, classifier alone": run.load("cow").set_params(**CLASSIFIER_ALONE),
        "cow, with shape": run.load("cow").set_params(**WITH_SHAPE),
    }
    run.record("objcut/cows", cow_scores(run, methods))


def cow_scores(run, methods):
    sets = {"Darmstadt": found} if (found := darmstadt_cows(run)) else {}
    for split in "val", "test":
        data = run.data("cows", split, quick=1)
        sets[f"MSRC {split}"] = data.images, data.labels
    rows = {name: {} for name in methods}
    for name, model in methods.items():
        segment, seconds = model.set_params(n_jobs=1).segment, []
        for title, (images, truths) in sets.items():
            masks, spent = zip(
                *(timed(segment, one, clock=time.thread_time) for one in images), strict=True
            )
            rows[name][title] = float(np.mean(list(map(mask_iou, masks, truths))))
            seconds += spent
        rows[name]["Seconds each"] = float(np.median(seconds))
    return rows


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
    for seed in [0] if run.quick else [1, 2, 3]:  # The method was tuned on seeds 0 and 4 to 10.
        clips = make_walkers(2, n_frames=4) if run.quick else make_walkers(3, random_state=seed)
        rows[f"Set {seed}"] = judge(clips, run.jobs)
    run.record("objcut/walkers", rows)


if __name__ == "__main__":
    main(__doc__, {"cows": cows, "cows-paper": cows_paper, "walkers": walkers})
