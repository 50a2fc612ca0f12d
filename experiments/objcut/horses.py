"""Train the shipped `horse`; or measure ObjCut's accuracy, parts, robustness and speed.

`tuning` searches the weights on validation horses. The other parts score the test horses.
"""

import copy
import time
from dataclasses import replace
from itertools import product

import cv2
import numpy as np

import learnseg as ls
from experiments.measuring import ROOT, WORK, arguments, keep, peak_gigabytes, tabulate
from learnseg.datasets import load_dataset
from learnseg.objcut import Exemplars
from learnseg.segmenters import check_window
from learnseg.segmenters.objects import tight_windows

SLOW_ROWS = 16  # The horses on which the solvers are compared.
# What `tuning` chose for each term alone. Both together are the presets.
SHAPE_ALONE = {"colour_weight": 0, "smoothness": 0.3}
APPEARANCE_ALONE = {"shape_weight": 0, "smoothness": 1}


def horses(split, quick):
    scored = split == "test"
    data = load_dataset("horses", "val" if quick and scored else split)
    return data.subset(slice((2 if scored else 10) if quick else None))


def train(quick):
    data = horses("train", quick)
    model = ls.ObjCut(n_jobs=2, **{"n_copies": 100, "n_rounds": 10} if quick else {})
    model.fit(data.inputs, data.labels)
    costs = {"Processor seconds": time.process_time(), "Peak GB": peak_gigabytes()}
    tabulate("objcut-training", {"horse": costs}, quick, {"parameters": model.get_params()})
    if not quick:
        model.save(ROOT / "learnseg" / "shipped" / "horse.h5")


def paper(quick, split="train"):
    """The published configuration, which is kept between parts. Delete its file to train again."""
    path, data = WORK / f"objcut-paper-{split}{'-quick' * quick}.h5", horses(split, quick)
    if not path.exists():
        WORK.mkdir(exist_ok=True)
        ls.ObjCut.paper().fit(data.inputs, data.labels).save(path)
    return ls.load(path)


def iou(found, truth):
    return np.count_nonzero(found & truth) / np.count_nonzero(found | truth)


def variant(model, shapes=None, **parameters):
    other = copy.copy(model).set_params(**parameters)
    other.shapes_ = shapes or model.shapes_
    return other


def overlaps(variants, data):
    """Each variant's IoU on each horse. They share the detection, and the poses where they can."""
    first, rows = next(iter(variants.values())), {name: [] for name in variants}
    for image, truth in zip(data.images, data.labels, strict=True):
        sighting = variant(first, threshold=None)._detect(image, check_window(None, image.shape))[1]
        proposals = {}
        for name, model in variants.items():
            if model.shapes_ not in proposals:
                proposals[model.shapes_] = model._propose(sighting)
            outcome = model._cut(sighting, proposals[model.shapes_])
            patch = sighting.excerpt.patch(outcome.probabilities)
            rows[name].append(iou(patch.whole_mask(image.shape), truth > 0))
    return {name: np.array(row) for name, row in rows.items()}


def tuning(quick):
    model, variants = paper(quick, "fit"), {}
    terms = {"both": {}, "shape alone": SHAPE_ALONE, "appearance alone": APPEARANCE_ALONE}
    for (name, chosen), smoothness in product(terms.items(), (0.3, 1, 3)):
        variants[name, smoothness] = variant(model, **chosen | {"smoothness": smoothness})
    rows = {}
    for (name, smoothness), row in overlaps(variants, horses("val", quick)).items():
        rows.setdefault(name, {})[f"Smoothness {smoothness}"] = row.mean()
    tabulate("objcut-tuning", rows, quick)


def scores(quick):
    data = horses("train", quick)
    methods = {
        "horse": ls.load("horse"),
        "objcut-paper": paper(quick),
        "mean-mask": ls.MeanMask().fit(data.inputs, data.labels),
        "grabcut": ls.GrabCut(),
    }
    trial = {"split": "val", "limit": 2} if quick else {"split": "test"}
    keep("horses", ls.compare_methods(methods, "horses", **trial), quick)


def ablations(quick):
    exemplars = Exemplars.from_masks(horses("train", quick).labels)
    data, rows = horses("test", quick).subset(slice(None, None, 3)), {}
    for column, model in {"ObjCut.paper()": paper(quick), "ObjCut()": ls.load("horse")}.items():
        variants = {
            "Shape and appearance": model,
            "Appearance alone": variant(model, **APPEARANCE_ALONE),
            "The best pose alone": variant(model, n_samples=1),
            "Whole-object exemplars": variant(model, exemplars),
            "1 iteration": variant(model, n_iterations=1),
            "4 iterations": variant(model, n_iterations=4),
        }
        if model.unaries == "colours":
            variants["Shape alone"] = variant(model, **SHAPE_ALONE)
        for name, row in overlaps(variants, data).items():
            rows.setdefault(name, {})[column] = row.mean()
    tabulate("objcut-ablations", rows, quick, {"horses": len(data)})


def solvers(quick):
    model, data, rows = paper(quick), horses("test", quick).subset(slice(SLOW_ROWS)), {}
    for solver in "bp", "gbp", "socp":
        # The solver chooses the best pose; sampling is always by sum-product BP.
        best = variant(model, replace(model.shapes_, solver=solver), n_samples=1, n_iterations=1)
        overlaps({solver: best}, data.subset([0]))
        start = time.thread_time()
        mean = overlaps({solver: best}, data)[solver].mean()
        rows[solver] = {"IoU": mean, "CPU s each": (time.thread_time() - start) / len(data)}
    tabulate("objcut-solvers", rows, quick, {"horses": len(data)})


def pasted(image, mask, scene, rng):
    """Cut a horse out, and put it to one side of a scene at a third of that one's width."""
    x0, y0, x1, y1 = map(int, tight_windows(mask)[0])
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


def robustness(quick):
    data, split, rng = horses("test", quick), "val" if quick else "test", np.random.default_rng(0)
    images, masks = list(data.images), list(data.labels)
    scenes = load_dataset("bsds500", split).images
    moved = [pasted(*three, rng) for three in zip(images, masks, scenes, strict=False)]
    cars = load_dataset("cars", split).images[: 2 if quick else None]
    streets = list({image.tobytes(): image for image in cars}.values())
    mirrored = [(image[:, ::-1], mask[:, ::-1]) for image, mask in zip(images, masks, strict=True)]
    rows = {}
    for name, step in ("ObjCut()", 1), ("ObjCut.paper(), every third", 3):
        model = (ls.load("horse") if step == 1 else paper(quick)).set_params(n_jobs=1)
        rows[name] = {
            "Mirrored": model.score(*zip(*mirrored[::step], strict=True)),
            "Pasted": model.score(*zip(*moved[::step], strict=True)),
            "Streets with a mask": np.mean([mask.any() for mask in model.predict(streets[::step])]),
        }
    tabulate("objcut-robustness", rows, quick, {"streets": len(streets)})


def speed(quick):
    images = list(horses("test", quick).images[::5])
    models = {"ObjCut()": ls.load("horse"), "ObjCut.paper()": paper(quick), "GrabCut": ls.GrabCut()}
    seconds = {name: [] for name in models}
    for image, (name, model) in product([images[0], *images], models.items()):
        start = time.thread_time()
        model.set_params(n_jobs=1).segment(image)
        seconds[name].append(time.thread_time() - start)
    each = {name: np.array(times[1:]) for name, times in seconds.items()}  # The first warms up.
    rows = {
        name: {
            "One thread, CPU ms": 1000 * times.mean(),
            "Times as fast as GrabCut": each["GrabCut"].mean() / times.mean(),
            "Share no slower than GrabCut": np.mean(times <= each["GrabCut"]),
        }
        for name, times in each.items()
    }
    tabulate("objcut-speed", rows, quick, {"horses": len(images)})


PARTS = {
    part.__name__: part for part in (train, tuning, scores, ablations, solvers, robustness, speed)
}
options = arguments(__doc__, PARTS)
PARTS[options.part](options.quick)
