"""Time every main function and command on a thumbnail, a usual image and ten times its pixels.

The pictures come with scikit-image, and nothing was tuned on them. Times are processor seconds on
one thread; each row's memory is the peak of a process that runs only that row.
"""

import multiprocessing
import tempfile
import time
from functools import partial
from importlib import import_module
from pathlib import Path

import cv2
import numpy as np
from skimage import data

import learnseg as ls
from experiments.bel.train import quick_settings
from experiments.measuring import LEARNSEG_COMMAND, peak_gigabytes, run_python, timed
from experiments.running import main
from learnseg import features, grouping, inference, metrics
from learnseg.io import write_image
from learnseg.registry import METHODS

SIZES = {"96×64": (96, 64), "481×321": (481, 321), "1521×1015": (1521, 1015)}


class Inputs:
    """A photograph, frames in which its middle slides, and what other functions start from."""

    def __init__(self, size, run):
        self.run = run
        self.image = cv2.resize(data.coffee(), size, interpolation=cv2.INTER_CUBIC)
        width, height = size
        self.window = (0.25 * width, 0.05 * height, 0.75 * width, 0.9 * height)
        disc = cv2.circle(np.zeros(size[::-1], "u1"), (width // 2, height // 2), height // 3, 1, -1)
        self.mask, self.seeds = disc > 0, np.zeros_like(disc)
        self.seeds[height // 2, width // 2], self.seeds[2] = 1, 2
        object_ = self.image[::-1] * disc[..., None]
        self.frames = [
            np.where(np.roll(disc, t, 1)[..., None], np.roll(object_, t, 1), self.image)
            for t in range(0, 10, 2)
        ]
        found = ls.load("edges-fast").set_params(n_jobs=1).analyze(self.image)
        self.soft, self.thin = found.soft, found.boundaries
        self.truth = features.thin(self.thin > 0.2)
        self.trimap = np.where(edge_of(disc, height // 40 + 1), grouping.UNKNOWN, disc.astype(int))
        self.regions = disc * (1 + (np.arange(width) > width // 2)).astype("u1")


def edge_of(mask, radius):
    return cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, np.ones((2 * radius + 1,) * 2)) > 0


def ready_model(name, given):
    """What each kind of model is for, on what it usually gets."""
    model, kind = given.run.load(name), METHODS[name].kind
    if isinstance(model, ls.ObjCut):
        return partial(model.set_params(threshold=None).analyze, given.image)
    if kind == "objects":
        return partial(model.segment, given.image, given.window)
    return (
        partial(model.analyze, given.frames)
        if kind == "occlusions"
        else partial(model.detect, given.image)
    )


def few_labels(estimator, given, fitting):
    model = estimator(n_jobs=1, effort=0.02 if given.run.quick or not fitting else 0.2)
    labels = given.regions if estimator is ls.InstanceSegmenter else given.mask.view("u1")
    fit = partial(model.fit, [given.image], [labels])
    return fit if fitting else partial(fit().segment, given.image)


def quick_bel(given):
    small = quick_settings(ls.BEL) if given.run.quick else {}
    return partial(ls.BEL.fast(n_jobs=1, holdout=0, **small).fit, [given.image], [given.truth])


def from_occlusions(function, given):
    found = given.run.load("occlusions").analyze(given.frames)
    return partial(function, found.boundaries, found.front)


def finding(name, given):
    return partial(given.run.load(name).find, given.image)


def found_again(given):
    found = given.run.load("car").find(given.image, 0.01)
    return partial(metrics.evaluate_detections, [found], [given.regions])


def written_and_read(given):
    with tempfile.TemporaryDirectory() as folder:
        write_image(Path(folder) / "a.png", given.image)
        ls.read_image(Path(folder) / "a.png")


MODELS = {name: partial(ready_model, name) for name in ls.list_methods(ready=True)}
FUNCTIONS = {
    **MODELS,
    **{f"{name}: find": partial(finding, name) for name in ("pedestrian", "car", "horse")},
    "track_objects": lambda x: lambda: list(ls.track_objects(x.frames)),
    "discover_objects": lambda x: partial(ls.discover_objects, x.frames),
    "segment_from_seeds": lambda x: partial(ls.segment_from_seeds, x.image, x.seeds),
    "segment_from_seeds, from object": lambda x: partial(
        ls.segment_from_seeds, x.image, x.seeds, start=x.run.load("object"), window=x.window
    ),
    "segment_regions": lambda x: lambda: ls.segment_regions(x.soft).boundaries,
    "normalized_cuts": lambda x: partial(grouping.normalized_cuts, x.thin, 8),
    "propose_objects": lambda x: partial(grouping.propose_objects, x.image, x.thin),
    "make_trimap": partial(from_occlusions, grouping.make_trimap),
    "cut_out": lambda x: partial(grouping.cut_out, x.image, x.trimap, x.thin),
    "patch_crf": lambda x: partial(grouping.patch_crf, x.image, x.trimap, x.thin),
    "soft_mattes": lambda x: partial(grouping.soft_mattes, x.image, x.mask.view("u1")),
    "link_instances": lambda x: lambda: list(grouping.link_instances([x.regions] * 5)),
    "smooth_probabilities": lambda x: partial(
        inference.smooth_probabilities, 0.3 + 0.4 * x.mask, x.image
    ),
    "compute_views": lambda x: partial(features.compute_views, x.image),
    "suppress": lambda x: partial(features.suppress, x.soft),
    "thin": lambda x: partial(features.thin, x.soft > 0.1),
    "write_image, read_image": lambda x: partial(written_and_read, x),
    "evaluate_boundaries": lambda x: partial(ls.evaluate_boundaries, [x.thin], [x.truth], n_jobs=1),
    "evaluate_regions": lambda x: partial(
        ls.evaluate_regions, [ls.segment_regions(x.soft)], [x.regions], n_jobs=1
    ),
    "evaluate_masks": lambda x: partial(metrics.evaluate_masks, [x.regions > 1], [x.mask]),
    "evaluate_classes": lambda x: partial(metrics.evaluate_classes, [x.regions], [x.regions[::-1]]),
    "evaluate_instances": lambda x: partial(
        metrics.evaluate_instances, [x.regions], [x.regions[::-1]]
    ),
    "evaluate_detections": found_again,
    "evaluate_areas": lambda x: partial(metrics.evaluate_areas, [x.soft], [x.mask]),
    "boundary_iou": lambda x: partial(metrics.boundary_iou, x.regions > 1, x.mask),
    "davis_f": lambda x: partial(metrics.davis_f, x.regions > 1, x.mask),
    "BEL.fast: fit": quick_bel,
    **{
        f"{estimator.__name__}: {action}": partial(few_labels, estimator, fitting=action == "fit")
        for estimator in (ls.SemanticSegmenter, ls.InstanceSegmenter)
        for action in ("fit", "segment")
    },
}
COMMANDS = {
    "edges": "edges images -o maps",
    "eval": "eval maps labels",
    "compare": "compare canny edges-fast --dataset . -o report",
    "segment, finding": "segment images -o cars --model car",
    "segment, a window": "segment images -o objects --window 20,5,70,55",
    "train classes": "train classes --images images --labels masks -o own.h5 --set effort=0.2",
    "segment, classes": "segment images -o classes --model own.h5",
    "occlusions": "occlusions frames -o moving --frame 2",
}


def time_function(run, name, labels):
    cv2.setNumThreads(1)
    row = {}
    for label in labels:
        call = FUNCTIONS[name](Inputs(SIZES[label], run))
        if not row and not run.quick:
            call()  # Loads the kernels.
        row[label] = timed(call, clock=time.process_time)[1]
    return {**row, "Peak GB": peak_gigabytes()}


def time_commands(run, labels):
    rows = {}
    for label in [labels[0], *labels][run.quick :]:  # The first round compiles the kernels.
        with tempfile.TemporaryDirectory() as name:
            folder, given = Path(name), Inputs(SIZES[label], run)
            write_image(folder / "images" / "a.png", given.image)
            write_image(folder / "labels" / "a.png", given.truth)
            write_image(folder / "masks" / "a.png", given.mask)
            for number, frame in enumerate(given.frames):
                write_image(folder / "frames" / f"{number}.png", frame)
            for command, words in list(COMMANDS.items())[: 1 if run.quick else None]:
                seconds = run_python(LEARNSEG_COMMAND, [*words.split(), "--jobs", "1"], folder)
                rows.setdefault(f"learnseg {command}", {})[label] = seconds
    return rows


def sizes(run):
    run.one_thread()
    chosen = list(SIZES)[: 1 if run.quick else None]
    deep = run.has("deep") and not run.quick
    names = [name for name in FUNCTIONS if deep or "deep" not in name]
    if not run.has("matting"):
        names.remove("soft_mattes")
    # A server that has imported the libraries starts each row's process at once.
    can_fork = "forkserver" in multiprocessing.get_all_start_methods()
    context = multiprocessing.get_context("forkserver" if can_fork else "spawn")
    context.set_forkserver_preload(["experiments.speed.sizes"])
    measure = import_module("experiments.speed.sizes").time_function  # Not that of `__main__`.
    with context.Pool(1, maxtasksperchild=None if run.quick else 1) as pool:
        rows = {name: pool.apply(measure, (run, name, chosen)) for name in names}
    run.record("speed/sizes", rows | time_commands(run, chosen))


if __name__ == "__main__":
    main(__doc__, sizes)
