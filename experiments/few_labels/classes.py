"""SemanticSegmenter on six tasks with a few labelled images: scores, robustness, speed and size.

Models are kept in work/, where `robustness` and `speed` find those of `masks` and `strokes`.
"""

import time
from functools import partial

import numpy as np

import learnseg as ls
from experiments.few_labels.peers import UNet, trained_forest
from experiments.measuring import median_seconds, peak_gigabytes, ratio, timed
from experiments.running import main
from learnseg.datasets.few_labels import FEW_LABEL_TASKS
from learnseg.metrics import evaluate_classes

BACKBONE = "facebook/dinov2-small"
SPLITS = {"masks": "train", "strokes": "strokes"}
# The values are not clipped to 8 bits afterwards, which would turn whole images white.
CHANGES = {
    "half the gain": lambda image, rng: np.rint(image / 2).astype(np.uint8),
    "double the gain": lambda image, rng: image * np.float32(2),
    "an offset of 40": lambda image, rng: image + np.float32(40),
    "noise of 5 levels": lambda image, rng: image + 5 * rng.standard_normal(image.shape, "f4"),
    "noise of 10 levels": lambda image, rng: image + 10 * rng.standard_normal(image.shape, "f4"),
}
processor_timed = partial(timed, clock=time.process_time)


def segmenter(run, **parameters):
    return ls.SemanticSegmenter(**{"effort": 0.02 if run.quick else 1, "n_jobs": 1, **parameters})


def fitted(model, data):
    return model.fit(list(data.images), list(data.labels), list(data.ignore))


def iou(model, data, change=lambda image, rng: image):
    rng = np.random.default_rng(0)
    maps = [model.segment(change(image, rng)) for image in data.images]
    return evaluate_classes(maps, data.labels, ignore=data.ignore).iou


def by_task(values):
    row = {task.removeprefix("few-"): v for task, v in zip(FEW_LABEL_TASKS, values, strict=True)}
    return row | {"Mean": float(np.mean(values))}


def kept_model(run, labels, task):
    file = run.work / "classes" / f"{labels}-{task}.h5"
    return ls.load(file).set_params(n_jobs=1) if file.exists() else train(run, labels, task)[0]


def train(run, labels, task, **backbone):
    data = run.data(task, SPLITS[labels])
    fitted(segmenter(run, effort=0.01), data)  # Loads the kernels.
    model, seconds = processor_timed(fitted, segmenter(run, **backbone), data)
    if not backbone:
        (run.work / "classes").mkdir(parents=True, exist_ok=True)
        model.save(run.work / "classes" / f"{labels}-{task}.h5")
    return model, seconds


def scores(labels, deep, run):
    """One row: the IoU on each test split, and processor seconds."""
    run.one_thread()
    backbone = {}
    if deep:
        run.need("deep")
        backbone = {"backbone": BACKBONE, "cache": run.work / "backbone-maps"}
    ious, fits = [], []
    for task in FEW_LABEL_TASKS:
        model, seconds = train(run, labels, task, **backbone)
        ious.append(iou(model, run.data(task, "test")))
        fits.append(seconds)
    row = by_task(ious)
    if not deep:  # A backbone's time depends on whether its maps were in the cache.
        row |= {"Mean seconds to fit": np.mean(fits), "Most seconds to fit": max(fits)}
    label = f"{labels.capitalize()}: SemanticSegmenter" + " with DINOv2 †" * deep
    run.record(f"few_labels/classes.{labels}" + "-deep" * deep, {label: row})


def robustness(run):
    """The IoU that each change to the test images loses."""
    run.one_thread()
    rows, tests = {}, [run.data(task, "test") for task in FEW_LABEL_TASKS]
    for labels in SPLITS:
        pairs = [
            (kept_model(run, labels, t), d) for t, d in zip(FEW_LABEL_TASKS, tests, strict=True)
        ]
        plain = np.array([iou(*pair) for pair in pairs])
        for name, change in CHANGES.items():
            lost = plain - [iou(*pair, change) for pair in pairs]
            rows[f"{labels.capitalize()}, {name}"] = by_task(lost.round(3).tolist())
    run.record("few_labels/robustness", rows)


def speed(run):
    """Processor seconds a megapixel, on one validation image of a grey and of two colour tasks."""
    run.one_thread()
    run.need("deep")
    rows = {}
    for task in "few-membranes", "few-roads", "few-scenes":
        image, ours = run.data(task, "val").images[0], kept_model(run, "masks", task)
        # Its weights do not change a U-Net's time.
        unet = UNet().build(np.atleast_3d(image).shape[2], len(ours.classes_))
        unet.layers_.eval()
        models = {"SemanticSegmenter": ours, "Forest": trained_forest(run, task), "U-Net": unet}
        calls = {name: partial(model.segment, image) for name, model in models.items()}
        seconds = median_seconds(calls, 3, time.process_time)
        row = {name: 1e6 * spent / np.prod(image.shape[:2]) for name, spent in seconds.items()}
        own = seconds.pop("SemanticSegmenter")
        row |= {f"{name} ÷ ours": ratio(spent, own) for name, spent in seconds.items()}
        rows[task.removeprefix("few-")] = row
    run.record("few_labels/speed", rows)


def large_image(run):
    """Segment mosaics of an RGB image. The peak memory is that of the process so far."""
    run.one_thread()
    model, rows = kept_model(run, "masks", "few-roads"), {}
    image = run.data("few-roads", "val").images[0]
    model.segment(image)
    for repeats in (2, 2), (5, 6), (10, 13):
        mosaic = np.tile(image, (*repeats, 1))
        found, seconds = processor_timed(model.segment, mosaic)
        label = f"Segment {found.size / 1e6:.1f} megapixels"
        rows[label] = {"Processor seconds": seconds, "Peak GB": peak_gigabytes()}
    mosaic = np.tile(image, (4, 4, 1))
    tiled, model.reach = model.segment(mosaic), len(mosaic)
    differing = float(np.mean(tiled != model.segment(mosaic)))
    rows["Four tiles against one"] = {"Share of pixels that differ": differing}
    run.record("few_labels/sizes.image", rows)


def many_images(run):
    """Fit on ten times the images of the task that has most pixels."""
    run.one_thread()
    data = run.data("few-membranes", "train")
    data = data.subset(list(range(len(data))) * 10)
    seconds = processor_timed(fitted, segmenter(run), data)[1]
    row = {"Processor seconds": seconds, "Peak GB": peak_gigabytes()}
    run.record("few_labels/sizes.training", {f"Fit on {len(data)} images of membranes": row})


if __name__ == "__main__":
    experiments = {
        labels + "-deep" * deep: partial(scores, labels, deep)
        for deep in (False, True)
        for labels in SPLITS
    }
    others = {"robustness": robustness, "speed": speed}
    main(__doc__, experiments | others | {"large-image": large_image, "many-images": many_images})
