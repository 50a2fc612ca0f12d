"""Time every main function and command on a thumbnail, a usual image and ten times its pixels.

The pictures come with scikit-image, and nothing was tuned on them. Times are processor seconds on
one thread; each row's memory is the peak of a process that runs only that row.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from skimage import data

import learnseg as ls
from experiments.measuring import arguments, peak_gigabytes, tabulate, timed
from learnseg import features, grouping, inference
from learnseg.io import write_image
from learnseg.registry import METHODS

SIZES = {"96×64": (96, 64), "481×321": (481, 321), "1521×1015": (1521, 1015)}


class Inputs:
    """A photograph, frames in which its middle slides, and what other functions start from."""

    def __init__(self, size):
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
        model = METHODS[name]().set_params(n_jobs=1)
        return partial(getattr(model, action), *(getattr(given, one) for one in inputs))

    return prepare


DETECTORS = "sobel canny pb-lite pb gpb edges-paper edges-fast edges"
FUNCTIONS = {
    **{f"{name}: detect": method(name, "detect", "image") for name in DETECTORS.split()},
    "pedestrian: segment": method("pedestrian", "segment", "image", "window"),
    "horse: segment": lambda x: partial(
        ls.load("horse").set_params(threshold=None, n_jobs=1).segment, x.image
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


def time_function(name, sizes):
    cv2.setNumThreads(1)
    row = {}
    for label in sizes:
        run = FUNCTIONS[name](Inputs(SIZES[label]))
        if not row:
            run()  # Loads the kernels.
        row[label] = timed(run, clock=time.process_time)[1]
    return {**row, "Peak GB": peak_gigabytes()}


def time_commands(sizes):
    rows = {}
    for label in sizes:
        with tempfile.TemporaryDirectory() as name:
            folder, given = Path(name), Inputs(SIZES[label])
            write_image(folder / "images" / "a.png", given.image)
            write_image(folder / "labels" / "a.png", given.truth)
            for number, frame in enumerate(given.frames):
                write_image(folder / "frames" / f"{number}.png", frame)
            for command, words in COMMANDS.items():
                line = [sys.executable, "-m", "learnseg", *words.split(), "--jobs", "1"]
                run = partial(subprocess.run, line, cwd=folder, check=True, capture_output=True)
                seconds = timed(run, clock=lambda: sum(os.times()[2:4]))[1]
                rows.setdefault(f"learnseg {command}", {})[label] = seconds
    return rows


if __name__ == "__main__":
    quick = arguments(__doc__).quick
    sizes = list(SIZES)[: 1 if quick else None]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        rows = {name: pool.apply(time_function, (name, sizes)) for name in FUNCTIONS}
    tabulate("sizes", rows | time_commands(sizes), quick)
