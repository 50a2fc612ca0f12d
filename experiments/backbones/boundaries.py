"""Boosting over a pretrained network: its settings, the shipped model, and how few labels do."""

import time
from functools import partial

from matplotlib.figure import Figure
from skimage.color import rgb2gray
from skimage.feature import canny

import learnseg as ls
from experiments.measuring import (
    CACHE,
    ROOT,
    arguments,
    headline,
    median_seconds,
    peak_gigabytes,
    tabulate,
    timed,
)
from learnseg.backbones import Backbone
from learnseg.compare import Run
from learnseg.datasets import load_dataset

DINO = "facebook/dinov2-small"
CHOICES = {
    "None": None,
    "ResNet-18, stages 2 and 3": Backbone("timm/resnet18.a1_in1k", zoom=1),
    "DINOv2-small, layers 4, 8, 12": Backbone(DINO, (4, 8, 12), zoom=1),
    "The same in float32": Backbone(DINO, (4, 8, 12), zoom=1, precision="float32"),
    "The same at zoom 0.7": Backbone(DINO, (4, 8, 12), zoom=0.7),
    "Layers 3, 6, 9": Backbone(DINO, (3, 6, 9), zoom=1),
    "Layers 3, 6, 9 at zoom 1.3": Backbone(DINO, (3, 6, 9), zoom=1.3),
    "Layers 2, 4, 6": Backbone(DINO, (2, 4, 6), zoom=1),
}


def spaced(data, count):
    return data.subset(range(0, len(data), len(data) // count)[:count])


def choices(quick):
    """One stage on 25 training images, scored on 33 of val."""
    train = spaced(load_dataset("bsds500", "train"), 2 if quick else 25)
    val, rows = spaced(load_dataset("bsds500", "val"), 1 if quick else 33), {}
    for name, backbone in CHOICES.items():
        model = ls.BEL(
            backbone=backbone, target="lines", n_stages=1, augment=0, holdout=0, n_jobs=1
        )
        model.fit(train.images, train.labels)
        maps, seconds = timed(model.predict, val.images, clock=time.process_time)
        scores = ls.evaluate_boundaries(maps, val.labels, n_jobs=1)
        rows[name] = {**headline(scores), "Seconds an image": seconds / len(val)}
        print(name, rows[name], flush=True)
    tabulate("backbone-choices", rows, quick)


def train(quick):
    """`edges-deep`, with no cache."""
    data = spaced(load_dataset("bsds500", "trainval"), 2 if quick else 300)
    model = ls.BEL(backbone=DINO, target="lines", augment=1, holdout=0, n_jobs=2)
    model.fit(data.images, data.labels)
    costs = {"Processor seconds": time.process_time(), "Peak GB": peak_gigabytes()}
    tabulate("backbone-training", {"edges-deep": costs}, quick)
    if not quick:
        model.save(ROOT / "learnseg" / "shipped" / "edges-deep.h5")


def speed(quick):
    images = list(load_dataset("bsds500", "val").images[: 1 if quick else 8])
    greys, model = [rgb2gray(image) for image in images], ls.load("edges-deep").set_params(n_jobs=1)
    runs = {"canny": lambda: [canny(g, 2) for g in greys], "deep": partial(model.predict, images)}
    seconds = median_seconds(runs, 1 if quick else 3, time.process_time)
    row = {"One thread, ms": 1000 * seconds["deep"] / len(images)}
    row["Times Canny"] = seconds["deep"] / seconds["canny"]
    tabulate("backbone-speed", {"edges-deep": row}, quick)


def curve(quick):
    """Test ODS against the number of training images. The last point is the shipped models'."""
    data, rows = load_dataset("bsds500", "train"), {}
    test = spaced(load_dataset("bsds500", "val"), 1) if quick else load_dataset("bsds500", "test")
    kinds = {"BEL()": (None, "edges"), "With the backbone": (DINO, "edges-deep")}
    for count in (2,) if quick else (3, 10, 30):
        some, rows[count] = spaced(data, count), {}
        for name, (backbone, _) in kinds.items():
            model = ls.BEL(backbone=backbone, target="lines", holdout=0, cache=backbone and CACHE)
            rows[count][name] = model.fit(some.images, some.labels).score(test.images, test.labels)
    runs = {k: Run.load(ROOT / "results" / "bsds500" / f"{v[1]}.json") for k, v in kinds.items()}
    rows[300] = {name: run.scores["ods"] for name, run in runs.items()}
    tabulate("backbone-curve", {f"{count} images": row for count, row in rows.items()}, quick)
    axes = Figure(figsize=(5, 3.5), layout="constrained").subplots()
    for name in kinds:
        axes.semilogx(list(rows), [row[name] for row in rows.values()], "o-", label=name)
    axes.axhline(0.803, color="grey", linestyle=":", label="Humans (published)")
    axes.set_xticks(list(rows), list(map(str, rows)))
    axes.set(xlabel="Training images", ylabel="ODS on BSDS500 test")
    axes.legend()
    if not quick:
        axes.figure.savefig(ROOT / "results" / "backbone-curve.png", dpi=110)


def windows(quick):
    """NICRF from 171 copies of the fit pedestrians, scored on val."""
    fit = spaced(load_dataset("pedestrians", "fit"), 4 if quick else 171)
    val, rows = spaced(load_dataset("pedestrians", "val"), 1 if quick else 49), {}
    for layers, zoom in ((3, 6, 9), 1.5), ((6, 9, 12), 1.5), ((3, 6, 9), 2.1), ((6, 9, 12), 2.1):
        model = ls.NICRF(backbone=Backbone(DINO, layers, zoom), n_samples=16 if quick else 171)
        score = model.fit(fit.inputs, fit.labels).score(val.inputs, val.labels)
        rows.setdefault(f"Layers {layers}", {})[f"Zoom {zoom}"] = score
        print(layers, zoom, score, flush=True)
    tabulate("backbone-windows", rows, quick)


def objects(name, count, tuned, quick):
    """Mean IoU, in tight windows where the set has them. A backbone needs few training copies."""
    data = load_dataset(name, "train")
    data = spaced(data, 4 if quick else count or len(data))
    kind, copies = (ls.ObjCut, "n_copies") if data.windows is None else (ls.NICRF, "n_samples")
    sizes = {copies: 40 if quick else 160 if count else 500}
    model = kind(backbone=Backbone(DINO, (6, 9, 12), 2.1) if tuned else DINO, **sizes).fit(
        data.inputs, data.labels
    )
    test = spaced(load_dataset(name, "val"), 2) if quick else load_dataset(name, "test")
    label = f"{name.title()}, {kind.__name__} from {len(data)} objects" + ", tuned" * tuned
    row = {"IoU †": model.score(test.inputs, test.labels)}
    tabulate(f"backbone-objects.{name}-{len(data)}" + "_tuned" * tuned, {label: row}, quick, sizes)


PARTS = {part.__name__: part for part in (choices, windows, train, speed, curve)}
for suffix, tuned in ("", False), ("-tuned", True):
    for name in "pedestrians", "cars", "horses":
        PARTS[name + suffix] = partial(objects, name, None, tuned)
    PARTS["ten-horses" + suffix] = partial(objects, "horses", 10, tuned)
options = arguments(__doc__, PARTS)
PARTS[options.part](options.quick)
