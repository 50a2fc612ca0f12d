"""Train the shipped `horse` and `cow`, and the two models on horses that other experiments share.

Those two are kept in the work folder. An experiment that does not find one there trains it.
"""

from contextlib import nullcontext
from dataclasses import asdict
from functools import partial
from unittest import mock

import learnseg as ls
from experiments.measuring import process_costs
from experiments.running import main
from learnseg.datasets import load_dataset
from learnseg.io import read_model
from learnseg.io.storage import from_state
from learnseg.nicrf import pixel_unaries

QUICK = {"n_copies": 32, "n_rounds": 3}
HORSE, COW = {"n_copies": 1200}, {"n_copies": 1200, "n_rounds": 250}
# From all the horses, shape adds a point of IoU or less on those held out, and doubles the time.
CLASSIFIER_ALONE = {"shape_weight": 0.0, "colour_weight": 0.0, "smoothness": 0.0}
WITH_SHAPE = dict.fromkeys(CLASSIFIER_ALONE, 1.0)
# The cut along boundaries helps. Poses gain 0.01 on MSRC's validation cows, and lose 0.03 on
# Darmstadt's.
WITHOUT_POSES = {"shape_weight": 0.0, "colour_weight": 0.0}
COW_THRESHOLD = 3.0  # The highest whole number that loses no validation cow.
COW_PARTS = 10  # More would cut the legs of so short a clip into pieces that are not limbs.


def trained(run, fit, *examples, **options):
    """Call `fit`. A quick run sets the detection threshold from one empty scene, not dozens."""
    fewer = mock.patch("learnseg.objcut.detection._EMPTY_SCENES", 1)
    with fewer if run.quick else nullcontext():
        return fit(*examples, **options)


def record(run, name, model):
    details = {"parameters": model.get_params(), "weights": asdict(model.weights_)}
    run.record(f"objcut/training.{name}", {name: process_costs()}, **details)


def cow_clip(run):
    frames = load_dataset("davis", "cows").clips[0].frames
    return [frame[::4, ::4].copy() for frame in frames[:3]] if run.quick else frames


def network_file(run, name):
    return run.work / f"objcut-{name}-network.h5"


def network_of(run, name):
    """The network that was tuned into this output, or else the model's own; and its detector."""
    if network_file(run, name).exists():
        parts = from_state(read_model(network_file(run, name))[2])
        return parts["network"], parts["detector"]
    unaries = run.load(name).appearance_.unaries_
    return unaries.start, unaries.detector


def tuned_start(run, name):
    """Within this, a pixel classifier starts from the class's network, not from `object`'s."""
    return mock.patch.object(pixel_unaries, "shipped_start", return_value=network_of(run, name))


def horse(run):
    data = run.data("horses", "train", quick=8)  # Fewer would train no pixel classifier.
    model = ls.ObjCut(n_jobs=run.jobs, **QUICK if run.quick else HORSE)
    with tuned_start(run, "horse"):
        record(run, "horse", trained(run, model.fit, data.inputs, data.labels))
    run.save("horse", model.set_params(**CLASSIFIER_ALONE))


def cow(run):
    horses, scenes = run.data("horses", "train"), run.data("bsds500", "train").images
    lent = {"scenes": scenes, "relatives": (horses.inputs, horses.labels)}
    model = ls.ObjCut(n_jobs=run.jobs, **QUICK if run.quick else COW)
    with tuned_start(run, "cow"):
        trained(run, model.fit_video, [cow_clip(run)], n_parts=COW_PARTS, **lent)
    record(run, "cow", model)
    model.clutter_score_ += COW_THRESHOLD
    run.save("cow", model.set_params(**WITHOUT_POSES))


def keep(name, run):
    model, count = (ls.ObjCut.paper(), None) if name == "paper" else (ls.ObjCut(), 10)
    data = run.data("horses", "train", count=count)
    trained(run, model.set_params(n_jobs=run.jobs).fit, data.inputs, data.labels)
    run.work.mkdir(parents=True, exist_ok=True)
    model.save(run.work / f"objcut-{name}.h5")
    return model


def kept(name, run):
    """Return `ObjCut.paper()` on all the training horses, or `ObjCut()` on "ten-horses"."""
    path = run.work / f"objcut-{name}.h5"
    if not path.exists():
        return keep(name, run)
    print(f"Using {path}")
    return ls.load(path).set_params(n_jobs=run.jobs)


def shared(name, run):
    record(run, name, keep(name, run))


if __name__ == "__main__":
    others = {name: partial(shared, name) for name in ("paper", "ten-horses")}
    main(__doc__, {"horse": horse, "cow": cow, **others})
