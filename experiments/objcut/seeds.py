"""The baselines that ObjCut improves on: cuts from a user's seeds, and GrabCut from a box."""

import time
from functools import partial

import cv2
import numpy as np
from scipy import ndimage

from experiments.measuring import timed
from experiments.running import main
from learnseg import GrabCut, segment_from_seeds
from learnseg.metrics.masks import mask_iou


def seeds_from(truth, strokes):
    """Mark each side's deepest pixel, or the row and column through it, where those are deep."""
    seeds = np.zeros(truth.shape, np.uint8)
    for value, side in (1, truth), (2, ~truth):
        depth = ndimage.distance_transform_edt(np.pad(side, 1))[1:-1, 1:-1]
        row, column = np.unravel_index(depth.argmax(), depth.shape)
        seeds[row, column] = value
        if strokes:
            seeds[row, depth[row] > depth.max() / 3] = value
            seeds[depth[:, column] > depth.max() / 3, column] = value
    return seeds


def from_seeds(strokes, options, image, truth):
    return partial(segment_from_seeds, image, seeds_from(truth, strokes), **options)


def from_box(image, truth):
    x, y, width, height = cv2.boundingRect(truth.astype(np.uint8))
    return partial(GrabCut(n_jobs=1).segment, image, (x, y, x + width, y + height))


def seeds(run):
    run.one_thread()
    options = {
        "Plain MRF": {"prior": 1.5, "contrast": 0},
        "Contrast MRF": {},
        "Contrast MRF, seeds' colours, one cut": {"grow": False, "n_iterations": 1},
    }
    methods = {
        f"{name}, {kind}": partial(from_seeds, kind == "strokes", chosen)
        for kind in ("one pixel a side", "strokes")
        for name, chosen in options.items()
    } | {"GrabCut, tight box": from_box}
    rows, seconds = {name: {} for name in methods}, {name: [] for name in methods}
    for title, step in ("cows", 1), ("horses", 8):
        data = run.data(title, "test", quick=1).subset(slice(None, None, step))
        items = list(zip(data.images, data.labels, strict=True))
        for name, method in methods.items():
            scores = []
            for image, truth in items:
                mask, spent = timed(method(image, truth), clock=time.thread_time)
                scores.append(mask_iou(mask, truth))
                seconds[name].append(spent)
            rows[name][f"IoU, {len(items)} {title}"] = float(np.mean(scores))
    for name, spent in seconds.items():
        rows[name]["CPU seconds"] = float(np.median(spent))
    run.record("objcut/seeds", rows)


if __name__ == "__main__":
    main(__doc__, seeds)
