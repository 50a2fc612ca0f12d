"""Time every main function and command on a thumbnail, a usual image and ten times its pixels.

The pictures come with scikit-image, and nothing was tuned on them. Times are processor seconds on
one thread; each row's memory is the peak of a process that runs only that row.
"""

import multiprocessing
import tempfile
import time
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from skimage import data

import learnseg as ls
from experiments.measuring import LEARNSEG_COMMAND, peak_gigabytes, run_python, timed
from experiments.running import main
from learnseg import features, grouping, inference
from learnseg.io import write_image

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


def method(name, action, *inputs):
    def prepare(given):
        model = given.run.load(name)
        return partial(getattr(model, action), *(getattr(given, one) for one in inputs))

    return prepare


DETECTORS = "sobel canny pb-lite pb gpb edges-paper edges-fast edges"
FUNCTIONS = {
    **{f"{name}: detect": method(name, "detect", "image") for name in DETECTORS.split()},
    "pedestrian: segment": method("pedestrian", "segment", "image", "window"),
    "horse: segment": lambda x: partial(
        x.run.load("horse").set_params(threshold=None).segment, x.image
    ),
    "occlusions: analyze": method("occlusions", "analyze", "frames"),
    "discover_objects": lambda x: partial(ls.discover_objects, x.frames),
    "segment_from_seeds": lambda x: partial(ls.segment_from_seeds, x.image, x.seeds),
    "segment_regions": lambda x: lambda: ls.segment_regions(x.soft).boundaries,
    "normalized_cuts": lambda x: partial(grouping.normalized_cuts, x.thin, 8),
    "smooth_probabilities": lambda x: partial(
        inference.smooth_probabilities, 0.3 + 0.4 * x.mask, x.image
    ),
    "compute_views": lambda x: partial(features.compute_views, x.image),
    "suppress": lambda x: partial(features.suppress, x.soft),
    "evaluate_boundaries": lambda x: partial(ls.evaluate_boundaries, [x.thin], [x.truth], n_jobs=1),
    "BEL.fast: fit": lambda x: partial(ls.BEL.fast(n_jobs=1, holdout=0).fit, [x.image], [x.truth]),
}
COMMANDS = {
    "edges": "edges images -o maps",
    "eval": "eval maps labels",
    "segment": "segment images -o masks --model car",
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
    for label in labels:
        with tempfile.TemporaryDirectory() as name:
            folder, given = Path(name), Inputs(SIZES[label], run)
            write_image(folder / "images" / "a.png", given.image)
            write_image(folder / "labels" / "a.png", given.truth)
            for number, frame in enumerate(given.frames):
                write_image(folder / "frames" / f"{number}.png", frame)
            for command, words in list(COMMANDS.items())[: 1 if run.quick else None]:
                seconds = run_python(LEARNSEG_COMMAND, [*words.split(), "--jobs", "1"], folder)
                rows.setdefault(f"learnseg {command}", {})[label] = seconds
    return rows


def sizes(run):
    run.one_thread()
    chosen = list(SIZES)[: 1 if run.quick else None]
    rows_a_process = None if run.quick else 1
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=rows_a_process) as pool:
        rows = {name: pool.apply(time_function, (run, name, chosen)) for name in FUNCTIONS}
    run.record("speed/sizes", rows | time_commands(run, chosen))


if __name__ == "__main__":
    main(__doc__, sizes)
