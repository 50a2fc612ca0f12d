"""Train the shipped `edges-deep` on BSDS500, with no cache."""

import learnseg as ls
from experiments.bel.networks import trained_start
from experiments.bel.train import of_photographs, quick_settings
from experiments.measuring import process_costs
from experiments.running import main
from learnseg.backbones import Backbone

DINO, RESNET = "facebook/dinov2-small", "timm/resnet18.a1_in1k"
BLEND = 0.3


def fit_bel(run, data, **parameters):
    parameters |= quick_settings(ls.BEL) if run.quick else {}
    model = ls.BEL(target="lines", holdout=0, n_jobs=run.jobs, **parameters)
    return model.fit(data.images, data.labels)


def train(run):
    run.need("deep")
    backbone = Backbone(DINO, precision="fastest")
    with trained_start(run, "edges"):
        data = run.data("bsds500", "trainval")
        model = fit_bel(run, data, augment=1, blend=BLEND, backbone=backbone)
    run.record("backbones/training.edges-deep", {"edges-deep": process_costs()})
    run.save("edges-deep", of_photographs(model))


if __name__ == "__main__":
    main(__doc__, {"edges-deep": train})
