"""Time the boundary detectors: detection, large images, training, and a whole comparison."""

import tempfile
from copy import copy
from functools import partial

import numpy as np
from skimage.color import rgb2gray
from skimage.feature import canny
from sklearn.base import clone

import learnseg as ls
from experiments.bel.train import quick_settings
from experiments.measuring import (
    LEARNSEG_COMMAND,
    median_seconds,
    peak_gigabytes,
    run_python,
    timed,
)
from experiments.running import main
from learnseg.datasets import make_shapes


def detection(run):
    """Each shipped model against Canny on grey images, and --jobs threads against one."""
    images = list(run.data("bsds500", "val").images[:20])
    greys, rows = [rgb2gray(image) for image in images], {}
    for name in "edges", "edges-fast", "edges-paper":
        model = run.load(name)
        calls = {
            "canny": lambda: [canny(grey, sigma=2) for grey in greys],
            "one thread": partial(copy(model).set_params(n_jobs=1).predict, images),
            "a list": partial(model.predict, images),
            "singly": lambda model=model: [model.detect(image) for image in images],
        }
        peer, one, listed, singly = median_seconds(calls, 1 if run.quick else 5).values()
        rows[name] = {
            "One thread, ms": 1000 * one / len(images),
            "Times Canny": one / peer,
            f"Gain from {run.jobs} threads, on a list": one / listed,
            "On one image": one / singly,
        }
    run.record("speed/detection", rows)


def large(run):
    """`edges` at the native scale of mosaics of photographs. Memory is the whole process's peak."""
    images = run.data("bsds500", "val").images
    tiles = [image[:320, :480] for image in images if image.shape[0] <= image.shape[1]]
    model, rows = run.load("edges").set_params(working_size=None), {}
    model.detect(tiles[0])  # Loads the kernels.
    for side in (3,) if run.quick else (3, 6, 13):
        some = np.random.default_rng(0).integers(len(tiles), size=(side, side))
        image = np.vstack([np.hstack([tiles[index] for index in row]) for row in some])
        seconds, megapixels = timed(model.detect, image)[1], image.size / 3e6
        rows[f"{megapixels:.1f} megapixels"] = {
            "Seconds a megapixel": seconds / megapixels,
            "Peak GB": peak_gigabytes(),
        }
    run.record("speed/large", rows)


def training(run):
    """Ten BSDS500 images, with every default, once the kernels are compiled."""
    train, val = run.data("bsds500", "train", count=10), run.data("bsds500", "val")
    model = ls.BEL(n_jobs=run.jobs, **quick_settings(ls.BEL) if run.quick else {})
    clone(model).fit(*make_shapes(2, 48, random_state=0))
    _, seconds = timed(model.fit, train.images, train.labels)
    row = {"Seconds": seconds, "ODS on val": model.score(val.images, val.labels)}
    run.record("speed/training", {"BEL()": row})


def comparison(run):
    """The whole command, from a cold start to the report."""
    command = f"compare sobel canny edges-fast --dataset bsds500 --jobs {run.jobs}"
    command += " --split val --limit 1" * run.quick
    with tempfile.TemporaryDirectory() as folder:
        _, seconds = timed(run_python, LEARNSEG_COMMAND, [*command.split(), "-o", folder], None)
    run.record("speed/comparison", {f"learnseg {command}": {"Seconds": seconds}})


if __name__ == "__main__":
    experiments = detection, large, training, comparison
    main(__doc__, {one.__name__: one for one in experiments})
