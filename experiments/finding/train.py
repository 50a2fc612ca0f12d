"""Give a shipped segmenter its finder, as `fit_finder` does. Train the segmenter first."""

import csv
import time
from functools import partial
from pathlib import Path

from experiments.running import main
from learnseg.finding.examples import Examples
from learnseg.finding.finder import Finder, split_backgrounds
from learnseg.finding.segmenter import with_images
from learnseg.io import read_model, write_model
from learnseg.io.storage import from_state, to_state
from learnseg.segmenters import training_objects

DATASETS = {"pedestrian": "pedestrians", "car": "cars", "horse": "horses"}
# The share of the kept-back scenes that may pass. Few are free of people, so that is less sure.
FALSE_ALARMS = {"pedestrian": 0.01, "car": 0.04, "horse": 0.02}
EFFORT = 2.0
# Which BSDS500 scenes show each class, model-labelled from contact sheets. Any person counts, and
# so do statues of people, oxen and buffalo. Zebras are not horses.
CLASSES = Path(__file__).with_name("bsds500-classes.csv")
# The training photographs of ECSSD that show a class or its likeness, also model-labelled.
# `cow` learns from horses, so they are left out for it too.
ECSSD_HORSES = {271, 316, 532, 541, 602, 628, 708, 747, 893, 917, 931}
IN_ECSSD = {"horse": ECSSD_HORSES, "cow": ECSSD_HORSES | {146, 417, 582, 712, 977}}


def scenes_without(run, name, split):
    with CLASSES.open(newline="") as stream:
        free = {row["image"] for row in csv.DictReader(stream) if row[name] == "0"}
    data = run.data("bsds500", split)
    ids = sorted(data.ids) if name == "horse" else data.ids  # The orders of the shipped finders.
    return [data.images[data.ids.index(one)] for one in ids if one in free]


def other_objects(run, name):
    data = run.data("ecssd", "train")
    return data.subset(int(one) not in IN_ECSSD[name] for one in data.ids)


def backgrounds(run, name):
    """Those to learn from, and those that set the threshold. BSDS500's test scenes are left."""
    scenes = [one for split in ("train", "val") for one in scenes_without(run, name, split)]
    learned, kept_back = split_backgrounds(scenes)
    if name in IN_ECSSD:
        learned = split_backgrounds([*scenes, *other_objects(run, name).images])[0]
    return learned, kept_back


def examples(run, name):
    # The validation horses show how many horses a threshold loses.
    data = run.data(DATASETS[name], "fit" if name == "horse" else "train")
    return list(training_objects(data.inputs, data.labels)[0]), *backgrounds(run, name)


def learn(run, name, objects, backgrounds):
    """Learn what does not depend on the segmenter, and keep it for --reuse."""
    start, effort = time.process_time(), 0.01 if run.quick else EFFORT
    state = {"finder": to_state(Finder.fit(Examples(objects, backgrounds), effort, 0, run.jobs))}
    write_model(kept_file(run, name), "Finder", {"seconds": time.process_time() - start}, state)


def kept_file(run, name):
    return run.work / "finders" / f"{name}.h5"


def train(name, run, reuse):
    model, (objects, learned, kept_back) = run.load(name), examples(run, name)
    if not (reuse and kept_file(run, name).exists()):
        learn(run, name, objects, learned)
    _, costs, state = read_model(kept_file(run, name))
    finder = from_state(state["finder"])
    model.finder_ = finder.calibrated(
        objects, kept_back, model._cut_out, run.jobs, FALSE_ALARMS[name]
    )
    if hasattr(model, "locator_"):
        model.locator_, model.clutter_score_ = None, 0.0
    model.seen_ = with_images(model.seen_, learned, kept_back)
    row = {"Objects": len(objects), "Backgrounds": len(learned) + len(kept_back)}
    row |= {"Processor seconds": costs["seconds"], "Threshold": model.finder_.threshold}
    run.record(f"finding/training.{name}", {name: row})
    run.save(name, model)


if __name__ == "__main__":
    main(
        __doc__,
        {name: partial(train, name) for name in DATASETS},
        reuse="suit the finder that the last run learned to a segmenter that was trained since",
    )
