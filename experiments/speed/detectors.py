"""Time the boundary detectors: detection, large images, training, and a whole comparison."""

import tempfile
from copy import copy
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
from matplotlib.figure import Figure
from skimage.color import rgb2gray
from skimage.feature import canny
from sklearn.base import clone

import learnseg as ls
from experiments.bel.train import quick_settings
from experiments.benchmark.bsds500 import REDUCED, detector
from experiments.measuring import (
    LEARNSEG_COMMAND,
    least_seconds,
    peak_gigabytes,
    run_python,
    timed,
)
from experiments.running import RESULTS, main
from learnseg.compare.plots import colour
from learnseg.datasets import make_shapes
from learnseg.io import read_record

# How many photographs each detector is timed on. The slow ones get few.
DETECTORS = {"canny": 8, "pb": 1, "gpb": 1, "edges-paper": 2, "edges-fast": 8, "edges": 8}
DETECTORS |= {"edges-deep-fast": 8}
DEEP = {REDUCED: 2, "edges-deep": 2}
IN_FLOAT32 = "Times Canny, without bfloat16"
# The ODS that their authors give, and their times over Canny's in float32 and in bfloat16. We took
# those with the authors' code, on one thread of an AMD EPYC that has AVX-512.
PEERS = {"PiDiNet tiny-L": (0.787, 11, 6.8), "PiDiNet": (0.807, 99, 35)}


def in_float32(model):
    """The model as it runs on a processor without bfloat16, which only a backbone uses."""
    model, view = copy(model), model.view_
    model.view_ = replace(view, backbone=replace(view.backbone, precision="float32"))
    return model


def mean_seconds(functions, images, repeats):
    """A shared processor's speed changes within a second, so each image counts its best time."""
    each = []
    for image in images:
        calls = {name: partial(function, image) for name, function in functions.items()}
        each.append(least_seconds(calls | {"canny": partial(canny, rgb2gray(image), 2)}, repeats))
    return {name: np.mean([one[name] for one in each]) for name in each[0]}


def detection(run):
    """Each detector against Canny on grey images, and --jobs threads against one."""
    photographs, rows = list(run.data("bsds500", "val").images[:8]), {}
    deep = DEEP if run.has("deep") and not run.quick else {}
    for name, count in (DETECTORS | deep).items():
        model, images = detector(run, name), photographs[:count]
        alone = copy(model).set_params(n_jobs=1)
        calls = {"one": alone.detect}
        if name in DEEP:
            calls["float32"] = in_float32(alone).detect
        if run.jobs > 1:
            calls["several"] = model.detect
        seconds = mean_seconds(calls, images, 1 if run.quick else 12)
        one, peer = seconds["one"], seconds["canny"]
        rows[name] = {"One thread, ms": 1000 * one, "Times Canny": one / peer}
        rows[name][IN_FLOAT32] = seconds.get("float32", one) / peer
        if run.jobs > 1:
            rows[name][f"Gain from {run.jobs} threads, on one image"] = one / seconds["several"]
    run.record("speed/detection", rows)
    run.plot("accuracy-and-time", accuracy_and_time(rows))


def accuracy_and_time(timings):
    """Plot the committed test scores against these times, and the peers beside them."""
    scores = read_record(RESULTS / "benchmark" / "bsds500.json")["rows"]
    pretrained = {name.removesuffix(" †") for name in scores if name.endswith("†")}
    scores = {name.removesuffix(" †"): row["ODS"] for name, row in scores.items()}
    axes = Figure(figsize=(7, 4.2), layout="constrained").subplots()

    def draw(points, label, number, marker, offset):
        """Each point has a line to its time without bfloat16."""
        style = {"color": colour(number), "marker": marker}
        axes.plot([], [], linestyle="", label=label, **style)
        for name, (ods, in_floats, quickest) in points.items():
            axes.plot([quickest, in_floats], [ods, ods], markevery=[0], linewidth=1, **style)
            axes.annotate(name, (quickest, ods), offset, textcoords="offset points", fontsize=8)

    ours = {n: (scores[n], row[IN_FLOAT32], row["Times Canny"]) for n, row in timings.items()}
    del ours["canny"]  # It would squeeze the others together.
    draw({n: p for n, p in ours.items() if n not in pretrained}, "learnseg", 0, "o", (-8, -12))
    draw(
        {n: p for n, p in ours.items() if n in pretrained}, "learnseg, pretrained", 1, "s", (-30, 6)
    )
    draw(PEERS, "Peers, timed in another run", 2, "^", (4, -12))
    axes.plot([], [], color="grey", linewidth=1, label="To the time without bfloat16")
    for name in "Humans", "Structured Edges":
        axes.axhline(level := scores[f"{name} (published)"], color="grey", linestyle=":", zorder=0)
        axes.text(380, level + 0.001, name, color="grey", fontsize=8, ha="right")
    axes.set(xscale="log", xlim=(1, 400), xlabel="Time on one thread, over Canny's")
    axes.set(ylabel="ODS on BSDS500 test")
    axes.margins(y=0.08)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.legend(loc="lower left", fontsize=8)
    return axes.figure


def large(run):
    """`edges` on a camera's photograph, then on mosaics at their native scale.

    Memory is the whole process's peak.
    """
    images = run.data("bsds500", "val").images
    tiles = [image[:320, :480] for image in images if image.shape[0] <= image.shape[1]]
    model, rows = run.load("edges"), {}

    def measure(image, how):
        seconds = timed(model.detect, image)[1]
        rows[f"{image.size / 3e6:.1f} megapixels, {how}"] = {
            "Seconds": seconds,
            "Seconds a megapixel": seconds / (image.size / 3e6),
            "Peak GB": peak_gigabytes(),
        }

    model.detect(cv2.resize(tiles[0], (900, 600)))  # Loads the kernels.
    measure(cv2.resize(tiles[0], (900, 600) if run.quick else (4000, 3000)), "by default")
    model.set_params(working_size=None)
    for side in (3,) if run.quick else (3, 6, 13):
        some = np.random.default_rng(0).integers(len(tiles), size=(side, side))
        measure(np.vstack([np.hstack([tiles[i] for i in row]) for row in some]), "native")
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
