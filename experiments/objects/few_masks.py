"""Teach NICRF horses, a class that `object` was not taught, from ten masks and from all of them."""

import time

import numpy as np

from experiments.measuring import timed
from experiments.nicrf.train import fit
from experiments.running import main
from learnseg import NICRF
from learnseg.datasets import Dataset
from learnseg.features.geometry import mask_box
from learnseg.segmenters.windows import jittered

FEW = 10


def in_windows(data, error=0):
    """The set has no windows, so each horse gets its own box, which errs by `error`."""
    images, masks, rng = list(data.images), list(data.labels), np.random.default_rng(0)
    windows = [jittered(mask_box(mask), rng, error) for mask in masks]
    return Dataset(data.name, data.ids, images, masks, task="masks", windows=windows)


def few_masks(run):
    run.one_thread()
    test = run.data("horses", "test", count=63, quick=1)
    tests = {"IoU, tight": in_windows(test), "IoU, loose": in_windows(test, 1)}

    def scores(model):
        return {title: model.score(data.inputs, data.labels) for title, data in tests.items()}

    rows = {"object, as shipped": scores(run.load("object"))}
    for count, start in (FEW, "object"), (FEW, None), (None, "object"):
        data = in_windows(run.data("horses", "train", count=count))
        model, seconds = timed(fit, run, NICRF, data, start=start, clock=time.process_time)
        row = f"{len(data)} masks" + ", with start=None" * (start is None)
        rows[row] = scores(model) | {"Processor seconds to fit": seconds}
        if count and start:
            few = data.inputs, data.labels
            effort, clock = 0.01 if run.quick else 1, time.process_time
            seconds += timed(model.fit_finder, *few, effort=effort, clock=clock)[1]
            rows[row]["With the finder"] = seconds
    run.record("objects/few-masks", rows)


if __name__ == "__main__":
    main(__doc__, few_masks)
