"""Score the shipped finders on their classes, on pairs of horses, and on scenes without them."""

import time
from functools import partial
from unittest import mock

import numpy as np

from experiments.finding.train import DATASETS, scenes_without
from experiments.measuring import timed
from experiments.running import main
from learnseg.datasets.catalogue import DATASETS as MANIFESTS
from learnseg.datasets.dataset import for_label_task, numbered_objects
from learnseg.datasets.manifest import require_folder
from learnseg.features.geometry import mask_box, zoomed
from learnseg.finding import finder
from learnseg.finding.review import Reviewer
from learnseg.io import read_labels
from learnseg.metrics import evaluate_detections
from learnseg.metrics.detections import LOWEST_SCORE

# The side of a square of a box's area, in pixels; and the share of a car that is hidden.
SMALL, HIDDEN = 60, 0.1
# The training photographs of ECSSD that show one upright person or one car, model-labelled.
ELSEWHERE = {
    "pedestrian": "182 183 186 187 352 382 471 478 488 492 493 568 648 678 682 776 873 878 887 "
    "932 942 971 973 987",
    "car": "431 476 592 723 786 841 861 962 972 978 983 986",
}


def labelled_objects(name, photograph, listed):
    """Yield each object's mask, and whether it is small and partly hidden. None is difficult.

    Penn-Fudan has no flags. It first left out the people who were small or much hidden.
    """
    folder = require_folder(MANIFESTS[DATASETS[name]], None)
    if name == "pedestrian":
        ids = np.asarray(read_labels(folder / "PedMasks" / f"{photograph}_mask.png"))
        for mask in (ids == number for number in np.unique(ids[ids > 0])):
            yield mask, is_small(mask), not (listed[mask] > 0).any() and not is_small(mask)
        return
    for line in (folder.parent / "cars_info.txt").read_text().splitlines():
        file, _, flags = line.strip().partition(":")
        if file.startswith(f"{photograph}.mask.") and "difficult" not in flags:
            parts = np.asarray(read_labels(folder / file))
            hidden = np.mean(parts[parts > 0] == 2) > HIDDEN or "truncated" in flags
            yield parts == 1, is_small(parts == 1), hidden


def is_small(mask):
    x0, y0, x1, y1 = mask_box(mask)
    return (x1 - x0) * (y1 - y0) < SMALL**2


def only(masks, listed):
    """A truth in which these objects count, and all other labelled ones count neither way."""
    ids = np.where(np.asarray(listed) != 0, -1, 0)
    for number, mask in enumerate(masks, 1):
        ids[mask] = number
    return numbered_objects(ids)


def row(found, truths):
    scores = evaluate_detections(found, truths)
    sure = evaluate_detections([[one for one in f if one.score >= 0.5] for f in found], truths)
    return {"Objects": scores.n_true, "Mask AP50": scores.ap50, "Mask AP": scores.ap} | {
        "Recall": sure.recall,
        "Union IoU": scores.union_iou,
    }


def without_windows(name, run):
    run.one_thread()
    model, data = run.load(name), run.data(DATASETS[name], "test")
    data = for_label_task(data, "detections")
    images, truths = list(data.images), list(data.labels)
    model.find(images[0])
    seconds = [timed(model.find, one, clock=time.process_time)[1] for one in images[::2]]

    # The ablations meet the same boxes again.
    patches, cut_out = {}, model.predict_patch

    def remembered(pixels, box):
        key = pixels[::50, ::50].tobytes(), box
        return patches.get(key) or patches.setdefault(key, cut_out(pixels, box))

    def find_all():
        with mock.patch.object(model, "predict_patch", remembered):
            return [model.find(image, LOWEST_SCORE) for image in images]

    found = find_all()
    rows = {name: row(found, truths) | {"Seconds": float(np.mean(seconds))}}
    objects = [list(labelled_objects(name, *two)) for two in zip(data.ids, truths, strict=True)]
    for label, column in (("all labelled", None), ("small", 1), ("partly hidden", 2)):
        chosen = [[one[0] for one in some if column is None or one[column]] for some in objects]
        if any(chosen):
            scores = row(found, list(map(only, chosen, truths)))
            if column is not None:  # Most images have no such object.
                del scores["Union IoU"]
            rows[f"{name}, {label}"] = scores
    run.record(f"finding/scores.{name}", rows, images=len(images))

    steps = {f"{name}, all steps": row(found, truths)}
    with mock.patch.multiple(finder, _CERTAINTY_WEIGHT=0, _FIT_WEIGHT=0):
        steps[f"{name}, not scored by the mask"] = row(find_all(), truths)
        unreviewed = mock.patch.object(Reviewer, "review", lambda _, __, b, **___: (b, 0 * b[:, 0]))
        with unreviewed, mock.patch.object(finder, "_SCAN_WEIGHT", 1.0):
            steps[f"{name}, the scan alone"] = row(find_all(), truths)
    kept = "Mask AP50", "Mask AP"
    run.record(f"finding/steps.{name}", {k: {c: v[c] for c in kept} for k, v in steps.items()})


def elsewhere(run):
    data, rows = run.data("ecssd", "train", quick=200), {}
    for name, numbers in ELSEWHERE.items():
        model, wanted = run.load(name), {number.zfill(4) for number in numbers.split()}
        some = data.subset(one in wanted for one in data.ids).subset(
            slice(1 if run.quick else None)
        )
        found = evaluate_detections(
            map(model.find, some.images), map(numbered_objects, some.labels)
        )
        rows[name] = {"Photographs": len(some), "Recall": found.recall}
    run.record("finding/elsewhere", rows)


def pairs(run):
    """Set two photographs side by side at one height. In every other pair they face each other."""
    model, data = run.load("horse"), run.data("horses", "test")
    found, truths = [], []
    for number, first in enumerate(range(0, len(data) - 1, 4)):
        halves = []
        for k, side in enumerate((-1 if number % 2 else 1, 1)):
            layers = np.dstack([data.images[first + k], data.labels[first + k] * np.uint8(255)])
            halves.append(zoomed(layers, 240 / len(layers))[:, ::side])
        ids = np.hstack([(half[..., 3] > 127) * k for k, half in enumerate(halves, 1)])
        found.append(model.find(np.hstack(halves)[..., :3]))
        truths.append(numbered_objects(ids))
    scores = evaluate_detections(found, truths)
    both = np.mean([one["recall"] == 1 and one["n_predicted"] == 2 for one in scores.per_image])
    scored = {"Pairs": len(found), "Both, and nothing else": both, "Recall": scores.recall}
    run.record("finding/pairs", {"horse": scored | {"Union IoU": scores.union_iou}})


def absent(name, run):
    model, scenes = run.load(name), scenes_without(run, name, "test")
    marked = [mask.any() for mask in model.predict(scenes)]
    run.record(
        f"finding/absent.{name}", {name: {"Scenes": len(scenes), "With a mask": np.mean(marked)}}
    )


if __name__ == "__main__":
    experiments = {name: partial(without_windows, name) for name in ELSEWHERE}
    experiments |= {f"no-{name}": partial(absent, name) for name in (*DATASETS, "cow")}
    main(__doc__, experiments | {"elsewhere": elsewhere, "pairs": pairs})
