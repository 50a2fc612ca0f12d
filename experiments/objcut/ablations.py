"""What each of ObjCut's terms and solvers is worth, on horses that are taken to be present."""

import time
from copy import copy
from dataclasses import replace
from itertools import product

from experiments.measuring import timed
from experiments.objcut.train import paper_on_horses
from experiments.running import main
from learnseg.objcut import Exemplars

# What `smoothness` chose for each term alone. Both together are the presets.
SHAPE_ALONE = {"colour_weight": 0, "smoothness": 0.3}
APPEARANCE_ALONE = {"shape_weight": 0, "smoothness": 1}


def variant(model, shapes=None, **parameters):
    other = copy(model).set_params(threshold=None, **parameters)
    other.shapes_ = shapes or model.shapes_
    return other


def smoothness(run):
    model, val, rows = paper_on_horses(run, "fit"), run.data("horses", "val", quick=1), {}
    terms = {"both": {}, "shape alone": SHAPE_ALONE, "appearance alone": APPEARANCE_ALONE}
    for (name, chosen), weight in product(terms.items(), (1,) if run.quick else (0.3, 1, 3)):
        iou = variant(model, **chosen | {"smoothness": weight}).score(val.inputs, val.labels)
        rows.setdefault(name, {})[f"Smoothness {weight}"] = iou
    run.record("objcut/tuning", rows)


def terms(run):
    exemplars = Exemplars.from_masks(run.data("horses", "train").labels)
    data, rows = run.data("horses", "test").subset(slice(None, None, 3)), {}
    models = {"ObjCut.paper()": paper_on_horses(run), "ObjCut()": run.load("horse")}
    for column, model in models.items():
        variants = {
            "Shape and appearance": variant(model),
            "Appearance alone": variant(model, **APPEARANCE_ALONE),
            "The best pose alone": variant(model, n_samples=1),
            "Whole-object exemplars": variant(model, exemplars),
            "1 iteration": variant(model, n_iterations=1),
            "4 iterations": variant(model, n_iterations=4),
        }
        if model.unaries == "colours":
            variants["Shape alone"] = variant(model, **SHAPE_ALONE)
        for name, changed in variants.items():
            rows.setdefault(name, {})[column] = changed.score(
                data.inputs, data.labels, allow_seen=run.quick
            )
    run.record("objcut/ablations", rows, horses=len(data))


def solvers(run):
    """Training uses --jobs, and the timing one thread."""
    run.need("socp")
    model, rows = paper_on_horses(run).set_params(n_jobs=1), {}
    data = run.data("horses", "test", quick=1).subset(slice(16))
    for solver in "bp", "gbp", "socp":
        # The solver chooses the best pose; sampling is always by sum-product BP.
        best = variant(model, replace(model.shapes_, solver=solver), n_samples=1, n_iterations=1)
        if not run.quick:
            best.segment(data.images[0])  # Loads the kernels.
        iou, seconds = timed(best.score, data.inputs, data.labels, clock=time.thread_time)
        rows[solver] = {"IoU": iou, "CPU s each": seconds / len(data)}
    run.record("objcut/solvers", rows, horses=len(data))


if __name__ == "__main__":
    main(__doc__, {"terms": terms, "smoothness": smoothness, "solvers": solvers})
