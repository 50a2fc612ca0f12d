"""Train a shipped NICRF model; or set those beside the baselines, for accuracy or speed."""

import time
from functools import partial

import cv2
import numpy as np

import learnseg as ls
from experiments.measuring import ROOT, arguments, keep, median_seconds, peak_gigabytes, tabulate
from learnseg.datasets import load_dataset

CLASSES = {"pedestrian": "pedestrians", "car": "cars"}
TRIAL = {"n_samples": 200, "n_rounds": 10}


def train(name, quick):
    data = load_dataset(CLASSES[name], "train").subset(slice(8 if quick else None))
    model = ls.NICRF(n_jobs=2, **TRIAL if quick else {})
    model.fit(data.inputs, data.labels)
    costs = {"Processor seconds": time.process_time(), "Peak GB": peak_gigabytes()}
    tabulate(f"nicrf-training.{name}", {name: costs}, quick, {"parameters": model.get_params()})
    if not quick:
        model.save(ROOT / "learnseg" / "shipped" / f"{name}.h5")


def methods(name, quick):
    data = load_dataset(CLASSES[name], "train").subset(slice(8 if quick else None))
    return {
        name: ls.load(name),
        "nicrf-paper": ls.NICRF.paper(**TRIAL if quick else {}).fit(data.inputs, data.labels),
        "mean-mask": ls.MeanMask().fit(data.inputs, data.labels),
        "grabcut": ls.GrabCut(),
    }


def shrunk(item, mask, height=60):
    """Scale a photograph so that the window is `height` pixels tall."""
    image, window = item
    size = np.rint(np.array(mask.shape[::-1]) * height / (window[3] - window[1])).astype(int)
    image, share = (cv2.resize(a, size, interpolation=cv2.INTER_AREA) for a in (image, 1.0 * mask))
    return (image, np.multiply(window, np.tile(size / mask.shape[::-1], 2))), share > 0.5


def scores(quick):
    rows, trial = {}, {"split": "val", "limit": 3} if quick else {"split": "test"}
    for name, dataset in CLASSES.items():
        fitted = methods(name, quick)
        for windows in "tight", "loose":
            report = ls.compare_methods(fitted, dataset, windows=windows, **trial)
            keep(f"{dataset}-{windows}", report, quick)
            for run in report.runs:
                row = rows.setdefault("NICRF()" if run.name == name else run.name, {})
                row[f"{dataset.title()}, {windows}"] = run.scores["iou"]
        if name == "pedestrian":
            data = load_dataset(dataset, trial["split"]).subset(slice(trial.get("limit")))
            inputs, masks = zip(*map(shrunk, data.inputs, data.labels), strict=True)
            for row, model in zip(rows.values(), fitted.values(), strict=True):
                row["People 60 px tall"] = model.score(inputs, masks)
    tabulate("nicrf", rows, quick)


def speed(quick):
    rows = {}
    for name, dataset in CLASSES.items():
        inputs = list(load_dataset(dataset, "val").inputs[: 2 if quick else None : 2])
        fitted = {k: v.set_params(n_jobs=1) for k, v in methods(name, quick).items()}
        del fitted["mean-mask"]
        runs = {method: partial(model.predict, inputs) for method, model in fitted.items()}
        seconds = median_seconds(runs, 1, time.process_time)
        for method, total in seconds.items():
            rows[f"{dataset}: {method}"] = {
                "One thread, ms": 1000 * total / len(inputs),
                "Times as fast as GrabCut": seconds["grabcut"] / total,
            }
    tabulate("nicrf-speed", rows, quick)


PARTS = {**{name: partial(train, name) for name in CLASSES}, "scores": scores, "speed": speed}
options = arguments(__doc__, PARTS)
PARTS[options.part](options.quick)
