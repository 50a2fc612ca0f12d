"""Train the shipped `edges-deep` or `edges-deep-fast` on BSDS500, with no cache."""

from functools import partial

import learnseg as ls
from experiments.bel.train import of_photographs, quick_settings
from experiments.measuring import process_costs
from experiments.running import main
from learnseg.backbones import Backbone

DINO, RESNET = "facebook/dinov2-small", "timm/resnet18.a1_in1k"
MODELS = {
    "edges-deep": {"backbone": DINO},
    "edges-deep-fast": {
        "backbone": Backbone(RESNET, zoom=0.6),
        "features": "light",
        "cues": ("coarse-regions", "colours"),
        "settled": 0.1,
        "booster_params": {"n_trees": 320, "learning_rate": 0.08, "feature_budget": 180},
    },
}


def fit_bel(run, data, **parameters):
    parameters |= quick_settings(ls.BEL) if run.quick else {}
    model = ls.BEL(target="lines", holdout=0, n_jobs=run.jobs, **parameters)
    return model.fit(data.images, data.labels)


def train(name, run):
    run.need("deep")
    model = fit_bel(run, run.data("bsds500", "trainval"), augment=1, **MODELS[name])
    run.record(f"backbones/training.{name}", {name: process_costs()})
    run.save(name, of_photographs(model))


if __name__ == "__main__":
    main(__doc__, {name: partial(train, name) for name in MODELS})
