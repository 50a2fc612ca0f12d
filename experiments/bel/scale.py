"""The shipped detectors on enlarged photographs, at their working size and at the native scale."""

import time

import cv2
import numpy as np

import learnseg as ls
from experiments.backbones.train import BLEND
from experiments.bel.train import PHOTOGRAPH_PIXELS
from experiments.measuring import timed
from experiments.running import SHIPPED, main
from learnseg.edges.bel import shipped_network
from learnseg.features.thinning import thin
from learnseg.grouping.inputs import shrink_boundaries
from learnseg.io import read_model, write_model
from learnseg.io.storage import to_state
from learnseg.registry import METHODS

ZOOMS = (1.3, 1.5, 2, 3, 6)
N_THRESHOLDS = 25


def enlarged(array, zoom, interpolation=cv2.INTER_CUBIC):
    return cv2.resize(array, None, fx=zoom, fy=zoom, interpolation=interpolation)


def ods(run, maps, labels, thresholds=N_THRESHOLDS):
    return ls.evaluate_boundaries(maps, labels, thresholds=thresholds, n_jobs=run.jobs).ods


def reduced_ods(run, model, data, zoom):
    """Score each map at the labels' size, to which it returns by the maximum of each cell."""
    maps = [
        shrink_boundaries(model.detect(enlarged(image, zoom)), image.shape[:2])
        for image in data.images
    ]
    return ods(run, maps, data.labels)


def sizes(run):
    data, rows = run.data("bsds500", "val", count=20, quick=1), {}
    for name in ("edges", "edges-fast"):
        model = run.load(name)
        rows[name] = {f"×{zoom}": reduced_ods(run, model, data, zoom) for zoom in (1, *ZOOMS)}
    model.set_params(working_size=None)
    native = {f"×{zoom}": reduced_ods(run, model, data, zoom) for zoom in (1, *ZOOMS)}
    run.record("bel/scale.sizes", rows | {"edges-fast, native scale": native})


def full_size(run):
    """Score the full-size maps themselves, against labels that are enlarged and thinned again."""
    run.one_thread()
    data, model = run.data("bsds500", "val", count=8, quick=1), run.load("edges")
    row = {}
    for zoom in (1, 6):
        images = [enlarged(image, zoom) for image in data.images]
        labels = [
            [thin(enlarged(np.float32(one), zoom, cv2.INTER_LINEAR) > 0.3) for one in label[:2]]
            for label in data.labels
        ]
        row[f"ODS ×{zoom}"] = ods(run, model.predict(images), labels, np.linspace(0.15, 0.4, 6))
    photograph = cv2.resize(images[0], (400, 300) if run.quick else (4000, 3000))
    row["Seconds at 12 MP"] = timed(model.detect, photograph, clock=time.process_time)[1]
    run.record("bel/scale-full-size", {"edges": row})


def mark(run):
    """Give the shipped files the working size, precision and blend that training gives them."""
    run.models.mkdir(parents=True, exist_ok=True)
    for name, method in METHODS.items():
        if method.kind == "boundaries" and method.shipped:
            kind, parameters, state = read_model(SHIPPED / f"{name}.h5")
            state["working_size_"] = PHOTOGRAPH_PIXELS
            if name == "edges-deep":
                state["view_"]["backbone"]["precision"] = "fastest"
                parameters["blend"] = BLEND
                state["blended_network_"] = to_state(shipped_network("edges"))
            write_model(run.models / f"{name}.h5", kind, parameters, state)


if __name__ == "__main__":
    main(__doc__, {"sizes": sizes, "full-size": full_size, "mark": mark})
