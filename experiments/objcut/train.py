"""Train the shipped `horse` from masks, or the shipped `cow` from one clip without its masks."""

from contextlib import nullcontext
from unittest import mock

import learnseg as ls
from experiments.measuring import process_costs
from experiments.running import main
from learnseg.datasets import load_dataset

QUICK = {"n_copies": 32, "n_rounds": 3}
COW = {"n_copies": 1200, "n_rounds": 180}
# Chosen on the validation cows. Training does not read them.
COW_CUT = {"shape_weight": 3.0, "colour_weight": 0.0, "smoothness": 0.3}


def trained(run, fit, *examples):
    """Call `fit`. A quick run sets the detection threshold from one empty scene, not dozens."""
    fewer = mock.patch("learnseg.objcut.detection._EMPTY_SCENES", 1)
    with fewer if run.quick else nullcontext():
        return fit(*examples)


def paper_on_horses(run, split="train"):
    data = run.data("horses", split, quick=2)
    return trained(run, ls.ObjCut.paper(n_jobs=run.jobs).fit, data.inputs, data.labels)


def cow_clip(run):
    frames = load_dataset("davis", "cows").clips[0].frames
    return [frame[::4, ::4].copy() for frame in frames[:3]] if run.quick else frames


def horse(run):
    data = run.data("horses", "train", quick=8)  # Fewer would train no pixel classifier.
    model = ls.ObjCut(n_jobs=run.jobs, **QUICK if run.quick else {})
    trained(run, model.fit, data.inputs, data.labels)
    run.record("objcut/training.horse", {"horse": process_costs()}, parameters=model.get_params())
    run.save("horse", model)


def cow(run):
    model = ls.ObjCut(n_jobs=run.jobs, **QUICK if run.quick else COW)
    trained(run, model.fit_video, [cow_clip(run)])
    run.record("objcut/training.cow", {"cow": process_costs()}, parameters=model.get_params())
    run.save("cow", model.set_params(**COW_CUT))


if __name__ == "__main__":
    main(__doc__, {"horse": horse, "cow": cow})
