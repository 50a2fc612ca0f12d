"""Train `object` and `object-deep`. Both are NICRFs that start from one `network`.

Train that first. It goes to the folder work; without it, the others start from the shipped one.
"""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from unittest.mock import patch

from experiments.backbones.train import DINO
from experiments.measuring import process_costs
from experiments.nicrf.train import QUICK
from experiments.objects.training.crops import cropped, sources
from experiments.running import main
from learnseg._lazy import LazySequence
from learnseg.backbones import Backbone
from learnseg.edges.shipped import quick_detector
from learnseg.fingerprints import Fingerprints
from learnseg.io import read_model, write_model
from learnseg.io.storage import from_state, to_state
from learnseg.nicrf import NICRF, pixel_unaries
from learnseg.nicrf.network import WindowNetwork

N_CROPS, N_STEPS = 9000, 5000
# Each model's parameters, and how many objects it takes of each set beside ECSSD.
MODELS = {
    "object": ({"n_samples": 1950}, 60),
    "object-deep": (
        {"n_samples": 700, "n_rounds": 600, "backbone": Backbone(DINO, (6, 9, 12))},
        25,
    ),
}


def network(run):
    run.need("deep")
    import torch

    from experiments.objects.training.descent import descend

    torch.set_num_threads(run.jobs)
    photographs, detector = sources(run), quick_detector()
    images = [image for some in photographs.values() for image, masks in some if masks]
    seen = replace(Fingerprints.of(images, run.jobs), shipped_as="object")
    draw = cropped(photographs, detector, 20 if run.quick else N_CROPS, run.jobs)
    trained = WindowNetwork(descend(draw, 2 if run.quick else N_STEPS).folded(), seen)
    run.work.mkdir(parents=True, exist_ok=True)
    parts = to_state({"network": trained, "detector": detector})
    write_model(run.work / "network.h5", "start", {}, parts)
    run.record("objects/training.network", {"The network": process_costs()})


def trained_start(run):
    """Within this, NICRF starts from the network that was trained into this output, if any."""
    if not (path := run.work / "network.h5").exists():
        return nullcontext()
    parts = from_state(read_model(path)[2])
    return patch.object(
        pixel_unaries, "shipped_start", lambda: (parts["network"], parts["detector"])
    )


def train(name, run):
    parameters, count = MODELS[name]
    if "backbone" in parameters:
        run.need("deep")
    sets = [run.data("ecssd", "train")]
    sets += [run.data(one, "fit", count=count) for one in ("pedestrians", "cars")]
    places = [(data, index) for data in sets for index in range(len(data))]
    inputs = LazySequence(lambda place: place[0].inputs[place[1]], places)
    masks = LazySequence(lambda place: place[0].labels[place[1]], places)
    model = NICRF(finder=False, n_jobs=run.jobs, **parameters | (QUICK if run.quick else {}))
    with trained_start(run):
        model.fit(inputs, masks)
    run.record(f"objects/training.{name}", {name: process_costs()})
    run.save(name, model)


if __name__ == "__main__":
    main(__doc__, {"network": network, **{name: partial(train, name) for name in MODELS}})
