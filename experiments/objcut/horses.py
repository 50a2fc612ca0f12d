"""Set ObjCut against the published method and GrabCut on horses, given no window."""

import time
from itertools import product

import cv2
import numpy as np

import learnseg as ls
from experiments.measuring import timed
from experiments.objcut.train import WITH_SHAPE, kept
from experiments.running import main
from learnseg.features.geometry import mask_box


def scores(run):
    train = run.data("horses", "train")
    methods = {
        "horse": run.load("horse"),
        "objcut-paper": kept("paper", run),
        "mean-mask": ls.MeanMask().fit(train.inputs, train.labels),
        "grabcut": ls.GrabCut(),
    }
    report = ls.compare_methods(
        methods, run.data("horses", "test", quick=1), n_jobs=run.jobs, allow_seen=run.quick
    )
    run.record_comparison("objcut/horses", report)


def pasted(image, mask, scene, rng):
    """Cut a horse out, and put it to one side of a scene at a third of that one's width."""
    x0, y0, x1, y1 = mask_box(mask)
    width = scene.shape[1] // 3
    height = min(round(width * (y1 - y0) / (x1 - x0)), scene.shape[0])
    horse, share = (
        cv2.resize(part[y0:y1, x0:x1], (width, height), interpolation=cv2.INTER_AREA)
        for part in (image, 1.0 * mask)
    )
    top, left = rng.integers(scene.shape[0] - height + 1), rng.integers(width // 2)
    left = rng.choice([left, scene.shape[1] - width - left])
    place, scene = np.s_[top : top + height, left : left + width], scene.copy()
    scene[place] = share[..., None] * horse + (1 - share[..., None]) * scene[place]
    truth = np.zeros(scene.shape[:2], bool)
    truth[place] = share > 0.5
    return scene, truth


def robustness(run):
    data, rng = run.data("horses", "test", quick=1), np.random.default_rng(0)
    images, masks = list(data.images), list(data.labels)
    scenes = run.data("bsds500", "test").images
    moved = [pasted(*three, rng) for three in zip(images, masks, scenes, strict=False)]
    cars = run.data("cars", "test", quick=1).images
    streets = list({image.tobytes(): image for image in cars}.values())
    mirrored = [(image[:, ::-1], mask[:, ::-1]) for image, mask in zip(images, masks, strict=True)]
    rows = {}
    for name, model, step in (
        ("horse, every third", run.load("horse"), 3),
        ("ObjCut.paper(), every tenth", kept("paper", run), 10),
    ):
        rows[name] = {
            "Mirrored": model.score(*zip(*mirrored[::step], strict=True)),
            "Pasted": model.score(*zip(*moved[::step], strict=True), allow_seen=run.quick),
            "Streets with a mask": np.mean([mask.any() for mask in model.predict(streets[::step])]),
        }
    run.record("objcut/robustness", rows, streets=len(streets))


def speed(run):
    """Training uses --jobs, and the timing one thread."""
    images = list(run.data("horses", "test").images[::10])
    models = {
        "horse": run.load("horse"),
        "horse, with shape": run.load("horse").set_params(**WITH_SHAPE),
        "ObjCut.paper()": kept("paper", run),
        "GrabCut": ls.GrabCut(),
    }
    seconds = {name: [] for name in models}
    for image, (name, model) in product([images[0], *images], models.items()):
        segment = model.set_params(n_jobs=1).segment
        seconds[name].append(timed(segment, image, clock=time.thread_time)[1])
    each = {name: np.array(times[1:]) for name, times in seconds.items()}  # The first warms up.
    rows = {
        name: {
            "One thread, CPU ms": 1000 * times.mean(),
            "Times as fast as GrabCut": each["GrabCut"].mean() / times.mean(),
            "Share no slower than GrabCut": np.mean(times <= each["GrabCut"]),
        }
        for name, times in each.items()
    }
    run.record("objcut/speed", rows, horses=len(images))


if __name__ == "__main__":
    main(__doc__, {"scores": scores, "robustness": robustness, "speed": speed})
