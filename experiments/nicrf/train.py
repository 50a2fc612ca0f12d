"""Train a shipped NICRF model."""

from copy import copy
from dataclasses import replace
from functools import partial

import learnseg as ls
from experiments.measuring import process_costs
from experiments.running import main

DATASETS = {"pedestrian": "pedestrians", "car": "cars"}
QUICK = {"n_cells": 512, "n_samples": 40, "n_rounds": 5}


def fit(run, preset, data, **parameters):
    model = preset(finder=False, n_jobs=run.jobs, **parameters, **QUICK if run.quick else {})
    return model.fit(data.inputs, data.labels)


def classifier_alone(model):
    """A model whose pairs have no say, and so without the bias that was learned beside them."""
    alone = copy(model).set_params(n_iterations=0)
    alone.weights_ = replace(model.weights_, bias=0.0)
    return alone


def train(name, run):
    model = fit(run, ls.NICRF, run.data(DATASETS[name], "train", quick=4))
    run.record(f"nicrf/training.{name}", {name: process_costs()}, parameters=model.get_params())
    run.save(name, model)


if __name__ == "__main__":
    main(__doc__, {name: partial(train, name) for name in DATASETS})
