"""How far simulated strokes correct `object`, in the loose windows of ECSSD.

Each stroke runs along the middle of the largest piece of what is still wrong.
"""

import time

import cv2
import numpy as np
from skimage.morphology import skeletonize

from experiments.measuring import timed
from experiments.running import main
from learnseg import segment_from_seeds
from learnseg.metrics.masks import mask_iou

COUNTS = 1, 2, 3, 5
# The most pixels that a stroke reaches from its centre, and its brush.
HALF_LENGTH, BRUSH = 15, np.ones((3, 3), np.uint8)


def add_stroke(seeds, found, truth):
    errors = [
        np.pad(one & (seeds == 0), 1).view(np.uint8) for one in (truth & ~found, found & ~truth)
    ]
    depths = [cv2.distanceTransform(one, cv2.DIST_L2, 3)[1:-1, 1:-1] for one in errors]
    side = int(depths[1].max() > depths[0].max())
    depth = depths[side]
    y, x = np.unravel_index(depth.argmax(), depth.shape)
    near = tuple(slice(max(at - HALF_LENGTH, 0), at + HALF_LENGTH + 1) for at in (y, x))
    middle = skeletonize(depth[near] > depth.max() / 2).view(np.uint8)
    seeds[near][(cv2.dilate(middle, BRUSH) > 0) & (depth[near] > 0)] = side + 1


def session(cut, truth, found, n_strokes=COUNTS[-1]):
    """The IoU before any stroke and after each, and the seconds of each call of `cut(seeds)`."""
    seeds, overlaps, times = np.zeros(truth.shape, np.uint8), [mask_iou(found, truth)], []
    for _ in range(n_strokes):
        add_stroke(seeds, found, truth)
        found, seconds = timed(cut, seeds, clock=time.process_time)
        overlaps.append(mask_iou(found, truth))
        times.append(seconds)
    return overlaps, times


def with_model(model, image, window, **options):
    def cut(seeds):
        return segment_from_seeds(image, seeds, start=model, window=window, **options)

    return cut, model.segment(image, window)


def with_colours(model, image, window):
    """With no model, all that lies well beyond the window is a background seed."""
    x0, y0, x1, y1 = window
    y, x = np.ogrid[: image.shape[0], : image.shape[1]]
    beyond = (abs(2 * x - x0 - x1) > 1.4 * (x1 - x0)) | (abs(2 * y - y0 - y1) > 1.25 * (y1 - y0))
    beyond[0, 0] = True

    def cut(seeds):
        return segment_from_seeds(image, np.where(beyond & (seeds == 0), 2, seeds))

    return cut, np.zeros(image.shape[:2], bool)


def strokes(run):
    run.one_thread()
    data, model, rows = run.data("ecssd", "test", count=29, windows="loose"), run.load("object"), {}
    methods = {
        "Starting from object": with_model,
        "The same with grow=False": lambda *case: with_model(*case, grow=False),
        "Seeds alone": with_colours,
    }
    for name, method in methods.items():
        results = []
        for (image, window), truth in zip(data.inputs, data.labels, strict=True):
            cut, found = method(model, image, window)
            results.append(session(cut, truth, found))
        overlaps, times = map(np.array, zip(*results, strict=True))
        rows[name] = {f"{count} strokes": overlaps[:, count].mean() for count in (0, *COUNTS)}
        rows[name]["First call, ms"] = 1000 * np.median(times[:, 0])
        rows[name]["Later calls, ms"] = 1000 * np.median(times[:, 1:])
    run.record("objects/strokes", rows)


if __name__ == "__main__":
    main(__doc__, strokes)
