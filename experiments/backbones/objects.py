"""NICRF and ObjCut over a pretrained network.

`windows` tries layers and zooms on the validation pedestrians. The others score one class, and with
`-tuned` use the best of those settings.
"""

from functools import partial
from itertools import product

import learnseg as ls
from experiments.backbones.train import DINO
from experiments.nicrf.train import QUICK as QUICK_NICRF
from experiments.objcut.train import QUICK as QUICK_OBJCUT
from experiments.objcut.train import trained
from experiments.running import main
from learnseg.backbones import Backbone

# Each experiment's data set, its number of training objects if not all, and its training crops.
CLASSES = {
    "pedestrians": ("pedestrians", None, 500),
    "cars": ("cars", None, 500),
    "horses": ("horses", None, 500),
    "ten-horses": ("horses", 10, 160),
}
QUICK_CROPS = 16


def mean_iou(run, train, test, backbone, crops):
    """In tight windows where the set has them. A backbone needs few training crops."""
    if train.windows is None:
        kind, quick, sizes = ls.ObjCut, QUICK_OBJCUT, {"n_copies": crops}
    else:
        kind, quick, sizes = (
            ls.NICRF,
            QUICK_NICRF,
            {"n_samples": crops, "finder": False, "start": None},
        )
    if run.quick:
        sizes = quick | dict.fromkeys(sizes, QUICK_CROPS)
    model = kind(backbone=backbone, n_jobs=run.jobs, **sizes)
    trained(run, model.fit, train.inputs, train.labels)
    return model.score(test.inputs, test.labels), kind.__name__, sizes


def windows(run):
    run.need("deep")
    train, val = run.data("pedestrians", "fit"), run.data("pedestrians", "val", quick=1)
    settings, rows = list(product((1.5, 2.1), [(3, 6, 9), (6, 9, 12)])), {}
    for zoom, layers in settings[: 1 if run.quick else None]:
        iou, *_ = mean_iou(run, train, val, Backbone(DINO, layers, zoom), len(train))
        rows.setdefault(f"Layers {layers}", {})[f"Zoom {zoom}"] = iou
    run.record("backbones/windows", rows)


def objects(name, count, crops, tuned, run):
    run.need("deep")
    train, test = run.data(name, "train", count=count), run.data(name, "test", quick=1)
    backbone = Backbone(DINO, (6, 9, 12), 2.1) if tuned else DINO
    iou, method, sizes = mean_iou(run, train, test, backbone, crops)
    label = f"{name.title()}, {method} from {len(train)} objects" + ", tuned" * tuned
    record = f"backbones/objects.{name}-{len(train)}" + "_tuned" * tuned
    run.record(record, {label: {"IoU †": iou}}, **sizes)


if __name__ == "__main__":
    experiments = {
        name + "-tuned" * tuned: partial(objects, *setting, tuned)
        for name, setting in CLASSES.items()
        for tuned in (False, True)
    }
    main(__doc__, {"windows": windows, **experiments})
