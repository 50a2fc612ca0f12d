"""Train the networks that the shipped detectors start from. They go to the folder work.

`plain` learns from BSDS500's labels alone. `distilled` goes on from there, with the maps that
`edges-deep` makes, without its blend, of those photographs and of the object sets' training ones.
"""

from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import patch

import numpy as np
from sklearn.isotonic import IsotonicRegression

from experiments.bel.training.crops import SPREAD, agreement, drawing, with_target
from experiments.measuring import process_costs
from experiments.running import main
from learnseg.edges import bel
from learnseg.features.convolution import IntegerConvolution
from learnseg.features.filters import blur
from learnseg.features.geometry import budget_zoom, zoomed
from learnseg.fingerprints import Fingerprints
from learnseg.io import read_model, write_model
from learnseg.io.storage import from_state, to_state
from learnseg.pixels.network import BoundaryNetwork

PHOTOGRAPH_PIXELS = 321 * 481
PLAIN_STEPS, DISTILLED_STEPS, DISTILLED_RATE = 7000, 7000, 4e-3
# Of each set without lines, every so many photographs. Horses are left out, to test on.
UNLABELLED = {"ecssd": 1, "pedestrians": 2, "cars": 3}


def labelled_photographs(run):
    """BSDS500's `train` and `val`, less every fourth of `val`, on which settings are chosen."""
    train, val = run.data("bsds500", "train"), run.data("bsds500", "val")
    val = val.subset([index for index in range(len(val)) if index % 4])
    return [*train.images, *val.images], [*map(agreement, [*train.labels, *val.labels])]


def unlabelled_photographs(run):
    images = []
    for name, step in UNLABELLED.items():
        data = run.data(name, "train")
        places = {one.rsplit("_", 1)[0]: index for index, one in enumerate(data.ids)}
        images += [data.images[index] for index in places.values()][::step]
    images = [zoomed(one, min(budget_zoom(one.shape, PHOTOGRAPH_PIXELS), 1)) for one in images]
    # ECSSD took some of its photographs from BSDS500.
    scored = [image for split in ("val", "test") for image in run.data("bsds500", split).images]
    copied = Fingerprints.of(scored, run.jobs).contain(Fingerprints.of(images, run.jobs))
    print(f"{len(images)} photographs without lines, less {copied.sum()} that BSDS500 has")
    return [image for image, is_copy in zip(images, copied, strict=True) if not is_copy]


def taught_targets(teacher, images, targets):
    """The teacher's maps on the scale of `agreement`, averaged with that where there is one."""
    widening = np.sqrt(SPREAD**2 - 1)  # Its ridges have a σ of 1.
    maps = [blur(teacher.detect(image, thin=False), widening) for image in images]
    pairs = np.hstack(
        [np.reshape(two, (2, -1))[:, ::97] for two in zip(maps, targets, strict=False)]
    )
    scale = IsotonicRegression().fit(*pairs.astype(float))
    maps = [np.interp(one, scale.X_thresholds_, scale.y_thresholds_) for one in maps]
    return [(one + targets[i]) / 2 if i < len(targets) else one for i, one in enumerate(maps)]


def train(run, name, network, images, targets, shares, **descent):
    import torch

    from experiments.bel.training.descent import descend

    draw = drawing([*map(with_target, images, targets)], shares, seed=0)
    network = descend(network, draw, **descent | ({"n_steps": 2} if run.quick else {}))
    run.work.mkdir(parents=True, exist_ok=True)
    torch.save(network.state_dict(), run.work / f"{name}.network.pt")
    layers = {key: IntegerConvolution.of(*one.folded()) for key, one in network.layers.items()}
    seen = replace(Fingerprints.of(images, run.jobs), shipped_as=name)
    parts = to_state({"network": BoundaryNetwork(layers, seen)})
    write_model(run.work / f"{name}.network.h5", "start", {}, parts)


def untrained(run):
    run.need("deep")
    import torch

    from experiments.bel.training.descent import Network

    torch.set_num_threads(run.jobs)
    torch.manual_seed(0)
    return Network()


def plain(run):
    network, (images, targets) = untrained(run), labelled_photographs(run)
    train(run, "edges", network, images, targets, [1] * len(images), n_steps=PLAIN_STEPS)
    run.record("bel/networks.plain", {"plain": process_costs()})


def distilled(run):
    network = untrained(run)
    import torch

    network.load_state_dict(torch.load(run.work / "edges.network.pt"))
    (labelled, targets), unlabelled = labelled_photographs(run), unlabelled_photographs(run)
    images, shares = labelled + unlabelled, [1.5] * len(labelled) + [1] * len(unlabelled)
    targets = taught_targets(run.load("edges-deep").set_params(blend=0.0), images, targets)
    descent = {"n_steps": DISTILLED_STEPS, "rate": DISTILLED_RATE}
    train(run, "edges-deep-fast", network, images, targets, shares, **descent)
    run.record("bel/networks.distilled", {"distilled": process_costs()}, photographs=len(images))


def trained_start(run, name):
    """Within this, `start=name` is the network that was trained into this output, if any."""
    if not (path := run.work / f"{name}.network.h5").exists():
        return nullcontext()
    return patch.object(
        bel, "shipped_network", lambda _: from_state(read_model(path)[2])["network"]
    )


if __name__ == "__main__":
    main(__doc__, {"plain": plain, "distilled": distilled})
