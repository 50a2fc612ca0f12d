"""What each part of SemanticSegmenter is worth, on the validation splits of the six tasks."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np

import learnseg as ls
from experiments.few_labels.classes import CHANGES, SPLITS, by_task, fitted, iou, segmenter
from experiments.running import main
from learnseg.datasets.few_labels import FEW_LABEL_TASKS
from learnseg.metrics import evaluate_classes

# Masks are trained briefly, so that the table takes minutes.
EFFORTS = {"masks": 0.2, "strokes": 1}
# Each variant's changes to the recipes, and any name of `learnseg.semantic` that it replaces.
VARIANTS = {
    "masks": {
        "Everything": ({}, None),
        "One stage": ({"n_stages": 1}, None),
        "No texture": ({}, ("stages.texture_octaves", lambda octaves, n_planes: [])),
        "All octaves count alike": ({"falloff": 1, "context_falloff": 1, "input_noise": 0}, None),
        "No relighting, blur or noise": ({"lighting": 0, "blurred_share": 0, "noise": 0}, None),
        "No turns or zooms": ({"turned_share": 0, "zoom": 0}, None),
    },
    "strokes": {
        "Everything": ({}, None),
        "No guesses between strokes": ({}, ("strokes.best_class", lambda scores: -1)),
        "No correction for shares": ({}, ("strokes._PRIOR_POWER", 0)),
    },
}


def scores(model, labels, task, run):
    fitted(model, run.data(task, SPLITS[labels]))
    val = run.data(task, "val")
    return iou(model, val), iou(model, val, CHANGES["noise of 10 levels"])


def ablations(labels, run):
    rows = {}
    for name, (changes, swap) in VARIANTS[labels].items():
        model = segmenter(
            run, n_jobs=run.jobs, **({} if run.quick else {"effort": EFFORTS[labels]})
        )
        model.recipes = {key: replace(one, **changes) for key, one in model.recipes.items()}
        with patch(f"learnseg.semantic.{swap[0]}", swap[1]) if swap else nullcontext():
            plain, noisy = np.transpose(
                [scores(model, labels, task, run) for task in FEW_LABEL_TASKS]
            )
        row = by_task(plain.tolist()) | {"Mean with noise of 10 levels": noisy.mean()}
        rows[f"{labels.capitalize()}: {name[0].lower()}{name[1:]}"] = row
    run.record(f"few_labels/ablations.{labels}", rows)


def bel(run):
    """BEL on areas, with and without its darker and brighter copies."""
    rows = {}
    for copies in 0, 2:
        row = rows[f"BEL.fast(augment={copies})"] = {}
        for task in "few-cracks", "few-nuclei":
            model = ls.BEL.fast(target="areas", augment=copies, holdout=0, n_jobs=run.jobs)
            val = run.data(task, "val")
            maps = [one > 0.5 for one in fitted(model, run.data(task, "train")).predict(val.images)]
            scores = evaluate_classes(maps, val.labels, ignore=val.ignore)
            row[task.removeprefix("few-")] = scores.iou
    run.record("few_labels/bel", rows)


if __name__ == "__main__":
    main(__doc__, {labels: partial(ablations, labels) for labels in VARIANTS} | {"bel": bel})
