"""Train `object` and `object-deep`. Both are NICRFs that start from one `network`.

Train that first. It goes to the folder work; without it, each later step
starts from the shipped one.
"""

from dataclasses import replace
from functools import partial
from unittest.mock import patch

from experiments.backbones.train import DINO
from experiments.measuring import process_costs
from experiments.nicrf.train import QUICK
from experiments.objects.training.crops import Crops, any_object, reduced, sources
from experiments.running import main
from learnseg._lazy import LazySequence
from learnseg.backbones import Backbone
from learnseg.edges.shipped import quick_detector
from learnseg.fingerprints import Fingerprints
from learnseg.io import read_model, write_model
from learnseg.io.storage import from_state, to_state
from learnseg.nicrf import NICRF, pixel_unaries
from learnseg.nicrf.network import N_PLANES, WindowNetwork

# Each level's features, and its clusters.
SIZES = (48, 64, 64, 80, 80), (16, 16, 16, 16)
N_STEPS, RATE = 10_000, 7e-3
# Each model's parameters, and how many objects it takes of each set beside ECSSD.
MODELS = {
    "object": ({"n_samples": 1950, "look_again": True}, 60),
    "object-deep": (
        {"n_samples": 1150, "n_rounds": 600, "backbone": Backbone(DINO, (6, 9, 12))},
        25,
    ),
}


def network(run):
    run.need("deep")
    from experiments.objects.training.descent import new_network
    from experiments.objects.training.replay import trained_on

    photographs, detector = sources(run, ("train", "val")), quick_detector()
    images = [image for some in photographs.values() for image, masks in some if masks]
    seen = replace(Fingerprints.of(images, run.jobs), shipped_as="object")
    objects = {
        name: [reduced(image, mask) for image, masks in some for mask in masks]
        for name, some in photographs.items()
    }
    crops = Crops(partial(any_object, objects), detector)
    layers = trained_on(run, crops, N_STEPS, lambda _: new_network(N_PLANES, *SIZES), RATE)
    run.work.mkdir(parents=True, exist_ok=True)
    parts = to_state({"network": WindowNetwork(layers, seen), "detector": detector})
    write_model(run.work / "network.h5", "start", {}, parts)
    run.record("objects/training.network", {"The network": process_costs()})


def latest_start(run):
    """The network that was trained into this output, or else the shipped one; and its detector."""
    if not (path := run.work / "network.h5").exists():
        return pixel_unaries.shipped_start()
    parts = from_state(read_model(path)[2])
    return parts["network"], parts["detector"]


def trained_start(run):
    """Within this, NICRF starts from the latest network."""
    return patch.object(pixel_unaries, "shipped_start", return_value=latest_start(run))


def train(name, run):
    parameters, count = MODELS[name]
    if "backbone" in parameters:
        run.need("deep")
    sets = [run.data("ecssd", "train")]
    sets += [run.data(one, "fit", count=count) for one in ("pedestrians", "cars")]
    places = [(data, index) for data in sets for index in range(len(data))]
    inputs = LazySequence(lambda place: place[0].inputs[place[1]], places)
    masks = LazySequence(lambda place: place[0].labels[place[1]], places)
    parameters = parameters | (QUICK if run.quick else {})
    # With no class, a place says little about a pair of labels, and the CRF adds nothing.
    model = NICRF(neighbours=0, finder=False, n_jobs=run.jobs, **parameters)
    with trained_start(run):
        model.fit(inputs, masks)
    run.record(f"objects/training.{name}", {name: process_costs()})
    run.save(name, model)


if __name__ == "__main__":
    main(__doc__, {"network": network} | {name: partial(train, name) for name in MODELS})
