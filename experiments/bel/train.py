"""Train a shipped boundary model on BSDS500, and score its regions on the test split."""

from functools import partial

import learnseg as ls
from experiments.bel.networks import PHOTOGRAPH_PIXELS, trained_start
from experiments.measuring import peak_gigabytes, timed
from experiments.running import main

# A network leaves the trees little to do, and more of them or of their views gained nothing.
AFTER_A_NETWORK = {
    "views": ("grey", "colour", "gradients"),
    "features": "light",
    "cues": ("coarse-regions", "colours"),
    "booster_params": {"n_trees": 150, "learning_rate": 0.06, "feature_budget": 80},
    "augment": 1,
    "closure": 0.2,
}
MODELS = {
    "edges": (partial(ls.BEL, start="edges", **AFTER_A_NETWORK), "trainval"),
    "edges-deep-fast": (partial(ls.BEL, start="edges-deep-fast", **AFTER_A_NETWORK), "trainval"),
    "edges-fast": (ls.BEL.fast, "trainval"),
    "edges-paper": (ls.BEL.paper, "train"),
}


def quick_settings(preset):
    """The parameters that make `BEL`, `BEL.fast` or `BEL.paper` train in a moment."""
    if preset == ls.BEL.paper:
        return {"n_features": 300, "booster_params": {"n_stumps": 5, "max_nodes": 3}}
    return {
        "booster_params": {"n_trees": 5, "max_depth": 1, "n_samples": 1000, "batch_samples": 300}
    }


def of_photographs(model):
    """Have a model of BSDS500 shrink larger photographs to the size of that set's."""
    model.working_size_ = PHOTOGRAPH_PIXELS
    return model


def train(name, run):
    preset, split = MODELS[name]
    data, test = run.data("bsds500", split), run.data("bsds500", "test")
    small = quick_settings(preset) if run.quick else {}
    model = preset(target=data.target, holdout=0, n_jobs=run.jobs, **small)
    with trained_start(run, model.start):
        _, seconds = timed(model.fit, data.images, data.labels)
    row = {"Trained on": split, "Training, s": seconds, "Peak GB": peak_gigabytes()}
    run.save(name, of_photographs(model))

    hierarchies = [ls.segment_regions(model.detect(image, thin=False)) for image in test.images]
    regions = ls.evaluate_regions(hierarchies, test.segmentations, n_jobs=run.jobs)
    row |= {"Covering": regions.covering_ods, "PRI": regions.pri_ods, "VI": regions.vi_ods}
    run.record(f"bel/training.{name}", {name: row}, parameters=model.get_params())


if __name__ == "__main__":
    main(__doc__, {name: partial(train, name) for name in MODELS})
